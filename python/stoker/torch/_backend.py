"""Runs Dynamo's graphs as engines. Each is built by its first call, which alone has the real weights."""

import inspect
import logging
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from .._engine import build
from .._errors import Error, ErrorCode, log
from ._export import export, first_cause
from ._graph import Exportable, Layout, LeftToPyTorch, weight_name
from ._weights import WeightWatch, to_numpy

_MOST_SPECIALISATIONS = 8
_MOST_SHAPES_REMEMBERED = 1024
_RANDOM_OPERATORS = ("Random", "Bernoulli", "Multinomial", "Dropout")
_DECIDED_BY_THE_GRAPH = {"model", "example_inputs", "dynamic_shapes", "device", "shapes", "io_types", "targets"}
_OPTIONS = sorted({"wait", *inspect.signature(build).parameters} - _DECIDED_BY_THE_GRAPH)


def _log(level: int, message: str) -> None:
    """Under torch.compile, it is no news that a new shape compiles."""
    log(logging.INFO if message.startswith("compiling a plan on first use") else level, message)


class _Instance:
    """An engine for one set of weights and numbers."""

    def __init__(self, layout: Layout, arguments: Sequence[Any], options: Mapping[str, Any]) -> None:
        self.layout = layout
        inputs = [arguments[i].detach() for i in layout.inputs]
        dynamic = tuple(dict.fromkeys(axes, torch.export.Dim.AUTO) for axes in layout.dynamic_axes)
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            model = export(Exportable(layout, arguments).eval(), tuple(inputs), (dynamic,) if any(dynamic) else None)
        if any(node.op_type.startswith(_RANDOM_OPERATORS) for node in model.nodes):
            raise LeftToPyTorch("it draws random numbers, which must come from PyTorch's generator")
        shapes = {port.name: tuple(x.shape) for port, x in zip(model.inputs, inputs, strict=True) if x.dim()}
        self.engine = build(model, str(layout.device), shapes=shapes, **{"log": _log, "cache_plans": True, **options})
        declared = [f"torch.{port.dtype}" for port in self.engine.outputs]
        if declared != [str(result.dtype) for result in layout.results]:
            raise LeftToPyTorch("the exporter gives its results other types than PyTorch does")
        self.context = self.engine.context()
        self.watch = WeightWatch([arguments[i] for i in layout.weights])
        self.output_shapes: dict[tuple[torch.Size, ...], list[Any]] = {}

    def takes(self, shapes: tuple[torch.Size, ...]) -> bool:
        """The exporter may have fixed a size that Dynamo left free."""
        return shapes in self.output_shapes or all(
            isinstance(stated, str) or stated == size
            for port, shape in zip(self.engine.inputs, shapes, strict=True)
            for stated, size in zip(port.shape or (), shape, strict=False)
        )

    def follow_weights(self, weights: Sequence[torch.Tensor]) -> bool:
        """False if the engine could not take their changes, and is of no more use."""
        changed = self.watch.take_changes(weights)
        try:
            if changed:
                self.engine.refit({weight_name(place): to_numpy(weights[place]) for place in changed})
        except Error:
            return False
        return True

    def run(self, inputs: Sequence[torch.Tensor], shapes: tuple[torch.Size, ...], waits: bool) -> list[torch.Tensor]:
        """The first run at each shape waits, so that it recovers if FP16 overflows."""
        engine, device = self.engine, self.layout.device
        feed = {port.name: x for port, x in zip(engine.inputs, inputs, strict=True)}
        if shapes not in self.output_shapes:
            if len(self.output_shapes) == _MOST_SHAPES_REMEMBERED:
                self.output_shapes.clear()
            self.output_shapes[shapes] = list(self.context.output_shapes(feed).values())
            waits = True
        outputs = {
            port.name: torch.empty(shape, dtype=result.dtype, device=result.device)
            for port, shape, result in zip(engine.outputs, self.output_shapes[shapes], self.layout.results, strict=True)
            if -1 not in shape
        }
        stream = None if waits or device.type == "cpu" else torch.cuda.current_stream(device).cuda_stream
        found = self.context.run(feed, outputs, stream)
        return [
            x if name in outputs else torch.from_dlpack(x).to(result.device)
            for (name, x), result in zip(found.items(), self.layout.results, strict=True)
        ]


_Entry = tuple[list[Any], _Instance]  # with the numbers that it is specialised to


