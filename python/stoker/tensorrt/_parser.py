"""Reading an ONNX model into a network."""

import ctypes
import os
from typing import Any

import numpy as np

from .._errors import Error
from . import _core
from ._enums import ErrorCode, OnnxParserFlag
from ._logger import ILogger, Reporter
from ._network import INetworkDefinition
from ._types import Flagged


def as_memory(buffer: Any) -> tuple[Any, ctypes.c_size_t]:
    """The address, which keeps the buffer alive, and the size."""
    array = np.frombuffer(buffer, np.uint8)
    return array.ctypes.data_as(ctypes.c_void_p), ctypes.c_size_t(array.size)


class ParserError:
    """Its description names every node at fault, so there is no one node or place to give."""

    def __init__(self, error: Error, code: ErrorCode) -> None:
        self._error = error
        self._code = code

    def code(self) -> ErrorCode:
        return self._code

    def desc(self) -> str:
        return str(self._error)

    def node(self) -> int:
        return -1

    def line(self) -> int:
        return 0

    def file(self) -> str:
        return ""

    def local_function_stack(self) -> list[str]:
        return []

    __str__ = __repr__ = desc
    func = node_name = node_operator = file
    local_function_stack_size = line


class ErrorList(Reporter):
    _errors: tuple[ParserError, ...] = ()

    @property
    def num_errors(self) -> int:
        return len(self._errors)

    def get_error(self, index: int) -> ParserError | None:
        return self._errors[index] if 0 <= index < len(self._errors) else None

    def clear_errors(self) -> None:
        self._errors = ()

    def _attempt(self, code: ctypes.c_int32, name: str, *arguments: Any) -> bool:
        self.clear_errors()
        try:
            _core.call(name, *arguments)
        except Error as error:
            self._errors = (ParserError(error, ErrorCode(code.value)),)
            self._report(error)
        return not self._errors


class OnnxParser(Flagged, ErrorList):
    """A parse replaces whatever the network held. A model is one subgraph, which is supported or not."""

    flags = 1 << int(OnnxParserFlag.NATIVE_INSTANCENORM)
    num_subgraphs = 1

    def __init__(self, network: INetworkDefinition, logger: ILogger | None) -> None:
        super().__init__(logger)
        self._network = network

    def parse(self, model: Any, path: str | None = None) -> bool:
        """`path` names the file that `model` came from, beside which its external data lies."""
        return self._parse(*as_memory(model), os.fsencode(path) if path else None)

    def parse_from_file(self, model: str | os.PathLike[str]) -> bool:
        return self._parse(None, ctypes.c_size_t(), os.fsencode(model))

    def _parse(self, *arguments: Any) -> bool:
        code = ctypes.c_int32()
        return self._attempt(code, "trt_parse", self._network._pointer, *arguments, ctypes.byref(code))

    parse_with_weight_descriptors = supports_model_v2 = parse

    def supports_model(self, model: Any, path: str | None = None) -> tuple[bool, list[tuple[list[int], bool]]]:
        supported = self.parse(model, path)
        return supported, [(self.get_subgraph_nodes(0), supported)]

    def is_subgraph_supported(self, index: int) -> bool:
        return index == 0 and not self._errors

    def get_subgraph_nodes(self, index: int) -> list[int]:
        return list(range(0 if index else len(self._network)))

    def supports_operator(self, op_name: str) -> bool:
        return bool(_core.function("has_operator", ctypes.c_bool)(None, _core.encode(op_name)))

    def get_layer_output_tensor(self, name: str, i: int) -> Any:
        return next((layer.get_output(i) for layer in self._network if layer.name == name), None)

    def get_used_vc_plugin_libraries(self) -> list[str]:
        return []


def get_nv_onnx_parser_version() -> int:
    return 100
