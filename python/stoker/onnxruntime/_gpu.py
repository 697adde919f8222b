"""Device memory that belongs to no engine, straight from the CUDA driver."""

import contextlib
import ctypes
import functools
import os
from collections.abc import Iterator

from ._errors import EPFail


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL(os.environ.get("STOKER_CUDA_DRIVER") or ("nvcuda.dll" if os.name == "nt" else "libcuda.so.1"))


def _call(function: str, *arguments: object) -> None:
    try:
        result = getattr(_driver(), function)(*arguments)
    except OSError as error:
        raise EPFail(f"there is no NVIDIA driver ({error})") from None
    if result:
        raise EPFail(f"CUDA error {result} in {function}\nhint: Run `stoker doctor`.")


def gpu_count() -> int:
    count = ctypes.c_int()
    with contextlib.suppress(EPFail):
        _call("cuInit", 0)
        _call("cuDeviceGetCount", ctypes.byref(count))
    return count.value


@functools.cache
def _primary_context(gpu: int) -> ctypes.c_void_p:
    context = ctypes.c_void_p()
    _call("cuInit", 0)
    _call("cuDevicePrimaryCtxRetain", ctypes.byref(context), gpu)
    return context


@contextlib.contextmanager
def _entered(gpu: int) -> Iterator[None]:
    _call("cuCtxPushCurrent_v2", _primary_context(gpu))
    try:
        yield
    finally:
        _call("cuCtxPopCurrent_v2", ctypes.byref(ctypes.c_void_p()))


def synchronize(gpu: int) -> None:
    with _entered(gpu):
        _call("cuCtxSynchronize")


def copy(to: int, to_gpu: int, source: int, source_gpu: int, size: int) -> None:
    """Between addresses of which at least one is on a GPU; the host's number is -1. It waits."""
    way = "HtoD" if source_gpu < 0 else "DtoH" if to_gpu < 0 else "DtoD"
    with _entered(max(to_gpu, source_gpu)):
        if size:
            _call(f"cuMemcpy{way}Async_v2", ctypes.c_void_p(to), ctypes.c_void_p(source), ctypes.c_size_t(size), None)
        _call("cuStreamSynchronize", None)


class Allocation:
    def __init__(self, gpu: int, size: int) -> None:
        self.gpu, self.address = gpu, 0
        address = ctypes.c_void_p()
        with _entered(gpu):
            _call("cuMemAlloc_v2", ctypes.byref(address), ctypes.c_size_t(max(size, 1)))
        self.address = address.value or 0

    def __del__(self) -> None:
        if self.address:
            with contextlib.suppress(EPFail), _entered(self.gpu):  # the driver may have shut down
                _call("cuMemFree_v2", ctypes.c_void_p(self.address))
