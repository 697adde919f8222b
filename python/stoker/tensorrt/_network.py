"""A network is a parsed ONNX model, and the program's edits to its inputs, outputs and precisions."""

import math
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NoReturn

from .. import _errors
from .._errors import Error
from .._model import Model, Node
from .._port import Port
from ._enums import ErrorCode, LayerType, TensorLocation
from ._logger import ILogger, Reporter, on_error
from ._types import DataType, Dims, Flagged, dims_of, presented_type

_OPERATORS = {
    LayerType.ACTIVATION: "Relu LeakyRelu PRelu Sigmoid HardSigmoid Tanh Elu Selu Gelu Softplus Softsign Clip",
    LayerType.CAST: "Cast CastLike",
    LayerType.CONCATENATION: "Concat",
    LayerType.CONSTANT: "Constant ConstantOfShape",
    LayerType.CONVOLUTION: "Conv",
    LayerType.DECONVOLUTION: "ConvTranspose",
    LayerType.DEQUANTIZE: "DequantizeLinear",
    LayerType.ELEMENTWISE: "Add Sub Mul Div Pow Mod Min Max Sum Mean And Or Xor Equal Less Greater",
    LayerType.GATHER: "Gather GatherElements GatherND",
    LayerType.IDENTITY: "Identity Dropout",
    LayerType.MATRIX_MULTIPLY: "MatMul Gemm",
    LayerType.NORMALIZATION: "LayerNormalization InstanceNormalization GroupNormalization",
    LayerType.PADDING: "Pad",
    LayerType.POOLING: "MaxPool AveragePool GlobalMaxPool GlobalAveragePool",
    LayerType.QUANTIZE: "QuantizeLinear",
    LayerType.REDUCE: "ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2",
    LayerType.RESIZE: "Resize Upsample",
    LayerType.SCALE: "BatchNormalization",
    LayerType.SELECT: "Where",
    LayerType.SHAPE: "Shape",
    LayerType.SHUFFLE: "Reshape Transpose Flatten Squeeze Unsqueeze",
    LayerType.SLICE: "Slice Split Expand",
    LayerType.SOFTMAX: "Softmax LogSoftmax",
    LayerType.TOPK: "TopK ArgMax ArgMin",
    LayerType.UNARY: "Abs Neg Exp Log Sqrt Reciprocal Erf Sin Cos Floor Ceil Round Sign Not",
}
_LAYER_TYPES = {operator: kind for kind, operators in _OPERATORS.items() for operator in operators.split()}


class ITensor:
    """A value of the graph. Only those that the model declares have a known shape and type before the build."""

    is_shape_tensor = False
    is_execution_tensor = True
    location = TensorLocation.DEVICE
    allowed_formats = 1

    def __init__(self, network: "INetworkDefinition", port: Port) -> None:
        self._network = network
        self._port = port
        self._shape: Dims | None = None
        self._dtype: DataType | None = None
        self.name = port.name
        self.dynamic_range: tuple[float, float] | None = None

    @property
    def shape(self) -> Dims:
        return dims_of(self._port) if self._shape is None else Dims(self._shape)

    @shape.setter
    def shape(self, shape: Iterable[int]) -> None:
        self._shape = Dims(shape)

    @property
    def dtype(self) -> DataType:
        return self._dtype or presented_type(self._port.dtype)

    @dtype.setter
    def dtype(self, dtype: DataType) -> None:
        self._dtype = dtype

    def set_dynamic_range(self, min: float, max: float) -> bool:
        valid = -math.inf < min <= max < math.inf
        if valid:
            self.dynamic_range = (min, max)
        else:
            remedy = "Give two finite numbers, the lower first."
            self._network._report(Error(f"the dynamic range of {self.name!r} cannot be ({min}, {max})", remedy))
        return valid

    def get_dynamic_range(self) -> float:
        """The larger magnitude, since TensorRT's ranges are symmetric."""
        return max(map(abs, self.dynamic_range or (0.0,)))

    def reset_dynamic_range(self) -> None:
        self.dynamic_range = None

    @property
    def is_network_input(self) -> bool:
        return self in self._network._inputs

    @property
    def is_network_output(self) -> bool:
        return self in self._network._outputs


class ILayer:
    """An ONNX node. An operator that no kind of layer matches is a PLUGIN_V2."""

    def __init__(self, network: "INetworkDefinition", node: Node) -> None:
        self._network = network
        self._node = node
        self._precision: DataType | None = None
        self.name = node.name
        self.type = _LAYER_TYPES.get(node.op_type, LayerType.PLUGIN_V2)
        self.num_inputs = len(node.inputs)
        self.num_outputs = len(node.outputs)

    @property
    def precision(self) -> DataType:
        return self._precision or DataType.FLOAT

    @precision.setter
    def precision(self, precision: DataType) -> None:
        self._precision = precision

    @property
    def precision_is_set(self) -> bool:
        return self._precision is not None

    def reset_precision(self) -> None:
        self._precision = None

    def get_input(self, index: int) -> ITensor | None:
        return self._tensor(self._node.inputs, index)

    def get_output(self, index: int) -> ITensor | None:
        return self._tensor(self._node.outputs, index)

    def get_output_type(self, index: int) -> DataType:
        output = self.get_output(index)
        return output.dtype if output else DataType.FLOAT

    def set_output_type(self, index: int, dtype: DataType) -> None:
        """A node stores its results in its own precision, so this sets that unless the program has."""
        self._precision = self._precision or dtype

    def _tensor(self, names: tuple[str, ...], index: int) -> ITensor | None:
        present = 0 <= index < len(names) and names[index]
        return self._network._tensor(Port(names[index], None, None)) if present else None


