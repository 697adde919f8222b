"""What only the ONNX file says, since the library has no use for it. The package must not need `onnx` to read that."""

import contextlib
import io
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple

# The fields that are wanted, by number: None for a number or a text, and else the fields of a message.
_DIMENSION_NAMES = {1: {2: {1: {2: None}}}}  # of a type: its tensor's shape's dimensions' names
_PORT = {1: None, 2: _DIMENSION_NAMES}
_TENSOR = {8: None, 13: {1: None, 2: None}}  # its name, and the keys and values that place it in another file
_GRAPH = {2: None, 10: None, 11: _PORT, 12: _PORT}
_MODEL = {2: None, 4: None, 5: None, 6: None, 7: _GRAPH}
_INITIALIZERS = {7: {5: _TENSOR}}
_VARINT, _FIXED_64, _DELIMITED = 0, 1, 2

Message = dict[int, list[Any]]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class ExternalTensor(NamedTuple):
    name: str
    location: str
    offset: int


def _varint(file: BinaryIO) -> int:
    value = shift = 0
    while (byte := file.read(1)[0]) & 0x80:
        value, shift = value | (byte & 0x7F) << shift, shift + 7
    return value | byte << shift


def _read_message(file: BinaryIO, end: int, wanted: Mapping[int, Any]) -> Message:
    """It seeks past all else, so weights are never read."""
    message: Message = {}
    while file.tell() < end:
        field, kind = divmod(_varint(file), 8)
        value: Any = _varint(file) if kind in (_VARINT, _DELIMITED) else 8 if kind == _FIXED_64 else 4
        if kind != _VARINT and field not in wanted:
            file.seek(value, io.SEEK_CUR)
            continue
        if kind != _VARINT:
            inner = wanted[field]
            value = (
                _read_message(file, file.tell() + value, inner) if inner else file.read(value).decode(errors="replace")
            )
        message.setdefault(field, []).append(value)
    return message


def _last(message: Message, field: int, default: Any) -> Any:
    return message.get(field, [default])[-1]


def _read_model(source: str | bytes, wanted: Mapping[int, Any]) -> Message:
    with (
        contextlib.suppress(OSError, IndexError, ValueError, OverflowError),
        open(source, "rb") if isinstance(source, str) else io.BytesIO(source) as file,
    ):
        is_onnx = file.read(1) == b"\x08"  # the key of ir_version
        end = file.seek(0, io.SEEK_END) if is_onnx else 0
        file.seek(0)
        return _read_message(file, end, wanted)
    return {}


def external_tensors(source: str | bytes) -> list[ExternalTensor]:
    """The main graph's initializers that lie in other files."""
    found = []
    for tensor in _last(_read_model(source, _INITIALIZERS), 7, {}).get(5, ()):
        place = {_last(entry, 1, ""): _last(entry, 2, "") for entry in tensor.get(13, ())}
        if "location" in place and place.get("offset", "0").isdecimal():
            found.append(ExternalTensor(_last(tensor, 8, ""), place["location"], int(place.get("offset", 0))))
    return found


class ModelFile:
    """From a path or bytes that the library has accepted. An engine or a folder tells nothing."""

    def __init__(self, source: str | bytes) -> None:
        self._model = _read_model(source, _MODEL)
        self._graph: Message = _last(self._model, 7, {})

    def dimension_names(self) -> dict[tuple[str, int], str]:
        """By input or output, and axis."""
        names = {}
        for port in self._graph.get(11, []) + self._graph.get(12, []):
            shape = _last(_last(_last(port, 2, {}), 1, {}), 2, {})
            for axis, dimension in enumerate(shape.get(1, ())):
                if name := _last(dimension, 2, ""):
                    names[_last(port, 1, ""), axis] = name
        return names

    def metadata(self, properties: Mapping[str, str]) -> ModelMetadata:
        model, graph = self._model, self._graph
        return ModelMetadata(
            producer_name=_last(model, 2, ""),
            graph_name=_last(graph, 2, ""),
            domain=_last(model, 4, ""),
            description=_last(model, 6, ""),
            graph_description=_last(graph, 10, ""),
            version=_last(model, 5, 2**63 - 1),  # ONNX Runtime's way of saying that there is none
            custom_metadata_map=dict(properties),
        )
