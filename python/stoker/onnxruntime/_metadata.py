"""What a session tells about its model."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._arrays import TYPE_OF_DTYPE
from .._engine import Engine
from .._model import Model
from .._port import Port

_SPELLINGS = {"float32": "float", "float64": "double", "float4_e2m1fn": "float4e2m1", "float8_e8m0fnu": "float8e8m0"}


def type_string(dtype: np.dtype[Any] | None) -> str:
    return f"tensor({'undefined' if dtype is None else _SPELLINGS.get(dtype.name, dtype.name.replace('_', ''))})"


_DTYPES = {type_string(dtype): dtype for dtype in TYPE_OF_DTYPE}


def dtype_of_type_string(text: str) -> np.dtype[Any]:
    if text not in _DTYPES:
        raise ValueError(f"{text} is not the type of a tensor of numbers")
    return _DTYPES[text]


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


def _describe_port(port: Port, shape: Sequence[int | str | None]) -> NodeArg:
    kind = f"seq({type_string(port.dtype)})" if port.sequence else type_string(port.dtype)
    return NodeArg(port.name, f"optional({kind})" if port.optional else kind, [] if port.sequence else list(shape))


def describe_ports(model: Model, engine: Engine, overrides: Mapping[str, int]) -> list[NodeArg]:
    """The inputs, then the outputs. A name stays as the model spells it; where there is none, inference may help."""
    spelled = functools.cache(lambda: _spelled_dimensions(model.serialize()))

    def stated(port: Port) -> list[int | str | None]:  # the library calls a nameless or vaguely named axis "x[0]"
        sizes = enumerate(port.shape or ())
        return [spelled().get((port.name, i)) if size == f"{port.name}[{i}]" else size for i, size in sizes]

    known = {size for port in model.inputs for size in stated(port)}
    described = []
    for declared, inferred in zip(model.inputs + model.outputs, engine.inputs + engine.outputs, strict=True):
        found = [size if isinstance(size, int) or size in known else None for size in inferred.shape or ()]
        shape = found if declared.shape is None else stated(declared)
        if len(found) == len(shape):
            shape = [fallback if size is None else size for size, fallback in zip(shape, found, strict=True)]
        described.append(
            _describe_port(inferred, [overrides.get(size, size) if isinstance(size, str) else size for size in shape])
        )
    return described


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def _varint(data: memoryview, position: int) -> tuple[int, int]:
    value = shift = 0
    while data[position] & 0x80:
        value, shift, position = value | (data[position] & 0x7F) << shift, shift + 7, position + 1
    return value | data[position] << shift, position + 1


def _fields(message: memoryview) -> Iterator[tuple[int, Any]]:
    """Of a protobuf message that the library has already found sound. The package must not need `onnx` for this."""
    position = 0
    while position < len(message):
        key, position = _varint(message, position)
        number, position = _varint(message, position) if key & 7 in (0, 2) else (8 if key & 7 == 1 else 4, position)
        yield key >> 3, message[position : position + number] if key & 7 else number
        position += number if key & 7 else 0


def _spelled_dimensions(onnx_file: bytes) -> dict[tuple[str, int], str]:
    names = {}
    for field, port in _fields(dict(_fields(memoryview(onnx_file)))[7]):
        if field not in (11, 12):  # the graph's inputs and outputs
            continue
        members = shape = dict(_fields(port))
        for inner in (2, 1):  # its type, and the tensor's
            shape = dict(_fields(shape.get(inner, memoryview(b""))))
        for axis, (_, dimension) in enumerate(_fields(shape.get(2, memoryview(b"")))):
            if name := dict(_fields(dimension)).get(2):
                names[str(members[1], "utf-8", "replace"), axis] = str(name, "utf-8", "replace")
    return names


def read_metadata(onnx_file: bytes, properties: Mapping[str, str]) -> ModelMetadata:
    model = dict(_fields(memoryview(onnx_file)))
    graph = dict(_fields(model[7]))

    def text(message: dict[int, Any], field: int) -> str:
        return str(message.get(field, b""), "utf-8", "replace")

    version = model.get(5, 2**63 - 1)  # ONNX Runtime's way of saying that there is none
    return ModelMetadata(
        text(model, 2), text(graph, 2), text(model, 4), text(model, 6), text(graph, 10), version, dict(properties)
    )
