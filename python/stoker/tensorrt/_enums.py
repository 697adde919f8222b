"""TensorRT's enumerations, numbered as in generation 10. What only 7 and 8 have comes last in each."""

import enum


class Enumeration(enum.Enum):
    """Converts to int, but is not one: FLOAT, for instance, must not be false or equal to another enumeration's 0."""

    def __index__(self) -> int:
        return int(self.value)


class BuilderFlag(Enumeration):
    FP16 = 0
    INT8 = 1
    DEBUG = 2
    GPU_FALLBACK = 3
    REFIT = 4
    DISABLE_TIMING_CACHE = 5
    TF32 = 6
    SPARSE_WEIGHTS = 7
    SAFETY_SCOPE = 8
    OBEY_PRECISION_CONSTRAINTS = 9
    PREFER_PRECISION_CONSTRAINTS = 10
    DIRECT_IO = 11
    REJECT_EMPTY_ALGORITHMS = 12
    VERSION_COMPATIBLE = 13
    EXCLUDE_LEAN_RUNTIME = 14
    FP8 = 15
    ERROR_ON_TIMING_CACHE_MISS = 16
    BF16 = 17
    DISABLE_COMPILATION_CACHE = 18
    STRIP_PLAN = WEIGHTLESS = 19
    REFIT_IDENTICAL = 20
    WEIGHT_STREAMING = 21
    INT4 = 22
    REFIT_INDIVIDUAL = 23
    STRICT_NANS = 24
    MONITOR_MEMORY = 25
    FP4 = 26
    EDITABLE_TIMING_CACHE = 27
    STRICT_TYPES = 28
    ENABLE_TACTIC_HEURISTIC = 29


class NetworkDefinitionCreationFlag(Enumeration):
    EXPLICIT_BATCH, STRONGLY_TYPED, EXPLICIT_PRECISION = range(3)


class OnnxParserFlag(Enumeration):
    NATIVE_INSTANCENORM = 0


class QuantizationFlag(Enumeration):
    CALIBRATE_BEFORE_FUSION = 0


class SerializationFlag(Enumeration):
    EXCLUDE_WEIGHTS, EXCLUDE_LEAN_RUNTIME = range(2)


class TempfileControlFlag(Enumeration):
    ALLOW_IN_MEMORY_FILES, ALLOW_TEMPORARY_FILES = range(2)


class AllocatorFlag(Enumeration):
    RESIZABLE = 0


class MemoryPoolType(Enumeration):
    WORKSPACE, DLA_MANAGED_SRAM, DLA_LOCAL_DRAM, DLA_GLOBAL_DRAM, TACTIC_DRAM, TACTIC_SHARED_MEMORY = range(6)


class TacticSource(Enumeration):
    CUBLAS, CUBLAS_LT, CUDNN, EDGE_MASK_CONVOLUTIONS, JIT_CONVOLUTIONS = range(5)


class PreviewFeature(Enumeration):
    PROFILE_SHARING_0806 = 0
    ALIASED_PLUGIN_IO_10_03 = 1
    FASTER_DYNAMIC_SHAPES_0805 = 2
    DISABLE_EXTERNAL_TACTIC_SOURCES_FOR_CORE_0805 = 3


class ProfilingVerbosity(Enumeration):
    LAYER_NAMES_ONLY = DEFAULT = 0
    NONE = 1
    DETAILED = VERBOSE = 2


class EngineCapability(Enumeration):
    STANDARD = DEFAULT = 0
    SAFETY = SAFE_GPU = 1
    DLA_STANDALONE = SAFE_DLA = 2


class HardwareCompatibilityLevel(Enumeration):
    NONE, AMPERE_PLUS = range(2)


class RuntimePlatform(Enumeration):
    SAME_AS_BUILD, WINDOWS_AMD64 = range(2)


class TilingOptimizationLevel(Enumeration):
    NONE, FAST, MODERATE, FULL = range(4)


class DeviceType(Enumeration):
    GPU, DLA = range(2)


class CalibrationAlgoType(Enumeration):
    LEGACY_CALIBRATION, ENTROPY_CALIBRATION, ENTROPY_CALIBRATION_2, MINMAX_CALIBRATION = range(4)


