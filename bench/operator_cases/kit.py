"""What the cases are made of."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Peer = Callable[..., Any]
generator = np.random.default_rng(0)


class Constant(NamedTuple):
    value: Array


class Layer(NamedTuple):
    op: str
    inputs: Sequence[Array | Constant | None]
    peer: Peer
    attributes: dict[str, Any]
    domain: str = ""


CASES: dict[str, Callable[[int], Layer]] = {}


def case(name: str, inputs: Callable[[int], Sequence[Any]], peer: Peer, **attributes: Any) -> None:
    """The name is the operator's, after "ms." if it is of com.microsoft, and perhaps with a variant after a slash."""
    prefix, _, op = name.partition("/")[0].rpartition(".")
    CASES[name] = lambda scale: Layer(op, inputs(scale), peer, attributes, "com.microsoft" if prefix else "")


def normal(*shape: int) -> Array:
    return generator.standard_normal(shape, np.float32)


def uniform(*shape: int, low: float = 0.05, high: float = 0.95) -> Array:
    return generator.uniform(low, high, shape).astype(np.float32)


def integers(limit: int, *shape: int, dtype: Any = np.int64) -> Array:
    return generator.integers(0, limit, shape, dtype)


def weights(*shape: int) -> Constant:
    return Constant(normal(*shape) / 16)


def sizes(*values: int) -> Constant:
    return Constant(np.array(values, np.int64))


def number(value: float | list[float], dtype: Any = np.float32) -> Constant:
    return Constant(np.array(value, dtype))


def image(scale: int) -> Array:
    return normal(scale, 64, 56, 56)


def tokens(scale: int) -> Array:
    return normal(256 * scale, 768)


def call(path: str, *arguments: Any, **options: Any) -> Peer:
    """The function of that name in torch or else torch.nn.functional, with these arguments after the inputs."""
    return lambda t, *x: getattr(t if hasattr(t, path) else t.nn.functional, path)(*x, *arguments, **options)


def on_first(path: str, *arguments: Any, **options: Any) -> Peer:
    return lambda t, x, *_: call(path, *arguments, **options)(t, x)


def several(make: Callable[..., Array], count: int, scale: int) -> list[Array]:
    return [make(256 * scale, 768) for _ in range(count)]


def flags(*shape: int) -> Array:
    return normal(*shape) > 0


def words(*shape: int) -> Array:
    return integers(20, *shape, dtype=np.int32)


def typed(dtype: Any, *shape: int) -> Array:
    """Positive elements of any type, small enough for all."""
    return flags(*shape) if dtype is np.bool_ else (1 + 6 * uniform(*shape)).astype(dtype)


def codes(*shape: int) -> Array:
    return integers(256, *shape, dtype=np.uint8)


def signed_codes(*shape: int) -> Constant:
    """Weights, of 7 bits so that ONNX Runtime's sums do not saturate."""
    return Constant(integers(128, *shape, dtype=np.int8) - np.int8(64))


# A scale and a zero point.
ACTIVATION = [number(0.02), number(128, np.uint8)]
WEIGHT = [number(0.002), number(0, np.int8)]
