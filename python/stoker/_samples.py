"""Samples for calibration, in the form in which extension/options.c reads them."""

import struct
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ._arrays import DTYPE_OF_TYPE, Pointer, type_of
from ._errors import Error

PackedTensor = tuple[int, int, bytes, int]  # address, type, shape and GPU
PackedSample = tuple[tuple[str, tuple[PackedTensor, ...]], ...]

_REMEDY = "Pass a list with a dict of inputs for each sample, such as [{'x': array}]."


class Samples:
    """`packed` points into arrays that this object keeps: all those of a list, and otherwise the latest sample's."""

    def __init__(self, samples: Iterable[Mapping[str, Any]] | None) -> None:
        self._arrays: list[np.ndarray[Any, Any]] = []
        self.packed: tuple[PackedSample, ...] | Iterator[PackedSample] = ()
        if samples is None:
            return
        if isinstance(samples, Mapping | str) or not isinstance(samples, Iterable):
            raise Error(f"calibration cannot be a {type(samples).__name__}", _REMEDY)
        listed = isinstance(samples, list | tuple)
        self.packed = tuple(map(self._pack_sample, samples)) if listed else self._pack_in_turn(samples)
        if not self.packed:
            raise Error("calibration holds no samples", _REMEDY)

    def _pack_in_turn(self, samples: Iterable[object]) -> Iterator[PackedSample]:
        for sample in samples:
            yield self._pack_sample(sample)
            self._arrays.clear()

    def _pack_sample(self, sample: object) -> PackedSample:
        if not isinstance(sample, Mapping) or not all(isinstance(name, str) for name in sample):
            raise Error(f"a sample is a {type(sample).__name__}, not a dict whose keys are names", _REMEDY)
        return tuple((name, self._pack_input(name, value)) for name, value in sample.items() if value is not None)

    def _pack_input(self, name: str, value: Any) -> tuple[PackedTensor, ...]:
        is_sequence = isinstance(value, list | tuple) and all(
            getattr(item, "shape", None) is not None for item in value
        )
        found = (self._locate(name, item) for item in (value if is_sequence else [value]))
        return tuple((at.address, at.type, struct.pack(f"{len(at.shape)}q", *at.shape), at.gpu) for at in found)

    def _locate(self, name: str, value: Any) -> Pointer:
        if isinstance(value, Pointer):
            return value
        try:
            array = np.asarray(value)
        except (TypeError, ValueError, RuntimeError) as error:
            raise Error(f"the sample for {name!r} is no array on the host: {error}", "Pass a NumPy array.") from None
        code = type_of(array.dtype, name)
        array = np.require(array, DTYPE_OF_TYPE[code], ["C", "A"])
        self._arrays.append(array)
        return Pointer(array.ctypes.data, code, array.shape)