class TensorIOMode(Enumeration):
    NONE, INPUT, OUTPUT = range(3)


class TensorLocation(Enumeration):
    DEVICE, HOST = range(2)


class TensorFormat(Enumeration):
    LINEAR, CHW2, HWC8, CHW4, CHW16, CHW32, DHWC8, CDHW32, HWC, DLA_LINEAR, DLA_HWC4, HWC16, DHWC = range(13)


class ExecutionContextAllocationStrategy(Enumeration):
    STATIC, ON_PROFILE_CHANGE, USER_MANAGED = range(3)


class LayerInformationFormat(Enumeration):
    ONELINE, JSON = range(2)


class SeekPosition(Enumeration):
    SET, CUR, END = range(3)


class WeightsRole(Enumeration):
    KERNEL, BIAS, SHIFT, SCALE, CONSTANT, ANY = range(6)


class APILanguage(Enumeration):
    CPP, PYTHON = range(2)


class ErrorCode(Enumeration):
    SUCCESS = 0
    INTERNAL_ERROR = 1
    MEM_ALLOC_FAILED = 2
    MODEL_DESERIALIZE_FAILED = 3
    INVALID_VALUE = 4
    INVALID_GRAPH = 5
    INVALID_NODE = 6
    UNSUPPORTED_GRAPH = 7
    UNSUPPORTED_NODE = 8
    UNSUPPORTED_NODE_ATTR = 9
    UNSUPPORTED_NODE_INPUT = 10
    UNSUPPORTED_NODE_DATATYPE = 11
    UNSUPPORTED_NODE_DYNAMIC = 12
    UNSUPPORTED_NODE_SHAPE = 13
    REFIT_FAILED = 14


class ErrorCodeTRT(Enumeration):
    SUCCESS = 0
    UNSPECIFIED_ERROR = 1
    INTERNAL_ERROR = 2
    INVALID_ARGUMENT = 3
    INVALID_CONFIG = 4
    FAILED_ALLOCATION = 5
    FAILED_INITIALIZATION = 6
    FAILED_EXECUTION = 7
    FAILED_COMPUTATION = 8
    INVALID_STATE = 9
    UNSUPPORTED_STATE = 10


class PluginFieldType(Enumeration):
    FLOAT16, FLOAT32, FLOAT64, INT8, INT16, INT32, CHAR, DIMS, UNKNOWN, BF16, INT64, FP8, INT4, FP4 = range(14)


class PluginCapabilityType(Enumeration):
    CORE, BUILD, RUNTIME = range(3)


class PluginCreatorVersion(Enumeration):
    V1, V1_PYTHON = range(2)


class TensorRTPhase(Enumeration):
    BUILD, RUNTIME = range(2)


class DimensionOperation(Enumeration):
    SUM, PROD, MAX, MIN, SUB, EQUAL, LESS, FLOOR_DIV, CEIL_DIV = range(9)


class LayerType(Enumeration):
    CONVOLUTION = 0
    CAST = 1
    ACTIVATION = 2
    POOLING = 3
    LRN = 4
    SCALE = 5
    SOFTMAX = 6
    DECONVOLUTION = 7
    CONCATENATION = 8
    ELEMENTWISE = 9
    PLUGIN = 10
    UNARY = 11
    PADDING = 12
    SHUFFLE = 13
    REDUCE = 14
    TOPK = 15
    GATHER = 16
    MATRIX_MULTIPLY = 17
    RAGGED_SOFTMAX = 18
    CONSTANT = 19
    IDENTITY = 20
    PLUGIN_V2 = 21
    SLICE = 22
    SHAPE = 23
    PARAMETRIC_RELU = 24
    RESIZE = 25
    TRIP_LIMIT = 26
    RECURRENCE = 27
    ITERATOR = 28
    LOOP_OUTPUT = 29
    SELECT = 30
    FILL = 31
    QUANTIZE = 32
    DEQUANTIZE = 33
    CONDITION = 34
    CONDITIONAL_INPUT = 35
    CONDITIONAL_OUTPUT = 36
    SCATTER = 37
    EINSUM = 38
    ASSERTION = 39
    ONE_HOT = 40
    NON_ZERO = 41
    GRID_SAMPLE = 42
    NMS = 43
    REVERSE_SEQUENCE = 44
    NORMALIZATION = 45
    PLUGIN_V3 = 46
    SQUEEZE = 47
    UNSQUEEZE = 48
    CUMULATIVE = 49
    DYNAMIC_QUANTIZE = 50
    FULLY_CONNECTED = 51
    RNN_V2 = 52


