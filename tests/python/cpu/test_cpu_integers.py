"""The CPU's 8-bit kernels, with every instruction set that this processor has. Their results must be exact."""

import ctypes
import math
import mmap

import numpy as np
import pytest

from nets import STEP, QuantizedNet
from support import THREADS, assert_close, build, check, kernel_names, make_model, node, random, reference

pytestmark = pytest.mark.usefixtures("isa")
SIGNS = [("uint8", "int8"), ("int8", "int8"), ("int8", "uint8"), ("uint8", "uint8")]


def integer_kernels(engine):
    return [name for name in kernel_names(engine) if name.startswith(("int8", "int16"))]


def codes(*shape, dtype):
    return random(*shape, dtype=np.uint8, high=256).view(dtype)


def extremes(*shape, dtype):
    limits = np.iinfo(dtype)
    return np.where(random(*shape) > 0, limits.min, limits.max).astype(dtype)


def activations(*shape, dtype):
    """Codes that are all outliers, codes with none, and codes with a few, about several centres."""
    limits = np.iinfo(dtype)
    yield from (codes(*shape, dtype=dtype), extremes(*shape, dtype=dtype))
    for centre in (limits.min, limits.min + 100, limits.max):
        yield np.full(shape, centre, dtype)
        yield np.clip(np.rint(centre + 35 * random(*shape)), limits.min, limits.max).astype(dtype)


