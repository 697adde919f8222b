"""Running many small requests as few large ones."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from ._engine import Engine
from ._errors import Error

Arrays = dict[str, Any]


def run_requests(engine: Engine, requests: Sequence[Any]) -> list[Arrays | Error]:
    """Each request's outputs, or its error. Where rows are independent, requests of one layout run together."""
    groups: dict[Hashable, list[int]] = {}
    for index, request in enumerate(requests):
        groups.setdefault(engine.has_independent_rows and _row_layout(request) or index, []).append(index)
    answers: dict[int, Arrays | Error] = {}
    for members in groups.values():
        answers.update(zip(members, _run_group(engine, [requests[index] for index in members]), strict=True))
    return [answers[index] for index in range(len(requests))]


def _row_layout(request: Any) -> Hashable:
    """What requests must share to be joined, or None for one that has no rows to join."""
    if not isinstance(request, Mapping) or not all(isinstance(a, np.ndarray) and a.ndim for a in request.values()):
        return None
    if len({len(array) for array in request.values()}) != 1:
        return None
    return frozenset((name, array.dtype, array.shape[1:]) for name, array in request.items())


def _run_group(engine: Engine, group: Sequence[Any]) -> Sequence[Arrays | Error]:
    try:
        return [engine.run(group[0])] if len(group) == 1 else _run_joined(engine, group)
    except Error as error:
        return [error] if len(group) == 1 else [_run_group(engine, [request])[0] for request in group]


def _run_joined(engine: Engine, group: Sequence[Arrays]) -> list[Arrays]:
    outputs = engine.run({name: np.concatenate([request[name] for request in group]) for name in group[0]})
    ends = np.cumsum([len(next(iter(request.values()))) for request in group]).tolist()
    return [
        {name: None if array is None else array[start:end] for name, array in outputs.items()}
        for start, end in zip([0, *ends], ends, strict=False)
    ]