class ActivationType(Enumeration):
    RELU = 0
    SIGMOID = 1
    TANH = 2
    LEAKY_RELU = 3
    ELU = 4
    SELU = 5
    SOFTSIGN = 6
    SOFTPLUS = 7
    CLIP = 8
    HARD_SIGMOID = 9
    SCALED_TANH = 10
    THRESHOLDED_RELU = 11
    GELU_ERF = 12
    GELU_TANH = 13


class PaddingMode(Enumeration):
    EXPLICIT_ROUND_DOWN, EXPLICIT_ROUND_UP, SAME_UPPER, SAME_LOWER, CAFFE_ROUND_DOWN, CAFFE_ROUND_UP = range(6)


class PoolingType(Enumeration):
    MAX, AVERAGE, MAX_AVERAGE_BLEND = range(3)


class ScaleMode(Enumeration):
    UNIFORM, CHANNEL, ELEMENTWISE = range(3)


class ElementWiseOperation(Enumeration):
    SUM, PROD, MAX, MIN, SUB, DIV, POW, FLOOR_DIV, AND, OR, XOR, EQUAL, GREATER, LESS = range(14)


class UnaryOperation(Enumeration):
    EXP = 0
    LOG = 1
    SQRT = 2
    RECIP = 3
    ABS = 4
    NEG = 5
    SIN = 6
    COS = 7
    TAN = 8
    SINH = 9
    COSH = 10
    ASIN = 11
    ACOS = 12
    ATAN = 13
    ASINH = 14
    ACOSH = 15
    ATANH = 16
    CEIL = 17
    FLOOR = 18
    ERF = 19
    NOT = 20
    SIGN = 21
    ROUND = 22
    ISINF = 23
    ISNAN = 24


class ReduceOperation(Enumeration):
    SUM, PROD, MAX, MIN, AVG = range(5)


class TopKOperation(Enumeration):
    MAX, MIN = range(2)


class MatrixOperation(Enumeration):
    NONE, TRANSPOSE, VECTOR = range(3)


class CumulativeOperation(Enumeration):
    SUM = 0


class FillOperation(Enumeration):
    LINSPACE, RANDOM_UNIFORM, RANDOM_NORMAL = range(3)


class GatherMode(Enumeration):
    DEFAULT, ELEMENT, ND = range(3)


class ScatterMode(Enumeration):
    ELEMENT, ND = range(2)


class SampleMode(Enumeration):
    STRICT_BOUNDS = DEFAULT = 0
    WRAP = 1
    CLAMP = 2
    FILL = 3
    REFLECT = 4


class InterpolationMode(Enumeration):
    NEAREST, LINEAR, CUBIC = range(3)


class ResizeCoordinateTransformation(Enumeration):
    ALIGN_CORNERS, ASYMMETRIC, HALF_PIXEL = range(3)


class ResizeSelector(Enumeration):
    FORMULA, UPPER = range(2)


class ResizeRoundMode(Enumeration):
    HALF_UP, HALF_DOWN, FLOOR, CEIL = range(4)


class BoundingBoxFormat(Enumeration):
    CORNER_PAIRS, CENTER_SIZES = range(2)


class LoopOutput(Enumeration):
    LAST_VALUE, CONCATENATE, REVERSE = range(3)


class TripLimit(Enumeration):
    COUNT, WHILE = range(2)


class RNNOperation(Enumeration):
    RELU, TANH, LSTM, GRU = range(4)


class RNNDirection(Enumeration):
    UNIDIRECTION, BIDIRECTION = range(2)


class RNNInputMode(Enumeration):
    LINEAR, SKIP = range(2)


class RNNGateType(Enumeration):
    INPUT, OUTPUT, FORGET, UPDATE, RESET, CELL, HIDDEN = range(7)


ResizeMode = InterpolationMode
SliceMode = SampleMode
