"""Sorts out the inputs and outputs of one of Dynamo's graphs, in which weights and sizes are inputs like any other."""

import copy
import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch._subclasses import FakeTensorMode
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from ._casts import spell_out_casts
from ._fused_layers import spell_out_fused_layers


class LeftToPyTorch(Exception):
    """With the reason."""


class Result(NamedTuple):
    dtype: torch.dtype
    device: torch.device


class _Number(NamedTuple):
    """Stands for the tensor in which Dynamo passes a Python float."""

    value: float

    def item(self) -> float:
        return self.value


def _is_weight(placeholder: Node, argument: torch.Tensor) -> bool:
    return isinstance(argument, torch.nn.Parameter) or "_dynamo_static_input_type" in placeholder.meta.get(
        "tensor_dict", ()
    )


def _is_boxed_number(placeholder: Node, argument: Any) -> bool:
    return (
        torch.is_tensor(argument)
        and argument.is_cpu
        and argument.numel() == 1
        and all(user.op == "call_method" and user.target == "item" for user in placeholder.users)
    )


def _symbolic_axes(placeholder: Node) -> dict[int, Any]:
    sizes = enumerate(placeholder.meta["example_value"].shape)
    return {
        axis: size.node.expr for axis, size in sizes if isinstance(size, torch.SymInt) and size.node.expr.free_symbols
    }


def _normalises_as_in_training(node: Node) -> bool:
    """Such a call updates its statistics with no sign of it, and the exporter writes the inference form."""
    name = getattr(node.target, "__name__", "")
    if name not in ("batch_norm", "instance_norm"):
        return False
    given = inspect.signature(getattr(torch.nn.functional, name)).bind_partial(*node.args[:6], **node.kwargs).arguments
    if name == "batch_norm":
        return bool(given.get("training"))
    return given.get("running_mean") is not None and bool(given.get("use_input_stats", True))


