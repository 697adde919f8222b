"""Values on the host and on a GPU."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._arrays import DTYPE_OF_TYPE, Pointer, from_cuda_interface, type_of
from .._device_array import DeviceArray
from . import _gpu
from ._errors import InvalidArgument
from ._metadata import type_string

HOST = -1


def gpu_of(device_type: str, device_id: int | None) -> int:
    if device_type.lower() not in ("cpu", "cuda", "gpu"):
        raise InvalidArgument(f"there is no device {device_type!r}\nhint: Use 'cpu' or 'cuda'.")
    return HOST if device_type.lower() == "cpu" else device_id or 0


def type_code(element_type: Any) -> int:
    """Of a NumPy type or of ONNX's number for one."""
    return int(element_type) if isinstance(element_type, int) else type_of(element_type, "the value")


def _size(tensor: Pointer) -> int:
    return math.prod(tensor.shape) * DTYPE_OF_TYPE[tensor.type].itemsize


class OrtDevice:
    def __init__(self, gpu: int) -> None:
        self._gpu = gpu

    @staticmethod
    def make(ort_device_name: str, device_id: int, vendor_id: int = -1) -> "OrtDevice":
        return OrtDevice(gpu_of(ort_device_name, device_id))

    def device_id(self) -> int:
        return max(self._gpu, 0)

    def device_type(self) -> int:
        return int(self._gpu != HOST)


class OrtValue:
    """A dense tensor, a list of them, or None for an empty optional."""

    def __init__(self, contents: "Pointer | list[OrtValue] | None") -> None:
        self._contents = contents

    @classmethod
    def _wrap(cls, value: Any) -> "OrtValue":
        """Shares the memory of a result, or of a NumPy array that is dense."""
        if value is None or isinstance(value, list):
            return cls(value and [cls._wrap(item) for item in value])
        if isinstance(value, DeviceArray):
            return cls(value._pointer)
        array = np.require(value, value.dtype.newbyteorder("="), ["C", "A"])
        return cls(Pointer(array.ctypes.data, type_of(array.dtype, "the value"), array.shape, owner=array))

    @classmethod
    def _empty(cls, code: int, shape: Sequence[int], gpu: int) -> "OrtValue":
        if gpu == HOST:
            return cls._wrap(np.zeros(shape, DTYPE_OF_TYPE[code]))
        tensor = Pointer(0, code, tuple(map(int, shape)), gpu=gpu)
        memory = _gpu.Allocation(gpu, _size(tensor))
        return cls(tensor._replace(address=memory.address, owner=memory))

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Any, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> "OrtValue":
        return cls._wrap(numpy_obj)._on(gpu_of(device_type, device_id))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Any, /, onnx_element_type: int) -> "OrtValue":
        dtype = DTYPE_OF_TYPE[onnx_element_type]
        if dtype.itemsize != data.itemsize:
            raise InvalidArgument(f"the elements of a {data.dtype} array cannot be read as {dtype}")
        return cls._wrap(data.view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> "OrtValue":
        return cls._empty(type_code(element_type), shape, gpu_of(device_type, device_id))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> "OrtValue":
        if not hasattr(data, "__cuda_array_interface__"):
            return cls._wrap(np.from_dlpack(data))
        tensor = from_cuda_interface(data, "the value", False, data.__dlpack_device__()[1])
        if tensor.strides:
            raise InvalidArgument("the tensor is not contiguous\nhint: Pass a dense copy of it.")
        return cls(tensor)

    @property
    def _tensor(self) -> Pointer:
        if not isinstance(self._contents, Pointer):
            raise InvalidArgument("the value is not a tensor")
        return self._contents

    def _on(self, gpu: int) -> "OrtValue":
        """This value, or a copy of it on that device."""
        if isinstance(self._contents, list):
            return OrtValue([item._on(gpu) for item in self._contents])
        if self._contents is None or self._contents.gpu == gpu:
            return self
        moved = self._empty(self._contents.type, self._contents.shape, gpu)
        moved.update_inplace(self)
        return moved

    def _as_argument(self, stream: int) -> Any:
        """What a run takes, with the stream in whose order the program uses device memory."""
        if isinstance(self._contents, list):
            return [item._as_argument(stream) for item in self._contents]
        if self._contents is None or self._contents.gpu == HOST or self._contents.stream:
            return self._contents
        return self._contents._replace(stream=stream)

    def _to_numpy(self) -> Any:
        if isinstance(self._contents, list):
            return [item.numpy() for item in self._contents]
        return None if self._contents is None else self.numpy()

    def numpy(self) -> np.ndarray[Any, Any]:
        """A view of host memory, or a copy of a GPU's."""
        tensor = self._on(HOST)._tensor
        if isinstance(tensor.owner, np.ndarray):
            return tensor.owner
        memory = (ctypes.c_char * _size(tensor)).from_address(tensor.address)
        return np.frombuffer(memoryview(memory), DTYPE_OF_TYPE[tensor.type]).reshape(tensor.shape)

    def update_inplace(self, data: Any) -> None:
        to, source = self._tensor, (data if isinstance(data, OrtValue) else self._wrap(data))._tensor
        if (to.type, _size(to)) != (source.type, _size(source)):
            raise InvalidArgument("the new contents have another type or size than the value")
        if source.stream:
            _gpu.synchronize(source.gpu)
        if to.gpu == source.gpu == HOST:
            ctypes.memmove(to.address, source.address, _size(to))
        else:
            _gpu.copy(to.address, to.gpu, source.address, source.gpu, _size(to))

    def data_ptr(self) -> int:
        return self._tensor.address

    def device_name(self) -> str:
        return "cpu" if self._tensor.gpu == HOST else "cuda"

    def shape(self) -> list[int]:
        return list(self._tensor.shape)

    def element_type(self) -> int:
        return self._tensor.type

    def data_type(self) -> str:
        if isinstance(self._contents, list):
            return f"seq({self._contents[0].data_type() if self._contents else ''})"
        return type_string(DTYPE_OF_TYPE[self._tensor.type])

    def tensor_size_in_bytes(self) -> int:
        return _size(self._tensor)

    def has_value(self) -> bool:
        return self._contents is not None

    def is_tensor(self) -> bool:
        return isinstance(self._contents, Pointer)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._contents, list)

    def is_sparse_tensor(self) -> bool:
        return False

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> object:
        return DeviceArray(self._tensor, lambda: _gpu.synchronize(self._tensor.gpu)).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return DeviceArray(self._tensor, lambda: None).__dlpack_device__()
