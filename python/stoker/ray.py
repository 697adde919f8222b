"""Runs an engine on a Ray cluster: over a Ray Data dataset, or as a Ray Serve deployment.

dataset = stoker.ray.predict(dataset, engine, batch_size=64, workers=4)
handle = serve.run(stoker.ray.deployment(engine, num_replicas=2))
"""

import asyncio
import functools
import json
import math
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ._batching import Arrays, run_requests
from ._engine import Engine, load
from ._errors import Error, ErrorCode
from ._options import Path
from ._port import Port

try:
    import ray
except ImportError as error:
    raise ImportError("stoker.ray needs Ray. Install Stoker with its `ray` extra.") from error

__all__ = ["deployment", "predict"]

Loader = Callable[[], Engine]


def predict(
    dataset: "ray.data.Dataset",
    engine: Engine | Path,
    *,
    batch_size: int = 64,
    workers: int | tuple[int, int] | None = None,
    device: str | None = None,
    threads: int | None = None,
    **resources: Any,
) -> "ray.data.Dataset":
    """Adds the engine's outputs as columns to a dataset that has a column named after each input.

    `workers` is a number or (min, max); by default Ray adds workers as it sees fit. `resources`, such as `num_gpus=1`,
    are each worker's, and go to `Dataset.map_batches`.
    """
    resources.setdefault("num_cpus", 1)
    fewest, most = workers if isinstance(workers, tuple) else (workers, workers)
    return dataset.map_batches(
        Predictor,
        fn_constructor_args=(ray.put(_loader(engine, device, threads, resources)),),
        batch_size=batch_size,
        batch_format="numpy",
        compute=ray.data.ActorPoolStrategy(min_size=fewest, max_size=most),
        **resources,
    )


def deployment(
    engine: Engine | Path,
    *,
    max_batch_size: int = 16,
    batch_wait_timeout_s: float = 0.0,
    device: str | None = None,
    threads: int | None = None,
    **options: Any,
) -> "ray.serve.Application":
    """An application for `serve.run`, which takes a dict of arrays through its handle, or a JSON object over HTTP.

    Up to `max_batch_size` requests run as one. `options`, such as `num_replicas=2`, go to `serve.deployment`.
    """
    from ray import serve

    if max_batch_size < 1 or batch_wait_timeout_s < 0:
        raise Error(
            f"cannot batch {max_batch_size} requests within {batch_wait_timeout_s} s",
            "Pass a max_batch_size of at least 1, and a batch_wait_timeout_s that is not negative.",
        )
    loader = _loader(engine, device, threads, options.get("ray_actor_options") or {})
    # One batch gathers while another runs.
    options = {"name": "stoker", "max_ongoing_requests": 2 * max_batch_size, **options}
    return serve.deployment(Replica, **options).bind(loader, max_batch_size, batch_wait_timeout_s)


def _loader(engine: Engine | Path, device: str | None, threads: int | None, resources: dict[str, Any]) -> Loader:
    """Unlike a pickled engine, this leaves the device and the threads of the present process behind."""
    if threads is None:
        threads = max(1, math.ceil(resources.get("num_cpus") or 1))
    if isinstance(engine, Engine):
        return engine._reloader(device=device, threads=threads)
    if isinstance(engine, str | os.PathLike):
        return functools.partial(load, os.path.abspath(engine), device, threads=threads)
    raise Error(f"the engine cannot be a {type(engine).__name__}", "Pass a stoker.Engine, or an engine file's path.")


# ---- Ray Data ----


class Predictor:
    """A worker of `predict`."""

    def __init__(self, loader: "ray.ObjectRef[Loader]") -> None:
        self._loader = loader

    @functools.cached_property
    def _engine(self) -> Engine:
        """Loaded on first use, so that a failure reaches the user as an error rather than as a dead worker."""
        loader: Loader = ray.get(self._loader) if isinstance(self._loader, ray.ObjectRef) else self._loader
        return loader()

    def __call__(self, batch: Arrays) -> Arrays:
        engine = self._engine
        _check_columns(engine, batch)
        columns = {port.name: batch[port.name] for port in engine.inputs if port.name in batch}
        if engine.has_independent_rows and all(column.dtype != object for column in columns.values()):
            return batch | engine.run(columns)
        return batch | _predict_rows(engine, columns, len(next(iter(batch.values()))))


