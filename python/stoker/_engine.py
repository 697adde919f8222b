"""Building, loading and saving engines."""

import contextlib
import functools
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from numpy.typing import DTypeLike

from . import _native
from ._arrays import type_of
from ._context import Context
from ._errors import Error
from ._model import Model
from ._options import (
    Log,
    Options,
    Path,
    Progress,
    ShapeHint,
    amount,
    cache_contents,
    comma_list,
    count,
    entries,
    load_options,
    pack_clip,
    pack_hint,
    precision_code,
    split_source,
    weights_code,
)
from ._port import Port, make_up_inputs, read_ports
from ._samples import Samples

SomeContext = TypeVar("SomeContext", bound=Context)


class Engine:
    """A compiled model, from `build` or `load`. Any number of threads may share it."""

    def __init__(self, native: _native.Engine, options: Options) -> None:
        self._native = native
        self._options = options
        self._idle: list[Context] = []
        self.device = native.device()
        self._gpu = int(self.device.partition(":")[2] or -1)
        self.inputs = read_ports(native.inputs())
        self.overridable = read_ports(native.overridable())
        self.outputs = read_ports(native.outputs())
        self.has_independent_rows = native.has_independent_rows()
        self.metadata = dict(native.metadata())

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

    def context(self) -> Context:
        """A new context, for preallocated outputs and CUDA streams."""
        return self._context_of(Context)

    def _context_of(self, kind: type[SomeContext]) -> SomeContext:
        return kind(self._native, max(self._gpu, 0))

    @functools.cached_property
    def weights(self) -> tuple[Port, ...]:
        """The name, type and shape of each weight that `refit` can replace."""
        return read_ports(self._native.weights())

    def refit(self, weights: Any) -> None:
        """Replaces some or all weights: from a dict of arrays, on the host or the device, or from another model.

        Results are then those of a fresh build, in every context and in later saves. A failure changes nothing.
        """
        if not isinstance(weights, Mapping):
            self._native.refit_from_model(_native_model(weights))
            return
        types = {name: kind for name, kind, *_ in self._native.weights()}
        given = tuple((name, array, types.get(name, 0)) for name, array in entries("weights", weights))
        self._native.refit(given, max(self._gpu, 0))

    def save(self, path: Path) -> None:
        """Writes the engine to a file, which appears whole or not at all."""
        self._native.save(os.fsencode(path))

    def serialize(self) -> bytes:
        """What `save` would write."""
        return self._native.serialize()

    def inspect(self) -> dict[str, Any]:
        """The report of `stoker inspect --json`: source, ports, options, plans and kernels."""
        return dict(json.loads(self._native.inspect()))

    def calibration_cache(self) -> bytes:
        """The scales that calibration found, as the contents of one of TensorRT's calibration caches."""
        return self._native.calibration_cache(None)

    def verify(self, inputs: Mapping[str, Any] | None = None, *, tolerance: float | None = None) -> dict[str, Any]:
        """The report of `stoker verify --json`: how far each output is from the reference evaluator's.

        If one is beyond `tolerance`, "ok" is False and "kernel" is the first to diverge. Without inputs, they are
        made up. The default tolerance suits the engine's precision.
        """
        limit = amount("tolerance", tolerance, default=-1)
        if inputs is None:
            inputs = make_up_inputs(self.inputs, self.inspect())
        return self.context()._compare(inputs, limit)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reloader(self._options.device, self._options.threads), ()

    def _reloader(self, device: str | None, threads: int) -> "Callable[[], Engine]":
        """A call that can be pickled, and loads this engine again."""
        return functools.partial(
            load,
            self._native.serialize_whole(),
            device,
            defer_weights=True,
            threads=threads,
            plugins=[os.fsdecode(path) for path in self._options.plugins],
            forbid_compiling=self._options.forbid_compiling,
        )

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(repr(port.name)[1:-1] for port in ports) for ports in (self.inputs, self.outputs))
        return f"<stoker.Engine ({inputs}) -> ({outputs}) on {self.device}>"


def _native_model(model: Any) -> _native.Model:
    return (model if isinstance(model, Model) else Model(model))._native


@contextlib.contextmanager
def _lending(model: Any) -> Iterator[list[Any]]:
    lent = [] if model is None else [_native_model(model)]
    try:
        yield lent
    finally:
        lent.clear()