class _CompiledGraph:
    """Dynamo gives one graph to all modules of one architecture, so it may come to have several engines."""

    def __init__(self, module: GraphModule, options: Mapping[str, Any]) -> None:
        self._module = module
        self._options = dict(options)
        self._waits = bool(self._options.pop("wait", False))
        self._layout: Layout | None = None
        self._instances: dict[tuple[int, ...], list[_Entry]] = {}  # by the weights' identities
        self._latest: _Entry | None = None
        self._is_left_to_pytorch = False
        self._lock = threading.Lock()

    def _run_as_before(self, layout: Layout, arguments: Sequence[Any]) -> list[torch.Tensor] | None:
        """None unless the last call's engine serves. On a GPU, its weights are checked while it runs."""
        inputs = [arguments[i] for i in layout.inputs]
        shapes, weights = tuple([x.shape for x in inputs]), layout.pick_weights(arguments)
        if (
            not self._latest
            or _changes_a_shared_input(layout, arguments)
            or self._latest[0] != _numbers(layout, arguments)
        ):
            return None
        instance = self._latest[1]
        if shapes not in instance.output_shapes or not instance.watch.starts_with_same(weights):
            return None
        if layout.device.type == "cpu":
            return instance.run(inputs, shapes, True) if instance.watch.is_untouched(weights) else None
        found = instance.run(inputs, shapes, self._waits)
        return found if instance.watch.is_untouched(weights) else None

    def _find_or_build(
        self, layout: Layout, arguments: Sequence[Any], numbers: list[Any], shapes: tuple[torch.Size, ...]
    ) -> _Entry:
        weights = layout.pick_weights(arguments)
        key = tuple(map(id, weights))
        if key not in self._instances:  # the engines of weights that are gone can be refitted to their successors
            orphaned = (
                old for old, kept in self._instances.items() if not kept or kept[0][1].watch.has_lost_a_weight()
            )
            old = next(orphaned, None)
            self._instances[key] = [] if old is None else self._instances.pop(old)
        candidates = self._instances[key]
        for entry in candidates:
            if entry[0] == numbers and entry[1].takes(shapes):
                if entry[1].follow_weights(weights):
                    return entry
                candidates.remove(entry)
                break
        if len(candidates) == _MOST_SPECIALISATIONS:
            raise LeftToPyTorch("a number or a size that the exporter must fix keeps changing")
        candidates.append((numbers, _Instance(layout, arguments, self._options)))
        return candidates[-1]

    def _prepare(self, arguments: Sequence[Any]) -> tuple[_Instance, list[torch.Tensor], tuple[torch.Size, ...]] | None:
        try:
            layout = self._layout = self._layout or Layout(self._module, arguments)
            if not layout.results or _changes_a_shared_input(layout, arguments):
                return None
            inputs = [arguments[i] for i in layout.inputs]
            shapes = tuple([x.shape for x in inputs])
            entry = self._find_or_build(layout, arguments, _numbers(layout, arguments), shapes)
            self._latest = entry if entry[1].watch.is_untouched(layout.pick_weights(arguments)) else None
            return entry[1], inputs, shapes
        except LeftToPyTorch as reason:
            why = str(reason)
        except Error as error:
            if error.code not in (ErrorCode.UNSUPPORTED, ErrorCode.INVALID_MODEL):
                raise
            why = error.message
        except (RuntimeError, TypeError, AttributeError, KeyError) as error:
            why = f"it cannot be traced: {first_cause(error)}"
        self._is_left_to_pytorch = True
        self._instances, self._latest = {}, None
        log(logging.WARNING, f"a graph runs in PyTorch and not in Stoker, since {why}")
        return None

    def __call__(self, *arguments: Any) -> Any:
        with self._lock:
            found = self._run_as_before(self._layout, arguments) if self._layout else None
            if found is None and not self._is_left_to_pytorch and (prepared := self._prepare(arguments)):
                found = prepared[0].run(*prepared[1:], self._waits)
        layout = self._layout
        if found is None or layout is None:
            return self._module(*arguments)
        if not (layout.mutated or layout.passed_on or layout.incidental or layout.bases):
            return found
        results = dict(zip(layout.computed, found, strict=False))
        results.update({index: arguments[place] for index, place in layout.passed_on.items()})
        if layout.bases:
            sizes = *(arguments[i].shape for i in layout.inputs), *_numbers(layout, arguments)
            layout.restore_views(results, arguments, sizes)
        if layout.make_incidentals:
            results.update(zip(layout.incidental, layout.make_incidentals(*arguments), strict=True))
        for index, changed in zip(layout.mutated, found[len(layout.computed) :], strict=True):
            arguments[index].detach().copy_(changed)
        return [results[i] for i in range(len(results))]


def _numbers(layout: Layout, arguments: Sequence[Any]) -> list[Any]:
    return [arguments[i].item() if torch.is_tensor(arguments[i]) else arguments[i] for i in layout.numbers]


def _changes_a_shared_input(layout: Layout, arguments: Sequence[Any]) -> bool:
    """The change would then show through the other input in mid-graph, as it does only in PyTorch."""
    if not layout.mutated:
        return False
    storages = [torch._C._storage_address(arguments[i]) for i in layout.inputs + layout.weights]
    return any(storages.count(torch._C._storage_address(arguments[i])) > 1 for i in layout.mutated)


def backend(
    module: GraphModule,
    example_inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """For torch.compile. The options are those of `stoker.build`, and `wait`, which has every call wait for the GPU.

    Every `mode` is the same, since Stoker always tunes its kernels and launches them as a CUDA graph.
    """
    for name in options or ():
        if name not in _OPTIONS:
            raise Error(f"the Stoker back end has no option {name!r}", f"Use {', '.join(_OPTIONS)}.")
    return _CompiledGraph(module, options or {})
