"""The operators that ONNX Runtime's optimizer and quantizer write, against ONNX Runtime."""

import numpy as np
import pytest

from support import assert_close, build, make_model, node, random, reference


def run_both(op, device, arguments, outputs, attributes):
    """The first argument is an input, and the others are weights."""
    names = ["" if argument is None else f"x{i}" for i, argument in enumerate(arguments)]
    weights = {name: argument for name, argument in zip(names[1:], arguments[1:], strict=True) if name}
    results = outputs.split(",")
    attributes = {"domain": "com.microsoft"} | attributes
    feed = {"x0": arguments[0]}
    model = make_model([node(op, names, results, **attributes)], feed, [name for name in results if name], weights)
    return build(model, device).run(feed), reference(model, feed)


def case(op, *arguments, outputs="y", **attributes):
    return pytest.param(op, arguments, outputs, attributes, id=op)


def u8(*shape):
    return random(*shape, dtype=np.uint8, low=0, high=256)


def i8(*shape):
    return random(*shape, dtype=np.int8, low=-60, high=60)


def ids(high, *shape):
    return random(*shape, dtype=np.int32, low=0, high=high)


def scales(*shape):
    return np.abs(random(*shape)) / 50 + np.float32(0.01)


def quantized(*shape):
    return u8(*shape), *U8


U8 = np.float32(0.043), np.uint8(120)
X = random(2, 3, 16)
PADDING = np.int32([[1, 1, 1], [1, 1, 0]])
ANGLES = random(12, 8)
TABLES = np.cos(ANGLES), np.sin(ANGLES)
PROJECTION = random(16, 48) / 4, random(48)
HEADS = {"num_heads": 4, "kv_num_heads": 2}

FLOAT_CASES = [
    case("Gelu", X),
    case("BiasGelu", X, random(16)),
    case("FastGelu", X, random(16)),
    case("QuickGelu", X, alpha=1.3),
    case("FusedConv", random(1, 2, 5, 5), random(3, 2, 3, 3), random(3), random(1, 3, 3, 3), activation="Relu"),
    case("FusedConv", random(1, 2, 5, 5), random(3, 2, 1, 1), activation="Clip", activation_params=[0.0, 1.0]),
    case("FusedGemm", random(2, 4), random(3, 4), random(3), transB=1, activation="LeakyRelu", activation_alpha=0.2),
    case("FusedMatMul", random(2, 4, 3), random(2, 5, 4), transA=1, transB=1, alpha=0.5),
    case("FusedMatMul", random(3, 2, 4), random(4, 2, 5), transBatchA=1, transBatchB=1),
    case("SkipLayerNormalization", X, random(2, 3, 16), random(16), random(16), random(16), outputs="y,,,sum"),
    case("SkipSimplifiedLayerNormalization", X, random(2, 3, 16), random(16), epsilon=1e-5),
    case("SimplifiedLayerNormalization", X, random(16), domain=""),
    case("EmbedLayerNormalization", ids(9, 2, 3), ids(2, 2, 3), random(9, 8), random(5, 8), random(2, 8), random(8),
         random(8), PADDING, outputs="y,lengths"),
    case("Attention", X, *PROJECTION, PADDING, num_heads=2),
    case("Attention", X, *PROJECTION, np.int32([3, 2]), None, random(1, 2, 3, 3), num_heads=2, scale=0.2),
    case("Attention", X, *PROJECTION, np.int32([3, 2, 1, 0]), num_heads=2, qkv_hidden_sizes=[12, 12, 24]),
    case("Attention", X, *PROJECTION, None, random(2, 2, 2, 4, 8), outputs="y,present", num_heads=2, unidirectional=1),
    case("MultiHeadAttention", X, random(2, 3, 16), random(2, 3, 8), random(40), PADDING, num_heads=2),
    case("MultiHeadAttention", X, random(2, 2, 5, 8), random(2, 2, 5, 8), num_heads=2),
    case("MultiHeadAttention", X, -X, X * 2, None, None, None, random(2, 2, 4, 8), random(2, 2, 4, 8),
         outputs="y,keys,values", num_heads=2, unidirectional=1),
    case("RotaryEmbedding", random(2, 3, 32), np.int64([4]), *TABLES),
    case("RotaryEmbedding", random(2, 2, 3, 16), np.int64([[0, 1, 2], [5, 7, 9]]), *TABLES, interleaved=1),
    case("GroupQueryAttention", random(2, 5, 128), None, None, None, None, np.int32([4, 4]), np.int32(5), *TABLES,
         outputs="y,keys,values", do_rotary=1, local_window_size=2, **HEADS),
    case("GroupQueryAttention", random(2, 1, 64), random(2, 1, 32), random(2, 1, 32), random(2, 2, 6, 16),
         random(2, 2, 6, 16), np.int32([6, 3]), np.int32(7), *TABLES, outputs="y,keys,values", do_rotary=1,
         softcap=2.0, **HEADS),
    case("DequantizeLinear", *quantized(2, 3)),
    case("DynamicQuantizeMatMul", X, i8(16, 4), scales(4), np.zeros(4, np.int8), random(4)),
    case("MatMulIntegerToFloat", u8(2, 3, 16), i8(16, 4), U8[0], scales(4), U8[1], None, random(4)),
    case("QGemm", *quantized(3, 8), i8(4, 8), scales(4), np.zeros(4, np.int8), ids(99, 4), transB=1, alpha=0.5),
    case("QAttention", u8(2, 3, 16), i8(16, 48), random(48), U8[0], np.float32(0.003), PADDING, U8[1], num_heads=2),
    case("MatMulNBits", random(2, 40), u8(5, 3, 8), scales(15), u8(10), K=40, N=5, bits=4, block_size=16),
    case("MatMulNBits", random(2, 32), u8(5, 2, 8), scales(10), None, None, random(5), K=32, N=5, bits=4, block_size=16),
]  # fmt: skip

