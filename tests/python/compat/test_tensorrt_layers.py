"""Each of TensorRT's layers against NumPy. A case makes outputs, and pairs each with what it must be."""

import math

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import stoker.tensorrt as trt
from memory import Buffer
from support import assert_close, random
from tensorrt_programs import Net

Op, Mode = trt.ElementWiseOperation, trt.SampleMode
CASES = {}
X = random(2, 4, 5, 6, seed=1)


def case(function):
    CASES[function.__name__] = function


def i32(*values):
    return np.array(values, np.int32)


def windows(x, size, stride=(1, 1), pre=(0, 0), post=(0, 0), dilation=(1, 1), fill=0):
    x = np.pad(x, [(0, 0), (0, 0), *zip(pre, post, strict=True)], constant_values=fill)
    spans = [(k - 1) * d + 1 for k, d in zip(size, dilation, strict=True)]
    return sliding_window_view(x, spans, (2, 3))[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]


def conv(x, w, groups=1, **window):
    parts = zip(np.split(x, groups, 1), np.split(w, groups), strict=True)
    return np.concatenate([np.einsum("nchwij,kcij->nkhw", windows(a, b.shape[2:], **window), b) for a, b in parts], 1)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def standardised(x, axes, epsilon=1e-5):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


@case
def convolution(net):
    x, w, b = net.input(X), random(6, 2, 3, 2), random(6)
    y = net.convolution_nd(
        x, 6, (3, 2), w, b, num_groups=2, stride_nd=(2, 1), pre_padding=(1, 0), post_padding=(0, 2), dilation_nd=(1, 2)
    )
    yield y, conv(X, w, 2, stride=(2, 1), pre=(1, 0), post=(0, 2), dilation=(1, 2)) + b[:, None, None]
    w = random(3, 4, 2, 2)
    yield (
        net.convolution(x, 3, (2, 2), w, padding=(5, 5), padding_mode=trt.PaddingMode.SAME_LOWER),
        conv(X, w, pre=(1, 1)),
    )
    yield (
        net.convolution_nd(x, 3, (2, 2), w, stride_nd=(2, 2), padding_mode=trt.PaddingMode.EXPLICIT_ROUND_UP),
        conv(X, w, stride=(2, 2), post=(1, 0)),
    )
    yield net.convolution_nd(x, 3, (2, 2), trt.Weights(), inputs={1: net.input(w)}), conv(X, w)


@case
def deconvolution(net):
    w, spread = random(4, 3, 3, 3), np.zeros((2, 4, 9, 11), np.float32)
    spread[:, :, ::2, ::2] = X
    flipped = np.concatenate([part.transpose(1, 0, 2, 3)[:, :, ::-1, ::-1] for part in np.split(w, 2)])
    yield (
        net.deconvolution_nd(net.input(X), 6, (3, 3), w, num_groups=2, stride_nd=(2, 2), padding_nd=(1, 0)),
        conv(spread, flipped, 2, pre=(1, 2), post=(1, 2)),
    )


@case
def pooling(net):
    x, padded = net.input(X), windows(X, (3, 3), pre=(1, 1), post=(1, 1), fill=np.nan)
    yield net.pooling_nd(x, trt.PoolingType.MAX, (2, 2)), windows(X, (2, 2), (2, 2)).max((4, 5))
    yield (
        net.pooling_nd(x, trt.PoolingType.MAX, (2, 2), padding_mode=trt.PaddingMode.EXPLICIT_ROUND_UP),
        windows(X, (2, 2), (2, 2), post=(1, 0), fill=-9).max((4, 5)),
    )
    window, mean = {"stride_nd": (1, 1), "padding_nd": (1, 1)}, np.nanmean(padded, (4, 5))
    yield net.pooling_nd(x, trt.PoolingType.AVERAGE, (3, 3), **window), mean
    yield (
        net.pooling_nd(x, trt.PoolingType.AVERAGE, (3, 3), average_count_excludes_padding=False, **window),
        np.nansum(padded, (4, 5)) / 9,
    )
    yield (
        net.pooling_nd(x, trt.PoolingType.MAX_AVERAGE_BLEND, (3, 3), blend_factor=0.25, **window),
        0.75 * np.nanmax(padded, (4, 5)) + 0.25 * mean,
    )