def _check_columns(engine: Engine, batch: Arrays) -> None:
    for port in engine.inputs:
        if port.name not in batch and not port.optional:
            raise Error(
                f"the dataset has no column for the input {port.name!r}; it has {', '.join(map(repr, batch))}",
                "Name a column after each input, as with Dataset.rename_columns.",
            )
    for port in engine.outputs:
        if port.name in batch:
            raise Error(f"the output {port.name!r} would replace the column of that name", "Rename or drop the column.")


def _predict_rows(engine: Engine, columns: Arrays, count: int) -> Arrays:
    """For rows of differing shapes, and for models that take one row at a time or whose rows affect each other."""
    requests: list[Arrays] = [{} for _ in range(count)]
    added_axes = set()
    for port in engine.inputs:
        for request, cell in zip(requests, columns.get(port.name, ()), strict=False):
            row = np.asarray(cell)
            if port.shape and len(port.shape) == row.ndim + 1:
                row = row[np.newaxis]
                added_axes.add(port.shape[0])
            request[port.name] = row

    answers = [_or_raise(answer) for answer in run_requests(engine, requests)]
    return {
        port.name: _column(
            [a[port.name][0] if port.shape and port.shape[0] in added_axes else a[port.name] for a in answers]
        )
        for port in engine.outputs
    }


def _column(rows: Sequence[Any]) -> Any:
    return np.stack(rows) if len({np.shape(row) for row in rows}) == 1 else rows


def _or_raise(answer: Arrays | Error) -> Arrays:
    if isinstance(answer, Error):
        raise answer
    return answer


# ---- Ray Serve ----


class Replica:
    """A worker of `deployment`."""

    def __init__(self, loader: Loader, max_batch_size: int, batch_wait_timeout_s: float) -> None:
        from ray import serve

        engine = self._engine = loader()

        async def run_batch(requests: list[Any]) -> list[Arrays | Error]:
            return await asyncio.to_thread(run_requests, engine, requests)

        self._enqueue = serve.batch(max_batch_size=max_batch_size, batch_wait_timeout_s=batch_wait_timeout_s)(run_batch)

    async def __call__(self, request: Any) -> Any:
        from starlette.requests import Request
        from starlette.responses import Response

        if not isinstance(request, Request):
            return _or_raise(await self._enqueue(request))
        try:
            outputs = _or_raise(await self._enqueue(_read_json(await request.body(), self._engine.inputs)))
            status, body = 200, outputs
        except Error as error:
            status = 400 if error.code == ErrorCode.INVALID_ARGUMENT else 500
            body = {"error": {"message": error.message, "hint": error.hint}}
        return Response(json.dumps(body, default=_as_lists), status, media_type="application/json")


def _as_lists(array: np.ndarray[Any, Any]) -> Any:
    """JSON has no NaN and no infinity."""
    finite = np.isfinite(array)
    return array.tolist() if finite.all() else np.where(finite, array.astype(object), np.array(None)).tolist()


def _read_json(body: bytes, inputs: Sequence[Port]) -> Arrays:
    remedy = "Send a JSON object that maps each input's name to nested lists of numbers."
    try:
        given = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise Error(f"the request is not JSON: {error}", remedy) from None
    if not isinstance(given, dict):
        raise Error("the request is not a JSON object", remedy)
    for port in inputs:
        if (value := given.get(port.name)) is not None:
            as_items = port.sequence and isinstance(value, list)
            given[port.name] = [_read_array(item, port) for item in value] if as_items else _read_array(value, port)
    return given


def _read_array(value: Any, port: Port) -> Any:
    """JSON has no types, so numbers take the input's. Floats may round; integers must survive."""
    try:
        numbers = np.asarray(value)
        if numbers.dtype.kind in "biuf":
            array = numbers.astype(port.dtype)
            if "float" in array.dtype.name or np.array_equal(array, numbers):
                return array
    except ValueError:
        pass
    raise Error(f"the input {port.name!r} is not an array of {port.dtype}", "Send evenly nested lists of such numbers.")
