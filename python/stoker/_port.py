"""Descriptions of inputs and outputs."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ._arrays import DTYPE_OF_TYPE

if TYPE_CHECKING:
    from ._native import PortFields


@dataclass(frozen=True)
class Port:
    """An input or output. A dynamic dimension is its name or formula; `shape` is None where only a run can tell."""

    name: str
    dtype: np.dtype[Any] | None
    shape: tuple[int | str, ...] | None
    sequence: bool = False
    optional: bool = False


def read_ports(get: "Callable[[int], PortFields | None]") -> tuple[Port, ...]:
    found = itertools.takewhile(bool, map(get, itertools.count()))
    return tuple(Port(name, DTYPE_OF_TYPE.get(code), *rest) for name, code, *rest in found)  # type: ignore
