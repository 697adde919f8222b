"""A session's inputs and outputs, as ONNX Runtime describes them."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._arrays import TYPE_OF_DTYPE, all_dtypes
from .._engine import Engine
from .._model import Model
from .._port import Port

_SPELLINGS = {"float32": "float", "float64": "double", "float4_e2m1fn": "float4e2m1", "float8_e8m0fnu": "float8e8m0"}


def type_string(dtype: np.dtype[Any] | None) -> str:
    return f"tensor({'undefined' if dtype is None else _SPELLINGS.get(dtype.name, dtype.name.replace('_', ''))})"


@functools.cache
def dtype_of_type_string(text: str) -> np.dtype[Any]:
    for dtypes in (TYPE_OF_DTYPE.keys, lambda: all_dtypes().values()):
        for dtype in dtypes():
            if type_string(dtype) == text:
                return dtype
    raise ValueError(f"{text} is not the type of a tensor of numbers")


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


def _describe_port(port: Port, shape: Sequence[int | str | None]) -> NodeArg:
    kind = f"seq({type_string(port.dtype)})" if port.sequence else type_string(port.dtype)
    return NodeArg(port.name, f"optional({kind})" if port.optional else kind, [] if port.sequence else list(shape))


def describe_ports(
    model: Model, engine: Engine, spelled: Mapping[tuple[str, int], str], overrides: Mapping[str, int]
) -> list[NodeArg]:
    """The inputs, then the outputs. A name stays as the model spells it; where there is none, inference may help."""

    def stated(port: Port) -> list[int | str | None]:  # the library calls a nameless or vaguely named axis "x[0]"
        sizes = enumerate(port.shape or ())
        return [spelled.get((port.name, i)) if size == f"{port.name}[{i}]" else size for i, size in sizes]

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
