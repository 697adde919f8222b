"""The classes from which a program derives its plugins and their creators, and what their methods are given."""

import copy
import ctypes
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from . import _core
from ._enums import DimensionOperation, PluginCapabilityType, PluginFieldType, TensorFormat
from ._interfaces import IGpuAllocator, IVersionedInterface
from ._types import DataType, Dims, scalar_named, view

_FIELD_SCALARS = {
    PluginFieldType.FLOAT16: "float16",
    PluginFieldType.FLOAT32: "float32",
    PluginFieldType.FLOAT64: "float64",
    PluginFieldType.INT8: "int8",
    PluginFieldType.INT16: "int16",
    PluginFieldType.INT32: "int32",
    PluginFieldType.INT64: "int64",
    PluginFieldType.BF16: "bfloat16",
    PluginFieldType.FP8: "float8_e4m3fn",
}


def _scalar_of(kind: PluginFieldType) -> Any:
    return scalar_named(_FIELD_SCALARS.get(kind, "int8"))


class PluginField:
    """Numbers are converted to its type. With no type, an array keeps its own; anything else is bytes."""

    def __init__(self, name: str = "", data: Any = None, type: PluginFieldType = PluginFieldType.UNKNOWN) -> None:
        if isinstance(data, np.ndarray) and type is PluginFieldType.UNKNOWN:
            type = next((known for known, scalar in _FIELD_SCALARS.items() if data.dtype.name == scalar), type)
        self.name, self.type, self.data = name, type, data

    @property
    def data(self) -> np.ndarray[Any, Any]:
        return self._data

    @data.setter
    def data(self, data: Any) -> None:
        scalar = _scalar_of(self.type)
        data = b"" if data is None else data.encode() if isinstance(data, str) else data
        are_numbers = self.type in _FIELD_SCALARS and not isinstance(data, bytes | bytearray | memoryview)
        self._data = np.array(data, scalar).reshape(-1) if are_numbers else np.frombuffer(bytes(data), scalar)

    @property
    def size(self) -> int:
        return self._data.size

    def _to_core(self) -> Any:
        self._terminated = ctypes.create_string_buffer(self._data.tobytes())
        address = ctypes.addressof(self._terminated) if self.size else None
        return _core.Field(_core.encode(self.name), address, int(self.type), self.size)


class PluginFieldCollection(list[PluginField]):
    pass


PluginFieldCollection_ = PluginFieldCollection


def to_fields(fields: Any) -> Any:
    """The result refers to the fields' memory."""
    listed = [given._to_core() for given in fields or ()]
    return (_core.Field * len(listed))(*listed)


def from_fields(fields: Any, count: int) -> PluginFieldCollection:
    types = [PluginFieldType(given.type) for given in fields[:count]]
    return PluginFieldCollection(
        PluginField(_core.decode(given.name), view(given.data, given.length, _scalar_of(kind)).tobytes(), kind)
        for given, kind in zip(fields[:count], types, strict=True)
    )


# ---- Shapes ----


@dataclass
class PluginTensorDesc:
    dims: Dims = field(default_factory=Dims)
    type: DataType = DataType.FLOAT
    format: TensorFormat = TensorFormat.LINEAR
    scale: float = 1.0


@dataclass
class DynamicPluginTensorDesc:
    desc: PluginTensorDesc = field(default_factory=PluginTensorDesc)
    min: Dims = field(default_factory=Dims)
    opt: Dims = field(default_factory=Dims)
    max: Dims = field(default_factory=Dims)


class IDimensionExpr:
    def __init__(self, address: int | None) -> None:
        if not address:
            raise ValueError("the expression is not valid: it lacks an operand, or divides by 0")
        self._pointer = ctypes.c_void_p(address)
        self._facts = _core.Expression.from_buffer_copy(_core.Expression.from_address(address))

    def is_constant(self) -> bool:
        return bool(self._facts.is_constant)

    def get_constant_value(self) -> int:
        return int(self._facts.value) if self.is_constant() else -(2**63)

    def is_size_tensor(self) -> bool:
        return bool(self._facts.is_size_tensor)


class DimsExprs(list[Any]):
    """From a rank, or from other expressions."""

    def __init__(self, source: Any = 0) -> None:
        super().__init__([None] * source if isinstance(source, int) else source)


