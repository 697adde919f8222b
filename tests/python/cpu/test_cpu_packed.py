"""The CPU's products with weights of a few bits, with every instruction set that changes their kernels."""

import numpy as np
import pytest

from support import THREADS, assert_close, build, check, kernel_names, make_model, node, random

pytestmark = [
    pytest.mark.usefixtures("isa"),
    pytest.mark.parametrize(
        "isa", ["baseline", "avx2", "avx2_vnni", "avx512", "avx512_vnni", "neon_dot"], indirect=True
    ),
]


def pack(codes, bits):
    fields = 8 // bits
    codes = np.pad(codes, [(0, 0), (0, -codes.shape[1] % fields)])
    return (codes.reshape(len(codes), -1, fields) << np.arange(0, 8, bits)).sum(2).astype(np.uint8)


def layer(bits, block, zeros, depth, columns, level):
    """A model of one product and a bias, with the weights that it stands for, and that bias."""
    blocks = depth // block
    codes = random(columns, depth, dtype=np.uint8, high=1 << bits)
    codes[0], codes[-1] = 0, (1 << bits) - 1
    weights = {"w": pack(codes, bits).reshape(columns, blocks, -1), "s": random(columns, blocks)}
    points = np.full((columns, blocks), 1 << bits - 1)
    if zeros == "packed":
        points = random(columns, blocks, dtype=np.uint8, high=1 << bits)
        weights["z"] = pack(points, bits)
    elif zeros == "float":
        weights["z"] = points = random(columns, blocks) + 2
    real = (codes.reshape(columns, blocks, block) - points[..., None].astype(float)) * weights["s"][..., None]
    sizes = {"K": depth, "N": columns, "bits": bits, "block_size": block, "accuracy_level": level}
    nodes = [node("MatMulNBits", ["x", *weights], "p", domain="com.microsoft", **sizes), node("Add", "p b", "y")]
    weights["b"] = random(columns)
    model = make_model(nodes, {"x": ("float32", ["M", depth])}, {"y": ("float32", ["M", columns])}, weights)
    return model, real.reshape(columns, depth).T, weights["b"]


@pytest.mark.parametrize("level", [0, 4])
@pytest.mark.parametrize(
    "bits, block, zeros, depth, columns",
    [(4, 32, None, 576, 150), (4, 16, "packed", 48, 7), (4, 512, "float", 1024, 33)]
    + [(8, 32, "packed", 288, 70), (8, 128, None, 256, 9), (2, 64, "packed", 320, 70)],
)
def test_products(bits, block, zeros, depth, columns, level):
    model, weights, bias = layer(bits, block, zeros, depth, columns, level)
    engine = build(model, "cpu", **THREADS)
    assert "packed matmul" in kernel_names(engine)
    for rows in (0, 1, 2, 3, 7, 10, 110):
        # Bytes hold these exactly, since any 16 of them have one of the largest. The first row meets the limits.
        x = random(rows, depth, dtype=np.int32, low=-127, high=128)
        x[:, ::16], x[:1] = -127, 127
        x = (x * random(rows, 1)).astype(np.float32)
        assert_close(engine.run({"x": x})["y"], (x @ weights + bias).astype(np.float32), 1e-5)


@pytest.mark.parametrize("level", [0, 4])
def test_a_row_spoils_no_other(level):
    model, weights, bias = layer(4, 32, None, 128, 40, level)
    x = random(7, 128)
    x[0, 5], x[1, 70], x[2], x[3, :32], x[4, :32] = np.nan, np.inf, 0, 1e-40, 1e9
    found = build(model, "cpu").run({"x": x})["y"]
    assert not np.isfinite(found[:2]).any()
    for row in range(2, 7):
        assert_close(found[row], (x[row] @ weights + bias).astype(np.float32), 3e-2 if level else 1e-5)


@pytest.mark.parametrize("codebook", [0, 1])
def test_codebooks(codebook):
    sizes = {"K": 320, "N": 37, "block_size": 64, "quant_type": codebook}
    weights = {"w": random(37 * 160, dtype=np.uint8, high=256), "s": random(37 * 5)}
    nodes = [node("MatMulBnb4", "x w s", "y", domain="com.microsoft", **sizes)]
    model = make_model(nodes, {"x": ("float32", ["M", 320])}, {"y": ("float32", ["M", 37])}, weights)
    assert "packed matmul" in kernel_names(check(model, "cpu", {"x": random(1, 320)}, {"x": random(9, 320)}))