@case
def weights(net):
    x, w, b, a = net.input(X), random(3, 120), random(3), random(4, 5, 6)
    yield net.fully_connected(x, 3, w, b), (X.reshape(2, -1) @ w.T + b)[:, :, None, None]
    yield (
        net.scale(x, trt.ScaleMode.CHANNEL, a[:, 0, 0], a[:, 1, 1], np.ones(4, "f")),
        X * a[:, 1:2, 1:2] + a[:, :1, :1],
    )
    yield net.scale(x, trt.ScaleMode.UNIFORM, b[:1], None, np.float32([2])), (X + b[0]) ** 2
    yield net.scale(x, trt.ScaleMode.ELEMENTWISE, None, a), X * a
    yield net.scale_nd(x, trt.ScaleMode.CHANNEL, a[0, 0], None, None, 3), X + a[0, 0]
    yield net.parametric_relu(x, net.const(a[None, :, :1, :1])), np.where(X > 0, X, X * a[:, :1, :1])
    squares = sliding_window_view(np.pad(X**2, [(0, 0), (1, 1), (0, 0), (0, 0)]), 3, 1).sum(-1)
    yield net.lrn(x, 3, 0.5, 0.75, 2.0), X / (2 + 0.5 / 3 * squares) ** 0.75


@case
def activations(net):
    v, a, b = X[0, 0], 0.3, 1.2
    x, erf = net.input(v), np.vectorize(math.erf, otypes="f")
    expected = [np.maximum(v, 0), sigmoid(v), np.tanh(v), np.where(v > 0, v, a * v), np.where(v > 0, v, a * np.expm1(v)),
                b * np.where(v > 0, v, a * np.expm1(v)), v / (1 + abs(v)), a * np.log1p(np.exp(b * v)), v.clip(a, b), (a * v + b).clip(0, 1),
                a * np.tanh(b * v), np.where(v > a, v, 0), v / 2 * (1 + erf(v / 2**0.5)), v / 2 * (1 + np.tanh((2 / math.pi) ** 0.5 * (v + 0.044715 * v**3)))]  # fmt: skip
    for kind, result in zip(trt.ActivationType, expected, strict=True):
        yield net.activation(x, kind, alpha=a, beta=b), result


@case
def unary(net):
    v = np.float32([0.1, 0.5, 0.9])
    names = {"RECIP": "reciprocal", "NEG": "negative", "NOT": "logical_not"}
    for op in trt.UnaryOperation:
        given = v + 1 if op.name == "ACOSH" else v > 0.3 if op.name == "NOT" else v
        name = names.get(op.name, op.name.lower())
        function = (
            np.vectorize(math.erf, otypes="f")
            if name == "erf"
            else getattr(np, name, None) or getattr(np, "arc" + name[1:])
        )
        yield net.unary(net.input(given), op), function(given)


@case
def elementwise(net):
    a, b = abs(X[0, 0]) + 0.5, X[1, 0, :1]
    functions = [np.add, np.multiply, np.maximum, np.minimum, np.subtract, np.divide, np.power, np.floor_divide,
                 np.logical_and, np.logical_or, np.logical_xor, np.equal, np.greater, np.less]  # fmt: skip
    numbers, truths = (net.input(a), net.input(b)), (net.input(a > 1), net.input(b > 0))
    for op, function in zip(Op, functions, strict=True):
        logical = "logical" in function.__name__
        yield (
            net.elementwise(*(truths if logical else numbers), op),
            function(a > 1, b > 0) if logical else function(a, b),
        )
    p, q = i32(7, -7, 7, -7), i32(2, 2, -2, -2)
    yield net.elementwise(net.input(p), net.input(q), Op.FLOOR_DIV), p // q
    yield net.elementwise(net.input(p), net.input(q), Op.DIV), i32(3, -3, -3, 3)
    yield net.elementwise(numbers[0], net.const(b, np.float16), Op.SUM), a + b.astype(np.float16)
    yield net.select(truths[0], *numbers), np.where(a > 1, a, b)


