"""Python's plugins as the core calls them, and the core's other plugins as Python sees them."""

import contextlib
import ctypes
import functools
from collections.abc import Iterator
from typing import Any

from .._errors import Error
from . import _core
from ._allocators import CoreAllocator
from ._enums import PluginCapabilityType, TensorFormat
from ._plugins import (
    DimsExprs,
    DynamicPluginTensorDesc,
    IDimensionExpr,
    IExprBuilder,
    IPluginResourceContext,
    IPluginV2,
    IPluginV2DynamicExt,
    IPluginV2Ext,
    IPluginV3,
    IPluginV3QuickBuild,
    PluginField,
    PluginTensorDesc,
    from_fields,
    to_fields,
)
from ._types import DataType, from_dims

DYNAMIC_V2, V3 = 1, 2
PYTHON = 1

_adapters: dict[int, "_Adapter"] = {}  # by the `self` that the core holds


def _ranges(call: Any) -> tuple[list[DynamicPluginTensorDesc], list[DynamicPluginTensorDesc]]:
    """Of the inputs, and of the outputs."""
    described = [
        DynamicPluginTensorDesc(
            PluginTensorDesc(from_dims(t.dims), DataType(t.type), TensorFormat(t.format), t.scale),
            from_dims(t.min),
            from_dims(t.opt),
            from_dims(t.max),
        )
        for t in call.tensors[: call.input_count + call.output_count]
    ]
    return described[: call.input_count], described[call.input_count :]


def _descriptions(call: Any) -> list[list[PluginTensorDesc]]:
    return [[tensor.desc for tensor in side] for side in _ranges(call)]


class _Adapter:
    """Has the methods of stoker_trt_plugin_methods. It destroys the plugin only if it `owns` it."""

    def __init__(self, plugin: Any, owns: bool) -> None:
        self.plugin, self._owns, self._is_initialized = plugin, owns, False
        self._is_v3 = isinstance(plugin, IPluginV3)
        if not self._is_v3 and not isinstance(plugin, IPluginV2DynamicExt):
            raise Error(
                f"{plugin!r} is no plugin",
                "Derive it from IPluginV3 or IPluginV2DynamicExt. If its creator failed, the log says why.",
            )
        core, self._build, self._runtime = (
            plugin.get_capability_interface(kind) if self._is_v3 else plugin for kind in PluginCapabilityType
        )
        names = (
            core.plugin_name if self._is_v3 else plugin.plugin_type,
            core.plugin_version,
            core.plugin_namespace or "",
        )
        outputs = self._build.num_outputs if self._build is not None else 1
        self.described = _core.Plugin(
            ctypes.addressof(_METHODS), id(self), *map(_core.encode, names), V3 if self._is_v3 else DYNAMIC_V2, outputs
        )
        _adapters[id(self)] = self

    def clone(self, for_context: Any, copy: Any) -> None:
        made = (
            self._runtime.attach_to_context(IPluginResourceContext(CoreAllocator(for_context[0])))
            if for_context and self._is_v3
            else self.plugin.clone()
        )
        copy[0] = _Adapter(made, made is not self.plugin).described

    def destroy(self) -> None:
        del _adapters[id(self)]
        if self._is_initialized:
            self.plugin.terminate()
        if self._owns:
            self.plugin.destroy()

    def output_types(self, call: Any, types: Any, aliases: Any) -> None:
        inputs, outputs = _descriptions(call[0])[0], range(call[0].output_count)
        given = [tensor.type for tensor in inputs]
        if isinstance(self._build, IPluginV3QuickBuild):
            found = self.plugin.get_output_data_types(given, [tensor.dims for tensor in inputs])
        elif self._is_v3:
            found = self._build.get_output_data_types(given)
        else:
            found = [self.plugin.get_output_datatype(i, given) for i in outputs]
        for i in outputs:
            types[i] = int(found[i])
            if hasattr(self._build, "get_aliased_input"):
                aliases[i] = self._build.get_aliased_input(i)

    def output_shapes(self, call: Any, shape_input_count: int, shapes: Any, address: int) -> None:
        inputs, outputs, builder = call[0].input_count, range(call[0].output_count), IExprBuilder(address)
        given = [
            DimsExprs(map(IDimensionExpr, shape.d[: shape.rank])) for shape in shapes[: inputs + shape_input_count]
        ]
        if self._is_v3:
            found = self._build.get_output_shapes(given[:inputs], given[inputs:], builder)
        else:
            found = [self.plugin.get_output_dimensions(i, list(map(DimsExprs, given)), builder) for i in outputs]
        for i in outputs:
            shapes[len(given) + i] = _core.SymbolicDims(
                len(found[i]), tuple(size and size._pointer for size in found[i])
            )

    def supports(self, call: Any, position: int, supported: Any) -> None:
        inputs, outputs = _ranges(call[0]) if self._is_v3 else _descriptions(call[0])
        supported[0] = bool(self._build.supports_format_combination(position, [*inputs, *outputs], len(inputs)))

    def configure(self, call: Any, running: bool, tactic: Any) -> None:
        if self._is_v3 and running:
            self._runtime.set_tactic(tactic[0])
            self._runtime.on_shape_change(*_descriptions(call[0]))
            return
        self._build.configure_plugin(*_ranges(call[0]))
        if self._is_v3:
            tactic[0] = next(iter(self._build.get_valid_tactics() or ()), 0)

    def save(self, fields: Any, count: Any) -> None:
        self._saved = (
            self._runtime.get_fields_to_serialize() if self._is_v3 else [PluginField("", self.plugin.serialize())]
        )
        self._fields = to_fields(self._saved)
        fields[0], count[0] = self._fields, len(self._fields)

    def initialize(self) -> None:
        if not self._is_v3 and (status := self.plugin.initialize()):
            raise Error(f"initialize gave {status}")
        self._is_initialized = not self._is_v3

    def workspace_size(self, call: Any, size: Any) -> None:
        if self._build is not None:
            size[0] = (
                self._build.get_workspace_size(*(_ranges(call[0]) if self._is_v3 else _descriptions(call[0]))) or 0
            )

    def enqueue(self, call: Any) -> None:
        run, inputs = call[0], call[0].input_count
        addresses = [address or 0 for address in run.addresses[: inputs + run.output_count]]
        status = self._runtime.enqueue(
            *_descriptions(run), addresses[:inputs], addresses[inputs:], run.workspace or 0, run.stream or 0
        )
        if status:
            raise Error(f"enqueue gave {status}")