def _picker(places: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """Every call picks hundreds of weights, which itemgetter does several times as fast as a loop."""
    return operator.itemgetter(*places) if len(places) > 1 else lambda items: [items[i] for i in places]


def _slice_of(module: GraphModule, results: Sequence[Any]) -> GraphModule:
    """A graph with the same inputs, and only what these results need."""
    needed, unseen = set(), [result for result in results if isinstance(result, Node)]
    while unseen:
        if (node := unseen.pop()) not in needed:
            needed.add(node)
            unseen += node.all_input_nodes
    graph = torch.fx.Graph()
    copies: dict[Node, Node] = {}
    for node in module.graph.nodes:
        if node in needed or node.op == "placeholder":
            copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output(tuple(torch.fx.map_arg(result, copies.__getitem__) for result in results))
    return GraphModule(module, graph)


class Layout:
    """Lists of positions among the graph's arguments, and among its results."""

    def __init__(self, module: GraphModule, arguments: Sequence[Any]) -> None:
        self.module = module
        self.mutated: list[int] = []
        self.computed: list[int] = []
        self.passed_on: dict[int, int] = {}  # results that are an argument itself, and which
        self.incidental: list[int] = []  # numbers, and views of inputs: PyTorch makes these
        self.results: list[Result] = []  # the computed ones, then the mutated inputs
        self.bases: dict[int, int] = {}  # computed results that are views of another, and of which
        self._view_layouts: dict[tuple[Any, ...], dict[int, tuple[Any, ...]]] = {}
        if any(map(_normalises_as_in_training, module.graph.nodes)):
            raise LeftToPyTorch("it has a normalisation in training mode. For inference, call eval()")
        self._sort_results(arguments)
        outputs = module.graph.output_node().args[0]
        self._make_incidentals = _slice_of(module, [outputs[i] for i in self.incidental]) if self.incidental else None

        self.inputs: list[int] = []
        self.weights: list[int] = []
        self.numbers: list[int] = []  # an engine is specialised to their values
        self.sizes: dict[int, tuple[int, int]] = {}  # numbers that are an axis of an input: its place, and the axis
        self.dynamic_axes: list[list[int]] = []  # of each input
        self._sort_arguments(arguments)
        self.pick_inputs, self.pick_weights = _picker(self.inputs), _picker(self.weights)
        devices = {arguments[i].device for i in self.inputs + self.weights} | {result.device for result in self.results}
        accelerators = [device for device in devices if device.type != "cpu"]
        if len(accelerators) > 1 or any(device.type != "cuda" for device in accelerators):
            raise LeftToPyTorch(f"it uses {' and '.join(map(str, accelerators))}")
        self.device = accelerators[0] if accelerators else torch.device("cpu")

    @property
    def placeholders(self) -> list[Node]:
        return list(self.module.graph.find_nodes(op="placeholder"))

    def _rehearse(self, arguments: Sequence[Any]) -> tuple[list[Any], Sequence[Any]]:
        """The arguments and the results of a run on fake tensors, each argument with its own storage and version."""

        def imitate(real: Any) -> Any:
            if not torch.is_tensor(real):
                return real
            fake = torch.empty_strided(real.shape, real.stride(), dtype=real.dtype, device=real.device)
            return fake.requires_grad_(real.requires_grad)

        given = [
            _Number(a.item()) if _is_boxed_number(p, a) else a
            for p, a in zip(self.placeholders, arguments, strict=True)
        ]
        records_gradients = torch.is_grad_enabled()
        with (
            torch.inference_mode(False),
            torch.set_grad_enabled(records_gradients),
            FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv()),
        ):
            fakes = list(map(imitate, given))
            results = self.module(*fakes)
            if torch.is_grad_enabled() != records_gradients:
                raise LeftToPyTorch("it turns gradients on or off for what follows it")
            return fakes, results

    def _sort_results(self, arguments: Sequence[Any]) -> None:
        fakes, results = self._rehearse(arguments)
        if any(torch.is_tensor(result) and result.requires_grad for result in results):
            raise LeftToPyTorch("its results need gradients. For inference, call it under torch.no_grad()")
        self.mutated = [i for i, fake in enumerate(fakes) if torch.is_tensor(fake) and fake._version]
        storages = {torch._C._storage_address(fake) for fake in fakes if torch.is_tensor(fake)}
        places = {id(fake): i for i, fake in enumerate(fakes) if torch.is_tensor(fake)}
        for index, result in enumerate(results):
            if id(result) in places:
                self.passed_on[index] = places[id(result)]
                continue
            is_computed = torch.is_tensor(result) and torch._C._storage_address(result) not in storages
            (self.computed if is_computed else self.incidental).append(index)
        dense = {id(results[i]): i for i in self.computed if results[i].is_contiguous()}
        for index in self.computed:
            base = dense.get(id(results[index]._base))
            if base is not None and results[base].dtype == results[index].dtype:
                self.bases[index] = base
        if self.mutated and any(results[i] is not None for i in self.incidental):
            raise LeftToPyTorch("it changes an input, and also returns a view or a size")
        if any(
            fakes[i].shape != arguments[i].shape or fakes[i].stride() != arguments[i].stride() for i in self.mutated
        ):
            raise LeftToPyTorch("it reshapes an input in place")
        self.results = [
            Result(x.dtype, x.device) for x in [results[i] for i in self.computed] + [fakes[i] for i in self.mutated]
        ]

    def _restore_views(self, results: dict[int, Any], arguments: Sequence[Any]) -> None:
        """An engine's outputs are all apart, but a later write to one may be meant to show in another."""
        sizes = *(arguments[i].shape for i in self.inputs), *self.read_numbers(arguments)
        if sizes not in self._view_layouts:
            fakes = self._rehearse(arguments)[1]
            self._view_layouts[sizes] = {
                i: (fakes[i].shape, fakes[i].stride(), fakes[i].storage_offset()) for i in self.bases
            }
        for index, (shape, strides, offset) in self._view_layouts[sizes].items():
            if all(isinstance(number, int) for number in (*shape, *strides, offset)):  # else a size depends on data
                results[index] = results[self.bases[index]].as_strided(shape, strides, offset)

    def _sort_arguments(self, arguments: Sequence[Any]) -> None:
        used = [(i, placeholder) for i, placeholder in enumerate(self.placeholders) if placeholder.users]
        axis_of_size: dict[Any, tuple[int, int]] = {}
        for index, placeholder in used:
            argument = arguments[index]
            if not torch.is_tensor(argument):
                continue
            axes = _symbolic_axes(placeholder)
            if _is_boxed_number(placeholder, argument):
                self.numbers.append(index)
            elif _is_weight(placeholder, argument) and not axes and index not in self.mutated:
                self.weights.append(index)
            else:
                axis_of_size |= {size: (len(self.inputs), axis) for axis, size in axes.items()}
                self.inputs.append(index)
                self.dynamic_axes.append(list(axes))
        for index, placeholder in used:
            example = placeholder.meta.get("example_value")
            if isinstance(example, torch.SymInt) and example.node.expr in axis_of_size:
                self.sizes[index] = axis_of_size[example.node.expr]
            elif not torch.is_tensor(arguments[index]):
                self.numbers.append(index)

    # ---- In each call ----

    def read_numbers(self, arguments: Sequence[Any]) -> list[Any]:
        return [arguments[i].item() if torch.is_tensor(arguments[i]) else arguments[i] for i in self.numbers]

    def changes_a_shared_input(self, arguments: Sequence[Any]) -> bool:
        """The change would then show through the other input in mid-graph, as it does only in PyTorch."""
        if not self.mutated:
            return False
        storages = [torch._C._storage_address(arguments[i]) for i in self.inputs + self.weights]
        return any(storages.count(torch._C._storage_address(arguments[i])) > 1 for i in self.mutated)

    def finish_call(self, outputs: list[torch.Tensor], arguments: Sequence[Any]) -> list[Any]:
        """From an engine's outputs to the graph's results, and to its changes of the arguments."""
        if not (self.mutated or self.passed_on or self.incidental or self.bases):
            return outputs
        results = dict(zip(self.computed, outputs, strict=False))
        results.update({index: arguments[place] for index, place in self.passed_on.items()})
        if self.bases:
            self._restore_views(results, arguments)
        if self._make_incidentals:
            results.update(zip(self.incidental, self._make_incidentals(*arguments), strict=True))
        for index, changed in zip(self.mutated, outputs[len(self.computed) :], strict=True):
            arguments[index].detach().copy_(changed)
        return [results[i] for i in range(len(results))]


