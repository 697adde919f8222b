"""Random ONNX models, and inputs for them."""

import numpy as np
from onnx import TensorProto, helper

import graph_rules_layers  # noqa: F401
from graph_builder import Graph, static, untyped
from graph_rules import CHANNELS
from graph_rules_recent import MS

OPSET = 23


def names_read(nodes):
    for node in nodes:
        yield from node.input
        for attribute in node.attribute:
            yield from names_read(attribute.g.node)


def assemble(nodes, weights, inputs, outputs):
    """A model of just what the outputs need. `inputs` maps names to shapes, and hides any node that makes one."""
    needed, kept = set(outputs), []
    for node in reversed(nodes):
        if node.output[0] in needed and node.output[0] not in inputs:
            kept.insert(0, node)
            needed.update(names_read([node]))
    ports = [helper.make_tensor_value_info(name, TensorProto.FLOAT, inputs[name]) for name in inputs if name in needed]
    weights = [weight for weight in weights if weight.name in needed]
    graph = helper.make_graph(kept, "random", ports, [untyped(name) for name in outputs], weights)
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", OPSET), helper.make_opsetid(MS, 1)], ir_version=10
    )


def generate(seed):
    """Returns a model, and the shape of each tensor between two of its rules."""
    g = Graph(seed)
    batch, length = g.pick("N", "N", 1, 2), g.pick("L", "L", 1, 4, 6, 7, 9)
    channels = g.pick(*CHANNELS)
    image = (batch, channels, length, g.pick(4, 5, 8))
    g.pool.append(g.input(g.pick(image, image, (batch, length, channels), (batch, channels))))
    g.grow(g.rng.randint(2, 12))
    exposed = [x.name for x in g.pool[1:-1] if g.chance(0.15)]
    model = assemble(g.nodes, g.weights, dict(g.inputs), [*exposed, g.pool[-1].name])
    return model, dict(g.pool)


def evaluate_size(size, sizes):
    """The value of a name that the rules have built, such as "((L)+2)/2"."""
    if static(size) or size in sizes:
        return sizes.get(size, size)
    if size[0].isdigit():
        factor, _, inner = size.partition("*")
        return int(factor) * evaluate_size(inner[1:-1], sizes)
    inner, _, step = size[1:].rpartition(")")
    value, amount = evaluate_size(inner, sizes), int(step[1:])
    return value + amount if step[0] == "+" else -(-value // amount)


def feeds(model, sizes, seed):
    """Random inputs, for the given values of "N" and "L"."""
    numbers = np.random.default_rng(seed)
    shapes = {
        port.name: [d.dim_param or d.dim_value for d in port.type.tensor_type.shape.dim] for port in model.graph.input
    }
    return {
        name: numbers.standard_normal([evaluate_size(size, sizes) for size in shape]).astype(np.float32)
        for name, shape in shapes.items()
    }
