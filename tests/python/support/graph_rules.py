"""The steps of random graphs, biased toward what Stoker rewrites and fuses.

Every tensor is FP32 with the batch as its first axis, and no rule mixes rows. A size is a number, or a name if it is
dynamic. The rules are continuous and keep magnitudes near 1, so a large error is a fault and never bad luck.
"""

import math

import numpy as np
from onnx import TensorProto, helper

from graph_builder import Tensor, require, resized, rule, static, untyped

CHANNELS = (1, 2, 3, 4, 5, 8, 8, 8, 12, 16, 16, 24, 32, 64, 72)

# ---- Elementwise ----


@rule(6)
def activation(g, x):
    kind = g.pick("Relu", "Relu", "Tanh", "Sigmoid", "LeakyRelu", "HardSwish", "Neg", "Abs", "Elu", "Softplus", "Clip")
    return Tensor(g.op(kind, x, *((-1.0, 2.0) if kind == "Clip" else ())), x.shape)


@rule(3)
def spelled_activation(g, x):
    kind = g.pick("silu", "erf", "tanh")
    # A coefficient that is slightly off must not be taken for the real thing.
    near = 1 if g.chance(0.8) else 1.2
    if kind == "silu":
        return Tensor(g.either_order("Mul", x, g.op("Sigmoid", x if near == 1 else g.op("Mul", x, near))), x.shape)
    if kind == "erf":
        inner = g.op("Erf", g.op("Div", x, near * 2**0.5) if g.chance(0.5) else g.op("Mul", x, near * 0.5**0.5))
    else:
        cube = g.op("Pow", x, 3.0) if g.chance(0.5) else g.op("Mul", x, g.op("Mul", x, x))
        inner = g.op("Tanh", g.op("Mul", g.op("Add", x, g.op("Mul", cube, 0.044715 * near)), (2 / math.pi) ** 0.5))
    factors = [x, g.either_order("Add", inner, 1.0), g.pick(0.5, 0.5, 0.3)]
    g.rng.shuffle(factors)
    return Tensor(g.either_order("Mul", g.op("Mul", *factors[:2]), factors[2]), x.shape)


@rule(6)
def with_constant(g, x):
    kept = {g.pick(1, x.rank - 1)} if g.chance(0.6) else {axis for axis in range(x.rank) if g.chance(0.4)}
    shape = [size if axis in kept and axis and static(size) else 1 for axis, size in enumerate(x.shape)]
    kind = g.pick("Add", "Sub", "Mul", "Mul", "Div", "Max")
    operand = g.positive(*shape[g.pick(0, 1) :]) if g.chance(0.85) else g.pick(1.0, 2.0, 0.5)
    return Tensor(g.op(kind, x, operand) if kind == "Div" else g.either_order(kind, x, operand), x.shape)


@rule(7)
def with_tensor(g, x):
    def fits(shape):
        return len(shape) == x.rank and all(a in (1, b) for a, b in zip(shape, x.shape, strict=True))

    other = g.partner(fits) or g.input(tuple(size if not i or g.chance(0.7) else 1 for i, size in enumerate(x.shape)))
    kind = g.pick("Add", "Add", "Sub", "Mul", "Min", "Where")
    if kind == "Where":
        return Tensor(g.op("Where", g.op("Less", x, other), other, x), x.shape)
    return Tensor(g.either_order(kind, x, g.op("Tanh", other) if kind == "Mul" else other), x.shape)


# ---- Movement ----


@rule(4)
def transpose(g, x):
    return g.transpose(x, 0, *g.rng.sample(range(1, x.rank), x.rank - 1))