def _dispatch(name: str, adapters: dict[int, _Adapter], key: int, *arguments: Any) -> None:
    getattr(adapters[key], name)(*arguments)


_METHODS = _core.PluginMethods(
    *(
        _core.callback(_core.PluginMethods, name, functools.partial(_dispatch, name, _adapters))
        for name, _ in _core.PluginMethods._fields_[:-1]
    ),
    PYTHON,
)
# An engine may outlive this module while Python shuts down, and then still destroys its plugins.
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_METHODS))


def _check(complaint: int | None) -> None:
    if complaint:
        raise Error(_core.decode(ctypes.string_at(complaint)), "See what the plugin asks of its fields.")


class _Foreign:
    """A plugin that is written in C++, or is a stock one. Python can only pass it on."""

    def __init__(self, described: Any) -> None:
        self._described = described
        self._methods = _core.PluginMethods.from_address(described.methods)
        self.plugin_type = self.plugin_name = _core.decode(described.name)
        self.plugin_version, self.plugin_namespace = _core.decode(described.version), _core.decode(described.space)
        self.num_outputs = described.output_count

    def clone(self) -> Any:
        return _clone(self._described)

    def serialize(self) -> bytes:
        fields, count = ctypes.POINTER(_core.Field)(), ctypes.c_int32()
        if self._methods.save:
            _check(self._methods.save(self._described.self, ctypes.byref(fields), ctypes.byref(count)))
        return b"".join(field.data.tobytes() for field in from_fields(fields, count.value))

    def __del__(self) -> None:
        self._methods.destroy(self._described.self)


class _ForeignV2(_Foreign, IPluginV2Ext):
    pass


class _ForeignV3(_Foreign, IPluginV3):
    pass


def _adopt(described: Any) -> Any:
    return (_ForeignV3 if described.interface_kind == V3 else _ForeignV2)(described)


def _clone(described: Any) -> Any:
    copy = _core.Plugin()
    _check(_core.PluginMethods.from_address(described.methods).clone(described.self, None, ctypes.byref(copy)))
    return _adopt(copy)


def plugin_object(address: int | None) -> Any:
    """For a stoker_trt_plugin that someone else owns."""
    if not address:
        return None
    described = _core.Plugin.from_address(address)
    return _adapters[described.self].plugin if described.self in _adapters else _clone(described)


def create_foreign(creator: Any, name: str, fields: Any, restoring: bool) -> Any:
    made, listed = _core.Plugin(), to_fields(fields)
    _check(creator.create(creator.self, _core.encode(name), listed, len(listed), restoring, ctypes.byref(made)))
    return _adopt(made)


def hand_over(plugin: IPluginV2 | IPluginV3) -> Any:
    """A stoker_trt_plugin for the core to own."""
    if not isinstance(plugin, _Foreign):
        return _Adapter(plugin, owns=True).described
    copy = _core.Plugin()
    _check(plugin._methods.clone(plugin._described.self, None, ctypes.byref(copy)))
    return copy


@contextlib.contextmanager
def lend_plugin(plugin: Any) -> Iterator[int]:
    """The address of a stoker_trt_plugin, for the core to clone."""
    adapter = None if isinstance(plugin, _Foreign) else _Adapter(plugin, owns=False)
    try:
        yield ctypes.addressof(adapter.described if adapter else plugin._described)
    finally:
        if adapter:
            adapter.destroy()
