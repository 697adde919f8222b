"""TensorRT's Python interface over Stoker, with the calls of generations 7, 8 and 10 at once.

    import stoker.tensorrt as trt

As in TensorRT, a call that fails gives None or False. The reason goes to the logger, and `last_error()` returns it.
Stoker is not affiliated with NVIDIA, and cannot read TensorRT's plan files.
"""

import sys as _sys
from typing import Any as _Any

from ._builder import Builder as Builder
from ._config import IBuilderConfig as IBuilderConfig
from ._config import IInt8Calibrator as IInt8Calibrator
from ._config import IInt8EntropyCalibrator as IInt8EntropyCalibrator
from ._config import IInt8EntropyCalibrator2 as IInt8EntropyCalibrator2
from ._config import IInt8LegacyCalibrator as IInt8LegacyCalibrator
from ._config import IInt8MinMaxCalibrator as IInt8MinMaxCalibrator
from ._config import IOptimizationProfile as IOptimizationProfile
from ._config import ITimingCache as ITimingCache
from ._context import IExecutionContext as IExecutionContext
from ._context import IOutputAllocator as IOutputAllocator
from ._context import IProfiler as IProfiler
from ._context import Profiler as Profiler
from ._engine import ICudaEngine as ICudaEngine
from ._engine import Runtime as Runtime
from ._enums import BuilderFlag as BuilderFlag
from ._enums import CalibrationAlgoType as CalibrationAlgoType
from ._enums import DeviceType as DeviceType
from ._enums import EngineCapability as EngineCapability
from ._enums import ErrorCode as ErrorCode
from ._enums import ExecutionContextAllocationStrategy as ExecutionContextAllocationStrategy
from ._enums import HardwareCompatibilityLevel as HardwareCompatibilityLevel
from ._enums import LayerType as LayerType
from ._enums import MemoryPoolType as MemoryPoolType
from ._enums import NetworkDefinitionCreationFlag as NetworkDefinitionCreationFlag
from ._enums import OnnxParserFlag as OnnxParserFlag
from ._enums import PreviewFeature as PreviewFeature
from ._enums import ProfilingVerbosity as ProfilingVerbosity
from ._enums import TacticSource as TacticSource
from ._enums import TensorFormat as TensorFormat
from ._enums import TensorIOMode as TensorIOMode
from ._enums import TensorLocation as TensorLocation
from ._logger import ILogger as ILogger
from ._logger import Logger as Logger
from ._logger import last_error as last_error
from ._network import ILayer as ILayer
from ._network import INetworkDefinition as INetworkDefinition
from ._network import ITensor as ITensor
from ._network import OnnxParser as OnnxParser
from ._network import ParserError as ParserError
from ._plugins import IPluginRegistry as IPluginRegistry
from ._plugins import get_plugin_registry as get_plugin_registry
from ._plugins import init_libnvinfer_plugins as init_libnvinfer_plugins
from ._types import DataType as DataType
from ._types import Dims as Dims
from ._types import Dims2 as Dims2
from ._types import Dims3 as Dims3
from ._types import Dims4 as Dims4
from ._types import IHostMemory as IHostMemory
from ._types import nptype as nptype
from ._types import volume as volume

__version__ = "10.8.0"

float32 = DataType.FLOAT
float16 = DataType.HALF
bfloat16 = DataType.BF16
fp8 = DataType.FP8
int8 = DataType.INT8
uint8 = DataType.UINT8
int32 = DataType.INT32
int64 = DataType.INT64
bool = DataType.BOOL


def install() -> None:
    """Makes `import tensorrt` give this module, for libraries that import it themselves."""
    _sys.modules["tensorrt"] = _sys.modules[__name__]


def __getattr__(name: str) -> _Any:
    reason = ""
    if name.startswith(("Uff", "Caffe")):
        reason = ": Stoker reads only ONNX, so convert the model"
    elif name.startswith(("Plugin", "Weights", "Permutation")) or name.endswith(("Operation", "ActivationType")):
        reason = ": Stoker does not build networks layer by layer, so make the change in the ONNX model"
    raise AttributeError(f"stoker.tensorrt has no {name}{reason}")
