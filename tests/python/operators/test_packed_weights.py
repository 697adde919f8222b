"""Weights of a few bits: right results, and they stay packed."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import stoker
from support import assert_close, build, check, make_model, node, random


def codes(*shape):
    return random(*shape, dtype=np.uint8, low=0, high=256)


def contrib(op, inputs, outputs="y", **attributes):
    return node(op, inputs, outputs, domain="com.microsoft", **attributes)


def ops(engine):
    return [kernel["op"] for kernel in engine.inspect()["plans"][0]["schedules"][0]["kernels"]]


def narrow(name, kind, shape):
    low, high = {TensorProto.INT4: (-8, 8), TensorProto.UINT4: (0, 16), TensorProto.INT8: (-128, 128)}[kind]
    return helper.make_tensor(name, kind, shape, random(*shape, dtype=np.int32, low=low, high=high).ravel().tolist())


@pytest.mark.parametrize(
    ("bits", "depth", "zeros"), [(4, 64, None), (4, 40, "packed"), (4, 48, "floats"), (2, 48, "packed"), (8, 32, None)]
)
def test_matmul_n_bits(device, bits, depth, zeros):
    blocks = -(-depth // 16)
    weights = {"w": codes(19, blocks, 2 * bits), "s": random(19, blocks)}
    if zeros:
        weights["z"] = codes(19, -(-blocks * bits // 8)) if zeros == "packed" else random(19, blocks)
    layer = contrib("MatMulNBits", ["x", *weights], K=depth, N=19, bits=bits, block_size=16)
    model = make_model([layer], {"x": (np.float32, ["b", "t", depth])}, "y", weights)
    engine = check(model, device, {"x": random(1, 1, depth)}, {"x": random(2, 19, depth)})
    assert "packed_matmul" in ops(engine)


def test_prepacked_weights_are_refused():
    layer = contrib("MatMulNBits", "x w s", K=16, N=1, bits=4, block_size=16, weight_prepacked=1)
    with pytest.raises(stoker.Error, match="prepacked"):
        build(make_model([layer], {"x": random(1, 16)}, "y", {"w": codes(1, 1, 8), "s": random(1)}), "cpu")


def test_packed_siblings_merge(device):
    nodes = [contrib("MatMulNBits", f"x w{n} s{n}", f"h{n}", K=32, N=8, bits=4, block_size=16) for n in "ab"]
    nodes += [node("Transpose", "hb", "t", perm=[0, 2, 1]), node("MatMul", "ha t", "y")]
    weights = {f"w{n}": codes(8, 2, 8) for n in "ab"} | {f"s{n}": random(8, 2) for n in "ab"}
    x = {"x": random(2, 3, 32)}
    assert (
        ops(check(make_model(nodes, x, {"y": (np.float32, [2, 3, 3])}, weights), device, x)).count("packed_matmul") == 1
    )


@pytest.mark.parametrize(("kind", "depth", "packed"), [(0, 32, True), (1, 24, True), (1, 7, False)])
def test_matmul_bnb4(device, kind, depth, packed):
    weights = {"w": codes((5 * depth + 1) // 2), "s": random(-(-5 * depth // 16))}
    x = {"x": random(3, depth)}
    model = make_model([contrib("MatMulBnb4", "x w s", K=depth, N=5, block_size=16, quant_type=kind)], x, "y", weights)
    assert ("packed_matmul" in ops(check(model, device, x))) == packed


@pytest.mark.parametrize("kind", [TensorProto.INT4, TensorProto.UINT4, TensorProto.INT8])
@pytest.mark.parametrize(("axis", "zeros"), [(0, True), (1, False)])
def test_blocked_dequantize_stays_packed(device, kind, axis, zeros):
    shape, blocks = ([32, 6], [2, 6]) if axis == 0 else ([6, 32], [6, 2])
    nodes = [
        node("DequantizeLinear", "w s z" if zeros else "w s", "d", axis=axis, block_size=16),
        node("Gemm", "x d", "y", transB=axis),
    ]
    x = {"x": random(3, 32)}
    model = make_model(nodes, x, {"y": (np.float32, [3, 6])}, {"s": random(*blocks)})
    model.graph.initializer.extend([narrow("w", kind, shape), narrow("z", kind, blocks)][: 1 + zeros])
    assert ops(check(model, device, x)) == ["packed_matmul"]


@pytest.mark.parametrize(("bits", "zeros"), [(4, False), (4, True), (8, True)])
def test_gather_of_packed_bytes(device, bits, zeros):
    weights = {"w": codes(9, 48 * bits // 8), "s": random(9, 3)} | ({"z": codes(9, -(-3 * bits // 8))} if zeros else {})
    layer = contrib("GatherBlockQuantized", ["w", "i", *list(weights)[1:]], bits=bits, block_size=16)
    model = make_model([layer], {"i": (np.int64, ["b", "t"])}, {"y": (np.float32, ["b", "t", 48])}, weights)
    engine = check(model, device, {"i": np.array([[0, 8], [-1, 3]])})
    assert_close(engine.run({"i": np.array([[9]])}), {"y": np.zeros((1, 1, 48), np.float32)})


@pytest.mark.parametrize(("gather_axis", "quantize_axis"), [(0, 1), (0, 0), (1, 0)])
@pytest.mark.parametrize("kind", [TensorProto.INT4, TensorProto.UINT4])
def test_gather_of_typed_codes(device, kind, gather_axis, quantize_axis):
    blocks = [2 if axis == quantize_axis else 20 for axis in range(2)]
    layer = contrib(
        "GatherBlockQuantized", "w i s z", block_size=16, gather_axis=gather_axis, quantize_axis=quantize_axis
    )
    indices = {"i": np.array([19, 0, 17], np.int32)}
    model = make_model([layer], indices, {"y": (np.float32, None)}, {"s": random(*blocks)})
    model.graph.initializer.extend([narrow("w", kind, [20, 20]), narrow("z", kind, blocks)])
    check(model, device, indices)
