"""Looking at a model and cutting it before it is built."""

import os
import struct
import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import DTypeLike

from . import _native
from ._arrays import type_of
from ._errors import Error
from ._options import Options, Path, load_options, split_source
from ._port import Port, read_ports


@dataclass(frozen=True)
class Node:
    """An ONNX node. An omitted input is ""."""

    name: str
    op_type: str
    domain: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


class Model:
    """An ONNX model, read from anything that `build` accepts, engines included. Pass it to `build` when it is cut."""

    def __init__(self, source: Any) -> None:
        self._open(*split_source(source))

    def _open(self, memory: Any, path: bytes) -> None:
        self._native = _native.open_model(memory, path)
        self._lock = threading.RLock()

    @classmethod
    def _beside(cls, contents: bytes, folder: Path) -> "Model":
        """From bytes whose external data lies in that folder."""
        model = cls.__new__(cls)
        model._open(contents, os.fsencode(os.path.join(folder, "model.onnx")))
        return model

    @property
    def nodes(self) -> tuple[Node, ...]:
        with self._lock:
            return tuple(Node(*fields) for fields in self._native.nodes())

    @property
    def inputs(self) -> tuple[Port, ...]:
        with self._lock:
            return read_ports(self._native.inputs())

    @property
    def outputs(self) -> tuple[Port, ...]:
        with self._lock:
            return read_ports(self._native.outputs())

    def set_input(self, name: str, dtype: DTypeLike | None = None, shape: Sequence[int] | None = None) -> None:
        """Declares an input anew, with -1 for a dynamic dimension. Any other value of the graph becomes an input."""
        try:
            sizes = None if shape is None else struct.pack(f"{len(shape)}q", *shape)
        except (TypeError, struct.error):
            raise Error(f"the shape of {name!r} cannot be {shape!r}", "Give whole numbers, -1 if dynamic.") from None
        with self._lock:
            self._native.set_input(name, 0 if dtype is None else type_of(dtype, name), sizes)

    def set_outputs(self, names: str | Iterable[str]) -> None:
        """Makes these values of the graph the outputs, in this order."""
        with self._lock:
            self._native.set_outputs(*(name.encode() for name in ([names] if isinstance(names, str) else names)))

    def check(self, plugins: Path | Iterable[Path] = ()) -> None:
        """Raises an Error that lists every problem, if the model cannot be built."""
        with self._lock:
            self._native.check(load_options(plugins=plugins))

    def save(self, path: Path) -> None:
        """Writes the model as ONNX, with its edits. Above 2 GB, its weights go to a data file beside it."""
        with self._lock:
            self._native.save(os.fsencode(path))

    def serialize(self) -> bytes:
        """The model as ONNX, with its edits and all its weights."""
        with self._lock:
            return self._native.serialize()

    def _build(self, options: Options) -> _native.Engine:
        with self._lock:
            return self._native.build(options)
