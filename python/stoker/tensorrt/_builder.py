"""From a network and a configuration to an engine."""

import contextlib
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .._engine import build
from .._errors import Error
from ._bindings import NOTES_KEY
from ._calibration import Calibration
from ._config import NO_LIMIT, IBuilderConfig, IOptimizationProfile, ITimingCache
from ._engine import ICudaEngine
from ._enums import BuilderFlag, DeviceType
from ._logger import ILogger, Reporter, on_error
from ._network import INetworkDefinition
from ._types import DataType, IHostMemory, nptype

_EFFORTS = (0, 1, 1, None, 2, 3)  # by builder_optimization_level
_LAYER_PRECISIONS = {
    DataType.FLOAT: "fp32",
    DataType.HALF: "fp16",
    DataType.BF16: "bf16",
    DataType.INT8: "int8",
    DataType.FP8: "fp8",
}
_CONSTRAINTS = (
    BuilderFlag.OBEY_PRECISION_CONSTRAINTS,
    BuilderFlag.PREFER_PRECISION_CONSTRAINTS,
    BuilderFlag.STRICT_TYPES,
)


class Builder(Reporter):
    platform_has_fast_fp16 = platform_has_fast_int8 = platform_has_tf32 = True
    num_DLA_cores = 0

    def __init__(self, logger: ILogger | None) -> None:
        super().__init__(logger)
        self.max_batch_size = 1
        self.max_workspace_size = NO_LIMIT
        self.fp16_mode = self.int8_mode = self.strict_type_constraints = False
        self.int8_calibrator = None

    def create_network(self, flags: int = 0) -> INetworkDefinition:
        return INetworkDefinition(self.logger, int(flags))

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
        }
        for flag in filter(modes.get, modes):
            config.set_flag(flag)
        return self.build_engine(network, config)

    def build_engine(self, network: INetworkDefinition, config: IBuilderConfig) -> ICudaEngine | None:
        """The build of TensorRT 7 and 8."""
        return self._build(network, config, narrow=True)

    def build_engine_with_config(self, network: INetworkDefinition, config: IBuilderConfig) -> ICudaEngine | None:
        return self._build(network, config, narrow=False)

    @on_error(None)
    def _build(self, network: INetworkDefinition, config: IBuilderConfig, narrow: bool) -> ICudaEngine | None:
        model = network._edited_model()
        self._warn_of_unused(config)
        ports = network._inputs + network._outputs
        notes = {
            "names": {tensor._port.name: tensor.name for tensor in ports if tensor.name != tensor._port.name},
            "profiles": [profile._shapes for profile in config._profiles],
            "shape_inputs": [profile._values for profile in config._profiles],
            "max_batch_size": self.max_batch_size,
        }
        constrained = [layer for layer in network if layer._precision in _LAYER_PRECISIONS and layer._node.name]
        calibration = None
        if config.get_flag(BuilderFlag.INT8) and config.int8_calibrator is not None:
            profile = config._calibration_profile or next(iter(config._profiles), IOptimizationProfile())
            calibration = Calibration(self, config.int8_calibrator, network._inputs, profile, narrow)
        with _cache_file(config._timing_cache) as timing_cache:
            engine = build(
                model,
                precision=_precision(config),
                shapes=_shape_hints(network, config._profiles),
                effort=_EFFORTS[max(0, min(config.builder_optimization_level, 5))],
                io_types={tensor._port.name: nptype(tensor._dtype) for tensor in ports if tensor._dtype},
                node_precisions={
                    layer._node.name: _LAYER_PRECISIONS[layer.precision]
                    for layer in (constrained if any(map(config.get_flag, _CONSTRAINTS)) else ())
                },
                workspace_limit=config.max_workspace_size if config.max_workspace_size < NO_LIMIT else None,
                metadata={NOTES_KEY: json.dumps(notes)},
                timing_cache=timing_cache,
                log=self._library_log(),
                clips={
                    name: (-tensor.get_dynamic_range(), tensor.get_dynamic_range())
                    for name, tensor in network._tensors.items()
                    if tensor.dynamic_range is not None
                },
                **(calibration.options() if calibration else {}),
            )
        if calibration:
            calibration.write_cache(engine)
        return ICudaEngine(engine, self.logger)

    def _warn_of_unused(self, config: IBuilderConfig) -> None:
        if config.default_device_type is DeviceType.DLA:
            self._warn("Stoker does not use a DLA; the engine runs on the GPU.")
        if any(map(config.get_flag, (BuilderFlag.REFIT, BuilderFlag.STRIP_PLAN, BuilderFlag.WEIGHT_STREAMING))):
            self._warn("Stoker does not refit, strip or stream weights; the engine holds them all.")


def _precision(config: IBuilderConfig) -> str | None:
    for flag in (BuilderFlag.INT8, BuilderFlag.FP8, BuilderFlag.FP16, BuilderFlag.BF16):
        if config.get_flag(flag):
            return flag.name.lower()
    return None if config.get_flag(BuilderFlag.TF32) else "fp32"


def _shape_hints(network: INetworkDefinition, profiles: list[IOptimizationProfile]) -> dict[str, Any]:
    """One range for each input, which spans all profiles and is tuned for the first."""
    inputs = {tensor.name: tensor._port.name for tensor in network._inputs}
    hints = {}
    for name in dict.fromkeys(name for profile in profiles for name in profile._shapes):
        if name not in inputs:
            raise Error(f"a profile names {name!r}, but the inputs are {list(inputs)}", "Use one of those names.")
        lows, usuals, highs = zip(*filter(None, (profile.get_shape(name) for profile in profiles)), strict=True)
        if len({len(shape) for shape in usuals}) > 1:
            raise Error(f"the profiles give {name!r} different ranks", "Give it the model's rank in each.")
        low, high = ([pick(sizes) for sizes in zip(*s, strict=True)] for pick, s in ((min, lows), (max, highs)))
        hints[inputs[name]] = (low, usuals[0], high)
    return hints


@contextlib.contextmanager
def _cache_file(cache: ITimingCache | None) -> Iterator[Path | None]:
    if not cache:
        yield None
        return
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "timings")
        if cache._contents:
            path.write_bytes(cache._contents)
        yield path
        if path.exists():
            cache._contents = path.read_bytes()
