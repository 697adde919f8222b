"""Giving an engine other weights."""

import ctypes
import os
from typing import Any

from .._errors import Error
from . import _core
from ._engine import ICudaEngine
from ._enums import ErrorCode, TensorLocation, WeightsRole
from ._logger import ILogger, Reporter, on_error
from ._parser import ErrorList, as_memory
from ._types import DataType, Weights, as_weights


class Refitter(Reporter):
    """Any engine can be refitted by its weights' names. One built with `BuilderFlag.REFIT` also knows their roles."""

    max_threads = 1
    weights_validation = True

    def __init__(self, engine: ICudaEngine, logger: ILogger) -> None:
        super().__init__(logger)
        self._pointer = _core.obtain(ctypes.POINTER(_core.Refitter), "trt_refitter_create", engine._pointer)
        self._handle = _core.Handle(self._pointer, "trt_refitter_release", engine)
        facts = self._pointer.contents
        self._weights, self._roles = facts.weights[: facts.weight_count], facts.roles[: facts.role_count]
        self._given: dict[bytes, Weights] = {}

    def _find(self, name: str, role: int = -1) -> Any:
        kind = ctypes.POINTER(_core.Refittable)
        return _core.obtain(kind, "trt_find_weights", self._pointer, _core.encode(name), role).contents

    def _set(self, which: Any, weights: Any, location: TensorLocation = TensorLocation.HOST) -> bool:
        held = as_weights(weights)
        on_device = ctypes.c_bool(location == TensorLocation.DEVICE)
        _core.call("trt_set_weights", self._pointer, ctypes.byref(which), ctypes.byref(held._to_core()), on_device)
        self._given[which.name] = held
        return True

    @on_error(False)
    def set_weights(self, layer_name: str, role: WeightsRole, weights: Any) -> bool:
        return self._set(self._find(layer_name, int(role)), weights)

    @on_error(False)
    def set_named_weights(self, name: str, weights: Any, location: TensorLocation = TensorLocation.HOST) -> bool:
        return self._set(self._find(name), weights, location)

    @on_error(False)
    def unset_named_weights(self, weights_name: str) -> bool:
        _core.call("trt_set_weights", self._pointer, ctypes.byref(self._find(weights_name)), None, ctypes.c_bool())
        return True

    @on_error(None)
    def get_named_weights(self, weights_name: str) -> Weights | None:
        which = self._find(weights_name)
        return self._given[which.name] if which.given.values else Weights()

    @on_error(None)
    def get_weights_prototype(self, weights_name: str) -> Weights | None:
        prototype = self._find(weights_name).prototype
        return Weights(DataType(prototype.type), 0, prototype.count)

    @on_error(TensorLocation.HOST)
    def get_weights_location(self, weights_name: str) -> TensorLocation:
        return TensorLocation.DEVICE if self._find(weights_name).on_device else TensorLocation.HOST

    def get_all_weights(self) -> list[str]:
        return [_core.decode(weights.name) for weights in self._weights]

    def get_missing_weights(self) -> list[str]:
        return [_core.decode(weights.name) for weights in self._weights if weights.is_missing]

    def get_all(self) -> tuple[list[str], list[WeightsRole]]:
        return _listed(self._roles)

    def get_missing(self) -> tuple[list[str], list[WeightsRole]]:
        return _listed([role for role in self._roles if role.weights.contents.is_missing])

    def refit_cuda_engine(self) -> bool:
        return self.refit_cuda_engine_async(0)

    @on_error(False)
    def refit_cuda_engine_async(self, stream_handle: Any) -> bool:
        _core.call("trt_refit", self._pointer, ctypes.c_void_p(_core.address(stream_handle)))
        return True

    def get_tensors_with_dynamic_range(self) -> list[str]:
        return []

    def get_dynamic_range(self, tensor_name: str) -> tuple[float, float]:
        return 0.0, 0.0

    @on_error(False)
    def set_dynamic_range(self, tensor_name: str, range: Any) -> bool:
        raise Error("a refit cannot change dynamic ranges", "Build the engine again.")


def _listed(roles: list[Any]) -> tuple[list[str], list[WeightsRole]]:
    return [_core.decode(entry.layer) for entry in roles], [WeightsRole(entry.role) for entry in roles]


class OnnxParserRefitter(ErrorList):
    """Sets all of a refitter's weights from an ONNX model."""

    def __init__(self, refitter: Refitter, logger: ILogger) -> None:
        super().__init__(logger)
        self._refitter = refitter

    def refit_from_bytes(self, model: Any, path: str | None = None) -> bool:
        return self._set(*as_memory(model), os.fsencode(path) if path else None)

    def refit_from_file(self, model: str | os.PathLike[str]) -> bool:
        return self._set(None, ctypes.c_size_t(), os.fsencode(model))

    def _set(self, *arguments: Any) -> bool:
        code = ctypes.c_int32(int(ErrorCode.REFIT_FAILED))
        return self._attempt(code, "trt_set_weights_from", self._refitter._pointer, *arguments)
