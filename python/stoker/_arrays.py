"""Element types, and the arrays that the extension does not read by itself."""

import contextlib
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray as ndarray
from numpy.typing import DTypeLike

from . import _native
from ._errors import Error

Shape = tuple[int, ...]

_DLPACK_CUDA = (2, 13)
_LEGACY_DEFAULT_STREAM = 1  # how both exchange protocols spell stream 0


class _Dtypes(dict[int, np.dtype[Any]]):
    def __missing__(self, code: int) -> np.dtype[Any]:
        all_dtypes()
        if code not in self:
            raise KeyError(code)
        return self[code]


# At first these have only NumPy's own types, since importing ml_dtypes takes longer than loading most models.
DTYPE_OF_TYPE = _Dtypes()
TYPE_OF_DTYPE: dict[np.dtype[Any], int] = {}


def _learn_types(scalars: Mapping[str, Any]) -> None:
    for code in range(1, 64):
        if scalar := scalars.get(_native.type_name(code) or ""):
            DTYPE_OF_TYPE[code] = np.dtype(scalar)
            TYPE_OF_DTYPE[np.dtype(scalar)] = code


_learn_types(np.sctypeDict)


@functools.cache
def all_dtypes() -> dict[str, np.dtype[Any]]:
    """By name, with BF16 and the other types that NumPy lacks."""
    import ml_dtypes

    _learn_types(vars(ml_dtypes))
    return {dtype.name: dtype for _, dtype in sorted(DTYPE_OF_TYPE.items())}


class Pointer(NamedTuple):
    """Elements at an address."""

    address: int
    type: int
    shape: Shape
    strides: Shape | None = None  # in elements
    gpu: int = -1  # -1 for host memory
    stream: int = 0  # on which they are being written
    owner: object = None


def type_of(dtype: DTypeLike, name: str) -> int:
    with contextlib.suppress(KeyError, TypeError):
        return TYPE_OF_DTYPE[np.dtype(dtype).newbyteorder("=")]
    known = ", ".join(all_dtypes())
    try:
        return TYPE_OF_DTYPE[np.dtype(dtype).newbyteorder("=")]
    except (KeyError, TypeError):
        raise Error(f"{name!r} has the type {dtype}, which Stoker lacks", f"Use one of {known}.") from None


def adapt(value: Any, name: str, writable: bool, wanted: int, stream: Any, gpu: int) -> object:
    """Any array as a Pointer or a DLPack capsule. Python's own numbers and lists take the type `wanted`."""
    if isinstance(value, Pointer):
        return value
    if isinstance(value, np.ndarray):
        return _from_numpy(value, name, writable)
    if hasattr(value, "__dlpack__"):
        return _from_dlpack(value, name, writable, stream)
    if hasattr(value, "__cuda_array_interface__"):
        return from_cuda_interface(value, name, writable, gpu)
    if writable:
        raise Error(f"output {name!r} was given a {type(value).__name__}", "Pass an array to write into.")
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise Error(f"input {name!r} is not an array: {error}", "Pass a NumPy array or a tensor.") from None
    if wanted and isinstance(value, (list, tuple, range, int, float)) and array.dtype.kind in "biuf":
        array = _convert_numbers(array, DTYPE_OF_TYPE[wanted], name)
    return _from_numpy(array, name, writable)


def _convert_numbers(numbers: np.ndarray[Any, Any], dtype: np.dtype[Any], name: str) -> np.ndarray[Any, Any]:
    """Floats are rounded, but no number becomes another integer, or an infinity."""
    with np.errstate(all="ignore"):
        converted = numbers.astype(dtype)
        lost = np.isfinite(numbers) & ~np.isfinite(converted) if "float" in dtype.name else converted != numbers
    if lost.any():
        raise Error(f"input {name!r} is {dtype}, which cannot hold {numbers[lost][0]}", "Pass numbers of that type.")
    return converted


def _from_numpy(array: np.ndarray[Any, Any], name: str, writable: bool) -> Pointer:
    code = type_of(array.dtype, name)
    size = array.itemsize
    if not (array.dtype.isnative and array.flags.aligned and all(s >= 0 and s % size == 0 for s in array.strides)):
        if writable:
            raise Error(f"output {name!r} is reversed, misaligned or byte-swapped", "Make it with numpy.empty.")
        array = np.array(array, DTYPE_OF_TYPE[code], order="C")
    if writable and not array.flags.writeable:
        raise Error(f"output {name!r} is read-only", "Pass an array that can be written.")
    strides = None if array.flags.c_contiguous else tuple(s // size for s in array.strides)
    return Pointer(array.ctypes.data, code, array.shape, strides, owner=array)


def _from_dlpack(value: Any, name: str, writable: bool, stream: Any) -> object:
    if hasattr(value, "is_neg") and value.is_neg():  # PyTorch's lazy negation, which DLPack would lose
        if writable:
            raise Error(f"output {name!r} is a negated view", "Pass a plain tensor, such as torch.empty makes.")
        value = value.resolve_neg()
    if getattr(value, "requires_grad", False):
        value = value.detach()
    try:
        options = {}
        if value.__dlpack_device__()[0] in _DLPACK_CUDA:
            handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
            options["stream"] = handle or _LEGACY_DEFAULT_STREAM
        try:
            return value.__dlpack__(max_version=(1, 1), copy=False if writable else None, **options)
        except TypeError:  # a producer from before DLPack 1.0
            return value.__dlpack__(**options)
    except (BufferError, RuntimeError, ValueError) as error:
        raise Error(f"{name!r} cannot be shared through DLPack: {error}", "Pass a dense copy of it.") from error


def from_cuda_interface(value: Any, name: str, writable: bool, gpu: int) -> Pointer:
    interface = value.__cuda_array_interface__
    address, read_only = interface["data"]
    dtype = np.dtype(interface["typestr"])
    if dtype.kind == "V":  # the interface has no spelling for bfloat16 and its like
        dtype = getattr(value, "dtype", dtype)
    code = type_of(dtype, name)
    strides = interface.get("strides")
    if writable and read_only:
        raise Error(f"output {name!r} is read-only", "Pass an array that can be written.")
    if interface.get("mask") is not None or not dtype.isnative or any(s % dtype.itemsize for s in strides or ()):
        raise Error(f"{name!r} is masked, misaligned or byte-swapped", "Pass a dense copy of it.")
    strides = tuple(s // dtype.itemsize for s in strides) if strides else None
    return Pointer(int(address), code, tuple(interface["shape"]), strides, gpu, interface.get("stream") or 0, value)