def build(
    model: Any,
    device: str | None = None,
    precision: str | None = None,
    threads: int | None = None,
    shapes: Mapping[str, ShapeHint] | None = None,
    calibration: Iterable[Mapping[str, Any]] | None = None,
    *,
    example_inputs: Any = None,
    dynamic_shapes: Any = None,
    calibration_method: str | None = None,
    calibration_cache: Path | bytes | None = None,
    clips: Mapping[str, Sequence[float]] | None = None,
    max_error: float | None = None,
    weights: str | None = None,
    weights_from: Any = None,
    effort: int | None = None,
    targets: str | Iterable[str] | None = None,
    io_types: Mapping[str, DTypeLike] | None = None,
    node_precisions: Mapping[str, str] | None = None,
    workspace_limit: int | None = None,
    disabled_passes: str | Iterable[str] | None = None,
    metadata: Mapping[str, str] | None = None,
    timing_cache: Path | None = None,
    cache_plans: bool = False,
    plugins: Path | Iterable[Path] = (),
    forbid_compiling: bool = False,
    log: Log | None = None,
    progress: Progress | None = None,
) -> Engine:
    """Compiles an ONNX model: a path, bytes, a binary file, an onnx.ModelProto or a Model.

    It also takes PyTorch's ExportedProgram and ONNXProgram, and a module with `example_inputs` and `dynamic_shapes`.

    `device` is "auto", "cpu", "cuda" or "cuda:N"; the default is $STOKER_DEVICE, or else "auto". `shapes` gives an
    input's shape, or (min, opt, max), as a hint for tuning: any shape that the model allows still runs.
    `calibration` holds or yields the inputs of typical runs. They give "int8" and "fp8" their scales, tensors that
    they would overflow are kept wide, and with `max_error`, nodes are raised to FP32 until the outputs on them are that
    close to the reference's. Scales may also come from TensorRT's `calibration_cache`, or by name from `clips`.
    `weights` is what a saved engine holds of them: "exact", "compact" or "none". `weights_from` is as in `load`.
    """
    if max_error == 0:
        raise Error("max_error cannot be 0", "Pass a positive number, or None.")
    samples = Samples(calibration)
    options = load_options(device, threads, plugins, forbid_compiling, log, progress)._replace(
        targets=comma_list(targets),
        precision=precision_code(precision),
        effort=count("effort", effort, default=-1),
        workspace_limit=count("workspace_limit", workspace_limit, default=-1, bits=63),
        disabled_passes=comma_list(disabled_passes),
        timing_cache=None if timing_cache is None else os.fsencode(timing_cache),
        shapes=tuple(pack_hint(name, hint) for name, hint in entries("shapes", shapes)),
        io_types=tuple((name, type_of(dtype, name)) for name, dtype in entries("io_types", io_types)),
        node_precisions=tuple((key, precision_code(p)) for key, p in entries("node_precisions", node_precisions)),
        metadata=tuple((key, _text(key, value)) for key, value in entries("metadata", metadata)),
        calibration=samples.packed,
        calibration_method=None if calibration_method is None else str(calibration_method),
        calibration_cache=cache_contents(calibration_cache),
        clips=tuple(pack_clip(name, clip) for name, clip in entries("clips", clips)),
        max_error=amount("max_error", max_error, default=0),
        weights=weights_code(weights),
        cache_plans=cache_plans,
    )
    if _is_from_pytorch(model):
        from .torch._export import export

        model = export(model, example_inputs, dynamic_shapes)
    elif example_inputs is not None or dynamic_shapes is not None:
        raise Error("example_inputs and dynamic_shapes are for a PyTorch module", "For an ONNX model, give `shapes`.")
    with _lending(weights_from) as lent:
        options = options._replace(weights_from=lent)
        native = model._build(options) if isinstance(model, Model) else _native.build(*split_source(model), options)
    return Engine(native, options)


def _is_from_pytorch(model: object) -> bool:
    return any(kind.__module__.startswith("torch.") for kind in type(model).__mro__)


def _text(key: str, value: object) -> str:
    if not isinstance(value, str):
        raise Error(f"the metadata {key!r} is a {type(value).__name__}", "Pass a string, such as json.dumps gives.")
    return value


def load(
    engine: Any,
    device: str | None = None,
    *,
    weights_from: Any = None,
    defer_weights: bool = False,
    threads: int | None = None,
    plugins: Path | Iterable[Path] = (),
    forbid_compiling: bool = False,
    log: Log | None = None,
    progress: Progress | None = None,
) -> Engine:
    """Loads an engine from a path, bytes or a binary file. If no plan in it fits the device, one is compiled.

    `weights_from` is a model whose weights the engine takes, as in `Engine.refit`. An engine that was saved with
    weights="none" needs one, unless `defer_weights` is set and a refit comes before the first run.
    """
    options = load_options(device, threads, plugins, forbid_compiling, log, progress)
    with _lending(weights_from) as lent:
        options = options._replace(weights_from=lent, defer_weights=defer_weights)
        return Engine(_native.load(*split_source(engine), options), options)


def diagnose() -> dict[str, Any]:
    """The report of `stoker doctor --json`: processor, driver, GPUs, NVRTC, cache and a self-test."""
    return dict(json.loads(_native.diagnose()))