class INetworkDefinition(Flagged, Reporter):
    has_implicit_batch_dimension = False

    def __init__(self, logger: ILogger, flags: int) -> None:
        super().__init__(logger)
        self.name = "Unnamed Network 0"
        self.flags = flags
        self._failure: Error | None = None
        self._adopt(None)

    def _adopt(self, model: Model | None) -> None:
        self._model = model
        self._tensors: dict[str, ITensor] = {}
        self._inputs = [self._tensor(port) for port in model.inputs] if model else []
        self._outputs = [self._tensor(port) for port in model.outputs] if model else []
        self._layers = [ILayer(self, node) for node in model.nodes] if model else []

    def _tensor(self, port: Port) -> ITensor:
        return self._tensors.setdefault(port.name, ITensor(self, port))

    def _edited_model(self) -> Model:
        if self._failure:
            raise Error(f"the network is incomplete: {self._failure.message}", self._failure.hint, self._failure.code)
        if not self._model:
            raise Error("the network is empty", "Parse an ONNX model into it with OnnxParser before building.")
        for tensor in self._inputs:
            if tensor._shape is not None:
                self._model.set_input(tensor._port.name, shape=tensor._shape)
        outputs = [tensor._port.name for tensor in self._outputs]
        if outputs != [port.name for port in self._model.outputs]:
            self._model.set_outputs(outputs)
        return self._model

    @property
    def num_inputs(self) -> int:
        return len(self._inputs)

    @property
    def num_outputs(self) -> int:
        return len(self._outputs)

    @property
    def num_layers(self) -> int:
        return len(self._layers)

    @on_error(None)
    def get_input(self, index: int) -> ITensor | None:
        return self._inputs[self._checked(index, self.num_inputs, "input")]

    @on_error(None)
    def get_output(self, index: int) -> ITensor | None:
        return self._outputs[self._checked(index, self.num_outputs, "output")]

    @on_error(None)
    def get_layer(self, index: int) -> ILayer | None:
        return self._layers[self._checked(index, self.num_layers, "layer")]

    def _checked(self, index: int, count: int, noun: str) -> int:
        if not 0 <= index < count:
            hint = f"Its parse failed: {self._failure}" if self._failure else f"Use an index below num_{noun}s."
            raise Error(f"the network has {count} {noun}s, so none of index {index}", hint)
        return index

    def mark_output(self, tensor: ITensor) -> None:
        tensor = self._tensor(tensor._port)
        if tensor not in self._outputs:
            self._outputs.append(tensor)

    def unmark_output(self, tensor: ITensor) -> None:
        self._outputs = [output for output in self._outputs if output._port.name != tensor._port.name]

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        return len(self._layers)

    def __iter__(self) -> Iterator[ILayer]:
        return iter(self._layers)

    def __getitem__(self, index: int) -> ILayer:
        return self._layers[index]

    def __getattr__(self, name: str) -> Callable[..., NoReturn]:
        if not name.startswith("add_"):
            raise AttributeError(f"stoker.tensorrt has no INetworkDefinition.{name}")

        def refuse(*arguments: object, **keywords: object) -> NoReturn:
            self._failure = Error(
                f"INetworkDefinition.{name} is not supported: Stoker does not build networks layer by layer",
                "Make the change in the ONNX model, with onnx.helper for instance, and parse that.",
                _errors.ErrorCode.UNSUPPORTED,
            )
            self._report(self._failure)
            raise NotImplementedError(str(self._failure))

        return refuse


class ParserError:
    def __init__(self, error: Error, code: ErrorCode) -> None:
        self._error = error
        self._code = code

    def code(self) -> ErrorCode:
        return self._code

    def desc(self) -> str:
        return str(self._error)

    def node(self) -> int:
        """-1, as the description names every node at fault."""
        return -1

    __str__ = __repr__ = desc


class OnnxParser(Flagged, Reporter):
    """A parse replaces whatever the network held."""

    def __init__(self, network: INetworkDefinition, logger: ILogger | None) -> None:
        super().__init__(logger)
        self._network = network
        self._errors: list[ParserError] = []

    def parse(self, model: Any, path: str | None = None) -> bool:
        """`path` names the file that `model` came from, beside which its external data lies."""
        same = path and os.path.isfile(path) and Path(path).read_bytes() == model
        return self._parse(path if same else model)

    def parse_from_file(self, model: str | os.PathLike[str]) -> bool:
        return self._parse(os.fsdecode(model))

    @on_error(False)
    def _parse(self, source: Any) -> bool:
        self.clear_errors()
        model = self._network._failure = None
        try:
            model = Model(source)
            model.check()
        except Error as error:
            invalid = ErrorCode.INVALID_GRAPH if model else ErrorCode.MODEL_DESERIALIZE_FAILED
            unsupported = error.code == _errors.ErrorCode.UNSUPPORTED
            self._errors.append(ParserError(error, ErrorCode.UNSUPPORTED_NODE if unsupported else invalid))
            self._network._failure = error
            raise
        finally:
            self._network._adopt(model)
        return True

    @property
    def num_errors(self) -> int:
        return len(self._errors)

    def get_error(self, index: int) -> ParserError | None:
        return self._errors[index] if 0 <= index < len(self._errors) else None

    def clear_errors(self) -> None:
        self._errors = []