@rule(5)
def reshape(g, x):
    first = g.pick(*range(1, x.rank))
    require(static(*x.shape[first:]))
    end = g.pick(*range(first + 1, x.rank + 1))
    count = math.prod(x.shape[first:end])
    outer = g.pick(*(n for n in range(1, count + 1) if count % n == 0))
    shape = (*x.shape[:first], *g.pick((count,), (outer, count // outer)), *x.shape[end:])
    require(len(shape) <= 5)
    return g.reshape(x, shape)


@rule(1)
def through_batch(g, x):
    """Works on the rows of all images at once, and takes the shape back from the input."""
    require(static(x.shape[-1]))
    rows = activation(g, Tensor(g.op("Reshape", x, g.ints(-1, x.shape[-1])), ()))
    return Tensor(g.op("Reshape", rows, g.op("Shape", x), allowzero=1), x.shape)


@rule(4)
def cut(g, x):
    axis = g.static_axis(x, 2)
    size, step = x.shape[axis], g.pick(1, 1, 1, 2, -1)
    start, end = (
        sorted(g.rng.sample(range(size + 1), 2)) if g.chance(0.6) else g.pick((0, size // 2), (size // 2, size))
    )
    if step < 0:
        start, end = end - 1, start - 1
    bounds = (g.ints(n) for n in (start, end if end >= 0 else -size - 1, axis, step))
    return Tensor(g.op("Slice", x, *bounds), resized(x.shape, axis, len(range(start, end, step))))


@rule(1)
def first_row(g, x):
    require(x.rank > 2)
    axis = g.pick(*range(1, x.rank))
    return Tensor(
        g.op("Gather", x, g.constant(g.pick(0, -1), np.int64), axis=axis), x.shape[:axis] + x.shape[axis + 1 :]
    )


@rule(6)
def concat(g, x):
    axis = g.static_axis(x)
    parts = [x]
    for _ in range(g.pick(1, 1, 2, 3)):
        shape = resized(x.shape, axis, g.pick(0, 1, 3, 8))
        other = g.partner(lambda s: len(s) == x.rank and static(s[axis]) and resized(s, axis, x.shape[axis]) == x.shape)
        if not other and static(*shape[1:]) and g.chance(0.5):
            batch = g.op("Concat", g.op("Shape", x, end=1), g.ints(*shape[1:]), axis=0)
            other = Tensor(g.op("Expand", g.normal(1, *shape[1:]), batch), shape)
        parts.insert(g.pick(0, len(parts)), other or g.input(shape))
    return Tensor(g.op("Concat", *parts, axis=axis), resized(x.shape, axis, sum(part.shape[axis] for part in parts)))


@rule(2)
def pad(g, x):
    before, after = ([g.pick(0, 1, 2) if axis > g.pick(0, 1, 1, 1) else 0 for axis in range(x.rank)] for _ in range(2))
    sizes = zip(x.shape, before, after, strict=True)
    shape = tuple(n + a + b if static(n) else f"({n})+{a + b}" if a + b else n for n, a, b in sizes)
    return Tensor(g.op("Pad", x, g.ints(*before, *after), g.pick(0.0, 0.0, 0.5)), shape)


@rule(1)
def expand(g, x):
    require(1 in x.shape[1:])
    shape = resized(x.shape, x.shape.index(1, 1), g.pick(2, 5))
    return Tensor(g.op("Expand", x, g.ints(1, *(size if static(size) else 1 for size in shape[1:]))), shape)


@rule(2)
def upsample(g, x):
    require(x.rank == 4)
    y = g.op(
        "Resize", x, "", g.constant([1, 1, 2, 2]), coordinate_transformation_mode="asymmetric", nearest_mode="floor"
    )
    return Tensor(y, (*x.shape[:2], *(2 * n if static(n) else f"2*({n})" for n in x.shape[2:])))


@rule(1)
def gather(g, x):
    axis, count = g.static_axis(x), g.pick(1, 3, 8)
    indices = g.numbers.integers(-x.shape[axis], x.shape[axis], count)
    return Tensor(g.op("Gather", x, g.ints(*indices), axis=axis), resized(x.shape, axis, count))


@rule(1)
def scatter(g, x):
    axis = g.static_axis(x)
    order = g.numbers.permutation(x.shape[axis]).reshape(resized((1,) * x.rank, axis, -1))
    indices = g.op("Expand", g.constant(order, np.int64), g.op("Shape", x))
    updates = g.partner(lambda shape: shape == x.shape) or x
    return Tensor(g.op("ScatterElements", x, indices, updates, axis=axis, reduction=g.pick("none", "add")), x.shape)


# ---- Layers ----


def windowed(shape, size, stride, padding):
    require(all(not static(n) or n + 2 * padding >= size for n in shape))
    require(static(*shape) or size == 2 * padding + 1)
    return tuple(
        (n + 2 * padding - size) // stride + 1 if static(n) else n if stride == 1 else f"({n})/{stride}" for n in shape
    )


def convolve(g, x, filters, size=1, stride=1, padding=0, groups=1):
    require(x.rank in (3, 4, 5) and static(x.shape[1]))
    rank, depth = x.rank - 2, x.shape[1] // groups
    weights = g.normal(filters, depth, *[size] * rank, scale=(depth * size**rank) ** -0.5)
    bias = [g.normal(filters, scale=0.3)] if g.chance(0.7) else []
    y = g.op("Conv", x, weights, *bias, strides=[stride] * rank, pads=[padding] * 2 * rank, group=groups)
    return Tensor(y, (x.shape[0], filters, *windowed(x.shape[2:], size, stride, padding)))


@rule(12)
def conv(g, x):
    require(static(x.shape[1]))
    size, groups = g.pick(1, 1, 2, 3, 3), g.pick(1, 1, 1, x.shape[1], 2 - x.shape[1] % 2)
    filters = groups * (g.pick(1, 1, 2) if groups > 2 else g.pick(*CHANNELS))
    y = convolve(g, x, filters, size, g.pick(1, 1, 2), g.pick(0, size // 2, size // 2), groups)
    if g.chance(0.3):
        statistics = g.positive(filters), g.normal(filters), g.normal(filters, scale=0.3), g.positive(filters)
        y = Tensor(g.op("BatchNormalization", y, *statistics), y.shape)
    return y


@rule(3)
def transposed_conv(g, x):
    require(x.rank in (3, 4, 5) and static(x.shape[1]))
    rank, filters, stride = x.rank - 2, g.pick(*CHANNELS), g.pick(1, 2, 2, 3)
    before, after = g.pick(0, 1), g.pick(0, 1)
    size = stride + before + after
    weights = g.normal(x.shape[1], filters, *[size] * rank, scale=(x.shape[1] * (size / stride) ** rank) ** -0.5)
    y = g.op("ConvTranspose", x, weights, strides=[stride] * rank, pads=[before] * rank + [after] * rank)
    grown = (n if stride == 1 else stride * n if static(n) else f"{stride}*({n})" for n in x.shape[2:])
    return Tensor(y, (x.shape[0], filters, *grown))


@rule(2)
def upsampled_conv(g, x):
    size = g.pick(1, 2, 3, 3)
    return convolve(g, upsample(g, convolve(g, x, 16)), g.pick(*CHANNELS), size, 1, g.pick(0, size // 2, size // 2))


@rule(2)
def group_norm(g, x):
    require(x.rank > 2 and static(x.shape[1]))
    groups = g.pick(*(n for n in range(1, x.shape[1] + 1) if x.shape[1] % n == 0))
    flat = g.op("Reshape", x, g.ints(0, groups, -1))
    normed = g.op("InstanceNormalization", flat, g.constant([1] * groups), g.constant([0] * groups), epsilon=0.2)
    return with_constant(g, Tensor(g.op("Reshape", normed, g.op("Shape", x), allowzero=1), x.shape))


def roll(g, x, axis):
    shift = g.pick(*range(1, x.shape[axis]))
    parts = [g.op("Slice", x, *map(g.ints, (*ends, axis))) for ends in ((shift, x.shape[axis]), (0, shift))]
    return Tensor(g.op("Concat", *parts, axis=axis), x.shape)


@rule(2)
def shifted_windows(g, x):
    require(x.rank == 4 and static(*x.shape[1:]) and min(x.shape[1:3]) > 1)
    x = y = project(g, x, 8)
    if g.chance(0.6):
        y = Tensor(g.op("LayerNormalization", x, g.positive(8), g.normal(8), epsilon=0.2), x.shape)
    for axis in 1, 2:
        y = roll(g, y, axis) if g.chance(0.5) else y
    height, width = (g.pick(*(n for n in range(1, size + 1) if size % n == 0)) for size in x.shape[1:3])
    y = g.reshape(y, (x.shape[0], x.shape[1] // height, height, x.shape[2] // width, width, 8))
    y = g.reshape(g.transpose(y, 0, 1, 3, 2, 4, 5), x.shape)
    return Tensor(g.op("Add", y, x), x.shape) if g.chance(0.5) else y


@rule(1)
def gated_halves(g, x):
    width = g.pick(3, 8, 16)
    both = project(g, x, 2 * width)
    halves = [g.op("Slice", both, *map(g.ints, (start, start + width, -1))) for start in (0, width)]
    return Tensor(g.either_order("Mul", halves[0], g.op("Tanh", halves[1])), (*x.shape[:-1], width))


@rule(3)
def pool(g, x):
    require(x.rank in (3, 4))
    rank, size, stride = x.rank - 2, g.pick(2, 3), g.pick(1, 2)
    padding = g.pick(0, (size - 1) // 2)
    shape = (*x.shape[:2], *windowed(x.shape[2:], size, stride, padding))
    window = {"kernel_shape": [size] * rank, "strides": [stride] * rank, "pads": [padding] * 2 * rank}
    return Tensor(g.op(g.pick("MaxPool", "AveragePool"), x, **window), shape)


def project(g, x, width):
    require(static(x.shape[-1]))
    depth = x.shape[-1]
    if g.chance(0.3):
        weights = g.op("Transpose", g.normal(width, depth, scale=depth**-0.5))
    else:
        weights = g.normal(depth, width, scale=depth**-0.5)
    y = g.op("MatMul", x, weights)
    return Tensor(g.either_order("Add", y, g.normal(width, scale=0.3)) if g.chance(0.7) else y, (*x.shape[:-1], width))


@rule(7)
def linear(g, x):
    if x.rank > 2 and static(*x.shape[1:]) and g.chance(0.2):
        x = Tensor(g.op("Flatten", x), (x.shape[0], math.prod(x.shape[1:])))
    return project(g, x, g.pick(*CHANNELS))


@rule(2)
def siblings(g, x):
    layer, tail = g.pick(project, convolve), g.pick("Identity", "Relu")
    heads = [layer(g, x, g.pick(8, 16)) for _ in range(g.pick(2, 3))]
    g.pool.extend(layer(g, Tensor(g.op(tail, head), head.shape), 8) for head in heads)
    return Tensor(g.op("Sum", *g.pool[-len(heads) :]), g.pool[-1].shape)


@rule(2)
def residual(g, x):
    width = g.pick(8, 16)
    padding = g.pick(0, 1)
    branch = convolve(g, activation(g, convolve(g, x, 8)), width, 2 * padding + 1, 1, padding)
    return activation(g, Tensor(g.op("Add", branch, x if x.shape[1] == width else convolve(g, x, width)), branch.shape))


@rule(2)
def squeeze_excite(g, x):
    require(x.rank == 4)
    mean = Tensor(g.op("GlobalAveragePool", x), (*x.shape[:2], 1, 1))
    gate = g.op("Sigmoid", convolve(g, activation(g, convolve(g, mean, g.pick(2, 4, 8))), x.shape[1]))
    return convolve(g, Tensor(g.either_order("Mul", x, gate), x.shape), g.pick(*CHANNELS))


@rule(2)
def inverted_residual(g, x):
    require(x.rank == 4)
    width, size = g.pick(8, 24, 40), g.pick(3, 3, 5)
    wide = activation(g, convolve(g, convolve(g, x, g.pick(4, 8, 20)), width))
    y = activation(g, convolve(g, wide, width, size, g.pick(1, 2), size // 2, width))
    return squeeze_excite(g, y) if g.chance(0.5) else convolve(g, y, g.pick(*CHANNELS))


@rule(2)
def pooled_layers(g, x):
    """A stem, or the parts of a concat, and then a max-pool of stride 2."""
    require(x.rank == 4)
    size, stride = g.pick(1, 3), g.pick(1, 1, 2)
    if stride == 2:
        x, size = convolve(g, x, g.pick(1, 3, 4)), 3
    parts = [activation(g, convolve(g, x, g.pick(8, 24), size, stride, size // 2)) for _ in range(3 - stride)]
    joined = g.op("Concat", *parts, axis=1)
    window = 2 if static(*x.shape[2:]) and g.chance(0.8) else 3
    shape = (x.shape[0], sum(part.shape[1] for part in parts), *windowed(parts[0].shape[2:], window, 2, window - 2))
    return Tensor(g.op("MaxPool", joined, kernel_shape=[window] * 2, strides=[2, 2], pads=[window - 2] * 4), shape)


@rule(1)
def gram(g, x):
    require(x.rank > 2 and static(x.shape[-1]))
    other = g.transpose(x, *range(x.rank - 2), x.rank - 1, x.rank - 2)
    return Tensor(g.op("Div", g.op("MatMul", g.op("Tanh", x), other), x.shape[-1]), (*x.shape[:-1], x.shape[-2]))


@rule(3)
def reduce(g, x):
    axes = g.rng.sample(range(1, x.rank), g.pick(*range(1, x.rank)))
    keep = len(axes) == x.rank - 1 or g.chance(0.7)
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape) if keep or axis not in axes)
    return Tensor(g.op(g.pick("ReduceMean", "ReduceMax"), x, g.ints(*axes), keepdims=int(keep)), shape)


@rule(3)
def norm(g, x):
    axis, epsilon = g.static_axis(x, 2), 0.2
    if axis == x.rank - 1 and g.chance(0.4):
        return Tensor(
            g.op("LayerNormalization", x, g.positive(x.shape[-1]), g.normal(x.shape[-1]), epsilon=epsilon), x.shape
        )
    centred = g.op("Sub", x, g.op("ReduceMean", x, g.ints(axis))) if g.chance(0.7) else x
    square = g.op("Pow", centred, 2.0) if g.chance(0.5) else g.op("Mul", centred, centred)
    deviation = g.op("Sqrt", g.op("Add", g.op("ReduceMean", square, g.ints(axis)), epsilon))
    if g.chance(0.5):
        return Tensor(g.op("Div", centred, deviation), x.shape)
    return Tensor(g.either_order("Mul", centred, g.op("Reciprocal", deviation)), x.shape)


@rule(2)
def softmax(g, x):
    axis = g.pick(*range(1, x.rank))
    if g.chance(0.5):
        return Tensor(g.op("Softmax", x, axis=axis), x.shape)
    power = g.op("Exp", g.op("Sub", x, g.op("ReduceMax", x, g.ints(axis))))
    return Tensor(g.op("Div", power, g.op("ReduceSum", power, g.ints(axis))), x.shape)


def masked(g, scores, shape):
    """Hides or biases some keys. A whole row may be hidden, but only by a finite number."""
    noise = g.input(shape)
    kind = g.pick("bias", "add", "where")
    if kind == "bias":
        return g.either_order("Add", scores, noise)
    hidden = g.op("Less", noise, -0.5)
    if kind == "where":
        return g.op("Where", hidden, float(np.finfo(np.float32).min), scores)
    return g.op("Add", scores, g.op("Mul", g.op("Cast", hidden, to=TensorProto.FLOAT), -30.0))


@rule(8)
def attention(g, x):
    require(x.rank == 3)
    batch, length, heads, size = *x.shape[:2], g.pick(0, 1, 2, 3), g.pick(4, 8, 16, 32, 64)
    require(not static(length) or length <= 48)
    q, k, v = (project(g, x, max(heads, 1) * size) for _ in range(3))
    if heads:
        q, k, v = (g.transpose(g.reshape(t, (batch, length, heads, size)), 0, 2, 1, 3) for t in (q, k, v))
    k = g.transpose(k, *((0, 1, 3, 2) if heads else (0, 2, 1)))
    q, k = (g.op("Mul", t, size**-0.25) if g.chance(0.5) else t for t in (q, k))
    scores = g.op("MatMul", q, k)
    for _ in range(g.pick(0, 1, 2)):
        mask = (batch, *[1][:heads], g.pick(1, length), length)
        scores = g.op("Div", scores, 3.0) if g.chance(0.4) else masked(g, scores, mask)
    weights = g.op("Softmax", scores)
    if g.chance(0.3):
        weights = g.op("Where", g.op("IsNaN", weights), 0.0, weights)
    y = Tensor(g.op("MatMul", weights, v), v.shape)
    return g.reshape(g.transpose(y, 0, 2, 1, 3), (batch, length, heads * size)) if heads else y


# ---- Quantized layers ----
# Rounding is not continuous, so these start from an input, and their scales are powers of two: every sum is exact.

STEP = 2**-5


def requantized(g, x, zero_point):
    grid = STEP, g.constant(zero_point, zero_point.dtype)
    return Tensor(g.op("DequantizeLinear", g.op("QuantizeLinear", x, *grid), *grid), x.shape)


def quantized_layer(g, x, width, size=None, groups=None):
    size = size or g.pick(1, 1, 3)
    groups = groups or (width if x.rank == 4 and width == x.shape[1] and g.chance(0.5) else 1)
    shape, axis = ((width, x.shape[1] // groups, size, size), 0) if x.rank == 4 else ((x.shape[-1], width), 1)
    codes = g.constant(g.numbers.integers(-127, 128, shape), np.int8)
    largest = -round(math.log2(73 * (math.prod(shape) / width) ** 0.5))
    scales = 2.0 ** (largest - g.numbers.integers(0, 2, width if g.chance(0.6) else ()))
    weights = g.op("DequantizeLinear", codes, g.constant(scales), axis=axis)
    # Half a unit keeps the sums off the middle of two codes, where an algorithm such as Winograd's may go either way.
    bias = g.constant((g.numbers.integers(-3000, 3000, width) + 0.5) * scales * STEP)
    if x.rank == 4:
        return Tensor(g.op("Conv", x, weights, bias, pads=[size // 2] * 4, group=groups), resized(x.shape, 1, width))
    return Tensor(g.op("Add", g.op("MatMul", x, weights), bias), (*x.shape[:-1], width))


@rule(4)
def quantized(g, x):
    axis = 1 if x.rank == 4 else x.rank - 1
    require(static(x.shape[axis]))
    zero_point = g.pick(np.int8(0), np.int8(0), np.int8(-9), np.uint8(128), np.uint8(101))
    y = requantized(g, g.input(resized(x.shape, axis, g.pick(3, 16, 32, 40, 64))), zero_point)
    for _ in range(g.pick(0, 1, 1, 2)):
        z = quantized_layer(g, y, g.pick(y.shape[axis], 16, 24, 64))
        z = Tensor(g.op("Add", z, y), z.shape) if z.shape == y.shape else z
        y = requantized(g, Tensor(g.op(g.pick("Relu", "Identity"), z), z.shape), zero_point)
        if x.rank == 4 and g.chance(0.2):
            y = requantized(g, Tensor(g.op("MaxPool", y, kernel_shape=[3, 3], pads=[1] * 4), y.shape), zero_point)
    if x.rank == 4 and g.chance(0.3):  # an inverted residual
        width = g.pick(20, 48)
        for size, groups in (1, 1), (g.pick(3, 5), width):
            y = requantized(g, quantized_layer(g, y, width, size, groups), zero_point)
    y = quantized_layer(g, y, x.shape[axis])
    return Tensor(g.either_order("Add", x, requantized(g, y, zero_point) if g.chance(0.5) else y), x.shape)


# ---- Control flow ----


def same_shape_steps(g, x):
    g.pool.append(x)
    for _ in range(g.pick(1, 2, 3)):
        x = g.pick(activation, with_constant, with_tensor, softmax, branch if g.depth < 2 else activation)(g, x)
    return x


@rule(1)
def branch(g, x):
    condition = g.op("Less", g.op("Size", x), g.constant(g.pick(50, 300, 2000), np.int64))
    then, otherwise = (g.body(lambda: [untyped(same_shape_steps(g, x).name)]) for _ in range(2))
    return Tensor(g.op("If", condition, then_branch=then, else_branch=otherwise), x.shape)


@rule(1)
def loop(g, x):
    turn, go_on, carried = g.name(), g.name(), Tensor(g.name(), x.shape)
    turns = g.pick(0, 1, 3, 20)  # the last is too many to unroll

    def results():
        y = g.op("Tanh", same_shape_steps(g, carried))
        y = g.op("Add", g.op("Mul", y, 0.05), x) if turns > 3 else y  # so that errors die out
        return [helper.make_tensor_value_info(g.op("Identity", go_on), TensorProto.BOOL, []), untyped(y)]

    scalars = map(helper.make_tensor_value_info, (turn, go_on), (TensorProto.INT64, TensorProto.BOOL), ([], []))
    body = g.body(results, [*scalars, untyped(carried.name)])
    return Tensor(g.op("Loop", g.constant(turns, np.int64), g.constant(True, bool), x, body=body), x.shape)