def convolve(x, w, pads=None, strides=None, dilations=None, group=1):
    """The oracle, since ONNX Runtime's own integer kernels saturate on AVX2."""
    rank = x.ndim - 2
    pads, strides, dilations = pads or [0] * 2 * rank, strides or [1] * rank, dilations or [1] * rank
    x = np.pad(x.astype(float), [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)])
    extents = [(size - 1) * step + 1 for size, step in zip(w.shape[2:], dilations, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(x, extents, range(2, x.ndim))
    windows = windows[(..., *(slice(None, None, step) for step in strides + dilations))]
    axes = [1, *range(x.ndim, windows.ndim)], range(1, w.ndim)
    parts = zip(np.split(windows, group, 1), np.split(w.astype(float), group), strict=True)
    return np.moveaxis(np.concatenate([np.tensordot(*part, axes) for part in parts], -1), -1, 1).astype(np.int32)


@pytest.mark.parametrize("left, right", SIGNS)
@pytest.mark.parametrize("depth, columns", [(1, 1), (21, 40), (64, 64), (2101, 150)])
def test_matmul(left, right, depth, columns):
    w = np.where(np.arange(columns) % 2, codes(depth, columns, dtype=right), extremes(depth, columns, dtype=right))
    model = make_model([node("MatMulInteger", "x w", "y")], {"x": (left, ["M", depth])}, "y", {"w": w})
    engine = build(model, "cpu", **THREADS)
    assert integer_kernels(engine)
    for x in [*activations(15, depth, dtype=left), *(codes(m, depth, dtype=left) for m in (0, 1, 2, 3, 10, 230))]:
        np.testing.assert_array_equal(engine.run({"x": x})["y"], (x.astype(float) @ w.astype(float)).astype(np.int32))


def test_every_pair_of_activations_meets_the_extreme_weights():
    pairs = np.stack(np.meshgrid(np.arange(256), np.arange(256)), -1).reshape(-1, 2)
    w = np.tile(np.int8([[127, -128, 127, -128], [127, -128, -128, 127]]), (32, 1))
    engine = build(make_model([node("MatMulInteger", "x w", "y")], {"x": ("uint8", [4096, 64])}, "y", {"w": w}), "cpu")
    for others in (0, 128, 255):  # which set the centre
        x = np.full((len(pairs), 2, 2), others, np.uint8)
        x[:, 1] = pairs
        x = x.reshape(-1, 64)
        np.testing.assert_array_equal(engine.run({"x": x})["y"], x.astype(np.int32) @ w.astype(np.int32))


def test_a_sum_wraps_as_int32_does():
    x, w = np.full((2, 70_000), 255, np.uint8), np.full((70_000, 3), -128, np.int8)
    engine = build(make_model([node("MatMulInteger", "x w", "y")], {"x": x}, "y", {"w": w}), "cpu")
    np.testing.assert_array_equal(engine.run({"x": x})["y"], (x.astype(np.int64) @ w).astype(np.int32))


@pytest.mark.parametrize("zeros", [(), (83,)])
def test_zero_points_of_weights_are_taken_off_in_the_epilogue(zeros):
    inputs = {"x": codes(3, 11, 40, dtype="uint8"), "p": np.array(77, np.uint8)}
    weights = {"w": codes(40, 83, dtype="int8"), "q": codes(83, dtype="int8") if zeros else np.array(-5, np.int8)}
    nodes = [node("MatMulInteger", "x w p q", "sums"), node("Cast", "sums", "y", to=1)]
    engine = build(make_model(nodes, inputs, "y", weights), "cpu", **THREADS)
    assert kernel_names(engine)[-1] in integer_kernels(engine)
    expected = (inputs["x"] - 77.0) @ (weights["w"] - weights["q"].astype(float))
    np.testing.assert_array_equal(engine.run(inputs)["y"], expected)


def test_operands_that_are_not_matrices():
    x = codes(2, 20, 9, 8, dtype="uint8")
    weights = {"w": codes(8, 17, dtype="int8"), "v": codes(17, 8, 2, 3, dtype="int8")}
    nodes = [
        node("Transpose", "x", "t", perm=[0, 2, 1, 3]),
        node("MatMulInteger", "t w", "y"),
        node("Transpose", "x", "u", perm=[0, 3, 2, 1]),
        node("ConvInteger", "u v", "z", pads=[1] * 4),
    ]
    y, z = (
        x.transpose(0, 2, 1, 3).astype(np.int32) @ weights["w"],
        convolve(x.transpose(0, 3, 2, 1), weights["v"], [1] * 4),
    )
    assert_close(build(make_model(nodes, {"x": x}, "y z", weights), "cpu", **THREADS).run({"x": x}), {"y": y, "z": z})


@pytest.mark.parametrize("left, right", SIGNS[:3])
@pytest.mark.parametrize(
    "x, w, attributes",
    [
        ((2, 3, 37, 41), (20, 3, 7, 7), {"strides": [2, 2], "pads": [3] * 4}),
        ((1, 1, 2, 2), (9, 1, 5, 5), {"pads": [2] * 4}),
        ((2, 20, 7, 9), (40, 10, 3, 3), {"group": 2, "pads": [1] * 4}),
        ((2, 20, 7, 9), (40, 1, 3, 3), {"group": 20, "pads": [1] * 4}),
        ((1, 21, 7, 9), (70, 21, 3, 2), {"dilations": [2, 3], "pads": [4, 0, 1, 5]}),
        ((3, 48, 9, 9), (200, 48, 1, 1), {"strides": [2, 2]}),
        ((1, 48, 9, 9), (48, 16, 1, 1), {"group": 3}),
        ((1, 40, 300), (12, 40, 5), {"pads": [4, 8]}),
        ((2, 5, 6, 7, 8), (9, 5, 2, 3, 2), {"pads": [1, 0, 1, 0, 2, 1], "strides": [1, 2, 1]}),
    ],
)
def test_convolutions(left, right, x, w, attributes):
    x, weights = codes(*x, dtype=left), {"w": codes(*w, dtype=right), "zero": np.array(9, left)}
    engine = build(
        make_model([node("ConvInteger", "x w zero", "y", **attributes)], {"x": x}, "y", weights), "cpu", **THREADS
    )
    assert bool(integer_kernels(engine)) == (w[0] >= 16 * attributes.get("group", 0))
    np.testing.assert_array_equal(engine.run({"x": x})["y"], convolve(x - 9.0, weights["w"], **attributes))


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("channels, size, as_floats", [(1, 5, True), (2, 11, True), (29, 3, False)])
def test_small_groups_are_exact_at_the_largest_sums(precision, channels, size, as_floats):
    x, w = codes(1, 16 * channels, 12, 12, dtype="uint8"), codes(16, channels, size, size, dtype="uint8")
    x[:, : 2 * channels], w[0], w[1] = 255, 255, 0
    weights = {"w": w, "q": np.array([0, 255, *range(14)], np.uint8)}
    inputs, attributes = {"x": x, "p": np.array(0, np.uint8)}, {"group": 16, "pads": [1] * 4}
    model = make_model([node("ConvInteger", "x w p q", "y", **attributes)], inputs, "y", weights)
    engine = build(model, "cpu", precision=precision, **THREADS)
    assert bool(integer_kernels(engine)) != as_floats
    for zero in (0, 200):
        expected = convolve(x - float(zero), w - weights["q"].reshape(-1, 1, 1, 1).astype(float), **attributes)
        np.testing.assert_array_equal(engine.run(inputs | {"p": np.array(zero, np.uint8)})["y"], expected)


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize(
    "x, filters, pads, kernel",
    [
        ((2, 99, 30, 27), 150, [1] * 4, "F(4,3)"),
        ((1, 1827, 14, 12), 32, [0, 2, 0, 0], "F(4,3)"),
        ((1, 256, 2, 150), 128, [1] * 4, "F(2,3)"),
    ],
)
def test_winograd_is_exact(isa, dtype, x, filters, pads, kernel):
    w = extremes(filters, x[1], 3, 3, dtype="int8")
    w[0], w[1], w[2:9] = -128, 127, codes(7, x[1], 3, 3, dtype="int8")
    model = make_model([node("ConvInteger", "x w", "y", pads=pads)], {"x": (dtype, x)}, "y", {"w": w})
    engine = build(model, "cpu", **THREADS)
    if isa in ("baseline", "avx2"):  # the faster sets wait for the weights sooner, and may choose otherwise
        assert f"int16 winograd {kernel}" in kernel_names(engine)
    limits = np.iinfo(dtype)
    # The signs of the transform's largest row, which give its largest values.
    signs = np.resize([1, 1, -1, -1], max(x[2:]) + 1)[1:]
    worst = np.where(np.outer(signs[: x[2]], signs[: x[3]]) > 0, limits.max, limits.min)
    for image in (extremes(*x, dtype=dtype), np.full(x, limits.max if limits.min == 0 else limits.min), worst):
        image = np.broadcast_to(image, x).astype(dtype)
        np.testing.assert_array_equal(engine.run({"x": image})["y"], convolve(image, w, pads))


def check_net(net, outputs=None, tolerance=0):
    model = make_model(net.nodes, {"x": (np.float32, net.shape)}, outputs or net.nodes[-1].output, net.weights)
    return check(model, "cpu", {"x": random(*net.shape) * 2}, tolerance=tolerance, **THREADS)


@pytest.mark.parametrize("zero", [np.uint8(0), np.uint8(77), np.int8(0), np.int8(-5)])
@pytest.mark.parametrize("channels, size", [(8, 1), (45, 3), (150, 9)])
def test_residual_blocks(zero, channels, size):
    net = QuantizedNet(2, 3, 2 * size, 2 * size + 1)
    x = net.requantize(net.coded_conv(net.requantize("x", zero), 3, channels, 3), zero)
    x = net.requantize(net.add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4), zero)
    for window in (1, 3):
        branch = net.requantize(net.coded_conv(x, channels, channels, window), np.uint8(120), STEP * 2)
        x = net.requantize(net.add("Relu", net.add("Add", branch, x)), zero)
    net.add("MaxPool", x, kernel_shape=[1, 2])
    assert len(integer_kernels(check_net(net))) == 3


@pytest.mark.parametrize("activation", ["Relu", "LeakyRelu", "HardSwish", "Gelu", "Tanh"])
def test_an_epilogue_that_stores_floats_and_codes(activation):
    net = QuantizedNet(2, 13, 70)
    y = net.add(activation, net.add("MatMul", net.requantize("x", np.uint8(3)), net.coded_weights(70, 70, axis=1)))
    net.add("QuantizeLinear", net.add("Div", net.add("Add", y, "x"), random(70)), np.float32(4096), np.int8(-7))
    check_net(net, [y, *net.nodes[-1].output], tolerance=1e-6)


@pytest.mark.parametrize("zero", [np.uint8(9), np.int8(9)])
def test_infinities_saturate_and_nan_is_code_zero(zero):
    net = QuantizedNet(4, 40)
    y = net.add("Add", net.add("MatMul", net.requantize("x", zero), net.coded_weights(40, 40, axis=1)), "r")
    quantized = net.add("QuantizeLinear", y, STEP, zero)
    real = net.add("DequantizeLinear", quantized, STEP, zero)
    inputs = {"x": random(4, 40), "r": np.resize(np.float32([np.inf, -np.inf, np.nan, 1e20]), (4, 40))}
    found = build(make_model(net.nodes, inputs, [quantized, real], net.weights), "cpu").run(inputs)
    limits = np.iinfo(zero.dtype)
    expected = np.resize(np.array([limits.max, limits.min, 0, limits.max], zero.dtype), (4, 40))
    assert_close(found, {quantized: expected, real: (expected.astype(np.float32) - 9) * STEP}, 0)


@pytest.mark.parametrize("right", ["int8", "uint8"])
@pytest.mark.parametrize("rows, depth, columns", [(1, 8, 9), (50, 1700, 70)])
def test_dynamic_quantization(right, rows, depth, columns):
    nodes = [
        node("DynamicQuantizeLinear", "x", "q scale zero"),
        node("MatMulInteger", "q w zero w_zero", "p"),
        node("Cast", "p", "f", to=1),
        node("Mul", "scale w_scales", "scales"),
        node("Mul", "f scales", "m"),
        node("Add", "m b", "y"),
    ]
    x, w = random(2, rows, depth) + 1, codes(depth, columns, dtype=right)
    weights = {"w": w, "w_zero": codes(columns, dtype=right), "w_scales": random(columns), "b": random(columns)}
    model = make_model(nodes, {"x": x}, "q scale zero y", weights)
    expected = reference(model, {"x": x})
    sums = (expected["q"].astype(float) - expected["zero"]) @ (w.astype(float) - weights["w_zero"])
    expected["y"] = (sums * expected["scale"] * weights["w_scales"] + weights["b"]).astype(np.float32)
    engine = build(model, "cpu", **THREADS)
    assert integer_kernels(engine)
    assert_close(engine.run({"x": x}), expected, 1e-6)


def test_a_norm_and_a_map_that_quantize():
    net = QuantizedNet(3, 5, 77)
    normal = net.add("LayerNormalization", "x", random(77), random(77))
    first = net.add("QuantizeLinear", normal, STEP, np.int8(-3))
    second = net.add("QuantizeLinear", net.add("Mul", random(3, 1, 77), "x"), STEP, np.uint8(100))
    check_net(net, [normal, first, second], tolerance=1e-6)


@pytest.mark.parametrize(
    "op, x, w, attributes",
    [
        ("MatMulInteger", (7, 21), (21, 9), {}),
        ("ConvInteger", (1, 9, 9, 3), (9, 3, 3, 3), {"pads": [1] * 4}),
        ("ConvInteger", (1, 30, 30, 41), (99, 41, 3, 3), {}),
        ("MaxPool", (1, 5, 5, 21), None, {"kernel_shape": [2, 2]}),
    ],
)
def test_nothing_is_read_beyond_the_input(op, x, w, attributes):
    count, page = math.prod(x), mmap.PAGESIZE
    end = -(-count // page) * page
    memory = np.frombuffer(mmap.mmap(-1, end + page), np.uint8)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + end), ctypes.c_size_t(page), 0) == 0
    guarded = memory[end - count : end].reshape(x)
    guarded[:] = codes(*x, dtype="uint8")
    nodes = [
        node("Transpose", "x", "t", perm=[0, 3, 1, 2] if len(x) == 4 else [0, 1]),
        node(op, "t w" if w else "t", "y", **attributes),
    ]
    engine = build(make_model(nodes, {"x": guarded}, "y", {"w": codes(*w, dtype="int8")} if w else {}), "cpu")
    assert_close(engine.run({"x": guarded}), engine.run({"x": guarded.copy()}))


@pytest.mark.parametrize("activations", [np.uint8, np.int8])
@pytest.mark.parametrize("dtype, low, high", [(np.int8, -64, 64), (np.uint8, 0, 128)])
@pytest.mark.parametrize("spoiled", [None, 0, 199])
def test_weights_of_seven_bits_cannot_saturate(activations, dtype, low, high, spoiled):
    limits = np.iinfo(activations)
    x = np.where(random(30, 67) > 0, limits.min, limits.max).astype(activations)
    w = np.where(random(67, 200) > 0, low, high).astype(dtype)
    if spoiled is not None:
        w[:, spoiled] = high + 1
    engine = build(make_model([node("MatMulInteger", "x w", "y")], {"x": x}, "y", {"w": w}), "cpu", **THREADS)
    np.testing.assert_array_equal(engine.run({"x": x})["y"], x.astype(np.int32) @ w.astype(np.int32))
