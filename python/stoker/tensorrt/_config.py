"""What a program says about a build."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from . import _enums as e
from ._interfaces import IAlgorithmSelector, IInt8Calibrator, IProgressMonitor
from ._layers import ILayer
from ._types import Dims, Flagged, IHostMemory, Scoped

NO_LIMIT = 1 << 62


class IOptimizationProfile:
    extra_memory_target = 1.0

    def __init__(self) -> None:
        self._ranges: dict[tuple[str, bool], list[Dims]] = {}  # by input, and whether they are of its values

    def _set(self, input: str, of_values: bool, *bounds: Iterable[int]) -> None:
        low, usual, high = shapes = list(map(Dims, bounds))
        same_rank = len(low) == len(usual) == len(high)
        if not same_rank or not all(
            (of_values or a >= 0) and a <= b <= c for a, b, c in zip(low, usual, high, strict=True)
        ):
            raise RuntimeError(f"the shapes of {input!r} need one rank and 0 <= min <= opt <= max, but are {shapes}")
        self._ranges[input, of_values] = shapes

    def set_shape(self, input: str, min: Iterable[int], opt: Iterable[int], max: Iterable[int]) -> None:
        self._set(input, False, min, opt, max)

    def get_shape(self, input: str) -> list[Dims]:
        return self._ranges.get((input, False), [])

    def set_shape_input(self, input: str, min: Iterable[int], opt: Iterable[int], max: Iterable[int]) -> None:
        self._set(input, True, min, opt, max)

    def get_shape_input(self, input: str) -> list[list[int]]:
        return [list(values) for values in self._ranges.get((input, True), [])]


class TimingCacheKey(str):
    @staticmethod
    def parse(text: str) -> "TimingCacheKey":
        return TimingCacheKey(text)


@dataclass
class TimingCacheValue:
    tacticHash: int = 2**64 - 1
    timingMSec: float = -1.0


class ITimingCache(Scoped):
    """The contents of Stoker's timing cache file: a heading, and a line for each entry. It has no tactics to edit."""

    def __init__(self, contents: Any) -> None:
        self._contents = bytes(contents)

    def serialize(self) -> IHostMemory:
        return IHostMemory(self._contents)

    def combine(self, input_cache: "ITimingCache", ignore_mismatch: bool = False) -> bool:
        own, other = self._contents.splitlines(), input_cache._contents.splitlines()
        if own and other and own[0] != other[0]:
            return False
        self._contents = b"".join(line + b"\n" for line in dict.fromkeys(own + other))
        return True

    def reset(self) -> bool:
        self._contents = b""
        return True

    def queryKeys(self) -> list[TimingCacheKey]:
        return []

    def query(self, key: TimingCacheKey) -> TimingCacheValue:
        return TimingCacheValue()

    def update(self, key: TimingCacheKey, value: TimingCacheValue) -> bool:
        return False


class IBuilderConfig(Flagged, Scoped):
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.flags = 1 << int(e.BuilderFlag.TF32)
        self.builder_optimization_level = 3
        self.int8_calibrator: IInt8Calibrator | None = None
        self.progress_monitor: IProgressMonitor | None = None
        self.algorithm_selector: IAlgorithmSelector | None = None
        self.profiling_verbosity = e.ProfilingVerbosity.LAYER_NAMES_ONLY
        self.engine_capability = e.EngineCapability.STANDARD
        self.default_device_type = e.DeviceType.GPU
        self._limits = {
            e.MemoryPoolType.DLA_MANAGED_SRAM: 0,
            e.MemoryPoolType.DLA_LOCAL_DRAM: 1 << 30,
            e.MemoryPoolType.DLA_GLOBAL_DRAM: 1 << 29,
            e.MemoryPoolType.TACTIC_SHARED_MEMORY: 1 << 30,
        }
        self._profiles: list[IOptimizationProfile] = []
        self._calibration_profile: IOptimizationProfile | None = None
        self._timing_cache: ITimingCache | None = None
        self._device_types: dict[ILayer, e.DeviceType] = {}
        # These only steer TensorRT's own search, or ask for what every engine here has.
        self.hardware_compatibility_level = e.HardwareCompatibilityLevel.NONE
        self.runtime_platform = e.RuntimePlatform.SAME_AS_BUILD
        self.tiling_optimization_level = e.TilingOptimizationLevel.NONE
        self.DLA_core = self.max_aux_streams = self.max_num_tactics = self.l2_limit_for_tiling = -1
        self.avg_timing_iterations = self.min_timing_iterations = 1
        self.profile_stream = self.quantization_flags = 0
        self.plugins_to_serialize: list[str] = []
        self._tactic_sources = 1 << int(e.TacticSource.EDGE_MASK_CONVOLUTIONS) | 1 << int(
            e.TacticSource.JIT_CONVOLUTIONS
        )
        self._preview_features = {e.PreviewFeature.PROFILE_SHARING_0806: True}

    def set_memory_pool_limit(self, pool: e.MemoryPoolType, pool_size: int) -> None:
        self._limits[pool] = int(pool_size)

    def get_memory_pool_limit(self, pool: e.MemoryPoolType) -> int:
        return self._limits.get(pool, NO_LIMIT)

    @property
    def max_workspace_size(self) -> int:
        return self.get_memory_pool_limit(e.MemoryPoolType.WORKSPACE)

    @max_workspace_size.setter
    def max_workspace_size(self, size: int) -> None:
        self.set_memory_pool_limit(e.MemoryPoolType.WORKSPACE, size)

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

    def set_preview_feature(self, feature: e.PreviewFeature, enable: bool) -> None:
        self._preview_features[feature] = enable

    def get_preview_feature(self, feature: e.PreviewFeature) -> bool:
        return self._preview_features.get(feature, False)

    def set_quantization_flag(self, flag: e.QuantizationFlag) -> None:
        self.quantization_flags |= 1 << int(flag)

    def clear_quantization_flag(self, flag: e.QuantizationFlag) -> None:
        self.quantization_flags &= ~(1 << int(flag))

    def get_quantization_flag(self, flag: e.QuantizationFlag) -> bool:
        return bool(self.quantization_flags >> int(flag) & 1)

    def set_device_type(self, layer: ILayer, device_type: e.DeviceType) -> None:
        self._device_types[layer] = device_type

    def get_device_type(self, layer: ILayer) -> e.DeviceType:
        return self._device_types.get(layer, self.default_device_type)

    def is_device_type_set(self, layer: ILayer) -> bool:
        return layer in self._device_types

    def reset_device_type(self, layer: ILayer) -> None:
        self._device_types.pop(layer, None)

    def can_run_on_DLA(self, layer: ILayer) -> bool:
        return False
