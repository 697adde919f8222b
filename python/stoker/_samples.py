"""Samples for calibration, in the form in which extension/options.c reads them."""

import struct
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ._arrays import DTYPE_OF_TYPE, type_of
from ._errors import Error

PackedTensor = tuple[int, int, bytes]  # address, type and shape
PackedSample = tuple[tuple[str, tuple[PackedTensor, ...]], ...]

_REMEDY = "Pass a list with a dict of inputs for each sample, such as [{'x': array}]."


class Samples:
    """`packed` points into copies that this object keeps, since a generator may reuse its arrays."""

    def __init__(self, samples: Iterable[Mapping[str, Any]] | None) -> None:
        self._arrays: list[np.ndarray[Any, Any]] = []
        if samples is not None and (isinstance(samples, Mapping | str) or not isinstance(samples, Iterable)):
            raise Error(f"calibration cannot be a {type(samples).__name__}", _REMEDY)
        self.packed = () if samples is None else tuple(map(self._pack_sample, samples))
        if samples is not None and not self.packed:
            raise Error("calibration holds no samples", _REMEDY)

    def _pack_sample(self, sample: object) -> PackedSample:
        if not isinstance(sample, Mapping) or not all(isinstance(name, str) for name in sample):
            raise Error(f"a sample is a {type(sample).__name__}, not a dict whose keys are names", _REMEDY)
        return tuple((name, self._pack_input(name, value)) for name, value in sample.items() if value is not None)

    def _pack_input(self, name: str, value: Any) -> tuple[PackedTensor, ...]:
        is_sequence = isinstance(value, list | tuple) and all(
            getattr(item, "shape", None) is not None for item in value
        )
        return tuple(self._pack_tensor(name, item) for item in (value if is_sequence else [value]))

    def _pack_tensor(self, name: str, value: Any) -> PackedTensor:
        try:
            array = np.asarray(value)
        except (TypeError, ValueError, RuntimeError) as error:
            raise Error(f"the sample for {name!r} is no array on the host: {error}", "Pass a NumPy array.") from None
        code = type_of(array.dtype, name)
        array = np.array(array, DTYPE_OF_TYPE[code], order="C")
        self._arrays.append(array)
        return array.ctypes.data, code, struct.pack(f"{array.ndim}q", *array.shape)
