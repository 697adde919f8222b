"""Copies and converts tensors where they lie, in stream order, by running an engine of one Cast node."""

import functools
from typing import Any

from .._arrays import Pointer
from .._context import Context
from .._engine import Engine, build


class InPlaceContext(Context):
    """Gives a Pointer to each result, valid until the next run, rather than a copy."""

    def _collect(self, index: int, sequence: bool, given: Any, on_device: bool, stream: int) -> Pointer:
        return Pointer(*self._describe_output(index, 0))


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)


def _message(*fields: tuple[int, int | bytes]) -> bytes:
    """Protobuf, from pairs of field number and value."""
    return b"".join(
        _varint(number << 3) + _varint(value)
        if isinstance(value, int)
        else _varint(number << 3 | 2) + _varint(len(value)) + value
        for number, value in fields
    )


@functools.cache
def _cast_engine(source: int, target: int, rank: int, device: str | None) -> Engine:
    shape = _message(*((1, _message((2, b"d%d" % axis))) for axis in range(rank)))
    x, y = (
        _message((1, name), (2, _message((1, _message((1, code), (2, shape))))))
        for name, code in ((b"x", source), (b"y", target))
    )
    to = _message((1, b"to"), (3, target), (20, 2))
    node = _message((1, b"x"), (2, b"y"), (4, b"Cast"), (5, to))
    graph = _message((1, node), (2, b"convert"), (11, x), (12, y))
    model = _message((1, 10), (7, graph), (8, _message((2, 21))))
    return build(model, device, "fp32", threads=1, effort=0, log=lambda level, message: None)


def usual_device() -> str:
    """The one that a build takes if none is named."""
    return _cast_engine.__wrapped__(1, 1, 0, None).device


class Converter:
    """Serves one tensor of one execution context."""

    def __init__(self, device: str) -> None:
        self._device = device
        self.gpu = int(device.partition(":")[2] or -1)
        self._contexts: dict[tuple[int, int, int], InPlaceContext] = {}

    def convert(self, source: Pointer, target: int, stream: int | None, destination: Pointer | None = None) -> Pointer:
        """Without a destination, the result is valid until the next call."""
        key = (source.type, target, len(source.shape))
        if key not in self._contexts:
            self._contexts[key] = _cast_engine(*key, self._device)._context_of(InPlaceContext)
        result: Pointer = self._contexts[key].run({"x": source}, {"y": destination}, stream)["y"]
        return result
