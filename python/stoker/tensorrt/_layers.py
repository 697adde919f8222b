"""The layers, loops and conditionals of a network. What they compute is in the core."""

from typing import Any

from . import _enums as e
from ._enums import LayerType
from ._objects import ITensor, Object, ObjectWithTensors, Property, pointer_to
from ._plugin_adapter import plugin_object
from ._types import DataType, Dims, Permutation, Weights

CLASSES: dict[LayerType, type["ILayer"]] = {}


class ILayer(ObjectWithTensors):
    type = Property(LayerType, "layer_type", writable=False)
    precision = Property(DataType)
    metadata = Property(str)

    def __init_subclass__(cls, layer_type: LayerType | None = None) -> None:
        if layer_type:
            CLASSES[layer_type] = cls

    def set_input(self, index: int, tensor: ITensor) -> None:
        self._attempt("trt_set_input", int(index), pointer_to(tensor))

    @property
    def precision_is_set(self) -> bool:
        return self._is_set("precision")

    def reset_precision(self) -> None:
        self._reset("precision")

    def get_output_type(self, index: int) -> Any:
        return self._read(f"output_type.{index}", DataType)

    def set_output_type(self, index: int, dtype: DataType) -> None:
        self._write(f"output_type.{index}", DataType, dtype)

    def output_type_is_set(self, index: int) -> bool:
        return self._is_set(f"output_type.{index}")

    def reset_output_type(self, index: int) -> None:
        self._reset(f"output_type.{index}")


# ---- Windows and weights. The names without `_nd` are those of generations 7 and 8. ----


class _Window(ILayer):
    stride, stride_nd = Property(Dims, "stride_nd"), Property(Dims)
    padding, padding_nd = Property(Dims, "padding_nd"), Property(Dims)
    pre_padding, post_padding = Property(Dims), Property(Dims)
    padding_mode = Property(e.PaddingMode)


class _Convolution(_Window):
    kernel_size, kernel_size_nd = Property(Dims, "kernel_size_nd"), Property(Dims)
    dilation, dilation_nd = Property(Dims, "dilation_nd"), Property(Dims)
    num_output_maps, num_groups = Property(int), Property(int)
    kernel, bias = Property(Weights), Property(Weights)


class IConvolutionLayer(_Convolution, layer_type=LayerType.CONVOLUTION):
    pass


class IDeconvolutionLayer(_Convolution, layer_type=LayerType.DECONVOLUTION):
    pass


class IPoolingLayer(_Window, layer_type=LayerType.POOLING):
    type = Property(e.PoolingType)
    window_size, window_size_nd = Property(Dims, "window_size_nd"), Property(Dims)
    blend_factor = Property(float)
    average_count_excludes_padding = Property(bool)


class IFullyConnectedLayer(ILayer, layer_type=LayerType.FULLY_CONNECTED):
    num_output_channels = Property(int)
    kernel, bias = Property(Weights), Property(Weights)


class IPaddingLayer(ILayer, layer_type=LayerType.PADDING):
    pre_padding, pre_padding_nd = Property(Dims, "pre_padding_nd"), Property(Dims)
    post_padding, post_padding_nd = Property(Dims, "post_padding_nd"), Property(Dims)


class IRNNv2Layer(ILayer, layer_type=LayerType.RNN_V2):
    num_layers, hidden_size = Property(int, writable=False), Property(int, writable=False)
    max_seq_length, data_length = Property(int, writable=False), Property(int, writable=False)
    op, input_mode, direction = Property(e.RNNOperation), Property(e.RNNInputMode), Property(e.RNNDirection)
    hidden_state = property(lambda self: self.get_input(1), lambda self, tensor: self.set_input(1, tensor))
    cell_state = property(lambda self: self.get_input(2), lambda self, tensor: self.set_input(2, tensor))
    seq_lengths = property(lambda self: self.get_input(3), lambda self, tensor: self.set_input(3, tensor))

    def set_weights_for_gate(self, layer_index: int, gate: e.RNNGateType, is_w: bool, weights: Any) -> None:
        self._write(f"weights.{layer_index}.{int(gate)}.{is_w:d}", Weights, weights)

    def get_weights_for_gate(self, layer_index: int, gate: e.RNNGateType, is_w: bool) -> Any:
        return self._read(f"weights.{layer_index}.{int(gate)}.{is_w:d}", Weights)

    def set_bias_for_gate(self, layer_index: int, gate: e.RNNGateType, is_w: bool, bias: Any) -> None:
        self._write(f"bias.{layer_index}.{int(gate)}.{is_w:d}", Weights, bias)

    def get_bias_for_gate(self, layer_index: int, gate: e.RNNGateType, is_w: bool) -> Any:
        return self._read(f"bias.{layer_index}.{int(gate)}.{is_w:d}", Weights)


