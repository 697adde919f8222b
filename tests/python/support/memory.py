"""Raw memory on the device under test, as a program that uses PyCUDA would have it."""

import contextlib
import ctypes
import functools
import os
from types import SimpleNamespace

import numpy as np


@functools.cache
def driver():
    """The CUDA driver, with the first GPU's primary context current."""
    library = ctypes.CDLL(os.environ.get("STOKER_CUDA_DRIVER", "libcuda.so.1"))
    context = ctypes.c_void_p()
    assert library.cuInit(0) == 0
    assert library.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert library.cuCtxPushCurrent_v2(context) == 0
    return library


def make_stream(device):
    stream = ctypes.c_void_p()
    assert device == "cpu" or driver().cuStreamCreate(ctypes.byref(stream), 1) == 0
    return stream.value or 0


@contextlib.contextmanager
def count_launches():
    """Gives a list that then holds how many kernels, copies and graphs were launched. Only the simulator can tell."""
    found = []
    counter = "STOKER_SIMULATOR" in os.environ and ctypes.c_int.in_dll(driver(), "simulator_launches")
    before = counter is not False and counter.value
    yield found
    if counter is not False:
        found.append(counter.value - before)


def capture(stream, work):
    """A function that replays what `work` queues on the stream."""
    stream, graph, instance = ctypes.c_void_p(stream), ctypes.c_void_p(), ctypes.c_void_p()
    assert driver().cuStreamBeginCapture_v2(stream, 0) == 0
    work()
    assert driver().cuStreamEndCapture(stream, ctypes.byref(graph)) == 0
    assert driver().cuGraphInstantiateWithFlags(ctypes.byref(instance), graph, ctypes.c_uint64(0)) == 0
    return lambda: driver().cuGraphLaunch(instance, stream)


def copy_to_host(address, shape, dtype, stream=0, device="cuda"):
    array = np.empty(shape, dtype)
    if device == "cpu":
        ctypes.memmove(array.ctypes.data, address, array.nbytes)
        return array
    source, stream = ctypes.c_void_p(address), ctypes.c_void_p(stream)
    destination, size = ctypes.c_void_p(array.ctypes.data), ctypes.c_size_t(array.nbytes)
    assert driver().cuMemcpyDtoHAsync_v2(destination, source, size, stream) == 0
    assert driver().cuStreamSynchronize(stream) == 0
    return array


def copy_from_host(address, array, stream, device):
    if device == "cpu":
        ctypes.memmove(address, array.ctypes.data, array.nbytes)
        return
    source, size, stream = ctypes.c_void_p(array.ctypes.data), ctypes.c_size_t(array.nbytes), ctypes.c_void_p(stream)
    assert driver().cuMemcpyHtoDAsync_v2(ctypes.c_void_p(address), source, size, stream) == 0
    assert driver().cuStreamSynchronize(stream) == 0


class Buffer:
    """A copy of an array. int() gives its address; on a GPU it also has the CUDA array interface."""

    def __init__(self, array, device):
        self.host = np.array(array, order="C")
        self.on_gpu = device != "cpu"
        self.address = ctypes.c_void_p(self.host.ctypes.data)
        if self.on_gpu:
            source, size = ctypes.c_void_p(self.host.ctypes.data), ctypes.c_size_t(self.host.nbytes)
            assert driver().cuMemAlloc_v2(ctypes.byref(self.address), ctypes.c_size_t(size.value or 1)) == 0
            assert driver().cuMemcpyHtoDAsync_v2(self.address, source, size, None) == 0
            assert driver().cuStreamSynchronize(None) == 0
            self.__cuda_array_interface__ = {**self.host.__array_interface__, "data": (int(self), False)}

    def __int__(self):
        return self.address.value

    def array(self, index=(), shape=None):
        """What Stoker takes for the whole, or for a part of it."""
        part = self.host[index] if shape is None else self.host[index].reshape(shape)
        if not self.on_gpu:
            return part
        address = int(self) + part.ctypes.data - self.host.ctypes.data
        return SimpleNamespace(__cuda_array_interface__={**part.__array_interface__, "data": (address, False)})

    def write(self, array):
        copy_from_host(int(self), np.ascontiguousarray(array, self.host.dtype), 0, "cuda" if self.on_gpu else "cpu")

    def read(self, stream=0):
        return copy_to_host(int(self), self.host.shape, self.host.dtype, stream) if self.on_gpu else self.host.copy()

    def __del__(self):
        if self.on_gpu:
            driver().cuMemFree_v2(self.address)
