"""The CPU's kernels at the edges of their tiles and blocks, with every instruction set that this processor has."""

import math

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

from support import (
    THREADS,
    assert_close,
    build,
    check,
    check_node,
    constant,
    kernel_names,
    make_model,
    node,
    parse,
    random,
    reference,
)

# The other sets change only the kernels of test_cpu_integers.py.
pytestmark = [
    pytest.mark.usefixtures("isa"),
    pytest.mark.parametrize("isa", ["baseline", "avx2", "avx512"], indirect=True),
]


def run_node(op, *arguments, result=None, **attributes):
    inputs = {f"x{i}": argument for i, argument in enumerate(arguments)}
    outputs = {"y": (result, arguments[0].shape)} if result else "y"
    return build(make_model([node(op, list(inputs), "y", **attributes)], inputs, outputs), "cpu").run(inputs)["y"]


# ---- Elementwise ----

erf, erfc = np.vectorize(math.erf), np.vectorize(math.erfc)
FUNCTIONS = [
    ("Exp", {}, np.exp),
    ("Log", {}, np.log),
    ("Sqrt", {}, np.sqrt),
    ("Tanh", {}, np.tanh),
    ("Erf", {}, erf),
    *((op, {}, getattr(np, op.lower())) for op in "Sign Sin Cos Tan Sinh Cosh".split()),
    *((op, {}, getattr(np, f"arc{op[1:]}")) for op in "Asin Acos Atan Asinh Acosh Atanh".split()),
    ("Floor", {}, np.floor),
    ("Ceil", {}, np.ceil),
    ("Round", {}, np.rint),
    ("Sigmoid", {}, lambda x: 1 / (1 + np.exp(-x))),
    ("Softplus", {}, lambda x: np.logaddexp(x, 0)),
    ("Gelu", {}, lambda x: np.maximum(x, -1e300) * erfc(-x / math.sqrt(2)) / 2),
    ("Gelu", {"approximate": "tanh"}, lambda x: x / (1 + np.exp(-math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)))),
]


@pytest.mark.parametrize("op, attributes, exact", FUNCTIONS)
def test_vector_functions_are_accurate_over_all_floats(op, attributes, exact):
    sizes = np.concatenate(
        [
            np.logspace(-44, 38, 2001),
            np.linspace(0, 110, 3521),
            1 - np.logspace(-7, -1, 99),
            np.arange(999) * np.pi / 2,
            [np.inf, np.nan],
        ]
    )
    x = np.concatenate([sizes, -sizes, [8388607.5]]).astype(np.float32)
    with np.errstate(all="ignore"):
        expected = exact(x.astype(np.float64)).astype(np.float32)
    floor = 2e-7 if op == "Gelu" else 1e-37 if op in ("Sigmoid", "Softplus") else 3e-45
    np.testing.assert_allclose(run_node(op, x, **attributes), expected, rtol=1e-6, atol=floor)


@pytest.mark.parametrize("narrow", [np.float16, ml_dtypes.bfloat16])
def test_sixteen_bit_floats_convert_exactly(narrow):
    every = np.arange(1 << 16).astype(np.uint16).view(narrow)
    wide = every.astype(np.float32)
    np.testing.assert_array_equal(run_node("Cast", every, to=1, result=np.float32), wide)
    with np.errstate(all="ignore"):
        halfway = (wide[:-1].astype(np.float64) + wide[1:]).astype(np.float32) / 2
        x = np.concatenate([halfway, np.nextafter(halfway, 0), np.nextafter(halfway, np.inf), np.float32([65520, 1e9])])
        expected = x.astype(narrow).astype(np.float32)
    found = run_node("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(narrow)), result=narrow)
    np.testing.assert_array_equal(found.astype(np.float32), expected)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"])
def test_integers_wrap_between_fused_operations(dtype):
    limits = np.iinfo(dtype)
    a, b = np.random.default_rng(1).integers(limits.min, limits.max, (2, 1500), dtype, endpoint=True)
    nodes = [node("Mul", "a b", "p"), node("Sub", "p a", "d"), node("Max", "d b", "y"), node("Less", "d a", "z")]
    found = build(make_model(nodes, {"a": a, "b": b}, "y z"), "cpu").run({"a": a, "b": b})
    assert_close(found, {"y": np.maximum(a * b - a, b), "z": a * b - a < a})


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.int64])
@pytest.mark.parametrize("order", [(0, 2, 3, 1), (3, 2, 1, 0), (1, 0, 2, 3), (0, 1, 3, 2)])
def test_transposes(dtype, order):
    x = random(2, 3, 37, 70, dtype=dtype)
    np.testing.assert_array_equal(run_node("Transpose", x, perm=order), x.transpose(order))


