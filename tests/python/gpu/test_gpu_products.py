"""Convolutions and matmuls in the forms that take different paths through the GPU's kernels."""

import numpy as np
import pytest

from support import build, check, check_node, constant, kernel_names, parse, random

TOLERANCES = {"fp32": 1e-5, "tf32": 2e-3, "fp16": 3e-3, "bf16": 2e-2}


@pytest.fixture(params=TOLERANCES)
def precision(request, device):
    if device == "cpu" and request.param != "fp32":
        pytest.skip("the CPU computes in FP32")
    return request.param


@pytest.fixture
def compare(device, precision):
    return lambda model, *feeds: check(model, device, *feeds, precision=precision, tolerance=TOLERANCES[precision])


def declare(shape):
    return f"float[{','.join(map(str, shape))}]"


def unknown(rank):
    return declare("?" * rank)


# name: (input, weights, operator and attributes)
CONVOLUTIONS = {
    "pointwise": ((2, 64, 9, 9), (48, 64, 1, 1), "Conv"),
    "padded": ((1, 32, 15, 15), (64, 32, 3, 3), "Conv<pads=[1,1,1,1]>"),
    "ragged": ((2, 19, 9, 8), (21, 19, 3, 2), "Conv<pads=[2,0,1,1], strides=[2,1], dilations=[2,3]>"),
    "deep": ((1, 256, 4, 4), (16, 256, 3, 3), "Conv<pads=[1,1,1,1]>"),
    "large": ((2, 64, 16, 16), (128, 64, 3, 3), "Conv<pads=[1,1,1,1]>"),
    "few_channels": ((2, 3, 20, 20), (16, 3, 5, 5), "Conv<pads=[2,2,2,2], strides=[2,2]>"),
    "small_groups": ((1, 32, 7, 7), (32, 4, 3, 3), "Conv<group=8, pads=[1,1,1,1]>"),
    "ragged_groups": ((1, 54, 6, 6), (30, 18, 3, 3), "Conv<group=3>"),
    "volume": ((1, 8, 5, 6, 4), (12, 8, 3, 3, 2), "Conv<pads=[1,1,0,1,1,0]>"),
    "transposed": ((2, 16, 5, 6), (16, 24, 4, 4), "ConvTranspose<strides=[2,2], pads=[1,1,1,1]>"),
    "transposed_ragged": (
        (1, 12, 5, 4),
        (12, 5, 3, 2),
        "ConvTranspose<group=2, strides=[3,1], dilations=[2,2], pads=[4,1,0,0], output_padding=[1,0]>",
    ),
}


@pytest.mark.parametrize("case", CONVOLUTIONS)
@pytest.mark.smoke("sm_80", case="ragged", precision="fp16")
@pytest.mark.smoke("sm_80", case="ragged_groups", precision="fp16")
@pytest.mark.smoke("sm_80", case="transposed_ragged", precision="tf32")
@pytest.mark.smoke("sm_75", case="deep", precision="fp16")
@pytest.mark.smoke("sm_75", case="few_channels", precision="fp16")
def test_convolution(compare, case):
    shape, filters, operator = CONVOLUTIONS[case]
    body = f"a = Relu(x)  b = {operator}(a, w)  y = Abs(b)"
    compare(
        parse(f"({declare(shape)} x) => ({unknown(len(shape))} y) {{ {body} }}", w=random(*filters)),
        {"x": random(*shape)},
    )


def test_residual_block_of_any_size(compare):
    model = parse(
        """(float[N,24,H,W] x) => (float[?,?,?,?] y) {
            a = Conv(x, u, b)  r = Relu(a)  c = Conv<pads=[1,1,1,1]>(r, v, b)  s = Add(c, r)  y = Conv<strides=[2,2]>(s, w)
        }""",
        u=random(40, 24, 1, 1),
        v=random(40, 40, 3, 3) / 8,
        w=random(10, 40, 1, 1),
        b=random(40),
    )
    compare(model, {"x": random(1, 24, 5, 7)}, {"x": random(3, 24, 9, 4)})


def test_transposed_convolution_of_any_size(compare):
    model = parse(
        "(float[N,8,H,W] x) => (float[?,?,?,?] y) { y = ConvTranspose<strides=[2,3], pads=[1,0,0,1]>(x, w, b) }",
        w=random(8, 6, 3, 2),
        b=random(6),
    )
    compare(model, {"x": random(2, 8, 3, 4)}, {"x": random(1, 8, 1, 7)})


def test_constant_left_factor_shared_by_a_batch_that_may_be_empty(compare, device, precision):
    model = parse("(float[B,2,20,N] x) => (float[?,?,?,?] y) { y = MatMul(w, x) }", w=random(2, 9, 20))
    compare(model, {"x": random(3, 2, 20, 11)})
    # Some releases of ONNX Runtime refuse this one.
    assert build(model, device, precision=precision).run({"x": random(0, 2, 20, 5)})["y"].shape == (0, 2, 9, 5)


@pytest.mark.smoke("sm_80", precision="bf16")
def test_gated_input(compare):
    model = parse(
        """(float[3,16,5,5] x, float[3,200,1,1] gate) => (float[?,?,?,?] y) {
            a = Conv(x, u)  g = Sigmoid(gate)  b = Mul(a, g)  y = Conv(b, v)
        }""",
        u=random(200, 16, 1, 1),
        v=random(24, 200, 1, 1),
    )
    compare(model, {"x": random(3, 16, 5, 5), "gate": random(3, 200, 1, 1)})


