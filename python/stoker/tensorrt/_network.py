"""A network, which a program parses, builds layer by layer, or both."""

import ctypes
from collections.abc import Iterator, Sequence
from typing import Any

from .._errors import Error
from . import _core
from . import _enums as e
from ._enums import LayerType
from ._layers import CLASSES, IIfConditional, ILayer, ILoop
from ._logger import Reporter
from ._objects import LAYERS, ITensor, Object, ObjectWithTensors, Property, pointer_to, to_value
from ._plugin_adapter import lend_plugin
from ._types import DataType, as_weights

Sizes = Sequence[int]


class INetworkDefinition(ObjectWithTensors, Reporter):
    """An `add_` call gives None if it fails."""

    has_implicit_batch_dimension = Property(bool, writable=False)
    flags = Property(int, writable=False)
    has_explicit_precision = False

    def __init__(self, builder: Reporter, flags: int) -> None:
        Reporter.__init__(self, builder.logger)
        self._handle = _core.Handle(
            _core.obtain(ctypes.c_void_p, "trt_network_create", flags, _core.generation()), "trt_network_release"
        )
        Object.__init__(self, self, self._handle.pointer.value)
        self.builder = builder
        self._wrappers: dict[int, Object] = {}

    def _wrap(self, pointer: int | None, kind: type[Object] | None) -> Any:
        """With no `kind`, it is a layer."""
        if pointer and pointer not in self._wrappers:
            self._wrappers[pointer] = (kind or CLASSES[ILayer(self, pointer).type])(self, pointer)
        return self._wrappers[pointer] if pointer else None

    def _make(self, kind: type[Object] | None, owner: Object, name: str, *arguments: Any) -> Any:
        made = ctypes.c_void_p()
        owner._attempt(name, *arguments, ctypes.byref(made))
        return self._wrap(made.value, kind)

    def _add(self, layer_type: LayerType, /, *inputs: ITensor, owner: Object | None = None, **properties: Any) -> Any:
        """A property that is None keeps its default, and one that is a core value is passed as it is."""
        settings = [
            _core.Setting(
                name.encode(),
                value
                if isinstance(value, _core.Value)
                else to_value(self, getattr(CLASSES[layer_type], name).kind, value),
            )
            for name, value in properties.items()
            if value is not None
        ]
        tensors = (ctypes.c_void_p * len(inputs))(*map(pointer_to, inputs))
        listed = (_core.Setting * len(settings))(*settings)
        return self._make(
            None,
            self if owner is None else owner,
            "trt_add_layer",
            int(layer_type),
            tensors,
            len(inputs),
            listed,
            len(settings),
        )

    def get_flag(self, flag: e.NetworkDefinitionCreationFlag) -> bool:
        return bool(self.flags >> int(flag) & 1)

    # ---- Inputs, outputs and layers ----

    @property
    def num_layers(self) -> int:
        return self._count(LAYERS)

    def get_layer(self, index: int) -> Any:
        return self._item(LAYERS, index)

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        return self.num_layers

    def __iter__(self) -> Iterator[ILayer]:
        return map(self.get_layer, range(len(self)))

    def __getitem__(self, index: int) -> Any:
        return self.get_layer(range(len(self))[index])

    def add_input(self, name: str, dtype: DataType, shape: Sizes) -> Any:
        value = to_value(self, DataType, dtype)
        return self._make(
            ITensor, self, "trt_add_input", _core.encode(name), value.integer, ctypes.byref(_core.to_dims(shape))
        )

    def mark_output(self, tensor: ITensor) -> None:
        self._attempt("trt_mark_output", pointer_to(tensor), True)

    def unmark_output(self, tensor: ITensor) -> None:
        self._attempt("trt_mark_output", pointer_to(tensor), False)

    def mark_output_for_shapes(self, tensor: ITensor) -> bool:
        return self._attempt("trt_mark_output", pointer_to(tensor), True) and tensor._write("location", int, 1)

    def unmark_output_for_shapes(self, tensor: ITensor) -> bool:
        return self._attempt("trt_mark_output", pointer_to(tensor), False) and tensor._write("location", int, 0)

    def remove_tensor(self, tensor: ITensor) -> None:
        self._attempt("trt_remove_tensor", pointer_to(tensor))

    def mark_debug(self, tensor: ITensor) -> bool:
        return tensor._write("debug", bool, True)

    def unmark_debug(self, tensor: ITensor) -> bool:
        return tensor._write("debug", bool, False)

    def is_debug_tensor(self, tensor: ITensor) -> bool:
        return bool(tensor._read("debug", bool))

    def set_weights_name(self, weights: Any, name: str) -> bool:
        return self._attempt("trt_name_weights", ctypes.byref(as_weights(weights)._to_core()), _core.encode(name))

    def mark_weights_refittable(self, name: str) -> bool:
        return self._write(f"refittable.{name}", bool, True)

    def unmark_weights_refittable(self, name: str) -> bool:
        return self._write(f"refittable.{name}", bool, False)

    def are_weights_marked_refittable(self, name: str) -> bool:
        return bool(self._read(f"refittable.{name}", bool))

    # ---- Windows and weights ----

    def add_convolution_nd(
        self, input: ITensor, num_output_maps: int, kernel_shape: Sizes, kernel: Any, bias: Any = None
    ) -> Any:
        return self._add(
            LayerType.CONVOLUTION,
            input,
            num_output_maps=num_output_maps,
            kernel_size_nd=kernel_shape,
            kernel=kernel,
            bias=bias,
        )

    def add_deconvolution_nd(
        self, input: ITensor, num_output_maps: int, kernel_shape: Sizes, kernel: Any, bias: Any = None
    ) -> Any:
        return self._add(
            LayerType.DECONVOLUTION,
            input,
            num_output_maps=num_output_maps,
            kernel_size_nd=kernel_shape,
            kernel=kernel,
            bias=bias,
        )

    def add_pooling_nd(self, input: ITensor, type: e.PoolingType, window_size: Sizes) -> Any:
        return self._add(LayerType.POOLING, input, type=type, window_size_nd=window_size)

    def add_padding_nd(self, input: ITensor, pre_padding: Sizes, post_padding: Sizes) -> Any:
        return self._add(LayerType.PADDING, input, pre_padding_nd=pre_padding, post_padding_nd=post_padding)

    def add_scale_nd(
        self,
        input: ITensor,
        mode: e.ScaleMode,
        shift: Any = None,
        scale: Any = None,
        power: Any = None,
        channel_axis: int | None = None,
    ) -> Any:
        return self._add(
            LayerType.SCALE, input, mode=mode, shift=shift, scale=scale, power=power, channel_axis=channel_axis
        )

    add_convolution, add_deconvolution, add_pooling = add_convolution_nd, add_deconvolution_nd, add_pooling_nd
    add_padding, add_scale = add_padding_nd, add_scale_nd

    def add_fully_connected(self, input: ITensor, num_outputs: int, kernel: Any, bias: Any = None) -> Any:
        return self._add(LayerType.FULLY_CONNECTED, input, num_output_channels=num_outputs, kernel=kernel, bias=bias)

    def add_rnn_v2(
        self, input: ITensor, layer_count: int, hidden_size: int, max_seq_length: int, op: e.RNNOperation
    ) -> Any:
        return self._add(
            LayerType.RNN_V2,
            input,
            num_layers=layer_count,
            hidden_size=hidden_size,
            max_seq_length=max_seq_length,
            op=op,
        )

    def add_constant(self, shape: Sizes, weights: Any) -> Any:
        return self._add(LayerType.CONSTANT, shape=shape, weights=weights)

    # ---- The other layers ----

    def add_activation(self, input: ITensor, type: e.ActivationType) -> Any:
        return self._add(LayerType.ACTIVATION, input, type=type)

    def add_assertion(self, condition: ITensor, message: str) -> Any:
        return self._add(LayerType.ASSERTION, condition, message=message)

    def add_cast(self, input: ITensor, to_type: DataType) -> Any:
        return self._add(LayerType.CAST, input, to_type=to_type)

    def add_cumulative(
        self, input: ITensor, axis: ITensor, op: e.CumulativeOperation, exclusive: bool, reverse: bool
    ) -> Any:
        return self._add(LayerType.CUMULATIVE, input, axis, op=op, exclusive=exclusive, reverse=reverse)

    def add_dequantize(self, input: ITensor, scale: ITensor, output_type: DataType | None = None) -> Any:
        return self._add(LayerType.DEQUANTIZE, input, scale, to_type=output_type)

    def add_dynamic_quantize(
        self, input: ITensor, axis: int, block_size: int, output_type: DataType, scale_type: DataType
    ) -> Any:
        return self._add(
            LayerType.DYNAMIC_QUANTIZE,
            input,
            axis=axis,
            block_size=block_size,
            to_type=output_type,
            scale_type=scale_type,
        )

    def add_elementwise(self, input1: ITensor, input2: ITensor, op: e.ElementWiseOperation) -> Any:
        return self._add(LayerType.ELEMENTWISE, input1, input2, op=op)

    def add_fill(self, shape: Sizes, op: e.FillOperation, output_type: DataType | None = None) -> Any:
        return self._add(LayerType.FILL, shape=shape, operation=op, to_type=output_type)

    def add_gather(self, input: ITensor, indices: ITensor, axis: int) -> Any:
        return self._add(LayerType.GATHER, input, indices, axis=axis)

    def add_gather_v2(self, input: ITensor, indices: ITensor, mode: e.GatherMode) -> Any:
        return self._add(LayerType.GATHER, input, indices, mode=mode)

    def add_grid_sample(self, input: ITensor, grid: ITensor) -> Any:
        return self._add(LayerType.GRID_SAMPLE, input, grid)

    def add_identity(self, input: ITensor) -> Any:
        return self._add(LayerType.IDENTITY, input)

    def add_lrn(self, input: ITensor, window: int, alpha: float, beta: float, k: float) -> Any:
        return self._add(LayerType.LRN, input, window_size=window, alpha=alpha, beta=beta, k=k)

    def add_matrix_multiply(
        self, input0: ITensor, op0: e.MatrixOperation, input1: ITensor, op1: e.MatrixOperation
    ) -> Any:
        return self._add(LayerType.MATRIX_MULTIPLY, input0, input1, op0=op0, op1=op1)

    def add_nms(self, boxes: ITensor, scores: ITensor, max_output_boxes_per_class: ITensor) -> Any:
        return self._add(LayerType.NMS, boxes, scores, max_output_boxes_per_class)

    def add_non_zero(self, input: ITensor) -> Any:
        return self._add(LayerType.NON_ZERO, input)

    def add_normalization(self, input: ITensor, scale: ITensor, bias: ITensor, axesMask: int) -> Any:
        return self._add(LayerType.NORMALIZATION, input, scale, bias, axes=axesMask)

    def add_one_hot(self, indices: ITensor, values: ITensor, depth: ITensor, axis: int) -> Any:
        return self._add(LayerType.ONE_HOT, indices, values, depth, axis=axis)

    def add_parametric_relu(self, input: ITensor, slopes: ITensor) -> Any:
        return self._add(LayerType.PARAMETRIC_RELU, input, slopes)

    def add_quantize(self, input: ITensor, scale: ITensor, output_type: DataType | None = None) -> Any:
        return self._add(LayerType.QUANTIZE, input, scale, to_type=output_type)

    def add_ragged_softmax(self, input: ITensor, bounds: ITensor) -> Any:
        return self._add(LayerType.RAGGED_SOFTMAX, input, bounds)

    def add_reduce(self, input: ITensor, op: e.ReduceOperation, axes: int, keep_dims: bool) -> Any:
        return self._add(LayerType.REDUCE, input, op=op, axes=axes, keep_dims=keep_dims)

    def add_resize(self, input: ITensor) -> Any:
        return self._add(LayerType.RESIZE, input)

    def add_reverse_sequence(self, input: ITensor, sequence_lens: ITensor) -> Any:
        return self._add(LayerType.REVERSE_SEQUENCE, input, sequence_lens)

    def add_scatter(self, data: ITensor, indices: ITensor, updates: ITensor, mode: e.ScatterMode) -> Any:
        return self._add(LayerType.SCATTER, data, indices, updates, mode=mode)

    def add_select(self, condition: ITensor, then_input: ITensor, else_input: ITensor) -> Any:
        return self._add(LayerType.SELECT, condition, then_input, else_input)

    def add_shape(self, input: ITensor) -> Any:
        return self._add(LayerType.SHAPE, input)

    def add_shuffle(self, input: ITensor) -> Any:
        return self._add(LayerType.SHUFFLE, input)

    def add_slice(self, input: ITensor, start: Sizes, shape: Sizes, stride: Sizes) -> Any:
        return self._add(LayerType.SLICE, input, start=start, shape=shape, stride=stride)

    def add_softmax(self, input: ITensor) -> Any:
        return self._add(LayerType.SOFTMAX, input)

    def add_squeeze(self, input: ITensor, axes: ITensor) -> Any:
        return self._add(LayerType.SQUEEZE, input, axes)

    def add_topk(self, input: ITensor, op: e.TopKOperation, k: int, axes: int) -> Any:
        return self._add(LayerType.TOPK, input, op=op, k=k, axes=axes)

    def add_unary(self, input: ITensor, op: e.UnaryOperation) -> Any:
        return self._add(LayerType.UNARY, input, op=op)

    def add_unsqueeze(self, input: ITensor, axes: ITensor) -> Any:
        return self._add(LayerType.UNSQUEEZE, input, axes)

    def add_concatenation(self, inputs: Sequence[ITensor]) -> Any:
        return self._add(LayerType.CONCATENATION, *inputs)

    def add_einsum(self, inputs: Sequence[ITensor], equation: str) -> Any:
        return self._add(LayerType.EINSUM, *inputs, equation=equation)

    def add_loop(self) -> Any:
        return self._make(ILoop, self, "trt_add_construct", True)

    def add_if_conditional(self) -> Any:
        return self._make(IIfConditional, self, "trt_add_construct", False)

    # ---- Plugins ----

    def _add_plugin(
        self, layer_type: LayerType, inputs: Sequence[ITensor], shape_inputs: Sequence[ITensor], plugin: Any
    ) -> Any:
        try:
            with lend_plugin(plugin) as address:
                count = _core.Value(integer=len(shape_inputs))
                return self._add(
                    layer_type, *inputs, *shape_inputs, plugin=_core.Value(object=address), shape_input_count=count
                )
        except Error as error:
            self._report(error)
            return None

    def add_plugin_v2(self, inputs: Sequence[ITensor], plugin: Any) -> Any:
        return self._add_plugin(LayerType.PLUGIN_V2, inputs, (), plugin)

    def add_plugin_v3(self, inputs: Sequence[ITensor], shape_inputs: Sequence[ITensor], plugin: Any) -> Any:
        return self._add_plugin(LayerType.PLUGIN_V3, inputs, shape_inputs, plugin)

    def add_plugin(self, tuple: Any) -> Any:
        """Takes the arguments of add_plugin_v3, or a function that gives them."""
        return self.add_plugin_v3(*(tuple() if callable(tuple) else tuple))