@case
def casts(net):
    x = net.input(X * 3)
    yield net.cast(x, trt.int32), (X * 3).astype(np.int32)
    whole = net.identity(x)
    net.layer.set_output_type(0, trt.int32)
    yield net.cast(whole, trt.float32), np.trunc(X * 3)
    yield net.shape(x), np.array(X.shape)


@case
def along_axes(net):
    x = net.input(X)
    for op, function in zip(trt.ReduceOperation, (np.sum, np.prod, np.max, np.min, np.mean), strict=True):
        yield net.reduce(x, op, 0b0101, op.value % 2), function(X, (0, 2), keepdims=bool(op.value % 2))
    yield net.softmax(x), softmax(X, 1)
    yield net.softmax(x, axes=8), softmax(X, 3)
    yield (
        net.cumulative(x, net.const(2, np.int32), trt.CumulativeOperation.SUM, True, True),
        np.cumsum(X[:, :, ::-1], 2)[:, :, ::-1] - X,
    )
    yield net.topk(x, trt.TopKOperation.MIN, 2, 4), np.sort(X, 2)[:, :, :2]
    yield net.layer.get_output(1), np.argsort(X, 2)[:, :, :2].astype(np.int32)
    bounds = i32(2, 6, 1, 3, 4).reshape(1, 5, 1)
    yield (
        net.ragged_softmax(net.input(X[0, :1]), net.input(bounds)),
        softmax(np.where(np.arange(6) < bounds, X[0, :1], -np.inf), 2),
    )


@case
def normalization(net):
    x, s, b = net.input(X), random(1, 1, 1, 6), random(1, 4, 1, 1)
    yield net.normalization(x, net.const(s), net.const(-s), 8, epsilon=0.1), standardised(X, 3, 0.1) * s - s
    yield net.normalization(x, net.const(b), net.const(b), 12), standardised(X, (2, 3)) * b + b
    grouped = standardised(X.reshape(2, 2, -1), 2).reshape(X.shape)
    yield net.normalization(x, net.const(b), net.const(b[:, :2]), 12, num_groups=2), grouped * b + b[:, :2].repeat(2, 1)


@case
def products(net):
    a, b, v = random(2, 3, 4), random(1, 5, 4), random(2, 4)
    none, transpose, vector = trt.MatrixOperation
    yield net.matrix_multiply(net.input(a), none, net.const(b), transpose), a @ b.transpose(0, 2, 1)
    yield net.matrix_multiply(net.input(a), none, net.input(v), vector), np.einsum("nij,nj->ni", a, v)
    yield net.matrix_multiply(net.input(v), vector, net.input(a), transpose), np.einsum("nij,nj->ni", a, v)
    yield net.matrix_multiply(net.input(v), vector, net.input(v), vector), (v * v).sum(1)
    yield net.einsum([net.input(a), net.input(v)], "nij,nj->i"), np.einsum("nij,nj->i", a, v)


@case
def movement(net):
    x = net.input(X, (-1, 4, 5, 6))
    yield net.concatenation([x, x]), np.concatenate([X, X], 1)
    yield net.concatenation([x, x], axis=3), np.concatenate([X, X], 3)
    yield (
        net.shuffle(x, first_transpose=(0, 2, 1, 3), reshape_dims=(0, 0, -1), second_transpose=(2, 0, 1)),
        X.transpose(0, 2, 1, 3).reshape(2, 5, -1).transpose(2, 0, 1),
    )
    sizes = net.gather(net.shape(x), net.const([3, 2, 1, 0]), 0)
    yield net.shuffle(x, inputs={1: sizes}), X.reshape(6, 5, 4, 2)
    yield net.padding_nd(x, (1, -1), (0, 2)), np.pad(X[..., 1:], [(0, 0), (0, 0), (1, 0), (0, 2)])
    yield net.squeeze(net.unsqueeze(x, net.const([0, 2])), net.const([0])), X[:, None]
    yield net.const(2.5, np.float32), np.float32(2.5)