def test_weights_that_are_inputs(compare):
    model = parse("(float[1,20,6,6] x, float[12,10,3,3] w) => (float[?,?,?,?] y) { y = Conv<group=2>(x, w) }")
    compare(model, {"x": random(1, 20, 6, 6), "w": random(12, 10, 3, 3)})


@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 2048, 10), (3, 4100, 32), (70, 100, 67), (256, 256, 256)])
@pytest.mark.smoke("sm_80", depth=4100, precision="fp32")
def test_linear_layer(compare, rows, depth, columns):
    model = parse(
        f"(float[{rows},{depth}] x) => (float[?,?] y) {{ h = Gemm(x, w, b)  y = Relu(h) }}",
        w=random(depth, columns),
        b=random(columns),
    )
    compare(model, {"x": random(rows, depth)})


@pytest.mark.parametrize(("left", "right"), [("0,1,2", "0,1,2"), ("0,2,1", "0,2,1")])
def test_batched_matmul_of_any_size_in_either_order(compare, left, right):
    model = parse(f"""(float[B,?,?] a, float[B,?,?] b) => (float[?,?,?] y) {{
        p = Transpose<perm=[{left}]>(a)  q = Transpose<perm=[{right}]>(b)  y = MatMul(p, q)
    }}""")

    def feed(batch, rows, depth, columns):
        a = random(batch, rows, depth).transpose([int(axis) for axis in left.split(",")])
        b = random(batch, depth, columns).transpose([int(axis) for axis in right.split(",")])
        return {"a": np.ascontiguousarray(a), "b": np.ascontiguousarray(b)}

    compare(model, feed(3, 37, 21, 45), feed(1, 64, 200, 8))


@pytest.mark.parametrize("transposed", [0, 1])
@pytest.mark.smoke("sm_75")
def test_half_operands_in_either_order(device, transposed):
    a, b = ((72, 40), (56, 72)) if transposed else ((40, 72), (72, 56))
    model = parse(
        f"(float16[{a[0]},{a[1]}] a, float16[{b[0]},{b[1]}] b) => (float16[40,56] y)"
        f"{{ y = Gemm<transA={transposed}, transB={transposed}>(a, b) }}"
    )
    check(model, device, {"a": random(*a, dtype=np.float16), "b": random(*b, dtype=np.float16)}, tolerance=2e-3)


@pytest.mark.parametrize("case", ["gated convolution", "transposed halves"])
def test_every_portable_tiling_agrees_with_the_general_kernel(device, monkeypatch, case):
    if device == "cpu":
        pytest.skip("tilings are the GPU's")
    monkeypatch.setenv("STOKER_CUDA_FAMILY", "portable")
    if case == "gated convolution":
        text = """(float[2,520,3,3] x, float[2,520,1,1] g) => (float[?,?,?,?] y) {
            a = MaxPool<kernel_shape=[1,2]>(x)  b = Mul(a, g)  y = Conv(b, w)
        }"""
        model, inputs = parse(text, w=random(24, 520, 1, 1)), {"x": random(2, 520, 3, 3), "g": random(2, 520, 1, 1)}
    else:
        model = parse("(float16[264,24] a, float16[264,40] b) => (float16[24,40] y) { y = Gemm<transA=1>(a, b) }")
        inputs = {"a": random(264, 24, dtype=np.float16), "b": random(264, 40, dtype=np.float16)}
    messages = []
    check(model, device, inputs, tolerance=3e-3, precision="fp16", effort=3, log=lambda _, text: messages.append(text))
    assert not [message for message in messages if "wrong result" in message]
    assert sum("mma " in message or "async " in message for message in messages) > 8


@pytest.mark.parametrize(
    ("left", "rows", "depth", "columns", "constant"),
    [
        ("uint8", 250, 160, 250, True),
        ("int8", 2, 9000, 17, True),
        ("uint8", 33, 70, 48, False),
        ("int8", 70, 64, 9, False),
    ],
)
def test_integer_matmul_is_exact(device, left, rows, depth, columns, constant):
    a, b = (
        random(rows, depth, dtype=left, low=-128, high=256),
        random(depth, columns, dtype=np.int8, low=-128, high=128),
    )
    given, weights = ("", {"b": b}) if constant else (f", int8[{depth},{columns}] b", {})
    model = parse(f"({left}[{rows},{depth}] a{given}) => (int32[?,?] y) {{ y = MatMulInteger(a, b) }}", **weights)
    engine = build(model, device)
    found = engine.run({"a": a} if constant else {"a": a, "b": b})["y"]
    np.testing.assert_array_equal(found, a.astype(np.int32) @ b.astype(np.int32))
    if device == "cuda":
        assert any(name.startswith(("wgmma", "tma", "async", "mma")) for name in kernel_names(engine))


@pytest.mark.parametrize(
    ("op", "shapes"), [("MatMulInteger", [(2, 9, 32), (32, 24)]), ("ConvInteger", [(1, 16, 6, 5), (16, 16, 3, 3)])]
)
def test_unsigned_weights_reach_the_tensor_cores(device, op, shapes):
    x, weights = (random(*shape, dtype=np.uint8, high=256) for shape in shapes)
    more = {"pads": [1, 0, 1, 2]} if op == "ConvInteger" else {}
    engine = check_node(op, device, x, constant(weights), constant(3, "u1"), constant(100, "u1"), **more)
    assert device == "cpu" or any("mma" in name for name in kernel_names(engine))
