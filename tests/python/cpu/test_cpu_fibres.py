"""Folds, scans and sorts on the CPU: along memory and across it, in one piece and in several."""

import numpy as np
import pytest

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
)

pytestmark = [
    pytest.mark.usefixtures("isa"),
    pytest.mark.parametrize("isa", ["baseline", "avx2", "avx512"], indirect=True),
]

TYPES = [np.float32, np.float64, np.int8, np.uint8, np.int16, np.int32, np.uint32, np.int64]
LAYOUTS = [((5, 49), 1), ((2, 17001), 1), ((700, 5), 1), ((300, 7), 0), ((130, 1100), 0), ((3, 70, 90), 1)]
LAYOUTS += [((300, 51, 4), 1), ((3, 333, 21), 1)]


def run(nodes, x, **numbers):
    constants = {name: np.array(value) for name, value in numbers.items()}
    outputs = [name for each in nodes for name in each.output]
    return build(make_model(nodes, {"x": x}, outputs, constants), "cpu", **THREADS).run({"x": x})


@pytest.mark.parametrize("dtype", TYPES)
def test_reductions_and_prefixes_of_every_type(dtype):
    for shape, axis in LAYOUTS:
        x = random(*shape, dtype=dtype, low=0 if np.dtype(dtype).kind == "u" else -99, high=100)
        if x.dtype.kind == "f":
            x = 1 + x / 1024
        nodes = [node(f"Reduce{op}", "x axes", op, keepdims=0) for op in ("Sum", "Prod", "Min", "Max")]
        nodes += [node(op, "x", op, axis=axis, keepdims=0) for op in ("ArgMin", "ArgMax")]
        nodes += [node("CumSum", "x axis", "CumSum")]
        expected = {"Sum": x.sum(axis, dtype), "Prod": x.prod(axis, dtype), "Min": x.min(axis), "Max": x.max(axis)}
        expected |= {"ArgMin": x.argmin(axis), "ArgMax": x.argmax(axis), "CumSum": x.cumsum(axis, dtype)}
        assert_close(run(nodes, x, axes=[axis], axis=axis), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_nan_wins_wherever_it_lies(dtype):
    x = random(9, 9001, dtype=dtype)
    places = [0, 1, 7, 40, 4095, 4096, 8999, 9000]
    x[np.arange(8), places] = x[:8, -1] = np.nan
    nodes = [node(f"Reduce{op}", "x axes", op, keepdims=0) for op in ("Min", "Max")]
    found = run([*nodes, node("ArgMax", "x", "at", axis=1, keepdims=0)], x, axes=[1])
    for name, expected in {"Min": x.min(1), "Max": x.max(1), "at": [*places, x[8].argmax()]}.items():
        np.testing.assert_array_equal(found[name], expected)


@pytest.mark.parametrize("length", [21, 5000])
@pytest.mark.parametrize("last_steps", ["t = Mul(a, b)", "t = Mul(a, a)", "d = Sub(a, b) t = Mul(d, d)"])
def test_a_sum_takes_in_the_product_before_it(length, last_steps):
    text = f"(float[3,1,{length}] a, float[4,{length}] b) => (float[3,n,1] y) {{ {last_steps} y = ReduceSum(t, axes) }}"
    check(parse(text, axes=np.array([2])), "cpu", {"a": random(3, 1, length), "b": random(4, length)})


@pytest.mark.parametrize("left, right", [((37, 50), (50, 1)), ((2, 3, 5000), (2, 5000, 1)), ((2, 40, 33), (33,))])
def test_a_matrix_times_one_column(left, right):
    check_node("MatMul", "cpu", random(*left), random(*right))
    check_node("MatMul", "cpu", random(*left), constant(random(*right)))


@pytest.mark.parametrize("transposed", [0, 1])
@pytest.mark.parametrize("depth, outputs", [(33, 2500), (5000, 21), (40, 3)])
def test_a_vector_times_a_matrix_that_is_an_input(depth, outputs, transposed):
    matrix = random(outputs, depth) if transposed else random(depth, outputs)
    check_node("Gemm", "cpu", random(1, depth), matrix, random(outputs), transB=transposed, options=THREADS)
    check_node("Gemm", "cpu", matrix, random(depth, 1), transA=1 - transposed, options=THREADS)
    check_node("MatMul", "cpu", random(3, 1, depth), random(3, depth, outputs), options=THREADS)


@pytest.mark.parametrize("dtype", [*TYPES, np.float16])
@pytest.mark.parametrize(
    "reduction, combine", [("add", np.add), ("mul", np.multiply), ("min", np.minimum), ("max", np.maximum)]
)
def test_scatters_of_every_type(dtype, reduction, combine):
    x, updates = (random(rows, 37, dtype=np.int8, low=1, high=3).astype(dtype) for rows in (40, 30))
    mixed = random(30, 37, dtype=np.int64, low=-37, high=37)
    mixed[::2] = mixed[::2, :1]
    for axis, places in [(0, mixed), (1, mixed[::-1] // 2 + np.arange(37) % 19)]:
        inputs, expected = {"x": x, "i": places, "u": updates}, x.copy()
        position = list(np.indices(places.shape))
        position[axis] = places
        combine.at(expected, tuple(position), updates)
        model = make_model([node("ScatterElements", "x i u", "y", axis=axis, reduction=reduction)], inputs, "y")
        np.testing.assert_array_equal(build(model, "cpu").run(inputs)["y"], expected)


@pytest.mark.parametrize(
    "op, gates, attributes", [("RNN", 1, {}), ("GRU", 3, {}), ("GRU", 3, {"linear_before_reset": 1}), ("LSTM", 4, {})]
)
@pytest.mark.parametrize("batch, size", [(1, 5), (31, 70)])
def test_recurrent_layers_run_as_one_kernel(op, gates, attributes, batch, size):
    weights = [random(2, gates * size, 9), random(2, gates * size, size) / size, random(2, 2 * gates * size)]
    lengths, first = random(batch, dtype=np.int32, low=1, high=7), random(2, batch, size)
    arguments = [random(6, batch, 9), *map(constant, weights), lengths, first]
    attributes = {"hidden_size": size, "direction": "bidirectional", **attributes}
    engine = check_node(op, "cpu", *arguments, outputs=2 + (op == "LSTM"), options=THREADS, **attributes)
    assert "recurrent" in kernel_names(engine)


def test_one_sequence_meets_several_panels_of_a_wide_recurrent_layer_at_once():
    size = 277
    weights = [random(1, 4 * size, 9), random(1, 4 * size, size) / size]
    engine = check_node(
        "LSTM", "cpu", random(6, 1, 9), *map(constant, weights), options={"threads": 1}, hidden_size=size
    )
    assert "recurrent" in kernel_names(engine)


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax"])
@pytest.mark.parametrize("shape, axis", [((533, 10), 1), ((2, 21, 9, 31), 1), ((300, 17), 0)])
def test_softmax_of_many_fibres_abreast(op, shape, axis):
    check_node(op, "cpu", random(*shape) * 30, axis=axis)
    check_node(op, "cpu", random(*shape, dtype=np.float64) * 30, axis=axis, tolerance=1e-12)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
@pytest.mark.parametrize(
    "shape, axis, count",
    [
        ((70, 64), 1, 4),
        ((2, 9000), 1, 128),
        ((9000,), 0, 150),
        ((40, 20), 1, 20),
        ((1500, 37), 0, 9),
        ((9000,), 0, 9000),
    ],
)
def test_the_first_few_keep_their_order_among_equals(dtype, shape, axis, count):
    x = (np.round(random(*shape) * 20) * 1.1e11).astype(dtype)
    if x.dtype.kind == "f":
        x.flat[::301] = np.nan
    ranks = np.unique(x, return_inverse=True)[1].reshape(shape)
    for largest in (0, 1):
        found = run([node("TopK", "x k", "values at", axis=axis, largest=largest)], x, k=[count])["at"]
        expected = np.argsort(-ranks if largest else ranks, axis, kind="stable").take(range(count), axis)
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("share", [0.002, 0.02, 0.3])
def test_the_first_few_among_masked_elements(share):
    x = np.where(np.abs(random(9, 2000)) < share, random(9, 2000), np.float32(-np.inf))
    found = run([node("TopK", "x k", "values at")], x, k=[50])["at"]
    np.testing.assert_array_equal(found, np.argsort(-x, 1, kind="stable")[:, :50])


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 1])
def test_the_positions_of_true_elements(share):
    check_node("NonZero", "cpu", np.random.default_rng(0).random((7, 1001)) < share)


@pytest.mark.parametrize("stride", [1, 2])
def test_a_scatter_follows_shared_runs_of_indices_once(stride):
    x, image, block = random(2, 11 * 6, (20 // stride) * (40 // stride)), np.array([19, 42]), np.array([2, 3])
    attributes = {"strides": [stride] * 2, "pads": [1, 0, 1, 0]}
    check_node("Col2Im", "cpu", x, constant(image), constant(block), options=THREADS, **attributes)


def test_a_range_of_inputs():
    engine = build(parse("(int64 a, int64 b, int64 c) => (int64[n] y) { y = Range(a, b, c) }"), "cpu")
    for bounds in [(7, 30_000, 3), (2**62, 2**62 - 999, -1)]:
        found = engine.run(dict(zip("abc", map(np.array, bounds), strict=True)))["y"]
        assert found.tolist() == list(range(*bounds))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, np.int8, np.int64, np.bool_])
@pytest.mark.parametrize("length, kinds", [(0, 1), (1, 1), (3000, 7), (5000, 4000)])
def test_distinct_elements_are_found_by_hashing(dtype, length, kinds):
    x = (random(length, dtype=np.int64, low=0, high=kinds) - kinds // 2).astype(dtype)
    values, firsts, groups, counts = np.unique(x, return_index=True, return_inverse=True, return_counts=True)
    order = np.argsort(firsts)
    in_order = {"y": values, "firsts": firsts, "groups": groups, "counts": counts}
    as_met = {name: each[order] for name, each in in_order.items() if name != "groups"}
    for flag, expected in enumerate([as_met | {"groups": np.argsort(order)[groups]}, in_order]):
        found = run([node("Unique", "x", list(in_order), sorted=flag)], x)
        for name, each in expected.items():
            np.testing.assert_array_equal(found[name], each, name)


def test_zeros_are_alike_and_each_nan_is_distinct():
    x = np.array([0, np.nan, -0.0, 2, np.nan, 2], np.float32)
    nodes = [node("Unique", "x", "y firsts groups counts", sorted=0)]
    folded = build(make_model(nodes, {}, ["groups"], {"x": x}), "cpu").run({})
    assert run(nodes, x)["groups"].tolist() == folded["groups"].tolist() == [0, 1, 0, 2, 3, 2]


@pytest.mark.parametrize("square", ["Mul(d, d)", "Pow(d, two)"])
@pytest.mark.parametrize(
    "left, right", [((13, 1, 300), (70, 300)), ((2, 1, 17, 3), (2, 301, 1, 3)), ((3, 9, 1, 5), (1, 1, 64, 5))]
)
def test_distances_between_close_points_keep_their_precision(square, left, right):
    a, b = 100 + random(*left) / 1000, 100 + random(*right) / 1000
    shapes = [",".join(map(str, shape)) for shape in (left, right)]
    text = "(float[{}] a, float[{}] b) => (y)".format(*shapes)
    text += f"{{ d = Sub(a, b) t = {square} y = ReduceSum<keepdims=0>(t, axes) }}"
    found = build(parse(text, axes=np.array([-1]), two=np.float32(2)), "cpu", **THREADS).run({"a": a, "b": b})["y"]
    np.testing.assert_allclose(found, ((a.astype(float) - b) ** 2).sum(-1), rtol=1e-5)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("length", [49, 128, 9001])
def test_a_sum_of_dequantized_codes(dtype, length):
    x = random(3, length, dtype=np.int64, low=0, high=256).astype(dtype)
    nodes = [node("DequantizeLinear", "x s z", "real"), node("ReduceSum", "real axes", "y", keepdims=0)]
    found = run(nodes, x, s=np.float32(0.25), z=dtype(100), axes=[1])["y"]
    np.testing.assert_array_equal(found, (x.astype(int) - 100).sum(1) / 4)


@pytest.mark.parametrize("ops", [("Min", "Max"), ("Max", "Min")])
def test_both_extremes_take_one_pass(ops):
    text = "(float[n] x) => (first, second) {{ first = Reduce{}(x) second = Reduce{}(x) }}".format(*ops)
    engine = build(parse(text), "cpu", **THREADS)
    assert kernel_names(engine) == ["extremes"]
    for length, nan_at in [(0, None), (5, None), (5, 4), (150_001, None), (150_001, 70_000)]:
        x = random(length) + 9
        if nan_at:
            x[nan_at] = np.nan
        expected = {"Min": x.min(initial=np.inf), "Max": x.max(initial=-np.inf)}
        np.testing.assert_array_equal([y.item() for y in engine.run({"x": x}).values()], [expected[op] for op in ops])


@pytest.mark.parametrize("left, right", [((700, 4, 4), (700, 4, 4)), ((5, 1, 3, 12), (30, 12, 9)), ((3, 2), (9, 2, 1))])
def test_batches_of_small_matrices(left, right):
    check_node("MatMul", "cpu", random(*left), random(*right))