@case
def slices(net):
    v = X[0, 0]
    x, rows = net.input(v), np.arange(-3, 9)
    yield net.slice(x, (4, 1), (3, 2), (-2, 3)), v[4::-2, 1::3]
    yield net.slice(x, (2, 0), (3, 6), (0, 1)), v[[2, 2, 2]]
    for mode, name in ((Mode.WRAP, "wrap"), (Mode.CLAMP, "edge"), (Mode.REFLECT, "reflect"), (Mode.FILL, "constant")):
        yield net.slice(x, (-3, 0), (len(rows), 6), (1, 1), mode=mode), np.pad(v, [(3, 4), (0, 0)], name)
    yield (
        net.slice(x, (-1,), (8,), (1,), axes=(1,), mode=Mode.FILL, inputs={4: net.const(7, "f")}),
        np.pad(v, [(0, 0), (1, 1)], constant_values=7),
    )
    start, size, stride = (net.input(i32(*given)) for given in ((1, 5), (2, 3), (2, -2)))
    yield net.slice(x, (), (), (1, 1), inputs={1: net.const([1, 2]), 2: size}), v[1:3, 2:5]
    yield net.slice(x, (), (), (), inputs={1: start, 2: size, 3: stride}), v[1::2, 5::-2]


@case
def resize(net):
    x, half_pixel = net.input(X, (-1, 4, -1, 6)), trt.ResizeCoordinateTransformation.HALF_PIXEL
    yield net.resize(x, scales=[1, 1, 2, 1.5]), X.repeat(2, 2)[..., np.arange(9) * 2 // 3]

    def linear(positions):
        return np.apply_along_axis(lambda row: np.interp(positions, range(6), row), 3, X).astype("f")

    common = {"shape": (2, 4, 5, 10), "resize_mode": trt.ResizeMode.LINEAR}
    yield net.resize(x, **common), linear(np.arange(10) * 0.6)
    yield net.resize(x, align_corners=True, **common), linear(np.linspace(0, 5, 10))
    yield net.resize(x, coordinate_transformation=half_pixel, **common), linear((np.arange(10) + 0.5) * 0.6 - 0.5)
    grid = np.float32([[[[-1, -1], [1, 0], [3, 1]]]] * 2)
    yield (
        net.grid_sample(x, net.input(grid), align_corners=True, sample_mode=Mode.CLAMP),
        X[:, :, None, [0, 2, 4], [0, 5, 5]],
    )


@case
def fill(net):
    yield net.fill((4,), trt.FillOperation.LINSPACE, trt.int32, alpha=3, beta=-2), i32(3, 1, -1, -3)
    tensors = {0: net.input(i32(2, 3)), 1: net.const(1, "f"), 2: net.const([10, 0.5], "f")}
    yield net.fill((), trt.FillOperation.LINSPACE, inputs=tensors), np.float32([[1, 1.5, 2], [11, 11.5, 12]])


@case
def indexing(net):
    x, picks = net.input(X), i32(4, 0, 1, 1, 3, 2).reshape(2, 3)
    yield net.gather(x, net.input(picks), 2), X[:, :, picks]
    yield net.gather(x, net.input(picks), 2, num_elementwise_dims=1), np.stack([X[n][:, picks[n]] for n in range(2)])
    v = net.input(X[0, 0, :2])
    yield net.gather_v2(v, net.input(picks), trt.GatherMode.ELEMENT, axis=1), np.take_along_axis(X[0, 0, :2], picks, 1)
    yield net.gather_v2(x, net.input(i32(1, 3, 0, 2).reshape(2, 2)), trt.GatherMode.ND), X[[1, 0], [3, 2]]
    scattered = X[0, 0, :2].copy()
    np.put_along_axis(scattered, picks, 9, 1)
    yield (
        net.scatter(v, net.input(picks), net.const(np.full((2, 3), 9, "f")), trt.ScatterMode.ELEMENT, axis=1),
        scattered,
    )
    yield (
        net.scatter(v, net.input(i32(1)[None]), net.const(np.zeros((1, 6), "f")), trt.ScatterMode.ND),
        X[0, 0, :2] * np.float32([[1], [0]]),
    )
    yield (
        net.one_hot(net.input(picks), net.const([-1, 2], "f"), net.const(5, np.int32), 1),
        np.eye(5, dtype="f")[picks].transpose(0, 2, 1) * 3 - 1,
    )
    yield net.non_zero(net.input(picks > 1)), np.array(np.nonzero(picks > 1), np.int32)
    lengths, turned = i32(1, 2, 3, 4, 0), X.copy()
    for row, length in enumerate(lengths):
        turned[:, :length, row] = X[:, :length, row][:, ::-1]
    yield net.reverse_sequence(x, net.input(lengths), batch_axis=2, sequence_axis=1), turned


@case
def nms(net):
    boxes = np.float32([[[0, 0, 2, 2], [0, 0, 2, 1.9], [5, 5, 6, 6]]] * 2)
    scores = np.float32([[[0.9, 0.2], [0.8, 0.95], [0.5, 0.1]], [[0.1, 0.1], [0.1, 0.1], [0.4, 0.7]]])
    limits, rows = (
        {3: net.const(0.5, "f"), 4: net.const(0.3, "f")},
        i32([0, 1, 1], [0, 0, 0], [0, 0, 2], [1, 1, 2], [1, 0, 2]),
    )
    most = net.const(9, np.int32)
    yield net.nms(net.input(boxes), net.input(scores), most, inputs=limits), rows
    yield net.layer.get_output(1), np.int32(5)
    yield (
        net.nms(net.input(boxes[:, :, None].repeat(2, 2)), net.input(scores), most, inputs=limits, topk_box_limit=3),
        rows[[0, 1, 3, 4]],
    )


@case
def quantization(net):
    x, scales = net.input(X), np.float32([0.1, 0.2, 0.01, 0.5])
    for scale, axis, along in ((np.float32(0.05), -1, 0.05), (scales, 1, scales[:, None, None])):
        codes = net.quantize(x, net.const(scale), axis=axis)
        yield (
            net.dequantize(codes, net.const(scale), axis=axis),
            (np.round(X / along).clip(-128, 127) * along).astype("f"),
        )
    packed, blocks = np.uint8([0x21, 0xF3, 0x87, 0x10]), np.float32([[1, 2], [3, 4]])
    codes = net.constant((2, 4), trt.Weights(trt.int4, packed.ctypes.data, 8))
    net.kept = packed
    yield (
        net.dequantize(codes, net.const(blocks), trt.float32),
        np.float32([[1, 2, 3, -1], [7, -8, 0, 1]]) * blocks.repeat(2, 1),
    )
    exact, one = np.float32([[6, -3, 1, 0.5, 12, 2, -8, 0]]), net.const(1, "f")
    codes = net.dynamic_quantize(net.input(exact), 1, 4, trt.fp4, trt.fp8, inputs={1: one})
    yield net.dequantize(codes, net.dequantize(net.layer.get_output(1), one, trt.float32), trt.float32), exact


@case
def recurrent(net):
    v, gate = random(2, 3, 4), trt.RNNGateType
    kinds = {
        trt.RNNOperation.RELU: [gate.INPUT],
        trt.RNNOperation.LSTM: [gate.INPUT, gate.FORGET, gate.CELL, gate.OUTPUT],
        trt.RNNOperation.GRU: [gate.RESET, gate.UPDATE, gate.HIDDEN],
    }
    for op, gates in kinds.items():
        first, rows, last = random(2, 4, 2), v, []
        y = net.rnn_v2(net.input(v), 2, 2, 3, op, direction=trt.RNNDirection.BIDIRECTION, hidden_state=net.input(first))
        for index in range(4):
            w, r, b = (
                random(len(gates), 2, 4, seed=index),
                random(len(gates), 2, 2, seed=index),
                random(2, len(gates), 2),
            )
            for k, each in enumerate(gates):
                for is_w in (True, False):
                    net.layer.set_weights_for_gate(index, each, is_w, (w if is_w else r)[k])
                    net.layer.set_bias_for_gate(index, each, is_w, b[int(is_w), k])
            h, c, steps = first[:, index], 0, {}
            for t in range(3)[:: -1 if index % 2 else 1]:
                p, q = rows[:, t] @ w.transpose(0, 2, 1) + b[1, :, None], h @ r.transpose(0, 2, 1) + b[0, :, None]
                s = sigmoid(p + q)
                c = s[1] * c + s[0] * np.tanh(p[2] + q[2]) if len(gates) == 4 else 0
                steps[t] = h = (
                    np.maximum(p + q, 0)[0]
                    if len(gates) == 1
                    else s[3] * np.tanh(c)
                    if len(gates) == 4
                    else (1 - s[1]) * np.tanh(p[2] + s[0] * q[2]) + s[1] * h
                )
            last.append((h, np.stack([steps[t] for t in range(3)], 1)))
            rows = np.concatenate([last[-2][1], last[-1][1]], 2) if index % 2 else rows
        yield y, rows
        yield net.layer.get_output(1), np.stack([h for h, _ in last], 1)


@case
def loop_with_count(net):
    v, loop, count = X[0, 0], net.network.add_loop(), net.const(6, np.int32)
    loop.add_trip_limit(count, trt.TripLimit.COUNT)
    total = loop.add_recurrence(net.const(np.zeros(5, "f")))
    total.set_input(
        1, later := net.elementwise(total.get_output(0), loop.add_iterator(net.input(v), 1, True).get_output(0), Op.SUM)
    )
    assert later.shape == (5,)
    yield loop.add_loop_output(total.get_output(0), trt.LoopOutput.LAST_VALUE).get_output(0), v.sum(1)
    for kind, step in ((trt.LoopOutput.CONCATENATE, 1), (trt.LoopOutput.REVERSE, -1)):
        stack = loop.add_loop_output(later, kind, 1)
        stack.set_input(1, count)
        yield stack.get_output(0), v[:, ::-1].cumsum(1)[:, ::step]


@case
def conditional_in_a_while_loop(net):
    def constant(number):
        return net.const(number, np.int32)

    for start, steps in ((6, 8), (1, 0)):  # Collatz's
        loop, branch = net.network.add_loop(), net.network.add_if_conditional()
        number, count = loop.add_recurrence(net.input(np.array(start, np.int32))), loop.add_recurrence(constant(0))
        n = number.get_output(0)
        loop.add_trip_limit(net.elementwise(n, constant(1), Op.GREATER), trt.TripLimit.WHILE)
        half, inner = net.elementwise(n, constant(2), Op.DIV), branch.add_input(n).get_output(0)
        branch.set_condition(net.elementwise(net.elementwise(half, half, Op.SUM), n, Op.EQUAL))
        odd = net.elementwise(net.elementwise(inner, constant(3), Op.PROD), constant(1), Op.SUM)
        number.set_input(1, branch.add_output(half, odd).get_output(0))
        count.set_input(1, net.elementwise(count.get_output(0), constant(1), Op.SUM))
        yield loop.add_loop_output(count.get_output(0), trt.LoopOutput.LAST_VALUE).get_output(0), np.int32(steps)


@pytest.mark.parametrize("name", CASES)
def test_layer(device, name):
    net = Net(device)
    outputs, expected = zip(*CASES[name](net), strict=True)
    for index, (found, wanted) in enumerate(zip(net.run(*outputs), expected, strict=True)):
        assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape), index
        np.testing.assert_allclose(found, wanted, 1e-4, 1e-4, err_msg=str(index))


