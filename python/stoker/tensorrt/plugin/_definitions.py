"""The decorators, and the V3 plugin and creator that stand for a set of functions."""

import inspect
import typing
from collections.abc import Callable, Iterable, Sequence
from types import SimpleNamespace
from typing import Any, TypeVar

import numpy as np

from .._enums import PluginFieldType, TensorRTPhase
from .._objects import ITensor
from .._plugins import (
    DimsExprs,
    IExprBuilder,
    IPluginCreatorV3Quick,
    IPluginV3,
    IPluginV3QuickBuild,
    IPluginV3QuickCore,
    IPluginV3QuickRuntime,
    PluginField,
    PluginFieldCollection,
)
from .._registry import get_plugin_registry
from .._types import DataType
from ._combinations import AutoTuneCombination
from ._shapes import Shape, ShapeExprs
from ._tensors import SizeTensorDesc, Tensor, TensorDesc

Function = TypeVar("Function", bound=Callable[..., Any])

op = SimpleNamespace()  # op.NAMESPACE.NAME(tensors, attributes) is what add_plugin takes
_definitions: dict[str, "Definition"] = {}
_SCALARS = {int: np.int64, float: np.float64, bool: np.int8}


class _Attribute:
    """Of one of Python's types, or an array."""

    def __init__(self, name: str, annotation: Any) -> None:
        self.name, self.kind = name, typing.get_origin(annotation) or annotation
        if self.kind in (str, bytes):
            self.field_type = PluginFieldType.CHAR
            return
        self.scalar = _SCALARS.get(self.kind) or _array_scalar(annotation)
        self.field_type = PluginField(name, np.zeros(0, np.int8 if self.scalar is np.bool_ else self.scalar)).type
        if not self.scalar or self.field_type is PluginFieldType.UNKNOWN:
            raise ValueError(
                f"annotate the parameter {name!r} as TensorDesc, int, float, bool, str, bytes or NDArray[DTYPE]"
            )

    def field(self, value: Any = None) -> PluginField:
        return PluginField(self.name, value, self.field_type)

    def read(self, field: PluginField) -> Any:
        if self.kind in (str, bytes):
            return field.data.tobytes() if self.kind is bytes else field.data.tobytes().decode()
        return self.kind(field.data.item()) if self.kind in _SCALARS else field.data.astype(self.scalar)


def _array_scalar(annotation: Any) -> Any:
    """NDArray[X] may be a name for ndarray[shape, dtype[X]], or stand by itself."""
    inner = typing.get_args(annotation)[-1:]
    return (_array_scalar(inner[0]) or inner[0]) if inner else None


class Definition(IPluginCreatorV3Quick):
    compute: Callable[..., Any] | None = None
    list_combinations: Callable[..., Any] | None = None

    def __init__(self, plugin_id: str, describe: Callable[..., Any]) -> None:
        self.plugin_id, self.describe = plugin_id, describe
        self.plugin_namespace, _, self.name = plugin_id.partition("::")
        if not (self.plugin_namespace.isidentifier() and self.name.isidentifier()):
            raise ValueError(f"a plugin's id is 'namespace::name', not {plugin_id!r}")
        hints, parameters = typing.get_type_hints(describe), inspect.signature(describe).parameters
        self.input_names = [name for name in parameters if hints.get(name) is TensorDesc]
        self.attributes = {
            name: _Attribute(name, hints.get(name)) for name in parameters if name not in self.input_names
        }
        self.field_names = PluginFieldCollection(attribute.field() for attribute in self.attributes.values())
        outputs = typing.get_args(hints.get("return")) or (hints.get("return"),)
        if not all(output in (TensorDesc, SizeTensorDesc) for output in outputs):
            raise ValueError(
                f"annotate the result of {plugin_id!r} as a TensorDesc, or a Tuple with one for each output"
            )
        self.num_outputs = len(outputs)

    def create_plugin(self, name: str, fields: Iterable[PluginField], phase: TensorRTPhase) -> "_Plugin":
        given = {field.name: field for field in fields}
        if missing := [name for name in self.attributes if name not in given]:
            raise ValueError(f"the plugin {self.plugin_id!r} lacks its attributes {missing}")
        if self.compute is None:
            raise ValueError(f"the plugin {self.plugin_id!r} has no implementation: give it one with @impl")
        return _Plugin(self, {name: attribute.read(given[name]) for name, attribute in self.attributes.items()})

    def __call__(self, *tensors: ITensor, **attributes: Any) -> tuple[list[ITensor], list[ITensor], IPluginV3]:
        if (
            len(tensors) != len(self.input_names)
            or not all(isinstance(tensor, ITensor) for tensor in tensors)
            or attributes.keys() != self.attributes.keys()
        ):
            raise ValueError(
                f"{self.plugin_id!r} takes the tensors {self.input_names}, and by name {list(self.attributes)}"
            )
        fields = [self.attributes[name].field(value) for name, value in attributes.items()]
        return list(tensors), [], self.create_plugin(self.name, fields, TensorRTPhase.BUILD)


