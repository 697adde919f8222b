"""Element types, shapes and buffers as TensorRT's programs know them."""

import ctypes
import math
import operator
from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from .._arrays import all_dtypes
from . import _core
from ._enums import Enumeration


class Scoped:
    """Works in a `with` statement, whose end frees nothing."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    def __del__(self) -> None:
        """TensorRT 7's programs call this by hand."""


class Flagged:
    """Keeps flags as the bits of `flags`."""

    flags = 0

    def set_flag(self, flag: Enumeration) -> bool:
        self.flags |= 1 << int(flag)
        return True

    def clear_flag(self, flag: Enumeration) -> bool:
        self.flags &= ~(1 << int(flag))
        return True

    def get_flag(self, flag: Enumeration) -> bool:
        return bool(self.flags >> int(flag) & 1)


class DataType(Enumeration):
    FLOAT, HALF, INT8, INT32, BOOL, UINT8, FP8, BF16, INT64, INT4, FP4 = range(11)

    @property
    def itemsize(self) -> Any:
        return np.dtype(nptype(self)).itemsize if self in _NUMPY_NAMES else 0.5


_NUMPY_NAMES = {
    DataType.FLOAT: "float32",
    DataType.HALF: "float16",
    DataType.INT8: "int8",
    DataType.INT32: "int32",
    DataType.BOOL: "bool",
    DataType.UINT8: "uint8",
    DataType.FP8: "float8_e4m3fn",
    DataType.BF16: "bfloat16",
    DataType.INT64: "int64",
}
_DATA_TYPES = {name: data_type for data_type, name in _NUMPY_NAMES.items()}


def scalar_named(name: str) -> Any:
    """Only a type that NumPy lacks costs the import of ml_dtypes."""
    return np.sctypeDict.get(name) or all_dtypes()[name].type


def nptype(trt_type: DataType) -> Any:
    """The NumPy type for a DataType."""
    if trt_type not in _NUMPY_NAMES:
        raise TypeError(f"NumPy has no type for {trt_type!r}")
    return scalar_named(_NUMPY_NAMES[trt_type])


class Dims(list[int]):
    """A shape, which equals a tuple or a list of the same sizes."""

    MAX_DIMS = 8

    def __init__(self, shape: Iterable[int] = ()) -> None:
        super().__init__(map(operator.index, shape))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | tuple) and tuple(self) == tuple(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __getitem__(self, index: Any) -> Any:
        return tuple(self)[index]

    def __repr__(self) -> str:
        return repr(tuple(self))


def from_dims(dims: Any) -> Dims:
    return Dims(dims.d[: max(dims.rank, 0)])


class _OfRank(Dims):
    _rank = 0

    def __init__(self, *sizes: Any, **named: Any) -> None:
        sizes += tuple(named[name] for name in sorted(named))
        super().__init__(sizes[0] if len(sizes) == 1 else sizes or [0] * self._rank)
        if len(self) != self._rank:
            raise ValueError(f"{type(self).__name__} takes {self._rank} sizes, not {len(self)}")


class Dims2(_OfRank):
    _rank = 2


class Dims3(_OfRank):
    _rank = 3


class Dims4(_OfRank):
    _rank = 4


def _size(axis: int) -> property:
    return property(lambda self: self[axis], lambda self, size: self.__setitem__(axis, size))


class DimsHW(Dims2):
    h, w = _size(0), _size(1)


class DimsCHW(Dims3):
    c, h, w = _size(0), _size(1), _size(2)


class DimsNCHW(Dims4):
    n, c, h, w = _size(0), _size(1), _size(2), _size(3)


class Permutation(Dims):
    """The order of a tensor's axes."""


def volume(iterable: Iterable[int]) -> int:
    return math.prod(iterable)


def view(address: int | None, count: int, dtype: Any) -> np.ndarray[Any, Any]:
    """An array over host memory that someone else owns."""
    size = count * np.dtype(dtype).itemsize
    return np.frombuffer((ctypes.c_char * size).from_address(address) if address and size else b"", dtype)


class Weights:
    """An array, which is borrowed if it is contiguous, or a type with an address and a count."""

    def __init__(self, a: Any = DataType.FLOAT, ptr: int = 0, count: int = 0, type: DataType | None = None) -> None:
        self._array: np.ndarray[Any, Any] | None = None
        if isinstance(a, DataType):
            self.dtype, self._address, self.size = type or a, int(ptr), int(count)
            return
        array = np.ascontiguousarray(a)
        self._array = array = array.astype(np.float32) if array.dtype == np.float64 else array
        if array.dtype.name not in _DATA_TYPES or not array.dtype.isnative:
            raise TypeError(f"TensorRT has no type for weights of {array.dtype}")
        self.dtype, self._address, self.size = _DATA_TYPES[array.dtype.name], array.ctypes.data, array.size

    @property
    def nbytes(self) -> int:
        return int(math.ceil(self.size * self.dtype.itemsize))

    def numpy(self) -> np.ndarray[Any, Any]:
        return view(self._address, self.size, nptype(self.dtype)) if self._array is None else self._array.reshape(-1)

    def __len__(self) -> int:
        return self.size

    def _to_core(self) -> Any:
        return _core.Weights(int(self.dtype), self._address, self.size)


def as_weights(given: Any) -> Weights:
    return given if isinstance(given, Weights) else Weights() if given is None else Weights(given)


class IHostMemory(bytearray, Scoped):
    """Bytes that the library made."""

    dtype = DataType.INT8

    @property
    def nbytes(self) -> int:
        return len(self)

    def __repr__(self) -> str:
        return f"<IHostMemory of {len(self)} bytes>"

    __str__ = __repr__
