"""Steps of random graphs for kernels that only larger layers reach. Each grows its tensor, and shrinks it again."""

from graph_builder import Tensor, require, resized, rule, static
from graph_rules import convolve, group_norm, project


def stretched(g, x, sizes):
    """The image, interpolated to those sizes."""
    require(static(*x.shape[2:]))
    y = g.op("Resize", x, "", "", g.ints(*sizes), mode="linear", axes=[2, 3])
    return Tensor(y, (*x.shape[:2], *sizes))


@rule(1)
def measured_image(g, x):
    require(x.rank == 4 and static(x.shape[0]))
    large = stretched(g, convolve(g, x, 24), g.pick((32, 32), (33, 35), (64, 68)))
    y = group_norm(g, convolve(g, large, g.pick(8, 24, 32, 40), size := g.pick(1, 3), 1, size // 2))
    pooled = g.op("AveragePool", g.op("Tanh", y), kernel_shape=[8, 8], strides=[8, 8])
    return Tensor(pooled, (*y.shape[:2], y.shape[2] // 8, y.shape[3] // 8))


@rule(1)
def strided_block(g, x):
    require(x.rank == 4)
    x, width = convolve(g, convolve(g, x, 24), g.pick(24, 32, 40)), g.pick(8, 32)
    narrow = convolve(g, x, 24)
    main = convolve(g, convolve(g, Tensor(g.op("Relu", narrow), narrow.shape), 16, 3, 2, 1), width)
    return Tensor(g.either_order("Add", main, convolve(g, x, width, 1, 2)), main.shape)


@rule(1)
def wide_products(g, x):
    require(x.rank == 3 and static(x.shape[1]))
    rows, depth = g.pick(48, 72, 136), g.pick(32, 40, 264)
    tall = g.transpose(project(g, g.transpose(x, 0, 2, 1), rows), 0, 2, 1)
    q, k, v = (project(g, tall, depth) for _ in range(3))
    scores = g.op("Mul", g.op("MatMul", q, g.transpose(k, 0, 2, 1)), 1 / depth)
    weights = g.op("Softmax", scores) if depth > 256 else g.op("Div", g.op("Tanh", scores), rows**0.5)
    return project(g, Tensor(g.op("MatMul", weights, v), v.shape), 8)


@rule(1)
def modulated(g, x):
    require(x.rank == 3 and static(x.shape[1]))
    width, summary = g.pick(8, 24, 32), Tensor(g.op("ReduceMean", x, g.ints(1)), resized(x.shape, 1, 1))
    gate, y = project(g, summary, width), project(g, Tensor(g.op("Tanh", x), x.shape), width)
    return Tensor(g.either_order("Mul", y, g.op("Add", gate, 1.0) if g.chance(0.5) else gate), y.shape)


@rule(1)
def attention_on_a_grid(g, x):
    require(x.rank == 4 and static(*x.shape) and x.shape[1] * x.shape[2] <= 64)
    batch, height, width, _ = x.shape
    by_row, by_column = (project(g, x, count) for count in (height, width))
    bias = g.op("Add", g.op("Unsqueeze", by_row, g.ints(4)), g.op("Unsqueeze", by_column, g.ints(3)))
    q = g.reshape(project(g, x, 16), (batch, 1, height * width, 16))
    mask = g.op("Reshape", bias, g.ints(batch, 1, height * width, height * width))
    return g.reshape(Tensor(g.op("Attention", q, q, q, mask), q.shape), (batch, height, width, 16))


@rule(1)
def recurrent(g, x):
    require(x.rank == 3 and static(*x.shape))
    (op, gates), size = g.pick(("RNN", 1), ("GRU", 3), ("LSTM", 4)), g.pick(5, 16, 72, 160)
    direction = g.pick("forward", "reverse", "bidirectional")
    ways = 2 if direction == "bidirectional" else 1
    weights = (g.normal(ways, gates * size, depth, scale=0.7 * depth**-0.5) for depth in (x.shape[2], size))
    own = {"linear_before_reset": g.pick(0, 1)} if op == "GRU" else {}
    y = g.op(op, g.transpose(x, 1, 0, 2), *weights, hidden_size=size, direction=direction, **own)
    return g.transpose(Tensor(y, (x.shape[1], ways, x.shape[0], size)), 2, 0, 1, 3)