def test_random_fills(device):
    net = Net(device)
    uniform, normal = net.run(*(net.fill((4000,), op, alpha=2, beta=3) for op in list(trt.FillOperation)[1:]))
    assert 2 <= uniform.min() < 2.1 and 2.9 < uniform.max() <= 3
    assert abs(normal.mean() - 2) < 0.3 and abs(normal.std() - 3) < 0.3


def test_shape_inputs_fix_the_outputs_before_a_run(device):
    net = Net(device)
    sizes = net.input(i32(8, 30))
    y = net.shuffle(net.input(X), inputs={1: sizes})
    assert sizes.is_shape_tensor and y.shape == (-1, -1) and not y.is_shape_tensor
    assert_close(net.run(y)[0], X.reshape(8, 30), 0)
    assert net.foretold == [(8, 30)]


def test_an_assertion_fails_the_run_with_its_message(device):
    net = Net(device)
    x = net.input(X[0, 0, 0], (-1,))
    net.assertion(net.elementwise(net.shape(x), net.const([7]), Op.LESS), "at most six")
    engine = net.build(net.identity(x))
    assert_close(net.run(engine=engine)[0], X[0, 0, 0], 0)
    net.feeds["x0"] = random(7)
    with pytest.raises(AssertionError, match="at most six"):
        net.run(engine=engine)


