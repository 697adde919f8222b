"""TensorRT's Python interface over Stoker, with the calls of generations 7, 8 and 10 at once.

    import stoker.tensorrt as trt

As in TensorRT, a call that fails gives None or False. The reason goes to the logger, and `last_error()` returns it.
Stoker is not affiliated with NVIDIA, and cannot read TensorRT's plan files.
"""

import os as _os
import sys as _sys
from typing import Any as _Any

from .. import _stand_in
from . import _core
from . import plugin as plugin
from ._builder import Builder as Builder
from ._config import IBuilderConfig as IBuilderConfig
from ._config import IOptimizationProfile as IOptimizationProfile
from ._config import ITimingCache as ITimingCache
from ._config import TimingCacheKey as TimingCacheKey
from ._config import TimingCacheValue as TimingCacheValue
from ._context import IExecutionContext as IExecutionContext
from ._engine import EngineInspector as EngineInspector
from ._engine import ICudaEngine as ICudaEngine
from ._engine import ISerializationConfig as ISerializationConfig
from ._engine import Runtime as Runtime
from ._enums import ActivationType as ActivationType
from ._enums import AllocatorFlag as AllocatorFlag
from ._enums import APILanguage as APILanguage
from ._enums import BoundingBoxFormat as BoundingBoxFormat
from ._enums import BuilderFlag as BuilderFlag
from ._enums import CalibrationAlgoType as CalibrationAlgoType
from ._enums import CumulativeOperation as CumulativeOperation
from ._enums import DeviceType as DeviceType
from ._enums import DimensionOperation as DimensionOperation
from ._enums import ElementWiseOperation as ElementWiseOperation
from ._enums import EngineCapability as EngineCapability
from ._enums import ErrorCode as ErrorCode
from ._enums import ErrorCodeTRT as ErrorCodeTRT
from ._enums import ExecutionContextAllocationStrategy as ExecutionContextAllocationStrategy
from ._enums import FillOperation as FillOperation
from ._enums import GatherMode as GatherMode
from ._enums import HardwareCompatibilityLevel as HardwareCompatibilityLevel
from ._enums import InterpolationMode as InterpolationMode
from ._enums import LayerInformationFormat as LayerInformationFormat
from ._enums import LayerType as LayerType
from ._enums import LoopOutput as LoopOutput
from ._enums import MatrixOperation as MatrixOperation
from ._enums import MemoryPoolType as MemoryPoolType
from ._enums import NetworkDefinitionCreationFlag as NetworkDefinitionCreationFlag
from ._enums import OnnxParserFlag as OnnxParserFlag
from ._enums import PaddingMode as PaddingMode
from ._enums import PluginCapabilityType as PluginCapabilityType
from ._enums import PluginCreatorVersion as PluginCreatorVersion
from ._enums import PluginFieldType as PluginFieldType
from ._enums import PoolingType as PoolingType
from ._enums import PreviewFeature as PreviewFeature
from ._enums import ProfilingVerbosity as ProfilingVerbosity
from ._enums import QuantizationFlag as QuantizationFlag
from ._enums import ReduceOperation as ReduceOperation
from ._enums import ResizeCoordinateTransformation as ResizeCoordinateTransformation
from ._enums import ResizeMode as ResizeMode
from ._enums import ResizeRoundMode as ResizeRoundMode
from ._enums import ResizeSelector as ResizeSelector
from ._enums import RNNDirection as RNNDirection
from ._enums import RNNGateType as RNNGateType
from ._enums import RNNInputMode as RNNInputMode
from ._enums import RNNOperation as RNNOperation
from ._enums import RuntimePlatform as RuntimePlatform
from ._enums import SampleMode as SampleMode
from ._enums import ScaleMode as ScaleMode
from ._enums import ScatterMode as ScatterMode
from ._enums import SeekPosition as SeekPosition
from ._enums import SerializationFlag as SerializationFlag
from ._enums import SliceMode as SliceMode
from ._enums import TacticSource as TacticSource
from ._enums import TempfileControlFlag as TempfileControlFlag
from ._enums import TensorFormat as TensorFormat
from ._enums import TensorIOMode as TensorIOMode
from ._enums import TensorLocation as TensorLocation
from ._enums import TensorRTPhase as TensorRTPhase
from ._enums import TilingOptimizationLevel as TilingOptimizationLevel
from ._enums import TopKOperation as TopKOperation
from ._enums import TripLimit as TripLimit
from ._enums import UnaryOperation as UnaryOperation
from ._enums import WeightsRole as WeightsRole
from ._interfaces import IAlgorithm as IAlgorithm
from ._interfaces import IAlgorithmContext as IAlgorithmContext
from ._interfaces import IAlgorithmIOInfo as IAlgorithmIOInfo
from ._interfaces import IAlgorithmSelector as IAlgorithmSelector
from ._interfaces import IAlgorithmVariant as IAlgorithmVariant
from ._interfaces import IDebugListener as IDebugListener
from ._interfaces import IErrorRecorder as IErrorRecorder
from ._interfaces import IGpuAllocator as IGpuAllocator
from ._interfaces import IGpuAsyncAllocator as IGpuAsyncAllocator
from ._interfaces import IInt8Calibrator as IInt8Calibrator
from ._interfaces import IInt8EntropyCalibrator as IInt8EntropyCalibrator
from ._interfaces import IInt8EntropyCalibrator2 as IInt8EntropyCalibrator2
from ._interfaces import IInt8LegacyCalibrator as IInt8LegacyCalibrator
from ._interfaces import IInt8MinMaxCalibrator as IInt8MinMaxCalibrator
from ._interfaces import InterfaceInfo as InterfaceInfo
from ._interfaces import IOutputAllocator as IOutputAllocator
from ._interfaces import IProfiler as IProfiler
from ._interfaces import IProgressMonitor as IProgressMonitor
from ._interfaces import IStreamReader as IStreamReader
from ._interfaces import IStreamReaderV2 as IStreamReaderV2
from ._interfaces import IVersionedInterface as IVersionedInterface
from ._interfaces import Profiler as Profiler
from ._layers import IActivationLayer as IActivationLayer
from ._layers import IAssertionLayer as IAssertionLayer
from ._layers import ICastLayer as ICastLayer
from ._layers import IConcatenationLayer as IConcatenationLayer
from ._layers import IConditionLayer as IConditionLayer
from ._layers import IConstantLayer as IConstantLayer
from ._layers import IConvolutionLayer as IConvolutionLayer
from ._layers import ICumulativeLayer as ICumulativeLayer
from ._layers import IDeconvolutionLayer as IDeconvolutionLayer
from ._layers import IDequantizeLayer as IDequantizeLayer
from ._layers import IDynamicQuantizeLayer as IDynamicQuantizeLayer
from ._layers import IEinsumLayer as IEinsumLayer
from ._layers import IElementWiseLayer as IElementWiseLayer
from ._layers import IFillLayer as IFillLayer
from ._layers import IFullyConnectedLayer as IFullyConnectedLayer
from ._layers import IGatherLayer as IGatherLayer
from ._layers import IGridSampleLayer as IGridSampleLayer
from ._layers import IIdentityLayer as IIdentityLayer
from ._layers import IIfConditional as IIfConditional
from ._layers import IIfConditionalBoundaryLayer as IIfConditionalBoundaryLayer
from ._layers import IIfConditionalInputLayer as IIfConditionalInputLayer
from ._layers import IIfConditionalOutputLayer as IIfConditionalOutputLayer
from ._layers import IIteratorLayer as IIteratorLayer
from ._layers import ILayer as ILayer
from ._layers import ILoop as ILoop
from ._layers import ILoopBoundaryLayer as ILoopBoundaryLayer
from ._layers import ILoopOutputLayer as ILoopOutputLayer
from ._layers import ILRNLayer as ILRNLayer
from ._layers import IMatrixMultiplyLayer as IMatrixMultiplyLayer
from ._layers import INMSLayer as INMSLayer
from ._layers import INonZeroLayer as INonZeroLayer
from ._layers import INormalizationLayer as INormalizationLayer
from ._layers import IOneHotLayer as IOneHotLayer
from ._layers import IPaddingLayer as IPaddingLayer
from ._layers import IParametricReLULayer as IParametricReLULayer
from ._layers import IPluginV2Layer as IPluginV2Layer
from ._layers import IPluginV3Layer as IPluginV3Layer
from ._layers import IPoolingLayer as IPoolingLayer
from ._layers import IQuantizeLayer as IQuantizeLayer
from ._layers import IRaggedSoftMaxLayer as IRaggedSoftMaxLayer
from ._layers import IRecurrenceLayer as IRecurrenceLayer
from ._layers import IReduceLayer as IReduceLayer
from ._layers import IResizeLayer as IResizeLayer
from ._layers import IReverseSequenceLayer as IReverseSequenceLayer
from ._layers import IRNNv2Layer as IRNNv2Layer
from ._layers import IScaleLayer as IScaleLayer
from ._layers import IScatterLayer as IScatterLayer
from ._layers import ISelectLayer as ISelectLayer
from ._layers import IShapeLayer as IShapeLayer
from ._layers import IShuffleLayer as IShuffleLayer
from ._layers import ISliceLayer as ISliceLayer
from ._layers import ISoftMaxLayer as ISoftMaxLayer
from ._layers import ISqueezeLayer as ISqueezeLayer
from ._layers import ITopKLayer as ITopKLayer
from ._layers import ITripLimitLayer as ITripLimitLayer
from ._layers import IUnaryLayer as IUnaryLayer
from ._layers import IUnsqueezeLayer as IUnsqueezeLayer
from ._logger import ILogger as ILogger
from ._logger import Logger as Logger
from ._logger import last_error as last_error
from ._network import INetworkDefinition as INetworkDefinition
from ._objects import ITensor as ITensor
from ._parser import OnnxParser as OnnxParser
from ._parser import ParserError as ParserError
from ._parser import get_nv_onnx_parser_version as get_nv_onnx_parser_version
from ._plugins import DimsExprs as DimsExprs
from ._plugins import DynamicPluginTensorDesc as DynamicPluginTensorDesc
from ._plugins import IDimensionExpr as IDimensionExpr
from ._plugins import IExprBuilder as IExprBuilder
from ._plugins import IPluginCapability as IPluginCapability
from ._plugins import IPluginCreator as IPluginCreator
from ._plugins import IPluginCreatorInterface as IPluginCreatorInterface
from ._plugins import IPluginCreatorV3One as IPluginCreatorV3One
from ._plugins import IPluginCreatorV3Quick as IPluginCreatorV3Quick
from ._plugins import IPluginResource as IPluginResource
from ._plugins import IPluginResourceContext as IPluginResourceContext
from ._plugins import IPluginV2 as IPluginV2
from ._plugins import IPluginV2DynamicExt as IPluginV2DynamicExt
from ._plugins import IPluginV2DynamicExtBase as IPluginV2DynamicExtBase
from ._plugins import IPluginV2Ext as IPluginV2Ext
from ._plugins import IPluginV3 as IPluginV3
from ._plugins import IPluginV3OneBuild as IPluginV3OneBuild
from ._plugins import IPluginV3OneBuildV2 as IPluginV3OneBuildV2
from ._plugins import IPluginV3OneCore as IPluginV3OneCore
from ._plugins import IPluginV3OneRuntime as IPluginV3OneRuntime
from ._plugins import IPluginV3QuickBuild as IPluginV3QuickBuild
from ._plugins import IPluginV3QuickCore as IPluginV3QuickCore
from ._plugins import IPluginV3QuickRuntime as IPluginV3QuickRuntime
from ._plugins import PluginField as PluginField
from ._plugins import PluginFieldCollection as PluginFieldCollection
from ._plugins import PluginFieldCollection_ as PluginFieldCollection_
from ._plugins import PluginTensorDesc as PluginTensorDesc
from ._refitter import OnnxParserRefitter as OnnxParserRefitter
from ._refitter import Refitter as Refitter
from ._registry import IPluginRegistry as IPluginRegistry
from ._registry import get_builder_plugin_registry as get_builder_plugin_registry
from ._registry import get_plugin_registry as get_plugin_registry
from ._registry import init_libnvinfer_plugins as init_libnvinfer_plugins
from ._types import DataType as DataType
from ._types import Dims as Dims
from ._types import Dims2 as Dims2
from ._types import Dims3 as Dims3
from ._types import Dims4 as Dims4
from ._types import DimsCHW as DimsCHW
from ._types import DimsHW as DimsHW
from ._types import DimsNCHW as DimsNCHW
from ._types import IHostMemory as IHostMemory
from ._types import Permutation as Permutation
from ._types import Weights as Weights
from ._types import nptype as nptype
from ._types import volume as volume

