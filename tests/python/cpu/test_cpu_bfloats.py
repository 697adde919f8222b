"""The CPU's BF16 kernels, on the real instructions where this processor has them, and always on their stand-ins."""

import ml_dtypes
import numpy as np
import pytest

from support import THREADS, assert_close, build, kernel_names, make_model, node, parse, random, reference

pytestmark = [
    pytest.mark.usefixtures("isa"),
    pytest.mark.parametrize("isa", ["avx512_bf16", "amx", "emulated_bf16", "emulated_amx"], indirect=True),
]


def rounded(*shape):
    """Floats that BF16 holds, so that only the order of the sums differs from FP32's."""
    return random(*shape).astype(ml_dtypes.bfloat16).astype(np.float32)


def check_bfloats(model, *feeds, tolerance=1e-5, **options):
    engine = build(model, "cpu", precision="bf16", **THREADS, **options)
    for inputs in feeds:
        assert_close(engine.run(inputs), reference(model, inputs), tolerance)
    return kernel_names(engine)


def bfloat_kernels(names):
    return [name for name in names if name.startswith("bf16")]


@pytest.mark.parametrize("depth, columns", [(25, 1), (64, 64), (1101, 133)])
def test_matmul(depth, columns):
    model = parse(
        f"(float[M,{depth}] x, float[M,{columns}] r) => (float[M,{columns}] y)"
        "{ p = MatMul(x, w)  q = Add(p, b)  s = Add(q, r)  y = Relu(s) }",
        w=rounded(depth, columns),
        b=random(columns),
    )
    feeds = [{"x": rounded(m, depth), "r": random(m, columns)} for m in (0, 1, 16, 17, 33, 290)]
    assert bfloat_kernels(check_bfloats(model, *feeds))


@pytest.mark.parametrize(
    "x, w, attributes",
    [
        ((2, 3, 37, 41), (20, 3, 7, 7), {"strides": [2, 2], "pads": [3] * 4}),
        ((1, 3, 33, 50), (40, 3, 16, 16), {"strides": [16, 16]}),
        ((1, 2, 2, 2), (9, 2, 5, 5), {"pads": [2] * 4}),
        ((2, 40, 7, 9), (70, 40, 3, 2), {"pads": [1, 0, 1, 1]}),
        ((2, 33, 21, 24), (33, 33, 3, 3), {"strides": [2, 2], "pads": [1] * 4}),
        ((1, 20, 17, 30), (40, 20, 5, 3), {"strides": [3, 1], "dilations": [1, 2], "pads": [0, 9, 4, 0]}),
        ((1, 21, 7, 9), (70, 21, 3, 2), {"dilations": [2, 3], "strides": [2, 2], "pads": [4, 0, 1, 5]}),
        ((2, 48, 7, 9), (34, 24, 3, 3), {"group": 2, "pads": [1] * 4}),
        ((3, 48, 9, 9), (200, 48, 1, 1), {"strides": [2, 2]}),
        ((3, 48, 9, 9), (20, 48, 1, 1), {}),
        ((1, 48, 3, 3), (20, 48, 1, 1), {"pads": [0, 0, 2, 1]}),
        ((1, 40, 9000), (12, 40, 5), {"pads": [4, 8]}),
    ],
)
def test_convolutions_are_right_and_keep_a_nan_to_its_windows(x, w, attributes):
    x = rounded(*x)
    spoilt = x.copy()
    spoilt[0, -1].flat[x[0, 0].size // 3] = np.nan
    model = make_model([node("Conv", "x w", "y", **attributes)], {"x": x}, "y", {"w": rounded(*w)})
    assert bfloat_kernels(check_bfloats(model, {"x": spoilt}, {"x": x}))


def test_tensors_between_layers_are_stored_narrow(isa):
    model = parse(
        """(float[N,3,H,W] x) => (float[N,45,A,B] y) {
        s = Conv<strides=[2,2]>(x, stem)  p = MaxPool<kernel_shape=[2,2]>(s)
        c = Conv<pads=[1,1,1,1]>(p, full)  r = Relu(c)  e = Conv(r, wide)
        d = Conv<group=70, pads=[1,1,1,1]>(e, single)  m = GlobalAveragePool(d)  g = Sigmoid(m)  b = Mul(d, g)
        n = Conv(b, back)  a = Add(n, p)  y = Conv(a, last) }""",
        stem=random(45, 3, 3, 3) / 5,
        full=random(45, 45, 3, 3) / 20,
        wide=random(70, 45, 1, 1) / 7,
        single=random(70, 1, 3, 3) / 3,
        back=random(45, 70, 1, 1) / 8,
        last=random(45, 45, 1, 1) / 7,
    )
    names = check_bfloats(model, {"x": random(2, 3, 21, 30)}, {"x": random(1, 3, 5, 5)}, tolerance=1e-2)
    assert len(bfloat_kernels(names)) == (5 if "amx" in isa else 4)
    assert {"depthwise conv and sum", "image pool"} <= set(names)


def test_only_a_build_that_permits_it_rounds():
    model = parse("(float[9,64] x) => (float[9,40] y) { y = MatMul(x, w) }", w=random(64, 40))
    assert not bfloat_kernels(kernel_names(build(model, "cpu", precision=None)))
    assert build(model, "cpu", precision="bf16").inspect()["plans"][0]["precision"] == "bf16"


@pytest.mark.parametrize("queries, keys, depth, causal", [(50, 77, 20, 0), (197, 197, 64, 1), (13, 1, 32, 0)])
def test_attention(queries, keys, depth, causal):
    inputs = {"q": rounded(2, 4, queries, depth), "k": rounded(2, 2, keys, depth), "v": rounded(2, 2, keys, 64)}
    inputs["m"] = random(2, 1, queries, keys)
    model = make_model([node("Attention", "q k v m", "y", is_causal=causal)], inputs, "y", opset=23)
    assert "blocked attention" in check_bfloats(model, inputs, tolerance=4e-3)
