"""Descriptions of inputs and outputs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _native
from ._arrays import DTYPE_OF_TYPE
from ._errors import Error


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
        Port(
            name,
            DTYPE_OF_TYPE[code] if code else None,
            shape and tuple("?" if s is None else s for s in shape),
            sequence,
            optional,
        )
        for name, code, shape, sequence, optional in ports
    )


def make_up_inputs(ports: Iterable[Port], report: Mapping[str, Any]) -> dict[str, Any]:
    """Inputs in the shapes that the engine of this report was tuned for, the same every time.

    Floats run from -1 to 1. Integers are 1, which suits a token, a mask and a divisor alike.
    """
    shapes = {name: hint["opt"] for name, hint in report["options"]["shapes"].items()}
    schedules = [schedule for plan in report["plans"] if plan["active"] for schedule in plan["schedules"]]
    tuned = schedules[0]["sizes"] if schedules else {}
    generator = np.random.default_rng(0)
    inputs: dict[str, Any] = {}
    for port in ports:
        declared = shapes.get(port.name, port.shape)
        if declared is None or port.dtype is None:
            raise Error(f"the model does not say what input {port.name!r} is like", "Pass inputs of your own.")
        shape = [size if isinstance(size, int) else tuned.get(size, 1) for size in declared]
        values = generator.uniform(-1, 1, shape) if "float" in port.dtype.name else np.ones(shape)
        inputs[port.name] = [values.astype(port.dtype)] if port.sequence else values.astype(port.dtype)
    return inputs
