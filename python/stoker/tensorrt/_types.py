"""Element types, shapes and buffers as TensorRT's programs know them."""

import math
import operator
from collections.abc import Iterable
from typing import Any, Self

import ml_dtypes
import numpy as np

from .._port import Port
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

    def set_flag(self, flag: Enumeration) -> None:
        self.flags |= 1 << int(flag)

    def clear_flag(self, flag: Enumeration) -> None:
        self.flags &= ~(1 << int(flag))

    def get_flag(self, flag: Enumeration) -> bool:
        return bool(self.flags >> int(flag) & 1)


class DataType(Enumeration):
    FLOAT = 0
    HALF = 1
    INT8 = 2
    INT32 = 3
    BOOL = 4
    UINT8 = 5
    FP8 = 6
    BF16 = 7
    INT64 = 8

    @property
    def itemsize(self) -> int:
        return int(np.dtype(nptype(self)).itemsize)


_SCALARS: dict[DataType, Any] = {
    DataType.FLOAT: np.float32,
    DataType.HALF: np.float16,
    DataType.INT8: np.int8,
    DataType.INT32: np.int32,
    DataType.BOOL: np.bool_,
    DataType.UINT8: np.uint8,
    DataType.FP8: ml_dtypes.float8_e4m3fn,
    DataType.BF16: ml_dtypes.bfloat16,
    DataType.INT64: np.int64,
}
_DATA_TYPES = {np.dtype(scalar): data_type for data_type, scalar in _SCALARS.items()}


def nptype(trt_type: DataType) -> Any:
    """The NumPy type for a DataType."""
    return _SCALARS[trt_type]


def presented_type(dtype: np.dtype[Any] | None, narrow: bool = False) -> DataType:
    """The type in which a program sees a tensor. One that TensorRT lacks is converted; so is INT64, if `narrow`."""
    if dtype in _DATA_TYPES:
        data_type = _DATA_TYPES[dtype]
    elif dtype is None or "float" in dtype.name:
        data_type = DataType.FLOAT
    else:
        data_type = DataType.INT64 if dtype.itemsize >= 4 else DataType.INT32
    return DataType.INT32 if narrow and data_type is DataType.INT64 else data_type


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


def _dims_of_rank(rank: int) -> type[Dims]:
    def initialize(self: Dims, *sizes: Any) -> None:
        Dims.__init__(self, sizes[0] if len(sizes) == 1 else sizes or [0] * rank)

    return type(f"Dims{rank}", (Dims,), {"__init__": initialize})


Dims2, Dims3, Dims4 = map(_dims_of_rank, (2, 3, 4))


def dims_of(port: Port) -> Dims:
    return Dims(size if isinstance(size, int) else -1 for size in port.shape or ())


def volume(iterable: Iterable[int]) -> int:
    return math.prod(iterable)


class IHostMemory(bytearray, Scoped):
    """Bytes that the library made."""

    dtype = DataType.INT8

    @property
    def nbytes(self) -> int:
        return len(self)

    def __repr__(self) -> str:
        return f"<IHostMemory of {len(self)} bytes>"

    __str__ = __repr__
