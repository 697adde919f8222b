"""Runs Dynamo's graphs as engines. Each is built by its first call, which alone has the real weights."""

import inspect
import logging
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch.fx import GraphModule

from .._engine import build
from .._errors import Error, ErrorCode, log
from ._export import first_cause
from ._graph import Layout, LeftToPyTorch
from ._instance import Instance, Shapes

_MOST_SPECIALISATIONS = 8
_DECIDED_BY_THE_GRAPH = {"model", "example_inputs", "dynamic_shapes", "device", "shapes", "io_types", "targets"}
_OPTIONS = sorted({"wait", *inspect.signature(build).parameters} - _DECIDED_BY_THE_GRAPH)

_warned_by_compiler: weakref.WeakKeyDictionary[object, set[str]] = weakref.WeakKeyDictionary()


def _reasons_given() -> set[str]:
    """One set for all the graphs that come of one call of torch.compile, so that each reason is given once."""
    try:
        return _warned_by_compiler.setdefault(InstructionTranslator.current_tx().output.compiler_fn, set())
    except (AttributeError, TypeError):  # the back end was called by hand
        return set()


class _CompiledGraph:
    """Dynamo gives one graph to all modules of one architecture, so it may come to have several engines."""

    def __init__(self, module: GraphModule, options: Mapping[str, Any]) -> None:
        self._module = module
        self._options = dict(options)
        self._reasons_given = _reasons_given()
        self._layout: Layout | None = None
        self._instances: dict[tuple[int, ...], list[Instance]] = {}  # by the weights' identities
        self._latest: Instance | None = None
        self._is_left_to_pytorch = False
        self._lock = threading.Lock()

    def _run_as_before(self, layout: Layout, instance: Instance, arguments: Sequence[Any]) -> list[torch.Tensor] | None:
        """None unless the last call's engine serves. On a GPU, its weights are checked while it runs."""
        inputs, weights = layout.pick_inputs(arguments), layout.pick_weights(arguments)
        shapes = tuple([x.shape for x in inputs])
        if not (
            instance.has_run(shapes)
            and instance.watch.starts_with_same(weights)
            and instance.numbers == layout.read_numbers(arguments)
        ) or layout.changes_a_shared_input(arguments):
            return None
        if layout.device.type == "cpu":
            return instance.run(inputs, shapes) if instance.watch.is_untouched(weights) else None
        found = instance.run(inputs, shapes)
        return found if instance.watch.is_untouched(weights) else None

    def _find_or_build(self, layout: Layout, arguments: Sequence[Any], shapes: Shapes) -> Instance:
        weights, numbers = layout.pick_weights(arguments), layout.read_numbers(arguments)
        key = tuple(map(id, weights))
        if key not in self._instances:  # the engines of weights that are gone can be refitted to their successors
            orphaned = (old for old, kept in self._instances.items() if not kept or kept[0].watch.has_lost_a_weight())
            old = next(orphaned, None)
            self._instances[key] = [] if old is None else self._instances.pop(old)
        candidates = self._instances[key]
        for instance in candidates:
            if instance.numbers == numbers and instance.takes(shapes):
                if instance.follow_weights(weights):
                    return instance
                candidates.remove(instance)
                break
        if len(candidates) == _MOST_SPECIALISATIONS:
            raise LeftToPyTorch("a number or a size that the exporter must fix keeps changing")
        candidates.append(Instance(layout, arguments, numbers, self._options))
        return candidates[-1]

    def _leave_to_pytorch(self, reason: str) -> None:
        self._is_left_to_pytorch = True
        self._instances, self._latest = {}, None
        if reason not in self._reasons_given:
            self._reasons_given.add(reason)
            log(logging.WARNING, f"a graph runs in PyTorch and not in Stoker, since {reason}")

    def _prepare_and_run(self, arguments: Sequence[Any]) -> list[torch.Tensor] | None:
        try:
            layout = self._layout = self._layout or Layout(self._module, arguments)
            if not layout.results or layout.changes_a_shared_input(arguments):
                return None
            inputs = layout.pick_inputs(arguments)
            shapes = tuple([x.shape for x in inputs])
            instance = self._find_or_build(layout, arguments, shapes)
        except LeftToPyTorch as reason:
            self._leave_to_pytorch(str(reason))
        except Error as error:
            if error.code not in (ErrorCode.UNSUPPORTED, ErrorCode.INVALID_MODEL):
                raise
            self._leave_to_pytorch(error.message.rpartition(".onnx': ")[2])  # the file was a temporary one
        except (RuntimeError, TypeError, AttributeError, KeyError) as error:
            self._leave_to_pytorch(f"it cannot be traced: {first_cause(error)}")
        else:
            self._latest = instance if instance.watch.is_untouched(layout.pick_weights(arguments)) else None
            return instance.run(inputs, shapes)
        return None

    def __call__(self, *arguments: Any) -> Any:
        with self._lock:
            found = None
            if self._layout and self._latest:
                found = self._run_as_before(self._layout, self._latest, arguments)
            if found is None and not self._is_left_to_pytorch:
                found = self._prepare_and_run(arguments)
        if found is None or self._layout is None:
            return self._module(*arguments)
        return self._layout.finish_call(found, arguments)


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
