"""The process's plugin creators, which the library holds for C++ and Python alike."""

import collections
import ctypes
import functools
import itertools
import os
from typing import Any

from . import _core
from ._enums import APILanguage, EngineCapability, TensorRTPhase
from ._logger import ILogger, Reporter, on_error
from ._plugin_adapter import DYNAMIC_V2, PYTHON, V3, create_foreign, hand_over
from ._plugins import (
    IPluginCreator,
    IPluginCreatorInterface,
    IPluginCreatorV3One,
    IPluginResource,
    PluginField,
    from_fields,
    to_fields,
)

_creators: dict[int, Any] = {}  # Python's own, by id


def _create(key: int, layer: bytes, fields: Any, count: int, restoring: bool, plugin: Any) -> None:
    creator, name, given = _creators[key], _core.decode(layer), from_fields(fields, count)
    if isinstance(creator, IPluginCreatorV3One):
        made = _creators[key].create_plugin(name, given, TensorRTPhase(restoring))
    else:
        made = (
            creator.deserialize_plugin(name, given[0].data.tobytes())
            if restoring
            else creator.create_plugin(name, given)
        )
    plugin[0] = hand_over(made)


_CREATE = _core.callback(_core.Creator, "create", _create)


class _ForeignCreator(Reporter):
    """One that is written in C++, or is a stock one."""

    api_language = APILanguage.CPP

    def __init__(self, described: Any) -> None:
        self._described = described
        self.name, self.plugin_version, self.plugin_namespace = map(
            _core.decode, (described.name, described.version, described.space)
        )
        self.field_names = from_fields(described.fields, described.field_count)

    @property
    def logger(self) -> ILogger:  # type: ignore[override]
        return _registry.logger

    @on_error(None)
    def create_plugin(self, name: str, field_collection: Any, phase: TensorRTPhase = TensorRTPhase.BUILD) -> Any:
        return create_foreign(self._described, name, field_collection, phase is TensorRTPhase.RUNTIME)

    def deserialize_plugin(self, name: str, serialized_plugin: Any) -> Any:
        return self.create_plugin(name, [PluginField("", serialized_plugin)], TensorRTPhase.RUNTIME)


class _ForeignCreatorV2(_ForeignCreator, IPluginCreator):
    pass


class _ForeignCreatorV3(_ForeignCreator, IPluginCreatorV3One):
    pass


@functools.cache
def _foreign_creator(address: int) -> _ForeignCreator:
    described = _core.Creator.from_address(address)
    return (_ForeignCreatorV3 if described.interface_kind == V3 else _ForeignCreatorV2)(described)


def _creator_object(address: int) -> Any:
    described = _core.Creator.from_address(address)
    return _creators[described.self] if described.language == PYTHON else _foreign_creator(address)


class IPluginRegistry(Reporter):
    parent_search_enabled = True

    def __init__(self) -> None:
        super().__init__(None)
        self._resources: dict[str, IPluginResource] = {}
        self._users: collections.Counter[str] = collections.Counter()

    @property
    def all_creators(self) -> list[Any]:
        addresses = itertools.takewhile(bool, map(_core.function("trt_creator_at"), itertools.count()))
        return list(map(_creator_object, addresses))

    @property
    def plugin_creator_list(self) -> list[Any]:
        return [creator for creator in self.all_creators if isinstance(creator, IPluginCreator)]

    def get_creator(self, type: str, version: str = "1", plugin_namespace: str = "") -> Any:
        address = _core.function("trt_find_creator")(*map(_core.encode, (type, version, plugin_namespace)))
        if not address:
            self._warn(f"No creator is registered for the plugin {type!r}, version {version}. Load its library first.")
        return address and _creator_object(address)

    get_plugin_creator = get_creator

    @on_error(False)
    def register_creator(self, creator: IPluginCreatorInterface, plugin_namespace: str = "") -> bool:
        creator.plugin_namespace = plugin_namespace or creator.plugin_namespace
        names, fields = (
            map(_core.encode, (creator.name, creator.plugin_version, creator.plugin_namespace)),
            to_fields(creator.field_names),
        )
        kind = V3 if isinstance(creator, IPluginCreatorV3One) else DYNAMIC_V2
        _creators[id(creator)] = creator
        _core.call(
            "trt_register",
            ctypes.byref(_core.Creator(*names, kind, len(fields), fields, _CREATE, id(creator), PYTHON)),
        )
        return True

    def deregister_creator(self, creator: IPluginCreatorInterface) -> bool:
        key = creator._described.self if isinstance(creator, _ForeignCreator) else id(creator)
        return bool(_core.function("trt_deregister", ctypes.c_bool)(ctypes.c_void_p(key)))

    @on_error(None)
    def load_library(self, plugin_path: str) -> Any:
        return _core.obtain(ctypes.c_void_p, "trt_load_library", os.fsencode(plugin_path)).value

    def deregister_library(self, handle: int) -> None:
        _core.function("trt_deregister_library", None)(ctypes.c_void_p(handle))

    def acquire_plugin_resource(self, key: str, resource: IPluginResource) -> IPluginResource:
        if key not in self._resources:
            self._resources[key] = resource.clone()
        self._users[key] += 1
        return self._resources[key]

    def release_plugin_resource(self, key: str) -> int:
        if key not in self._resources:
            return -1
        self._users[key] -= 1
        if not self._users[key]:
            self._resources.pop(key).release()
        return 0


_registry = IPluginRegistry()


def get_plugin_registry() -> IPluginRegistry:
    return _registry


def get_builder_plugin_registry(capability: EngineCapability) -> IPluginRegistry:
    return _registry


def init_libnvinfer_plugins(logger: ILogger | None, namespace: str = "") -> bool:
    """The stock plugins are always there. This only gives the registry a logger."""
    _registry.logger = logger or _registry.logger
    return True