# ---- The other layers ----


class IActivationLayer(ILayer, layer_type=LayerType.ACTIVATION):
    type = Property(e.ActivationType)
    alpha = Property(float)
    beta = Property(float)


class IAssertionLayer(ILayer, layer_type=LayerType.ASSERTION):
    message = Property(str)


class ICastLayer(ILayer, layer_type=LayerType.CAST):
    to_type = Property(DataType)


class IConcatenationLayer(ILayer, layer_type=LayerType.CONCATENATION):
    axis = Property(int)


class IConstantLayer(ILayer, layer_type=LayerType.CONSTANT):
    weights = Property(Weights)
    shape = Property(Dims)


class ICumulativeLayer(ILayer, layer_type=LayerType.CUMULATIVE):
    op = Property(e.CumulativeOperation)
    exclusive = Property(bool)
    reverse = Property(bool)


class IDequantizeLayer(ILayer, layer_type=LayerType.DEQUANTIZE):
    axis = Property(int)
    to_type = Property(DataType)


class IDynamicQuantizeLayer(ILayer, layer_type=LayerType.DYNAMIC_QUANTIZE):
    axis = Property(int)
    block_size = Property(int)
    to_type = Property(DataType)
    scale_type = Property(DataType)


class IEinsumLayer(ILayer, layer_type=LayerType.EINSUM):
    equation = Property(str)


class IElementWiseLayer(ILayer, layer_type=LayerType.ELEMENTWISE):
    op = Property(e.ElementWiseOperation)


class IGatherLayer(ILayer, layer_type=LayerType.GATHER):
    axis = Property(int)
    num_elementwise_dims = Property(int)
    mode = Property(e.GatherMode)


class IGridSampleLayer(ILayer, layer_type=LayerType.GRID_SAMPLE):
    interpolation_mode = Property(e.InterpolationMode)
    align_corners = Property(bool)
    sample_mode = Property(e.SampleMode)


class IIdentityLayer(ILayer, layer_type=LayerType.IDENTITY):
    pass


class ILRNLayer(ILayer, layer_type=LayerType.LRN):
    window_size = Property(int)
    alpha = Property(float)
    beta = Property(float)
    k = Property(float)


class IMatrixMultiplyLayer(ILayer, layer_type=LayerType.MATRIX_MULTIPLY):
    op0 = Property(e.MatrixOperation)
    op1 = Property(e.MatrixOperation)


class INMSLayer(ILayer, layer_type=LayerType.NMS):
    bounding_box_format = Property(e.BoundingBoxFormat)
    topk_box_limit = Property(int)


class INonZeroLayer(ILayer, layer_type=LayerType.NON_ZERO):
    pass


class INormalizationLayer(ILayer, layer_type=LayerType.NORMALIZATION):
    epsilon = Property(float)
    axes = Property(int)
    num_groups = Property(int)
    compute_precision = Property(DataType)


class IOneHotLayer(ILayer, layer_type=LayerType.ONE_HOT):
    axis = Property(int)


class IParametricReLULayer(ILayer, layer_type=LayerType.PARAMETRIC_RELU):
    pass


class IQuantizeLayer(ILayer, layer_type=LayerType.QUANTIZE):
    axis = Property(int)
    to_type = Property(DataType)


class IRaggedSoftMaxLayer(ILayer, layer_type=LayerType.RAGGED_SOFTMAX):
    pass


class IReduceLayer(ILayer, layer_type=LayerType.REDUCE):
    op = Property(e.ReduceOperation)
    axes = Property(int)
    keep_dims = Property(bool)


class IResizeLayer(ILayer, layer_type=LayerType.RESIZE):
    shape = Property(Dims)
    scales = Property(list)
    resize_mode = Property(e.InterpolationMode)
    coordinate_transformation = Property(e.ResizeCoordinateTransformation)
    selector_for_single_pixel = Property(e.ResizeSelector)
    nearest_rounding = Property(e.ResizeRoundMode)
    cubic_coeff = Property(float)
    exclude_outside = Property(bool)
    align_corners = Property(bool)


class IReverseSequenceLayer(ILayer, layer_type=LayerType.REVERSE_SEQUENCE):
    batch_axis = Property(int)
    sequence_axis = Property(int)


class IScaleLayer(ILayer, layer_type=LayerType.SCALE):
    mode = Property(e.ScaleMode)
    shift = Property(Weights)
    scale = Property(Weights)
    power = Property(Weights)
    channel_axis = Property(int)


class IScatterLayer(ILayer, layer_type=LayerType.SCATTER):
    mode = Property(e.ScatterMode)
    axis = Property(int)


class ISelectLayer(ILayer, layer_type=LayerType.SELECT):
    pass


