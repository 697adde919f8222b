"""TensorRT's enumerations. Programs pass them by name, and turn them into bits with int()."""

import enum


class Enumeration(enum.Enum):
    """Converts to int, but is not one: FLOAT, for instance, must not be false or equal to another enumeration's 0."""

    @staticmethod
    def _generate_next_value_(name: str, start: int, count: int, last_values: list[int]) -> int:
        return count

    def __index__(self) -> int:
        return int(self.value)


class BuilderFlag(Enumeration):
    FP16 = enum.auto()
    INT8 = enum.auto()
    DEBUG = enum.auto()
    GPU_FALLBACK = enum.auto()
    REFIT = enum.auto()
    DISABLE_TIMING_CACHE = enum.auto()
    TF32 = enum.auto()
    SPARSE_WEIGHTS = enum.auto()
    SAFETY_SCOPE = enum.auto()
    OBEY_PRECISION_CONSTRAINTS = enum.auto()
    PREFER_PRECISION_CONSTRAINTS = enum.auto()
    DIRECT_IO = enum.auto()
    REJECT_EMPTY_ALGORITHMS = enum.auto()
    VERSION_COMPATIBLE = enum.auto()
    EXCLUDE_LEAN_RUNTIME = enum.auto()
    FP8 = enum.auto()
    ERROR_ON_TIMING_CACHE_MISS = enum.auto()
    BF16 = enum.auto()
    DISABLE_COMPILATION_CACHE = enum.auto()
    STRIP_PLAN = enum.auto()
    REFIT_IDENTICAL = enum.auto()
    WEIGHT_STREAMING = enum.auto()
    INT4 = enum.auto()
    STRICT_TYPES = enum.auto()
    ENABLE_TACTIC_HEURISTIC = enum.auto()


class NetworkDefinitionCreationFlag(Enumeration):
    EXPLICIT_BATCH = 0
    STRONGLY_TYPED = 1
    EXPLICIT_PRECISION = 2


class OnnxParserFlag(Enumeration):
    NATIVE_INSTANCENORM = 0


class MemoryPoolType(Enumeration):
    WORKSPACE = 0
    DLA_MANAGED_SRAM = 1
    DLA_LOCAL_DRAM = 2
    DLA_GLOBAL_DRAM = 3
    TACTIC_DRAM = 4
    TACTIC_SHARED_MEMORY = 5


class TacticSource(Enumeration):
    CUBLAS = 0
    CUBLAS_LT = 1
    CUDNN = 2
    EDGE_MASK_CONVOLUTIONS = 3
    JIT_CONVOLUTIONS = 4


class PreviewFeature(Enumeration):
    FASTER_DYNAMIC_SHAPES_0805 = 0
    DISABLE_EXTERNAL_TACTIC_SOURCES_FOR_CORE_0805 = 1
    PROFILE_SHARING_0806 = 2


class ProfilingVerbosity(Enumeration):
    LAYER_NAMES_ONLY = DEFAULT = 0
    NONE = 1
    DETAILED = VERBOSE = 2


class EngineCapability(Enumeration):
    STANDARD = DEFAULT = 0


class HardwareCompatibilityLevel(Enumeration):
    NONE = 0
    AMPERE_PLUS = 1


class DeviceType(Enumeration):
    GPU = 0
    DLA = 1


class TensorIOMode(Enumeration):
    NONE = 0
    INPUT = 1
    OUTPUT = 2


class TensorLocation(Enumeration):
    DEVICE = 0
    HOST = 1


class TensorFormat(Enumeration):
    """Inputs and outputs are always LINEAR. Programs name the others to compare with it."""

    LINEAR = 0
    CHW2 = 1
    HWC8 = 2
    CHW4 = 3
    CHW16 = 4
    CHW32 = 5
    DHWC8 = 6
    CDHW32 = 7
    HWC = 8


class ExecutionContextAllocationStrategy(Enumeration):
    STATIC = 0
    ON_PROFILE_CHANGE = 1
    USER_MANAGED = 2


class CalibrationAlgoType(Enumeration):
    LEGACY_CALIBRATION = 0
    ENTROPY_CALIBRATION = 1
    ENTROPY_CALIBRATION_2 = 2
    MINMAX_CALIBRATION = 3


class ErrorCode(Enumeration):
    """Of the ONNX parser."""

    SUCCESS = 0
    INTERNAL_ERROR = 1
    MEM_ALLOC_FAILED = 2
    MODEL_DESERIALIZE_FAILED = 3
    INVALID_VALUE = 4
    INVALID_GRAPH = 5
    INVALID_NODE = 6
    UNSUPPORTED_GRAPH = 7
    UNSUPPORTED_NODE = 8


class LayerType(Enumeration):
    ACTIVATION = enum.auto()
    CAST = enum.auto()
    CONCATENATION = enum.auto()
    CONSTANT = enum.auto()
    CONVOLUTION = enum.auto()
    DECONVOLUTION = enum.auto()
    DEQUANTIZE = enum.auto()
    ELEMENTWISE = enum.auto()
    GATHER = enum.auto()
    IDENTITY = enum.auto()
    MATRIX_MULTIPLY = enum.auto()
    NORMALIZATION = enum.auto()
    PADDING = enum.auto()
    PLUGIN_V2 = enum.auto()
    POOLING = enum.auto()
    QUANTIZE = enum.auto()
    REDUCE = enum.auto()
    RESIZE = enum.auto()
    SCALE = enum.auto()
    SELECT = enum.auto()
    SHAPE = enum.auto()
    SHUFFLE = enum.auto()
    SLICE = enum.auto()
    SOFTMAX = enum.auto()
    TOPK = enum.auto()
    UNARY = enum.auto()
