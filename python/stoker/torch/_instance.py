"""An engine for one of Dynamo's graphs, with one set of weights and numbers."""

import logging
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from .._context import Context
from .._engine import build
from .._errors import Error, ErrorCode, log
from .._model import Model
from ._export import export
from ._graph import Exportable, Layout, LeftToPyTorch, weight_name
from ._weights import WeightWatch, to_numpy

Shapes = tuple[torch.Size, ...]

_MOST_SHAPES_REMEMBERED = 1024
_RANDOM_OPERATORS = ("Random", "Bernoulli", "Multinomial", "Dropout")


class _Log:
    """An engine's messages. A warning from a queued run may mean that an earlier one overflowed."""

    def __init__(self, pass_on: Callable[[int, str], None]) -> None:
        self._pass_on = pass_on
        self.has_warned = False

    def __call__(self, level: int, message: str) -> None:
        if message.startswith("compiling a plan on first use"):  # which under torch.compile is no news
            level = logging.INFO
        self.has_warned |= level == logging.WARNING
        self._pass_on(level, message)


def _export_graph(layout: Layout, arguments: Sequence[Any]) -> Model:
    inputs = tuple(arguments[i].detach() for i in layout.inputs)
    dynamic = tuple(dict.fromkeys(axes, torch.export.Dim.AUTO) for axes in layout.dynamic_axes)
    module = Exportable(layout, arguments).eval()
    with (
        torch.no_grad(),
        torch.autocast("cpu", enabled=False),
        torch.autocast(layout.device.type, enabled=False),
        warnings.catch_warnings(action="ignore"),
    ):
        model = export(module, inputs, (dynamic,) if any(dynamic) else None)
    if any(node.op_type.startswith(_RANDOM_OPERATORS) for node in model.nodes):
        raise LeftToPyTorch("it draws random numbers, which must come from PyTorch's generator")
    return model


def _report_last_calls(context: Context) -> None:
    """As the engine or the program ends, after which no call could tell of their overflow."""
    try:
        context.wait()
    except Error as error:
        if error.code == ErrorCode.OVERFLOW:
            log(logging.WARNING, str(_overflowed(error)))


def _overflowed(error: Error) -> Error:
    return Error(
        f"an earlier call of a compiled model went wrong, since {error.message}",
        "Repeat that call: from now on this model's calls wait, and widen what overflows. To have that from the start, "
        'pass options={"wait": True}.',
        error.code,
    )


class Instance:
    def __init__(self, layout: Layout, arguments: Sequence[Any], numbers: list[Any], options: Mapping[str, Any]):
        self.numbers = numbers
        self._layout = layout
        options = {"cache_plans": not options.get("max_error"), **options}
        self._waits = bool(options.pop("wait", False)) or layout.device.type == "cpu"
        self._log = _Log(options.pop("log", None) or log)

        model = _export_graph(layout, arguments)
        examples = zip(model.inputs, layout.pick_inputs(arguments), strict=True)
        shapes = {port.name: tuple(x.shape) for port, x in examples if x.dim()}
        self._engine = build(model, str(layout.device), shapes=shapes, log=self._log, **options)
        if [f"torch.{port.dtype}" for port in self._engine.outputs] != [str(each.dtype) for each in layout.results]:
            raise LeftToPyTorch("the exporter gives its results other types than PyTorch does")
        self._input_names = [port.name for port in self._engine.inputs]
        self._context = self._engine.context()
        weakref.finalize(self, _report_last_calls, self._context)
        self.watch = WeightWatch(layout.pick_weights(arguments))
        # For the shapes that have run, the outputs whose sizes are known beforehand.
        self._outputs: dict[Shapes, list[tuple[str, Sequence[int], torch.dtype, torch.device]]] = {}

    def has_run(self, shapes: Shapes) -> bool:
        return shapes in self._outputs

    def takes(self, shapes: Shapes) -> bool:
        """The exporter may have fixed a size that Dynamo left free."""
        return self.has_run(shapes) or all(
            isinstance(stated, str) or stated == size
            for port, shape in zip(self._engine.inputs, shapes, strict=True)
            for stated, size in zip(port.shape or (), shape, strict=False)
        )

    def follow_weights(self, weights: Sequence[torch.Tensor]) -> bool:
        """False if the engine could not take their changes, and is of no more use."""
        changed = self.watch.take_changes(weights)
        try:
            if changed:
                self._engine.refit({weight_name(place): to_numpy(weights[place]) for place in changed})
        except Error:
            return False
        return True

    def _predict_outputs(self, feed: Mapping[str, torch.Tensor], shapes: Shapes) -> None:
        if len(self._outputs) == _MOST_SHAPES_REMEMBERED:
            self._outputs.clear()
        predicted = zip(self._context.output_shapes(feed).items(), self._layout.results, strict=True)
        self._outputs[shapes] = [
            (name, shape, *result) for (name, shape), result in predicted if shape is not None and -1 not in shape
        ]

    def _wait_for_earlier_calls(self) -> None:
        self._log.has_warned = False
        try:
            self._context.wait()
        except Error as error:
            if error.code != ErrorCode.OVERFLOW:
                raise
            self._waits = True
            raise _overflowed(error) from None

    def run(self, inputs: Sequence[torch.Tensor], shapes: Shapes) -> list[torch.Tensor]:
        """The first run at each shape waits, so that it recovers if FP16 overflows."""
        feed = dict(zip(self._input_names, inputs, strict=True))
        stream = None
        if shapes not in self._outputs:
            self._wait_for_earlier_calls()
            self._predict_outputs(feed, shapes)
        elif not self._waits:
            stream = torch._C._cuda_getCurrentRawStream(self._layout.device.index)
        outputs = {
            name: torch.empty(shape, dtype=dtype, device=device) for name, shape, dtype, device in self._outputs[shapes]
        }
        self._log.has_warned = False
        found = self._context.run(feed, outputs, stream)
        if self._log.has_warned:
            self._wait_for_earlier_calls()
        if len(outputs) == len(found):
            return list(outputs.values())
        return [
            x if name in outputs else torch.from_dlpack(x).to(result.device)
            for (name, x), result in zip(found.items(), self._layout.results, strict=True)
        ]
