"""The kernels of a decoder: products of a few rows with what is fused into them, and packed weights for many."""

import numpy as np
import pytest

from selection import smoke
from support import assert_close, build, kernel_names, make_model, node, random

BFLOAT16 = pytest.importorskip("ml_dtypes").bfloat16
TOLERANCE = {np.float32: 2e-3, np.float16: 4e-3, BFLOAT16: 3e-2}


@pytest.fixture(autouse=True)
def needs_gpu(device):
    if device == "cpu":
        pytest.skip("needs a GPU or the simulator")


def layer(name, x, depth, columns, dtype, bits=0, block=32, zeros=False):
    """A node from `x` to `name`, its constants, and the weights that they stand for."""
    if not bits:
        weights = (random(depth, columns) / np.sqrt(depth)).astype(dtype)
        return node("MatMul", [x, f"{name}_w"], name), {f"{name}_w": weights}, weights.astype(np.float64)
    codes = random(columns, depth // block, block, dtype=np.uint8, high=2**bits)
    scales = ((1 + random(columns, depth // block, 1) / 8) / 2**bits / np.sqrt(depth / 8)).astype(dtype)
    centres = (random(*scales.shape) + 2 ** (bits - 1)).astype(dtype) if zeros else np.array(2 ** (bits - 1))
    packed = sum(codes[..., i :: 8 // bits] << bits * i for i in range(8 // bits)).astype(np.uint8)
    constants = {f"{name}_w": packed, f"{name}_s": scales[..., 0]} | ({f"{name}_z": centres[..., 0]} if zeros else {})
    attributes = {"K": depth, "N": columns, "bits": bits, "block_size": block, "domain": "com.microsoft"}
    weights = ((codes - centres.astype(np.float64)) * scales.astype(np.float64)).reshape(columns, depth).T
    return node("MatMulNBits", [x, *constants], name, **attributes), constants, weights


def check_rows(device, nodes, constants, dtype, depth, counts, expected):
    model = make_model(nodes, {"x": (dtype, ["rows", depth])}, {"y": (dtype, None)}, constants, opset=23)
    engine = build(model, device, precision="tf32", shapes={"x": [(counts[0], depth)] * 2 + [(counts[0] + 1, depth)]})
    for rows in counts:
        x = random(rows, depth).astype(dtype)
        assert_close(engine.run({"x": x})["y"], expected(x.astype(np.float64)).astype(dtype), TOLERANCE[dtype])
    return set(kernel_names(engine))


FORMATS = [
    smoke("sm_90", np.float16, {"bits": 4}),
    (np.float16, {"bits": 4, "block": 16, "zeros": True}),
    (np.float16, {"bits": 8, "block": 64}),
    (np.float16, {"bits": 2, "block": 64}),
    (np.float32, {"bits": 4, "zeros": True}),
    (BFLOAT16, {"bits": 4}),
]


@pytest.mark.parametrize(("dtype", "packing"), [*FORMATS, (np.float16, {}), (np.float32, {})])
def test_a_norm_and_a_gate_join_the_products_of_a_few_rows(device, dtype, packing):
    depth, columns = 320, 24 if packing else 216
    gate, gate_constants, gate_weights = layer("gate", "normed", depth, columns, dtype, **packing)
    up, up_constants, up_weights = layer("up", "normed", depth, columns, dtype, **packing)
    gain = (1 + random(depth) / 4).astype(dtype)
    nodes = [node("RMSNormalization", "x gain", "normed"), gate, node("Relu", "gate", "open"), up]

    def expected(x):
        x = x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-5) * gain.astype(np.float64)
        return np.maximum(x @ gate_weights, 0) * (x @ up_weights)

    constants = gate_constants | up_constants | {"gain": gain}
    names = check_rows(device, [*nodes, node("Mul", "open up", "y")], constants, dtype, depth, [1, 3, 18], expected)
    assert names == {"norm + gated matvec" + (f", {packing['bits']} bits" if packing else "")}


def test_a_layer_norm_that_is_read_again_is_also_stored(device):
    product, constants, weights = layer("first", "normed", 256, 256, np.float16)
    second, more, later_weights = layer("second", "first", 256, 256, np.float16)
    nodes = [node("LayerNormalization", "x gain", "normed"), product, second, node("Add", "second normed", "y")]

    def expected(x):
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
        return x @ weights @ later_weights + x

    constants |= more | {"gain": np.ones(256, np.float16)}
    assert check_rows(device, nodes, constants, np.float16, 256, [1, 6], expected) == {"norm + matvec", "matvec"}


@pytest.mark.parametrize(
    ("depth", "columns", "packing"), [(4160, 72, {}), (4160, 16, {"bits": 4}), (16448, 8, {})], ids=str
)
def test_rows_too_long_for_one_block(device, depth, columns, packing):
    product, constants, weights = layer("y", "x", depth, columns, np.float16, **packing)
    (name,) = check_rows(device, [product], constants, np.float16, depth, [9], lambda x: x @ weights)
    assert name.startswith("matvec")


@pytest.mark.parametrize(("dtype", "packing"), FORMATS)
def test_packed_weights_for_many_rows(device, dtype, packing):
    product, constants, weights = layer("y", "x", 192, 264, dtype, **packing)
    (name,) = check_rows(device, [product], constants, dtype, 192, [130, 20], lambda x: x @ weights)
    assert name.endswith(f"{packing['bits']} bits")
