"""An ONNX graph that grows by random rules, which graph_rules.py supplies."""

import math
import random
from typing import NamedTuple

import numpy as np
from onnx import TensorProto, helper, numpy_helper

LARGEST = 6000  # elements in a row of the batch, with each dynamic size taken as 6
RULES = []


class Tensor(NamedTuple):
    name: str
    shape: tuple

    @property
    def rank(self):
        return len(self.shape)


class NotApplicableError(Exception):
    """A rule does not fit the tensor that it was given."""


def require(condition):
    if not condition:
        raise NotApplicableError


def static(*sizes):
    return all(isinstance(size, int) for size in sizes)


def resized(shape, axis, size):
    return (*shape[:axis], size, *shape[axis + 1 :])


def rule(weight):
    def register(function):
        RULES.append((function, weight))
        return function

    return register


def untyped(name):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, None)


class Graph:
    def __init__(self, seed):
        self.rng, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.nodes, self.weights, self.inputs, self.pool = [], [], [], []
        self.names = 0
        self.depth = 0

    def name(self):
        self.names += 1
        return f"v{self.names}"

    def chance(self, probability):
        return self.rng.random() < probability

    def pick(self, *options):
        return self.rng.choice(options)

    def constant(self, value, dtype=np.float32):
        self.weights.append(numpy_helper.from_array(np.asarray(value, dtype), self.name()))
        return self.weights[-1].name

    def ints(self, *values):
        return self.constant(values, np.int64)

    def normal(self, *shape, scale=1.0):
        return self.constant(self.numbers.standard_normal(shape) * scale)

    def positive(self, *shape):
        return self.constant(self.numbers.uniform(0.6, 1.4, shape))

    def input(self, shape):
        self.inputs.append(Tensor(self.name(), shape))
        return self.inputs[-1]

    def op(self, kind, *operands, **attributes):
        """Adds a node, and returns its result's name. An operand is a tensor, a name or a number."""
        names = [getattr(x, "name", x) if isinstance(x, str | Tensor) else self.constant(x) for x in operands]
        self.nodes.append(helper.make_node(kind, names, [self.name()], **attributes))
        return self.nodes[-1].output[0]

    def either_order(self, kind, a, b):
        return self.op(kind, *((a, b) if self.chance(0.5) else (b, a)))

    def reshape(self, x, shape):
        """A dynamic size must stay on its axis."""
        return Tensor(self.op("Reshape", x, self.ints(*(size if static(size) else 0 for size in shape))), tuple(shape))

    def transpose(self, x, *permutation):
        return Tensor(self.op("Transpose", x, perm=permutation), tuple(x.shape[axis] for axis in permutation))

    def static_axis(self, x, least=1):
        axes = [axis for axis in range(1, x.rank) if static(x.shape[axis]) and x.shape[axis] >= least]
        require(axes)
        return self.pick(*axes, *axes[:1], *axes[-1:])

    def partner(self, fits):
        """A tensor made so far that `fits`, or None."""
        found = [x for x in self.pool if fits(x.shape)]
        return self.pick(*found) if found and self.chance(0.85) else None

    def grow(self, steps):
        """Applies random rules, mostly to the newest tensor."""
        functions, weights = zip(*RULES, strict=True)
        while steps:
            x = self.pool[-1] if self.chance(0.7) else self.pick(*self.pool)
            before = len(self.nodes), len(self.pool)
            try:
                y = self.rng.choices(functions, weights)[0](self, x)
                require(math.prod(size if static(size) else 6 for size in y.shape[1:]) <= LARGEST)
            except NotApplicableError:
                del self.nodes[before[0] :], self.pool[before[1] :]
                continue
            self.pool.append(y)
            steps -= 1

    def body(self, make_results, parameters=()):
        outer, known = self.nodes, list(self.pool)
        self.nodes = []
        self.depth += 1
        try:
            results = make_results()
            return helper.make_graph(self.nodes, self.name(), list(parameters), results)
        finally:
            self.nodes, self.pool = outer, known
            self.depth -= 1
