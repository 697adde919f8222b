"""Descriptions of inputs and outputs."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _native
from ._arrays import DTYPE_OF_TYPE


@dataclass(frozen=True)
class Port:
    """An input or output. A dynamic dimension is its name or formula; `shape` is None where only a run can tell."""

    name: str
    dtype: np.dtype[Any] | None
    shape: tuple[int | str, ...] | None
    sequence: bool = False
    optional: bool = False


def read_ports(ports: "Iterable[_native.PortFields]") -> tuple[Port, ...]:
    return tuple(
        Port(name, DTYPE_OF_TYPE.get(code), shape and tuple("?" if s is None else s for s in shape), sequence, optional)
        for name, code, shape, sequence, optional in ports
    )