class IShapeLayer(ILayer, layer_type=LayerType.SHAPE):
    pass


class IShuffleLayer(ILayer, layer_type=LayerType.SHUFFLE):
    first_transpose = Property(Permutation)
    reshape_dims = Property(Dims)
    second_transpose = Property(Permutation)
    zero_is_placeholder = Property(bool)


class ISliceLayer(ILayer, layer_type=LayerType.SLICE):
    start = Property(Dims)
    shape = Property(Dims)
    stride = Property(Dims)
    axes = Property(Dims)
    mode = Property(e.SampleMode)


class ISoftMaxLayer(ILayer, layer_type=LayerType.SOFTMAX):
    axes = Property(int)


class ISqueezeLayer(ILayer, layer_type=LayerType.SQUEEZE):
    pass


class ITopKLayer(ILayer, layer_type=LayerType.TOPK):
    op = Property(e.TopKOperation)
    k = Property(int)
    axes = Property(int)


class IUnaryLayer(ILayer, layer_type=LayerType.UNARY):
    op = Property(e.UnaryOperation)


class IUnsqueezeLayer(ILayer, layer_type=LayerType.UNSQUEEZE):
    pass


class IFillLayer(ILayer, layer_type=LayerType.FILL):
    shape, operation, to_type = Property(Dims), Property(e.FillOperation), Property(DataType)
    alpha, beta = Property(float), Property(float)

    def is_alpha_beta_int64(self) -> bool:
        return self.to_type is DataType.INT64


class _PluginLayer(ILayer):
    @property
    def plugin(self) -> Any:
        """None for a parsed node that Stoker has built in."""
        return plugin_object(self._raw("plugin").object)


class IPluginV2Layer(_PluginLayer, layer_type=LayerType.PLUGIN_V2):
    pass


class IPluginV3Layer(_PluginLayer, layer_type=LayerType.PLUGIN_V3):
    pass


# ---- Loops ----


class ILoopBoundaryLayer(ILayer):
    @property
    def loop(self) -> Any:
        return self._network._wrap(self._raw("construct").object, ILoop)


class IRecurrenceLayer(ILoopBoundaryLayer, layer_type=LayerType.RECURRENCE):
    pass


class ITripLimitLayer(ILoopBoundaryLayer, layer_type=LayerType.TRIP_LIMIT):
    kind = Property(e.TripLimit, writable=False)


class IIteratorLayer(ILoopBoundaryLayer, layer_type=LayerType.ITERATOR):
    axis, reverse = Property(int), Property(bool)


class ILoopOutputLayer(ILoopBoundaryLayer, layer_type=LayerType.LOOP_OUTPUT):
    kind, axis = Property(e.LoopOutput, writable=False), Property(int)


class ILoop(Object):
    def add_recurrence(self, initial_value: ITensor) -> Any:
        return self._network._add(LayerType.RECURRENCE, initial_value, owner=self)

    def add_trip_limit(self, tensor: ITensor, kind: e.TripLimit) -> Any:
        return self._network._add(LayerType.TRIP_LIMIT, tensor, owner=self, kind=kind)

    def add_iterator(self, tensor: ITensor, axis: int = 0, reverse: bool = False) -> Any:
        return self._network._add(LayerType.ITERATOR, tensor, owner=self, axis=axis, reverse=reverse)

    def add_loop_output(self, tensor: ITensor, kind: e.LoopOutput, axis: int = 0) -> Any:
        return self._network._add(LayerType.LOOP_OUTPUT, tensor, owner=self, kind=kind, axis=axis)


# ---- Conditionals ----


class IIfConditionalBoundaryLayer(ILayer):
    @property
    def conditional(self) -> Any:
        return self._network._wrap(self._raw("construct").object, IIfConditional)


class IConditionLayer(IIfConditionalBoundaryLayer, layer_type=LayerType.CONDITION):
    pass


class IIfConditionalInputLayer(IIfConditionalBoundaryLayer, layer_type=LayerType.CONDITIONAL_INPUT):
    pass


class IIfConditionalOutputLayer(IIfConditionalBoundaryLayer, layer_type=LayerType.CONDITIONAL_OUTPUT):
    pass


class IIfConditional(Object):
    def set_condition(self, condition: ITensor) -> Any:
        return self._network._add(LayerType.CONDITION, condition, owner=self)

    def add_input(self, input: ITensor) -> Any:
        return self._network._add(LayerType.CONDITIONAL_INPUT, input, owner=self)

    def add_output(self, true_subgraph_output: ITensor, false_subgraph_output: ITensor) -> Any:
        return self._network._add(LayerType.CONDITIONAL_OUTPUT, true_subgraph_output, false_subgraph_output, owner=self)
