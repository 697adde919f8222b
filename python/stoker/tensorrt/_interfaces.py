"""The classes that a program derives from in order to be called back. Plugins are in _plugins.py."""

from dataclasses import dataclass
from typing import Any

from ._enums import APILanguage, CalibrationAlgoType, ErrorCodeTRT, SeekPosition, TensorLocation
from ._types import DataType, Dims


@dataclass
class InterfaceInfo:
    kind: str = ""
    major: int = 1
    minor: int = 0


class IVersionedInterface:
    api_language = APILanguage.PYTHON

    @property
    def interface_info(self) -> InterfaceInfo:
        return InterfaceInfo(
            next(base for base in type(self).__mro__ if base.__module__.startswith(__package__)).__name__
        )


def undefined(owner: object, method: str) -> NotImplementedError:
    return NotImplementedError(f"{type(owner).__name__} must define {method}")


class IInt8Calibrator(IVersionedInterface):
    """A program gives it `get_batch`, a cache, or both."""

    _algorithm = CalibrationAlgoType.ENTROPY_CALIBRATION_2

    def get_algorithm(self) -> CalibrationAlgoType:
        return self._algorithm

    def get_batch_size(self) -> int:
        return 1

    def get_batch(self, names: list[str]) -> list[int] | None:
        """The address of a batch for each input, or None after the last."""
        return None

    def read_calibration_cache(self) -> Any:
        return None

    def write_calibration_cache(self, cache: Any) -> None:
        pass

    def get_quantile(self) -> float:
        """The share of a tensor's values that legacy calibration keeps."""
        return 0.99999


class IInt8LegacyCalibrator(IInt8Calibrator):
    _algorithm = CalibrationAlgoType.LEGACY_CALIBRATION


class IInt8EntropyCalibrator(IInt8Calibrator):
    _algorithm = CalibrationAlgoType.ENTROPY_CALIBRATION


class IInt8EntropyCalibrator2(IInt8Calibrator):
    pass


class IInt8MinMaxCalibrator(IInt8Calibrator):
    _algorithm = CalibrationAlgoType.MINMAX_CALIBRATION


class IProgressMonitor(IVersionedInterface):
    def phase_start(self, phase_name: str, parent_phase: str | None, num_steps: int) -> None:
        pass

    def step_complete(self, phase_name: str, step: int) -> bool:
        """False cancels the build."""
        return True

    def phase_finish(self, phase_name: str) -> None:
        pass


class IErrorRecorder(IVersionedInterface):
    MAX_DESC_LENGTH = 127

    def report_error(self, val: ErrorCodeTRT, desc: str) -> bool:
        raise undefined(self, "report_error")


class IOutputAllocator(IVersionedInterface):
    """A program overrides one of the reallocate methods."""

    def reallocate_output(self, tensor_name: str, memory: int, size: int, alignment: int) -> int | None:
        raise undefined(self, "reallocate_output")

    def reallocate_output_async(self, tensor_name: str, memory: int, size: int, alignment: int, stream: int) -> Any:
        return self.reallocate_output(tensor_name, memory, size, alignment)

    def notify_shape(self, tensor_name: str, shape: Dims) -> None:
        pass


class IGpuAllocator(IVersionedInterface):
    """A program overrides either the first two methods or the last two."""

    def allocate(self, size: int, alignment: int, flags: int) -> int | None:
        raise undefined(self, "allocate")

    def deallocate(self, memory: int) -> bool:
        raise undefined(self, "deallocate")

    def allocate_async(self, size: int, alignment: int, flags: int, stream: int) -> int | None:
        return self.allocate(size, alignment, flags)

    def deallocate_async(self, memory: int, stream: int) -> bool:
        return self.deallocate(memory)


class IGpuAsyncAllocator(IGpuAllocator):
    pass


class IProfiler:
    def report_layer_time(self, layer_name: str, ms: float) -> None:
        print(f"{layer_name}: {ms:g}ms")


class Profiler(IProfiler):
    """Prints."""


class IDebugListener(IVersionedInterface):
    def process_debug_tensor(
        self, addr: int, location: TensorLocation, type: DataType, shape: Dims, name: str, stream: int
    ) -> Any:
        raise undefined(self, "process_debug_tensor")


class IStreamReader(IVersionedInterface):
    def read(self, size: int) -> Any:
        """Up to `size` bytes; none at the end."""
        raise undefined(self, "read")


class IStreamReaderV2(IVersionedInterface):
    def read(self, num_bytes: int, stream: int) -> Any:
        raise undefined(self, "read")

    def seek(self, offset: int, where: SeekPosition) -> bool:
        raise undefined(self, "seek")


class IAlgorithmSelector(IVersionedInterface):
    """Stoker has no tactics, so a build warns that it does not call this, and makes none of the next four."""


class IAlgorithm:
    pass


class IAlgorithmContext:
    pass


class IAlgorithmIOInfo:
    pass


class IAlgorithmVariant:
    pass
