"""From a network and a configuration to an engine."""

import ctypes
import functools
from typing import Any

from .._errors import Error
from . import _core
from ._config import NO_LIMIT, IBuilderConfig, IOptimizationProfile
from ._engine import EngineSource, ICudaEngine
from ._enums import BuilderFlag, CalibrationAlgoType, DeviceType
from ._interfaces import IInt8Calibrator, IProgressMonitor
from ._logger import ILogger, on_error
from ._network import INetworkDefinition
from ._types import IHostMemory


class Builder(EngineSource):
    platform_has_fast_fp16 = platform_has_fast_int8 = platform_has_tf32 = True
    max_DLA_batch_size = 0

    def __init__(self, logger: ILogger | None) -> None:
        super().__init__(logger)
        self.reset()

    def reset(self) -> None:
        self.max_batch_size = 1
        self.max_workspace_size = NO_LIMIT
        self.fp16_mode = self.int8_mode = self.strict_type_constraints = self.refittable = False
        self.int8_calibrator = None

    def create_network(self, flags: int = 0) -> INetworkDefinition:
        return self._pass_on(INetworkDefinition(self, int(flags)))

    def create_builder_config(self) -> IBuilderConfig:
        return IBuilderConfig()

    def create_optimization_profile(self) -> IOptimizationProfile:
        return IOptimizationProfile()

    def build_serialized_network(self, network: INetworkDefinition, config: IBuilderConfig) -> IHostMemory | None:
        engine = self.build_engine_with_config(network, config)
        return engine.serialize() if engine else None

    def build_cuda_engine(self, network: INetworkDefinition) -> ICudaEngine | None:
        """TensorRT 7's build, which takes its settings from the builder."""
        config = IBuilderConfig()
        config.max_workspace_size = self.max_workspace_size
        config.int8_calibrator = self.int8_calibrator
        modes = {
            BuilderFlag.FP16: self.fp16_mode,
            BuilderFlag.INT8: self.int8_mode,
            BuilderFlag.STRICT_TYPES: self.strict_type_constraints,
            BuilderFlag.REFIT: self.refittable,
        }
        for flag in filter(modes.get, modes):
            config.set_flag(flag)
        return self.build_engine(network, config)

    def build_engine(self, network: INetworkDefinition, config: IBuilderConfig) -> ICudaEngine | None:
        """The build of TensorRT 7 and 8."""
        return self._build(network, config, from_old_call=True)

    def build_engine_with_config(self, network: INetworkDefinition, config: IBuilderConfig) -> ICudaEngine | None:
        return self._build(network, config, from_old_call=False)

    @on_error(False)
    def is_network_supported(self, network: INetworkDefinition, config: IBuilderConfig) -> bool:
        _core.call("trt_check", network._pointer, ctypes.byref(self._settings(config)))
        return True

    @on_error(None)
    def _build(self, network: INetworkDefinition, config: IBuilderConfig, from_old_call: bool) -> ICudaEngine | None:
        settings = self._settings(config)
        settings.from_old_call = from_old_call
        if config.int8_calibrator is not None and config.get_flag(BuilderFlag.INT8):
            settings.calibrator = ctypes.pointer(_calibrator(config.int8_calibrator))
        if config.progress_monitor is not None:
            settings.monitor = ctypes.pointer(_monitor(config.progress_monitor))
        if cache := config._timing_cache:
            settings.timings, settings.timings_size = cache._contents, len(cache._contents)
        if config.plugins_to_serialize:
            self._warn("An engine holds no plugin libraries here: load them before deserializing it.")
        engine = self._open("trt_build", network._pointer, ctypes.byref(settings))
        engine.tactic_sources = config.get_tactic_sources()
        engine.hardware_compatibility_level = config.hardware_compatibility_level
        if cache:
            cache._contents = engine._facts.timings
        return engine

    def _settings(self, config: IBuilderConfig) -> Any:
        profiles = [*enumerate(config._profiles), (-1, config._calibration_profile or IOptimizationProfile())]
        ranges = [
            _core.Range(_core.encode(name), index, of_values, tuple(map(_core.to_dims, bounds)))
            for index, profile in profiles
            for (name, of_values), bounds in profile._ranges.items()
        ]
        return _core.Config(
            flags=config.flags,
            level=config.builder_optimization_level,
            max_batch_size=self.max_batch_size,
            verbosity=int(config.profiling_verbosity),
            capability=int(config.engine_capability),
            profile_count=len(config._profiles),
            range_count=len(ranges),
            ranges=(_core.Range * len(ranges))(*ranges),
            workspace_limit=config.max_workspace_size if config.max_workspace_size < NO_LIMIT else -1,
            asks_for_dla=DeviceType.DLA in (config.default_device_type, *config._device_types.values()),
            has_algorithm_selector=config.algorithm_selector is not None,
        )


def _next_batch(calibrator: IInt8Calibrator, _: None, listed: Any, count: int, addresses: Any, found: Any) -> None:
    names = list(map(_core.decode, listed[:count]))
    batch = calibrator.get_batch(names)
    try:
        given = [] if batch is None else [int(address or 0) for address in batch]
    except (TypeError, ValueError):
        raise Error(f"get_batch gave a {type(batch).__name__} that is no list of addresses") from None
    if 0 < len(given) < count:
        raise Error(f"get_batch gave {len(given)} addresses for the inputs {names}")
    for position, address in enumerate(given[:count]):
        addresses[position] = address
    found[0] = bool(given)


def _calibrator(calibrator: IInt8Calibrator) -> Any:
    algorithm, cache = calibrator.get_algorithm(), calibrator.read_calibration_cache()
    cache = cache.encode() if isinstance(cache, str) else b"" if cache is None else bytes(cache)
    return _core.Calibrator(
        int(algorithm),
        0 if cache else calibrator.get_batch_size(),
        calibrator.get_quantile() if algorithm is CalibrationAlgoType.LEGACY_CALIBRATION else 0,
        cache,
        len(cache),
        _core.callback(_core.Calibrator, "next_batch", functools.partial(_next_batch, calibrator), passes_on=True),
        _core.callback(
            _core.Calibrator,
            "write_cache",
            lambda _, data, size: calibrator.write_calibration_cache(memoryview(ctypes.string_at(data, size))),
        ),
    )


def _monitor(monitor: IProgressMonitor) -> Any:
    text = _core.decode
    return _core.Monitor(
        _core.callback(
            _core.Monitor,
            "start",
            lambda _, phase, parent, steps: monitor.phase_start(text(phase), parent and text(parent), steps),
        ),
        _core.callback(
            _core.Monitor, "step", lambda _, phase, step: monitor.step_complete(text(phase), step) is not False
        ),
        _core.callback(_core.Monitor, "finish", lambda _, phase: monitor.phase_finish(text(phase))),
    )