def test_shapes_follow_setters_and_weights_are_read_at_the_build(device):
    net, w = Net(device), np.zeros((2, 4, 1, 1), "f")
    first = net.convolution_nd(net.input(X), 2, (1, 1), w)
    layer, y = net.layer, net.activation(first, trt.ActivationType.RELU)
    assert y.shape == (2, 2, 5, 6)
    layer.stride_nd = (2, 3)
    assert (y.shape, layer.stride_nd, layer.padding_nd, layer.type) == (
        (2, 2, 3, 2),
        (2, 3),
        (0, 0),
        trt.LayerType.CONVOLUTION,
    )
    w[:] = random(2, 4, 1, 1)
    assert_close(net.run(y)[0], np.maximum(conv(X, w, stride=(2, 3)), 0))


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda net, x: net.convolution_nd(x, 2, (3, 3), random(7)), "[Convolution]': its kernel has 7 values"),
        (lambda net, x: net.elementwise(x, net.const([1], "f"), Op.SUM), "have 4 and 1 dimensions"),
        (lambda net, x: net.slice(x, (0, 0, 0, -1), (1, 1, 1, 1), (1, 1, 1, 1)), "reaches from -1"),
        (lambda net, x: net.softmax(x, axes=3), "mask 0x3"),
        (lambda net, x: net.shuffle(x, reshape_dims=(7, -1)), "[Shuffle]"),
        (lambda net, x: net.convolution_nd(x, 2, (1, 1), random(8), num_groups=0), "num_groups is 0"),
        (
            lambda net, x: net.convolution_nd(net.shuffle(x, reshape_dims=(8, 5, 6)), 1, (1, 1), random(8)),
            "STOKER_TENSORRT_MAJOR",
        ),
    ],
)
def test_a_wrong_layer_fails_the_build_by_name(device, make, words):
    net = Net(device, flags=0)
    assert net.build(make(net, net.input(X))) is None
    assert words in net.logger.errors[-1] and "hint: " in net.logger.errors[-1]