def weight_name(place: int) -> str:
    return f"weight{place}"


class Exportable(torch.nn.Module):  # type: ignore[misc]
    """The graph as a pure function of its inputs, which holds its weights and returns Layout.results."""

    def __init__(self, layout: Layout, arguments: Sequence[Any]) -> None:
        super().__init__()
        self.layout = layout
        self.fixed = {
            i: _Number(arguments[i].item()) if torch.is_tensor(arguments[i]) else arguments[i] for i in layout.numbers
        }
        self.count = len(arguments)
        graph = copy.deepcopy(layout.module.graph)
        spell_out_casts(graph, any(map(torch.is_autocast_enabled, ("cpu", "cuda"))))
        spell_out_fused_layers(graph)
        self.compute = GraphModule(layout.module, graph).__call__  # which is thus no submodule
        for place, index in enumerate(layout.weights):
            self.register_buffer(weight_name(place), arguments[index].detach())

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        layout = self.layout
        given: dict[int, Any] = self.fixed | dict(zip(layout.inputs, inputs, strict=True))
        given |= {index: getattr(self, weight_name(place)) for place, index in enumerate(layout.weights)}
        given |= {index: inputs[place].shape[axis] for index, (place, axis) in layout.sizes.items()}
        given |= {index: given[index].clone() for index in layout.mutated}
        results = self.compute(*map(given.get, range(self.count)))
        return *(results[i] for i in layout.computed), *(given[i] for i in layout.mutated)
