"""Building, loading and saving engines."""

import os
from collections.abc import Mapping
from typing import Any

from . import _native
from ._context import Context
from ._options import make_options
from ._port import read_ports


class Engine:
    """A compiled model. Any number of threads may share it."""

    __module__ = "stoker"

    def __init__(self, native: _native.Engine) -> None:
        self._native = native
        self._idle: list[Context] = []
        self.device = native.device()
        self.inputs = read_ports(native.input)
        self.outputs = read_ports(native.output)

    def context(self) -> Context:
        """A new context, for preallocated outputs and CUDA streams."""
        return Context(self._native, int(self.device.partition(":")[2] or 0))

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Runs the model, and returns its outputs by name, in the model's order."""
        try:
            context = self._idle.pop()
        except IndexError:
            context = self.context()
        try:
            return context.run(inputs)
        finally:
            self._idle.append(context)


def _split_source(source: Any) -> tuple[Any, bytes]:
    if isinstance(source, str | os.PathLike):
        return None, os.fsencode(source)
    return source.SerializeToString() if hasattr(source, "SerializeToString") else source, b""


def build(model: Any, **options: Any) -> Engine:
    """Compiles an ONNX model, given as a path, as bytes or as an onnx.ModelProto."""
    return Engine(_native.build(*_split_source(model), make_options(**options)))