class _Plugin(IPluginV3, IPluginV3QuickCore, IPluginV3QuickBuild, IPluginV3QuickRuntime):
    tactic = 0

    def __init__(self, definition: Definition, attributes: dict[str, Any]) -> None:
        self.definition, self.attributes = definition, attributes
        self.plugin_name, self.plugin_namespace = definition.name, definition.plugin_namespace
        self.num_outputs = definition.num_outputs

    def _call(self, function: Any, inputs: Sequence[Any], **more: Any) -> Any:
        """A function takes only the attributes that it names."""
        wanted = inspect.signature(function).parameters
        return function(*inputs, **{name: value for name, value in (self.attributes | more).items() if name in wanted})

    def _describe(self, types: Sequence[DataType], shapes: Iterable[Iterable[Any]]) -> list[TensorDesc]:
        if len(types) != len(self.definition.input_names):
            raise ValueError(f"it takes the inputs {self.definition.input_names}, but is given {len(types)}")
        inputs = [TensorDesc(ShapeExprs.from_tuple(shape), dtype) for dtype, shape in zip(types, shapes, strict=True)]
        found = self.definition.describe(
            **dict(zip(self.definition.input_names, inputs, strict=True)), **self.attributes
        )
        outputs = [found] if isinstance(found, TensorDesc) else list(found)
        if len(outputs) != self.num_outputs:
            raise ValueError(f"it describes {len(outputs)} outputs, but is annotated with {self.num_outputs}")
        for index, output in enumerate(outputs):
            if isinstance(output, SizeTensorDesc):
                output.index = index
        self._aliases = [inputs.index(output.get_aliased()) if output.is_aliased else -1 for output in outputs]
        self._depends_on_data = [any(size.is_size_tensor for size in output.shape_expr) for output in outputs]
        return outputs

    def get_output_data_types(self, input_types: Sequence[DataType], shapes: Sequence[Sequence[int]]) -> list[Any]:
        self._input_types = input_types
        sizes = [[None if size < 0 else size for size in shape] for shape in shapes]
        return [output.dtype for output in self._describe(input_types, sizes)]

    def get_aliased_input(self, output_index: int) -> int:
        return self._aliases[output_index]

    def get_output_shapes(self, inputs: Sequence[Any], shape_inputs: Any, builder: IExprBuilder) -> list[DimsExprs]:
        outputs = self._describe(self._input_types, inputs)
        return [
            DimsExprs(size.lower(builder) for size in ShapeExprs.from_tuple(output.shape_expr)) for output in outputs
        ]

    def _combinations(self, tensors: Sequence[Any], count: int) -> list[AutoTuneCombination]:
        """Those that allow the first `count` tensors."""
        listed = [AutoTuneCombination()]
        if self.definition.list_combinations:
            described = [TensorDesc(None, each.desc.type, each.desc.format, each.desc.scale) for each in tensors]
            for description, tensor in zip(described, tensors, strict=True):
                description.shape = Shape(tensor)
            inputs, outputs = described[: -self.num_outputs], tuple(described[-self.num_outputs :])
            listed = self._call(self.definition.list_combinations, inputs, outputs=outputs)
        return [each for each in listed if each.allows([tensor.desc for tensor in tensors[:count]])]

    def supports_format_combination(self, pos: int, in_out: Sequence[Any], num_inputs: int) -> bool:
        return bool(self._combinations(in_out, pos + 1))

    def configure_plugin(self, inp: Any, out: Any) -> None:
        self._tactics = self._combinations([*inp, *out], len(inp) + len(out))[0].listed_tactics

    def get_valid_tactics(self) -> list[int]:
        return self._tactics

    def set_tactic(self, tactic: int) -> None:
        self.tactic = tactic

    def get_fields_to_serialize(self) -> PluginFieldCollection:
        return PluginFieldCollection(self.definition.attributes[name].field(v) for name, v in self.attributes.items())

    def on_shape_change(self, inp: Any, out: Any) -> None:
        self._describe([each.type for each in inp], [each.dims for each in inp])

    def enqueue(
        self, input_desc: Any, output_desc: Any, inputs: Any, outputs: Any, workspace: int, stream: int
    ) -> None:
        given, results = (
            list(map(Tensor, input_desc, inputs)),
            tuple(map(Tensor, output_desc, outputs, self._depends_on_data)),
        )
        for result, alias in zip(results, self._aliases, strict=True):
            result._aliased = given[alias] if alias >= 0 else None
        self._call(self.definition.compute, given, outputs=results, stream=stream, tactic=self.tactic)


def register(plugin_id: str, lazy_register: bool = False) -> Callable[[Function], Function]:
    """For a function from the inputs' TensorDescs and the attributes, all annotated, to the outputs' TensorDescs."""

    def decorate(function: Function) -> Function:
        definition = Definition(plugin_id, function)
        if not get_plugin_registry().register_creator(definition):
            raise ValueError(f"the plugin {plugin_id!r} is registered already")
        _definitions[plugin_id] = definition
        setattr(vars(op).setdefault(definition.plugin_namespace, SimpleNamespace()), definition.name, definition)
        return function

    return decorate


def _supply(plugin_id: str, role: str) -> Callable[[Function], Function]:
    if plugin_id not in _definitions:
        raise ValueError(f"there is no plugin {plugin_id!r}: describe it with @register first")

    def decorate(function: Function) -> Function:
        setattr(_definitions[plugin_id], role, function)
        return function

    return decorate


def impl(plugin_id: str) -> Callable[[Function], Function]:
    """For a function of the input Tensors, and of any of the attributes, `outputs`, `stream` and `tactic`."""
    return _supply(plugin_id, "compute")


def autotune(plugin_id: str) -> Callable[[Function], Function]:
    """For a function from the inputs' TensorDescs, any attributes and `outputs`, to a list of AutoTuneCombinations."""
    return _supply(plugin_id, "list_combinations")