INTEGER_CASES = [
    case("QuantizeLinear", X, *U8),
    case("QLinearAdd", *quantized(2, 8), *quantized(8), np.float32(0.07), U8[1]),
    case("QLinearMul", *quantized(2, 8), *quantized(2, 8), np.float32(0.2), U8[1]),
    case("QLinearSigmoid", *quantized(2, 8), np.float32(1 / 256), np.uint8(0)),
    case("QLinearLeakyRelu", *quantized(2, 8), *U8, alpha=0.3),
    case("QLinearAveragePool", *quantized(1, 2, 5, 5), *U8, kernel_shape=[3, 3], pads=[1, 1, 1, 1]),
    case("QLinearGlobalAveragePool", *quantized(1, 3, 3, 4), *U8, channels_last=1),
    case("QLinearSoftmax", *quantized(2, 3, 4), np.float32(1 / 256), np.uint8(0), axis=1, opset=13),
    case("QLinearConcat", np.array(0.06, np.float32), U8[1], *quantized(2, 3), *quantized(2, 4), axis=1),
    case("QLinearWhere", random(2, 4, dtype=bool), *quantized(2, 4), *quantized(4), np.float32(0.06), U8[1]),
    case("QLinearConv", *quantized(1, 4, 4, 2), i8(3, 2, 3, 3), np.float32(0.004), np.int8(0), *U8, channels_last=1),
    case("QGemm", *quantized(3, 8), i8(8, 4), np.float32(0.004), np.int8(0), None, *U8),
    case("NhwcMaxPool", u8(1, 4, 4, 3), kernel_shape=[2, 2]),
]


@pytest.mark.parametrize(("op", "arguments", "outputs", "attributes"), FLOAT_CASES)
def test_float_results(device, op, arguments, outputs, attributes):
    assert_close(*run_both(op, device, arguments, outputs, attributes))


@pytest.mark.parametrize(("op", "arguments", "outputs", "attributes"), INTEGER_CASES)
def test_quantized_results_are_within_one_step(device, op, arguments, outputs, attributes):
    found, expected = (results["y"] for results in run_both(op, device, arguments, outputs, attributes))
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    assert np.abs(found.astype(int) - expected).max() <= 1


@pytest.mark.parametrize("directions, columns, more", [(1, [20], {}), (2, [], {}), (2, [20], {"clip": 9.0})])
def test_a_quantized_lstm(device, directions, columns, more):
    """ONNX Runtime also rounds the state to 8 bits, which bounds how close the two can be."""
    factors = [
        each for _ in "wr" for each in (scales(directions, *columns) / 3, np.zeros((directions, *columns), np.int8))
    ]
    arguments = [random(4, 2, 3), i8(directions, 3, 20), i8(directions, 5, 20), *[None] * 5, *factors]
    attributes = {"hidden_size": 5, "direction": "bidirectional" if directions == 2 else "forward", **more}
    assert_close(*run_both("DynamicQuantizeLSTM", device, arguments, "y,h,c", attributes), tolerance=3e-2)


def test_operators_that_onnx_runtime_has_only_for_gpus(device):
    def run(op, *arguments, **attributes):
        feed = {f"x{i}": argument for i, argument in enumerate(arguments)}
        model = make_model([node(op, list(feed), "y", domain="com.microsoft", **attributes)], feed, "y")
        return build(model, device).run(feed)["y"]

    bias, image, weights = random(16), random(2, 3, 3, 4), random(5, 1, 1, 4)
    assert_close(run("BiasAdd", X, bias, -X), X + bias - X)
    assert_close(run("BiasSplitGelu", X, bias), (X + bias)[..., :8] * run("Gelu", (X + bias)[..., 8:]))
    assert_close(run("NhwcConv", image, weights), image @ weights[:, 0, 0].T)
    groups = image.reshape(2, 9, 2, 2)
    normal = ((groups - groups.mean((1, 3), keepdims=True)) / groups.std((1, 3), keepdims=True)).reshape(image.shape)
    y = normal * bias[:4] + bias[4:8]
    assert_close(
        run("GroupNorm", image, bias[:4], bias[4:8], groups=2, activation=1, epsilon=0.0), y / (1 + np.exp(-y))
    )