# ---- Products ----


@pytest.mark.parametrize("constant_right", [False, True])
@pytest.mark.parametrize("depth, columns", [(1, 1), (7, 19), (64, 64), (1100, 133)])
def test_matmul_with_every_height_of_tile(depth, columns, constant_right):
    given = {"w": random(depth, columns), "b": random(columns)}
    extra = "" if constant_right else f", float[{depth},{columns}] w, float[{columns}] b"
    model = parse(
        f"(float[M,{depth}] x, float[M,{columns}] r {extra}) => (float[M,{columns}] y)"
        "{ p = MatMul(x, w)  q = Add(p, b)  s = Add(q, r)  y = Relu(s) }",
        **(given if constant_right else {}),
    )
    heights = [*range(15), 19, 500]
    feeds = [{"x": random(m, depth), "r": random(m, columns), **({} if constant_right else given)} for m in heights]
    check(model, "cpu", *feeds, **THREADS)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int32, np.int64])
def test_batched_matmul_of_each_lane(dtype):
    a, b = random(2, 1, 9, 21, dtype=dtype), random(3, 21, 70, dtype=dtype)
    assert_close(run_node("MatMul", a, b), a @ b, 2e-3 if dtype == np.float16 else 1e-5)


EPILOGUES = {
    "bare": "y = Identity(c)",
    "residual": "s = Add(c, r)  y = Relu(s)",
    "leaky": "y = LeakyRelu<alpha=0.1>(c)",
    "hard swish": "y = HardSwish(c)",
    "silu": "s = Sigmoid(c)  y = Mul(c, s)",
    "interpreted": "s = Tanh(c)  y = Mul(s, r)",
}

# input [C,H,W], filters, window, attributes, the kernel
CONVOLUTIONS = [
    ((3, 37, 41), 20, 7, "strides=[2,2], pads=[3,3,3,3]", "direct conv"),
    ((1, 3, 900), 8, 3, "pads=[1,0,1,2], dilations=[2,1]", "direct conv"),
    ((40, 9, 11), 70, 1, "strides=[1,1]", "direct conv"),
    ((600, 5, 5), 17, 3, "strides=[2,2], pads=[1,1,1,1]", "direct conv"),
    ((24, 12, 9), 18, 3, "group=3, dilations=[2,2], pads=[2,1,0,3]", "direct conv"),
    ((35, 30, 27), 70, 3, "pads=[1,1,1,1]", "winograd F(4,3)"),
    ((64, 16, 18), 32, 3, "pads=[0,2,0,0]", "winograd F(4,3)"),
    ((128, 2, 25), 96, 3, "pads=[1,1,1,1]", "winograd F(2,3)"),
    ((35, 13, 19), 35, 3, "group=35, pads=[1,1,1,1]", "depthwise conv"),
    ((300, 9, 21), 300, 5, "group=300, strides=[2,2], pads=[2,2,2,2]", "depthwise conv"),
    ((16, 4, 9), 16, 7, "group=16, pads=[3,3,3,3]", "depthwise conv"),
    ((20, 9, 9), 20, 2, "group=20, dilations=[3,3], pads=[5,1,1,5]", "depthwise conv"),
]


def feed_image(x, kernel):
    """Channels-last for the depthwise kernel, since planes have one of their own."""
    return {"given": np.ascontiguousarray(x.transpose(0, 2, 3, 1)) if kernel == "depthwise conv" else x}


def declare_image(image, kernel):
    return f"(float[{','.join(map(str, feed_image(np.empty((2, *image)), kernel)['given'].shape))}] given)"


def read_image(kernel):
    return "Transpose<perm=[0,3,1,2]>(given)" if kernel == "depthwise conv" else "Identity(given)"