class IExprBuilder:
    def __init__(self, address: int = 0) -> None:
        self._pointer = ctypes.c_void_p(address)

    def constant(self, value: int) -> IDimensionExpr:
        return IDimensionExpr(_core.function("trt_constant")(self._pointer, ctypes.c_int64(value)))

    def operation(self, op: DimensionOperation, first: IDimensionExpr, second: IDimensionExpr) -> IDimensionExpr:
        return IDimensionExpr(_core.function("trt_operation")(self._pointer, int(op), first._pointer, second._pointer))

    def declare_size_tensor(self, output_index: int, opt: IDimensionExpr, upper: IDimensionExpr) -> IDimensionExpr:
        return IDimensionExpr(_core.function("trt_size_tensor")(self._pointer, int(output_index), upper._pointer))


# ---- Plugins. Only the methods that may be left out are here. ----


class _Plugin(IVersionedInterface):
    plugin_version = "1"
    plugin_namespace = ""
    num_outputs = 1

    def clone(self) -> Any:
        return copy.copy(self)

    def destroy(self) -> None:
        pass


class IPluginV2(_Plugin):
    plugin_type = ""
    tensorrt_version = 100800

    def initialize(self) -> int:
        return 0

    def terminate(self) -> None:
        pass

    def serialize(self) -> Any:
        return b""

    def get_serialization_size(self) -> int:
        return len(self.serialize())

    @property
    def serialization_size(self) -> int:
        return self.get_serialization_size()


class IPluginV2Ext(IPluginV2):
    pass


class IPluginV2DynamicExtBase(IPluginV2):
    pass


class IPluginV2DynamicExt(IPluginV2DynamicExtBase):
    """A program adds get_output_datatype, get_output_dimensions, supports_format_combination and enqueue."""

    FORMAT_COMBINATION_LIMIT = 100

    def configure_plugin(self, inp: Any, out: Any) -> None:
        pass

    def get_workspace_size(self, inp: Any, out: Any) -> int:
        return 0


class IPluginCapability(_Plugin):
    pass


class IPluginV3(_Plugin):
    def get_capability_interface(self, type: PluginCapabilityType) -> Any:
        return self


class IPluginV3OneCore(IPluginCapability):
    plugin_name = ""


class IPluginV3OneBuild(IPluginCapability):
    """A program adds get_output_data_types, get_output_shapes and supports_format_combination."""

    DEFAULT_FORMAT_COMBINATION_LIMIT = format_combination_limit = 100
    metadata_string = timing_cache_id = ""

    def configure_plugin(self, inp: Any, out: Any) -> None:
        pass

    def get_workspace_size(self, inp: Any, out: Any) -> int:
        return 0

    def get_valid_tactics(self) -> list[int]:
        return []


class IPluginV3OneBuildV2(IPluginV3OneBuild):
    def get_aliased_input(self, output_index: int) -> int:
        return -1


@dataclass
class IPluginResourceContext:
    gpu_allocator: IGpuAllocator | None = None
    error_recorder: Any = None


class IPluginV3OneRuntime(IPluginCapability):
    """A program adds enqueue."""

    def on_shape_change(self, inp: Any, out: Any) -> None:
        pass

    def set_tactic(self, tactic: int) -> None:
        pass

    def get_fields_to_serialize(self) -> PluginFieldCollection:
        return PluginFieldCollection()

    def attach_to_context(self, resource_context: IPluginResourceContext) -> Any:
        return self.clone()


class IPluginResource(IVersionedInterface):
    def clone(self) -> Any:
        return copy.copy(self)

    def release(self) -> None:
        pass


class IPluginCreatorInterface(IVersionedInterface):
    name = ""
    plugin_version = "1"
    plugin_namespace = ""
    field_names: Any = ()


class IPluginCreator(IPluginCreatorInterface):
    """A program adds create_plugin and deserialize_plugin."""

    tensorrt_version = 100800


class IPluginCreatorV3One(IPluginCreatorInterface):
    """A program adds create_plugin."""


# ---- What tensorrt.plugin makes of a program's functions ----


class IPluginV3QuickCore(IPluginV3OneCore):
    pass


class IPluginV3QuickBuild(IPluginV3OneBuildV2):
    """Its get_output_data_types is also given the inputs' shapes."""


class IPluginV3QuickRuntime(IPluginV3OneRuntime):
    pass


class IPluginCreatorV3Quick(IPluginCreatorV3One):
    pass