_VERSIONS = {7: "7.2.3", 8: "8.6.1"}

float32 = DataType.FLOAT
float16 = DataType.HALF
bfloat16 = DataType.BF16
fp8 = DataType.FP8
int8 = DataType.INT8
uint8 = DataType.UINT8
int32 = DataType.INT32
int64 = DataType.INT64
int4 = DataType.INT4
fp4 = DataType.FP4
bool = DataType.BOOL


def install(major: int | None = None) -> None:
    """Makes `import tensorrt` give this module, here and in child processes.

    `major` states the generation that the program was written for, as STOKER_TENSORRT_MAJOR does.
    """
    if major is not None:
        if major not in (7, 8, 10):
            raise ValueError(f"major is {major!r}, but must be 7, 8 or 10")
        _os.environ["STOKER_TENSORRT_MAJOR"] = str(major)
    _stand_in.install("tensorrt")


def __getattr__(name: str) -> _Any:
    if name == "__version__":
        return _VERSIONS.get(_core.generation(), "10.8.0")
    if name == "tensorrt":  # the extension module, by which programs also name its classes
        return _sys.modules[__name__]
    reason = ": Stoker reads only ONNX, so convert the model" if name.startswith(("Uff", "Caffe")) else ""
    raise AttributeError(f"stoker.tensorrt has no {name}{reason}")