@pytest.mark.parametrize("epilogue", EPILOGUES)
@pytest.mark.parametrize("image, filters, size, attributes, kernel", CONVOLUTIONS)
def test_convolutions(image, filters, size, attributes, kernel, epilogue):
    groups = int(attributes[6:].split(",")[0]) if attributes.startswith("group") else 1
    shape = (filters, image[0] // groups, size, size)
    w, v = (random(*shape) / math.sqrt(math.prod(shape[1:])) for _ in "wv")
    # The pool keeps the result channels-last, as it is between layers.
    model = parse(
        f"{declare_image(image, kernel)} => (float[2,K,H,W] z) {{ x = {read_image(kernel)}  n = Abs(x)  r = Conv<{attributes}>(n, v)"
        f"  c = Conv<{attributes}>(x, w, b)  {EPILOGUES[epilogue]}  z = AveragePool<kernel_shape=[1,2]>(y) }}",
        w=w,
        v=v,
        b=random(filters),
    )
    assert kernel in kernel_names(check(model, "cpu", feed_image(random(2, *image), kernel), tolerance=2e-5, **THREADS))


@pytest.mark.parametrize("image, filters, size, attributes, kernel", CONVOLUTIONS)
def test_a_wild_value_spoils_only_the_outputs_that_depend_on_it(image, filters, size, attributes, kernel):
    groups = int(attributes[6:].split(",")[0]) if attributes.startswith("group") else 1
    w = random(filters, image[0] // groups, size, size) / math.sqrt(image[0] // groups) / size
    model = parse(
        f"{declare_image(image, kernel)} => (float[2,K,H,W] y) {{ x = {read_image(kernel)}  y = Conv<{attributes}>(x, w, b) }}",
        w=w,
        b=random(filters),
    )
    engine = build(model, "cpu", **THREADS)
    assert kernel in kernel_names(engine)
    for fill in (np.nan, -np.inf, 9.97e36, 1e9, -9999):
        x = random(2, *image)
        x[1, :, :, image[2] // 2 :] = 0
        marks = np.zeros_like(x, bool)
        marks[0, :, 0, 2] = marks[0, 0, -1, -1] = marks[0, :, 9:14, 3:9] = marks[1, -1, 1, -3] = True
        depends = np.isnan(reference(model, feed_image(np.where(marks, np.nan, x), kernel))["y"])
        x[marks] = fill
        found, expected = engine.run(feed_image(x, kernel))["y"], reference(model, feed_image(x, kernel))["y"]
        assert_close(found[~depends], expected[~depends], 2e-5)
        assert_close(found[depends], expected[depends], 2e-5)


@pytest.mark.parametrize("group, groups", [(2, 11), (4, 32), (8, 75), (16, 3)])
@pytest.mark.parametrize(
    "size, attributes", [(3, {"pads": [1] * 4}), (3, {"strides": [2, 2]}), (2, {"dilations": [2, 3]})]
)
def test_small_groups_share_a_vector_but_not_their_infinities(isa, group, groups, size, attributes):
    x, w = random(2, group * groups, 6, 19), random(group * groups, group, size, size)
    x[0, group, 3, 4] = np.inf
    engine = check_node("Conv", "cpu", x, constant(w), group=groups, options=THREADS, **attributes)
    assert ("depthwise conv" in kernel_names(engine)) == (group <= {"baseline": 1, "avx2": 8, "avx512": 16}[isa])


@pytest.mark.parametrize("weights", [constant, np.asarray])
@pytest.mark.parametrize(
    "op, x, w, attributes",
    [
        ("Conv", (2, 5, 6, 7, 8), (9, 5, 2, 3, 2), {"pads": [1, 0, 1, 0, 2, 1], "strides": [1, 2, 1]}),
        ("Conv", (1, 20, 700), (12, 10, 5), {"group": 2, "dilations": [3], "pads": [4, 8]}),
        ("Conv", (1, 20, 3, 3), (12, 20, 1, 1), {"pads": [0, 0, 2, 1]}),
        ("ConvTranspose", (2, 18, 5, 6), (18, 20, 2, 2), {"strides": [2, 2]}),
        ("ConvTranspose", (1, 6, 5, 7), (6, 5, 3, 4), {"strides": [4, 3], "group": 2, "pads": [1, 0, 0, 2]}),
        ("ConvTranspose", (1, 8, 300), (8, 4, 16), {"strides": [8], "pads": [4, 4]}),
        ("ConvTranspose", (2, 6, 9), (6, 1, 400), {"strides": [160], "pads": [170, 3], "output_padding": [9]}),
        ("ConvTranspose", (1, 4, 3, 5), (4, 3, 3, 32), {"strides": [2, 16], "pads": [1, 8, 0, 8], "group": 2}),
        ("ConvTranspose", (1, 4, 6, 6), (4, 3, 3, 3), {"strides": [2, 2], "dilations": [2, 3]}),
    ],
)
def test_other_convolutions(op, x, w, attributes, weights):
    check_node(op, "cpu", random(*x), weights(random(*w)), options=THREADS, **attributes)


@pytest.mark.parametrize("queries, keys, depth", [(1, 5, 8), (50, 77, 20), (7, 600, 64)])
def test_attention(queries, keys, depth):
    inputs = {"q": random(2, 3, queries, depth), "k": random(2, 3, depth, keys), "v": random(2, 3, keys, 19)}
    inputs["m"] = np.where(random(2, 1, 1, keys) > 1, -np.inf, 0).astype(np.float32)
    nodes = [node("MatMul", "q k", "s"), node("Add", "s m", "t"), node("Softmax", "t", "p"), node("MatMul", "p v", "y")]
    assert "blocked attention" in kernel_names(check(make_model(nodes, inputs, "y"), "cpu", inputs, **THREADS))


def test_sums_over_nothing_are_zero():
    for op, x, w in [("MatMul", (5, 0), (0, 7)), ("Conv", (1, 0, 4, 4), (3, 0, 3, 3))]:
        found = run_node(op, random(*x), random(*w))
        assert found.size and not found.any()


def test_squeeze_and_excite_sums_in_the_depthwise_kernel():
    model = parse(
        """(float[N,H,W,20] given) => (float[N,9,H,W] y) { x = Transpose<perm=[0,3,1,2]>(given)
        d = Conv<group=20, pads=[1,1,1,1]>(x, w)  s = Sigmoid(d)  a = Mul(d, s)  m = GlobalAveragePool(a)
        e = Conv(m, u)  g = Sigmoid(e)  b = Mul(a, g)  y = Conv(b, v) }""",
        w=random(20, 1, 3, 3),
        u=random(20, 20, 1, 1),
        v=random(9, 20, 1, 1),
    )
    feeds = [{"given": random(n, h, w, 20)} for n, h, w in [(1, 1, 1), (3, 7, 30), (2, 40, 1)]]
    assert "depthwise conv and sum" in kernel_names(check(model, "cpu", *feeds, **THREADS))


@pytest.mark.parametrize("size, stride, pad", [(3, 1, 1), (5, 2, 2), (2, 3, 3)])
@pytest.mark.parametrize("tail", ["y = Relu(d)", "y = GlobalAveragePool(d)", "y = Concat<axis=2>(d, d)"])
def test_an_inverted_residual_block_never_stores_its_expansion(size, stride, pad, tail):
    model = parse(
        f"""(float[N,3,H,W] x) => (float[N,83,A,B] y) {{
        s = Conv<pads=[1,1,1,1]>(x, u)  e = Conv(s, v, b)  g = Sigmoid(e)  a = Mul(e, g)
        d = Conv<group=83, strides={[stride] * 2}, pads={[pad] * 4}>(a, w, b)  {tail} }}""",
        u=random(18, 3, 3, 3),
        v=random(83, 18, 1, 1) / 20,
        w=random(83, 1, size, size),
        b=random(83),
    )
    feeds = [{"x": random(n, 3, h, w)} for n, h, w in [(2, 41, 70), (1, 1, 1), (3, 150, 2)]]
    engine = check(model, "cpu", *feeds, shapes={"x": ((1, 3, 1, 1), (2, 3, 41, 70), (3, 3, 150, 70))}, **THREADS)
    schedules = engine.inspect()["plans"][0]["schedules"]
    assert any(kernel["name"].startswith("pointwise") for schedule in schedules for kernel in schedule["kernels"])


# ---- Fibres ----


@pytest.mark.parametrize("shape", [(3, 5, 7), (2, 5000, 3), (300, 2, 70), (2, 3, 4500)])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_fibres_along_each_axis(shape, axis):
    x, ties = random(*shape), random(*shape, dtype=np.int32)
    for op in ("Softmax", "LogSoftmax"):
        check_node(op, "cpu", x, axis=axis, options=THREADS)
    check_node("LayerNormalization", "cpu", x, constant(random(*shape[axis:])), axis=axis, options=THREADS)
    check_node("ReduceSum", "cpu", x, constant([axis]), options=THREADS)
    check_node("ReduceMax", "cpu", ties, constant(sorted({0, axis})), options=THREADS)
    check_node("ArgMin", "cpu", ties, axis=axis, options=THREADS)
    check_node("CumSum", "cpu", ties, constant(axis), options=THREADS)
    check_node("TopK", "cpu", ties, constant([1 + shape[axis] // 2]), outputs=2, axis=axis, options=THREADS)
    indices = random(*shape, dtype=np.int64, low=-shape[axis], high=shape[axis])
    check_node("GatherElements", "cpu", x, indices, axis=axis, options=THREADS)
    check_node("ScatterElements", "cpu", ties, indices, ties, axis=axis, reduction="add", options=THREADS)


@pytest.mark.parametrize("shape", [(2, 3, 9, 10), (1, 600, 5, 14), (1, 2, 3, 3000)])
def test_pools(shape):
    window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1], "options": THREADS}
    check_node("AveragePool", "cpu", random(*shape), **window)
    check_node("MaxPool", "cpu", random(*shape), outputs=2, **window)


def test_a_long_norm_keeps_its_accuracy_far_from_zero():
    x = random(2, 300_000) + 1000
    exact = x.astype(np.float64)
    exact = (exact - exact.mean(1, keepdims=True)) / np.sqrt(exact.var(1, keepdims=True) + 1e-5)
    assert_close(run_node("LayerNormalization", x, np.ones(300_000, np.float32)), exact.astype(np.float32))


@pytest.mark.parametrize("axis", [0, 1])
def test_extremes_of_floats_take_the_first_and_let_nan_win(axis):
    x = random(70, 4500).round()
    x[1, 4400] = x[2, [7, 4300]] = x[[9, 60], 99] = np.nan
    x[3], x[4], x[5, -1], x[:, 5] = -np.inf, 0, 9, np.inf
    for op, exact in {"ArgMax": np.argmax, "ArgMin": np.argmin}.items():
        np.testing.assert_array_equal(run_node(op, x, axis=axis, keepdims=0), exact(x, axis))
    text = f"(float[70,4500] x) => (float[A] a, float[A] b, float[A] c) <int64[1] axes = {{{axis}}}>"
    body = "a = ReduceMax<keepdims=0>(x, axes)  b = ReduceMin<keepdims=0>(x, axes)  m = Abs(x)"
    found = build(parse(f"{text} {{ {body}  c = ReduceMax<keepdims=0>(m, axes) }}"), "cpu").run({"x": x})
    for name, expected in {"a": x.max(axis), "b": x.min(axis), "c": np.abs(x).max(axis)}.items():
        np.testing.assert_array_equal(found[name], expected)


@pytest.mark.parametrize("reduction", ["none", "add", "max", "mul"])
@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.int8])
def test_scatters_of_single_elements(reduction, dtype):
    x, updates = random(3, 900, dtype=dtype), random(3, 2500, dtype=dtype)
    indices = random(3, 2500, dtype=np.int64, low=-900, high=900)
    check_node("ScatterElements", "cpu", x, indices, updates, axis=1, reduction=reduction, options=THREADS)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_a_long_sort_is_stable(dtype):
    x = (random(2, 3000) * 9).round().astype(dtype)
    for largest in (0, 1):
        check_node("TopK", "cpu", x, constant([2000]), outputs=2, largest=largest, options=THREADS)


@pytest.mark.parametrize("channels", [1, 3, 300])
@pytest.mark.parametrize("source", ["Identity(x)", "AveragePool<kernel_shape=[1,1]>(x)"], ids=["planes", "pixels"])
def test_bilinear_sampling_in_either_layout(source, channels):
    model = parse(
        f"""(float[2,{channels},9,7] x, float[2,13,21,2] grid) => (float[A,B,C,D] y, float[E,F,G,H] z) {{
        p = {source}  s = GridSample(p, grid)  y = Relu(s)  z = Resize<mode="linear">(p, , scales) }}""",
        scales=np.float32([1, 1, 2.5, 0.75]),
    )
    x = random(2, channels, 9, 7)
    x[1, :, 0, 0] = np.nan
    check(model, "cpu", {"x": x, "grid": random(2, 13, 21, 2)}, **THREADS)
