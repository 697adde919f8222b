"""What a program says about a build. The builder turns it into Stoker's options."""

from collections.abc import Iterable
from typing import Any

from ._enums import (
    BuilderFlag,
    CalibrationAlgoType,
    DeviceType,
    EngineCapability,
    MemoryPoolType,
    PreviewFeature,
    ProfilingVerbosity,
)
from ._types import Dims, Flagged, IHostMemory, Scoped

NO_LIMIT = 1 << 62


class IOptimizationProfile:
    def __init__(self) -> None:
        self._shapes: dict[str, list[Dims]] = {}
        self._values: dict[str, list[Dims]] = {}

    def set_shape(self, input: str, min: Iterable[int], opt: Iterable[int], max: Iterable[int]) -> None:
        low, usual, high = shapes = [Dims(min), Dims(opt), Dims(max)]
        same_rank = len(low) == len(usual) == len(high)
        if not same_rank or not all(0 <= a <= b <= c for a, b, c in zip(low, usual, high, strict=True)):
            raise RuntimeError(f"the shapes of {input!r} need one rank and 0 <= min <= opt <= max, but are {shapes}")
        self._shapes[input] = shapes

    def get_shape(self, input: str) -> list[Dims]:
        return self._shapes.get(input, [])

    def set_shape_input(self, input: str, min: Iterable[int], opt: Iterable[int], max: Iterable[int]) -> None:
        self._values[input] = [Dims(min), Dims(opt), Dims(max)]

    def get_shape_input(self, input: str) -> list[Dims]:
        return self._values.get(input, [])


class ITimingCache(Scoped):
    """The contents of Stoker's timing cache file."""

    def __init__(self, contents: Any) -> None:
        self._contents = bytes(contents)

    def serialize(self) -> IHostMemory:
        return IHostMemory(self._contents)

    def combine(self, input_cache: "ITimingCache", ignore_mismatch: bool = False) -> bool:
        """Only an empty cache can take in another."""
        self._contents = self._contents or input_cache._contents
        return input_cache._contents in (b"", self._contents)

    def reset(self) -> bool:
        self._contents = b""
        return True


class IInt8Calibrator:
    """A program subclasses this, and gives it `get_batch`, a cache, or both."""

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


class IBuilderConfig(Flagged, Scoped):
    def __init__(self) -> None:
        self.set_flag(BuilderFlag.TF32)
        self.builder_optimization_level = 3
        self.int8_calibrator: IInt8Calibrator | None = None
        self.profiling_verbosity = ProfilingVerbosity.LAYER_NAMES_ONLY
        self.engine_capability = EngineCapability.STANDARD
        self.default_device_type = DeviceType.GPU
        self.DLA_core = -1
        self.avg_timing_iterations = 1
        self.max_aux_streams = 0
        self.profile_stream = 0
        self._limits: dict[MemoryPoolType, int] = {}
        self._profiles: list[IOptimizationProfile] = []
        self._calibration_profile: IOptimizationProfile | None = None
        self._timing_cache: ITimingCache | None = None
        self._tactic_sources = 0
        self._preview_features: dict[PreviewFeature, bool] = {}

    def set_memory_pool_limit(self, pool: MemoryPoolType, pool_size: int) -> None:
        self._limits[pool] = int(pool_size)

    def get_memory_pool_limit(self, pool: MemoryPoolType) -> int:
        return self._limits.get(pool, NO_LIMIT)

    @property
    def max_workspace_size(self) -> int:
        return self.get_memory_pool_limit(MemoryPoolType.WORKSPACE)

    @max_workspace_size.setter
    def max_workspace_size(self, size: int) -> None:
        self.set_memory_pool_limit(MemoryPoolType.WORKSPACE, size)

    def add_optimization_profile(self, profile: IOptimizationProfile) -> int:
        self._profiles.append(profile)
        return len(self._profiles) - 1

    @property
    def num_optimization_profiles(self) -> int:
        return len(self._profiles)

    def set_calibration_profile(self, profile: IOptimizationProfile) -> bool:
        self._calibration_profile = profile
        return True

    def get_calibration_profile(self) -> IOptimizationProfile | None:
        return self._calibration_profile

    def create_timing_cache(self, serialized_timing_cache: Any) -> ITimingCache:
        return ITimingCache(serialized_timing_cache)

    def set_timing_cache(self, cache: ITimingCache, ignore_mismatch: bool = False) -> bool:
        self._timing_cache = cache
        return True

    def get_timing_cache(self) -> ITimingCache | None:
        return self._timing_cache

    def set_tactic_sources(self, tactic_sources: int) -> bool:
        self._tactic_sources = tactic_sources
        return True

    def get_tactic_sources(self) -> int:
        return self._tactic_sources

    def set_preview_feature(self, feature: PreviewFeature, enable: bool) -> None:
        self._preview_features[feature] = enable

    def get_preview_feature(self, feature: PreviewFeature) -> bool:
        return self._preview_features.get(feature, False)
