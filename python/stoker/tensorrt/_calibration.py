"""A program's calibrator, as Stoker's samples."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .._arrays import Pointer, type_of
from .._engine import Engine
from .._errors import Error
from ._config import IOptimizationProfile
from ._convert import Converter, usual_device
from ._enums import CalibrationAlgoType
from ._logger import Reporter
from ._network import ITensor
from ._types import nptype, presented_type

# Stoker's method, and the word in the first line of a cache.
_ALGORITHMS = {
    CalibrationAlgoType.LEGACY_CALIBRATION: ("percentile", "LegacyCalibration"),
    CalibrationAlgoType.ENTROPY_CALIBRATION: ("entropy", "EntropyCalibration"),
    CalibrationAlgoType.ENTROPY_CALIBRATION_2: ("entropy", "EntropyCalibration2"),
    CalibrationAlgoType.MINMAX_CALIBRATION: ("minmax", "MinMaxCalibration"),
}


class Calibration:
    """`narrow` says that the program is for TensorRT 7 or 8, and so gives INT32 for INT64."""

    def __init__(
        self, owner: Reporter, calibrator: Any, inputs: list[ITensor], profile: IOptimizationProfile, narrow: bool
    ) -> None:
        self._owner = owner
        self._calibrator = calibrator
        self._inputs = inputs
        self._profile = profile
        self._narrow = narrow
        self._method, self._algorithm = _ALGORITHMS[calibrator.get_algorithm()]
        if self._method == "percentile":
            self._method += f":{100 * calibrator.get_quantile():.9f}"
        cache = calibrator.read_calibration_cache()
        self._cache = cache.encode() if isinstance(cache, str) else b"" if cache is None else bytes(cache)

    def options(self) -> dict[str, Any]:
        """For `build`. As in TensorRT, no batch is asked for if there is a cache."""
        if self._cache:
            return {"calibration_cache": self._cache}
        return {"calibration": self._samples(), "calibration_method": self._method}

    def write_cache(self, engine: Engine) -> None:
        if not self._cache:
            self._calibrator.write_calibration_cache(memoryview(engine._native.calibration_cache(self._algorithm)))

    def _samples(self) -> Iterator[dict[str, Any]]:
        device = usual_device()
        if device == "cpu":
            self._owner._warn("Stoker builds this engine for the CPU, so get_batch must give host pointers.")
        converters = [Converter(device) for _ in self._inputs]
        shapes = list(map(self._shape, self._inputs))
        names = [tensor.name for tensor in self._inputs]
        while addresses := self._next_batch(names):
            yield {
                tensor._port.name: self._input(tensor, shape, address, converter)
                for tensor, shape, address, converter in zip(self._inputs, shapes, addresses, converters, strict=True)
            }

    def _next_batch(self, names: list[str]) -> list[int]:
        batch = self._calibrator.get_batch(names)
        remedy = "Return a list with the address of each input's batch, and None after the last."
        try:
            addresses = [] if batch is None else [int(address or 0) for address in batch]
        except (TypeError, ValueError):
            raise Error(f"get_batch gave a {type(batch).__name__} that is no list of addresses", remedy) from None
        if addresses and len(addresses) < len(names):
            raise Error(f"get_batch gave {len(addresses)} addresses for the inputs {names}", remedy)
        return addresses[: len(names)]

    def _shape(self, tensor: ITensor) -> tuple[int, ...]:
        if given := self._profile.get_shape(tensor.name):
            return tuple(given[1])
        shape = tuple(tensor.shape)
        if -1 in shape[1:]:
            remedy = "Give it a shape in a profile, and pass that to set_calibration_profile."
            raise Error(f"the calibrator's batches for {tensor.name!r} have no known shape: it is {shape}", remedy)
        return (self._calibrator.get_batch_size(), *shape[1:]) if -1 in shape else shape

    def _input(self, tensor: ITensor, shape: tuple[int, ...], address: int, converter: Converter) -> Any:
        dtype = np.dtype(nptype(tensor._dtype) if tensor._dtype else tensor._port.dtype)
        if values := self._profile.get_shape_input(tensor.name):
            return np.array(values[1], dtype).reshape(shape)
        if not address:
            raise Error(f"get_batch gave no address for {tensor.name!r}", "Return one for each name that it is given.")
        given = type_of(nptype(tensor._dtype or presented_type(dtype, self._narrow)), tensor.name)
        batch, wanted = Pointer(address, given, shape, gpu=converter.gpu), type_of(dtype, tensor.name)
        return batch if given == wanted else converter.convert(batch, wanted, None)