def test_wrong_arguments_give_none(device):
    net = Net(device)
    assert net.network.add_shuffle(None) is None and "no tensor was given" in net.logger.errors.pop()
    assert net.network.add_identity(Net(device).input(X)) is None and "another network" in net.logger.errors.pop()
    assert net.input(X) and net.network.add_input("x0", trt.float32, ()) is None
    assert net.network.add_concatenation([]) is None and net.network.num_layers == 0


def test_implicit_batch(device, monkeypatch):
    monkeypatch.setenv("STOKER_TENSORRT_MAJOR", "8")
    net, w, c = Net(device, flags=0), random(3, 4, 1, 1), random(1, 5, 6)
    net.builder.max_batch_size = 3
    x = net.input(X[0])
    joined = net.concatenation(
        [net.scale(net.convolution(x, 3, (1, 1), w), trt.ScaleMode.CHANNEL, w[:, 0]), net.const(c)]
    )
    rows = net.softmax(net.shuffle(joined, reshape_dims=(0, -1), second_transpose=(1, 0)), axes=2)
    net.topk(rows, trt.TopKOperation.MAX, 2, 1)
    best = net.shuffle(net.slice(net.layer.get_output(1), (0, 0), (2, 1), (1, 1)), reshape_dims=(2,))
    engine = net.build(net.gather(rows, best, 0), net.shape(rows))
    assert joined.shape == (4, 5, 6) and engine.has_implicit_batch_dimension and trt.__version__ == "8.6.1"
    assert [engine.get_binding_shape(i) for i in range(3)] == [(4, 5, 6), (2, 4), (2,)]

    joined = np.concatenate([conv(X, w) + w[:, 0], np.stack([c, c])], 1)
    rows = softmax(joined.reshape(2, 4, -1).transpose(0, 2, 1), 2)
    buffers = [Buffer(array, device) for array in (X, np.zeros((2, 2, 4), "f"), np.zeros((2, 2), np.int32))]
    context = engine.create_execution_context()
    assert context.execute(2, buffers)
    assert_close(buffers[1].read(), np.stack([each[np.argsort(-each[:, 0])[:2]] for each in rows]))
    assert buffers[2].read().tolist() == [[30, 4]] * 2
    assert not context.execute(4, buffers) and "from 1 to 3" in net.logger.errors[-1]
