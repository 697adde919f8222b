"""The primitives and copies of the CPU's maps, in every type, with rows that end inside a vector."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

import stoker
from support import build, check, kernel_names, make_model, node, parse, random

pytestmark = [
    pytest.mark.usefixtures("isa"),
    pytest.mark.parametrize("isa", ["baseline", "avx2", "avx512"], indirect=True),
]

INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]
FLOATS = [np.float32, np.float64]


def awkward(dtype):
    """Small numbers, which vectors take, and then every edge of the type, for which some fall back on scalars."""
    if dtype is np.bool_:
        return random(3, 301, dtype=dtype)
    if np.dtype(dtype).kind == "f":
        edges = np.array([0, -0.0, 2, 3, 0.5, 255.9, -129, 2**31, -(2**31) - 999, 2**63, 800, -800, np.inf, np.nan])
        small = random(3, 200, dtype=dtype) * 9
    else:
        limits = np.iinfo(dtype)
        edges = np.array([0, 1, limits.bits - 1, limits.bits, 64, limits.min, limits.max, limits.max // 2], dtype)
        edges = np.concatenate([edges, ~edges])
        small = random(3, 200, dtype=dtype, low=1, high=100) * random(3, 200, low=0, high=2, dtype=np.int8).choose(
            np.array([1, -2 if limits.min else 2], dtype)
        )
    return np.concatenate([small, edges.astype(dtype)[random(3, 101, dtype=int, low=0, high=len(edges))]], 1)


def assert_matches_evaluator(nodes, inputs, tolerance=0.0):
    """Constants are folded by the reference evaluator, so the same graph on them tells what to expect."""
    names = [each.output[0] for each in nodes]
    found = build(make_model(nodes, inputs, names), "cpu").run(inputs)
    folded = build(make_model(nodes, {}, names, inputs), "cpu")
    assert not kernel_names(folded)
    with np.errstate(invalid="ignore"):
        for name, expected in folded.run({}).items():
            if expected.dtype.kind == "f":
                np.testing.assert_allclose(found[name], expected, rtol=tolerance, atol=1e-300, err_msg=name)
            else:
                np.testing.assert_array_equal(found[name], expected, name)


@pytest.mark.parametrize("dtype", [*INTEGERS, *FLOATS, np.bool_])
def test_every_function_of_a_type(dtype):
    kind = np.dtype(dtype).kind
    unary = {"b": "Not", "f": "Neg Abs Sign Floor Ceil Round Sqrt Exp Log Tanh Sigmoid Erf IsNaN"}.get(
        kind, "Neg Abs Sign BitwiseNot"
    )
    binary = "And Or Xor Equal" if kind == "b" else "Add Sub Mul Div Mod Min Max Equal Less GreaterOrEqual Pow"
    calls = [(op, {}) for op in binary.split() if (op, kind) != ("Mod", "f")]
    calls += [("Mod", {"fmod": 1})] * (kind != "b")
    if kind in "iu":
        calls += [(f"Bitwise{op}", {}) for op in ("And", "Or", "Xor")]
        calls += [("BitShift", {"direction": way}) for way in ("LEFT", "RIGHT")]
    inputs = {"x": awkward(dtype), "y": awkward(dtype), "row": awkward(dtype)[:, :1], "test": awkward(np.bool_)}
    nodes = [node(op, "x", op) for op in unary.split() if (op, dtype) != ("Sigmoid", np.float32)]
    for operands in ("x y", "x row", "row x"):
        nodes += [node(op, operands, [f"{op} {how} of {operands}"], **how) for op, how in calls]
        nodes += [node("Where", f"test {operands}", [f"Where of {operands}"])]
    assert_matches_evaluator(nodes, inputs, 1e-6 if dtype is np.float32 else 1e-15)


def test_every_cast():
    types = [*INTEGERS, *FLOATS, np.bool_, np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.int4]
    codes = [helper.np_dtype_to_tensor_dtype(np.dtype(dtype)) for dtype in types]
    for source in types:
        with np.errstate(all="ignore"):
            x = awkward(source) if source in types[:11] else awkward(np.float32).astype(source)
        nodes = [node("Cast", "x", f"y{to}", to=to) for to in codes]
        # NumPy cannot compare the narrow types that it does not have.
        nodes += [node("Cast", f"y{to}", f"z{to}", to=11) for to in codes[12:]]
        outputs = [each.output[0] for each in nodes[:12] + nodes[len(codes) :]]
        found = build(make_model(nodes, {"x": x}, outputs), "cpu").run({"x": x})
        for name, expected in build(make_model(nodes, {}, outputs, {"x": x}), "cpu").run({}).items():
            np.testing.assert_array_equal(found[name], expected, f"{source} to {name}")


def test_any_byte_but_zero_is_true():
    x, y = (random(100, dtype=np.uint8, low=0, high=4) for _ in "xy")
    nodes = [node(op, "x y", op) for op in ("And", "Or", "Xor", "Equal")] + [node("Cast", "x", "Cast", to=6)]
    inputs = {"x": x.view(bool), "y": y.view(bool)}
    found = build(make_model(nodes, inputs, [each.op_type for each in nodes]), "cpu").run(inputs)
    x, y = x != 0, y != 0
    for result, expected in zip(found.values(), [x & y, x | y, x ^ y, x == y, x], strict=True):
        np.testing.assert_array_equal(result.view(np.uint8) if result.dtype == bool else result, expected)


@pytest.mark.parametrize("columns", [3, 19, 301])
def test_a_pair_of_steps_rounds_as_the_steps_do(columns):
    steps = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}
    steps |= {"Min": np.minimum, "Max": np.maximum}
    a, b, c = awkward(np.float32)[:, -columns:].copy(), random(3, 1), random(columns)
    for inner in steps:
        nodes = [node(inner, f"a{outer} b", f"t{outer}") for outer in steps]
        nodes += [node(outer, f"t{outer} c", outer) for outer in steps]
        inputs = {"b": b, "c": c, **{f"a{outer}": a for outer in steps}}
        for outer, found in build(make_model(nodes, inputs, list(steps)), "cpu").run(inputs).items():
            np.testing.assert_array_equal(found, steps[outer](steps[inner](a, b), c))


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("axis", [None, 0, 1])
def test_quantizing_and_back(dtype, axis):
    x = np.round(random(5, 131) * 400) / 4
    x[0, :2] = np.inf, -np.inf
    shape = () if axis is None else (x.shape[axis],)
    scale, zero = np.full(shape, 0.5, np.float32), np.array(random(*shape, dtype=dtype, low=0, high=99))
    nodes = [
        node("QuantizeLinear", "x s z", "q", axis=axis or 0),
        node("DequantizeLinear", "p s z", "y", axis=axis or 0),
    ]
    inputs = {"x": x, "p": random(5, 131, dtype=dtype, low=0, high=128)}
    check(make_model(nodes, inputs, "q y", {"s": scale, "z": zero}), "cpu", inputs, tolerance=0)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float32, np.int64])
def test_copies_of_every_kind(dtype):
    sides = [2, 3, 4, 5, 17, 70]
    shapes = [*itertools.product([2], sides, sides), (1, 300, 290)]
    inputs = {f"x{i}": random(*shape, dtype=dtype, low=0, high=99) for i, shape in enumerate(shapes)}
    moves = {
        "Transpose": lambda x: x.transpose(0, 2, 1),
        "swap": lambda x: x.transpose(1, 0, 2),
        "Expand": lambda x: x[..., None].repeat(9, 3),
        "twice": lambda x: x[..., None].repeat(2, 3),
        **{step: lambda x, step=step: x[..., ::step] for step in (-1, 2, 3, 4, 5)},
    }
    numbers = {"last": [-1], "nine": [9], "two": [2], "zero": [0], "far": [999], "back": [-999]}
    numbers |= {f"step{step}": [step] for step in (-1, 2, 3, 4, 5)}
    nodes = []
    for x in inputs:
        nodes += [
            node("Transpose", x, f"{x}Transpose", perm=[0, 2, 1]),
            node("Transpose", x, f"{x}swap", perm=[1, 0, 2]),
            node("Unsqueeze", f"{x} last", f"{x}u"),
            node("Expand", f"{x}u nine", f"{x}Expand"),
            node("Expand", f"{x}u two", f"{x}twice"),
            node("Slice", f"{x} last back last step-1", f"{x}-1"),
            *(node("Slice", f"{x} zero far last step{step}", f"{x}{step}_") for step in (2, 3, 4, 5)),
        ]
    expected = {
        f"{name}{key}{'_' * (key in (2, 3, 4, 5))}": move(x)
        for name, x in inputs.items()
        for key, move in moves.items()
    }
    model = make_model(nodes, inputs, list(expected), {name: np.array(x) for name, x in numbers.items()})
    for name, found in build(model, "cpu").run(inputs).items():
        np.testing.assert_array_equal(found, expected[name], name)


@pytest.mark.parametrize("axis", [0, 1])
def test_gathering_elements_counts_from_the_end_and_checks_the_range(axis):
    x, places = random(9, 1500), random(9, 1500, dtype=np.int64, low=-9, high=9)
    model = parse(
        f"(float[9,1500] x, int64[9,1500] i) => (float[9,1500] y) {{ y = GatherElements<axis={axis}>(x, i) }}"
    )
    engine = check(model, "cpu", {"x": x, "i": places}, tolerance=0)
    places[8, 1499] = 1500
    with pytest.raises(stoker.Error, match="index 1500 is out of range"):
        engine.run({"x": x, "i": places})


@pytest.mark.parametrize(
    "steps",
    [
        "s = Mul(a, b)  t = Add(s, c)  u = Max(t, low)  y = Min(u, high)",
        "u = Max(a, low)  y = Min(u, high)",
        "s = Mul(a, b)  t = Mul(c, a)  u = Mul(t, b)  y = Add(s, u)",
        "s = Abs(a)  t = Add(s, high)  y = Div(c, t)",
        "s = Less(a, b)  y = Where(s, c, a)",
        "y = Pow(a, high)",
    ],
)
def test_longer_compounds(steps):
    inputs = {"a": awkward(np.float32), "b": random(3, 1), "c": random(301)}
    bounds = {"low": np.float32(-1), "high": np.float32(3)}
    found = build(
        parse(f"(float[3,301] a, float[3,1] b, float[301] c) => (float[3,301] y) {{ {steps} }}", **bounds), "cpu"
    )
    folded = build(parse(f"() => (float[3,301] y) {{ {steps} }}", **bounds, **inputs), "cpu")
    np.testing.assert_allclose(found.run(inputs)["y"], folded.run({})["y"], rtol=2e-7)


def test_tanh_and_erf_reach_exactly_one():
    x = np.array([-np.inf, -1e9, -10, 10, 1e9, np.inf], np.float32)
    for found in (
        build(make_model([node(op, "x", op) for op in ("Tanh", "Erf")], {"x": x}, "Tanh Erf"), "cpu")
        .run({"x": x})
        .values()
    ):
        np.testing.assert_array_equal(found, np.sign(x))


def test_powers_of_floats():
    x = np.exp(random(4, 1000) * np.array([[1e-3], [1], [5], [20]])).astype(np.float32)
    y = (random(4, 1000) * np.array([[300], [9], [3], [3]])).astype(np.float32)
    assert_matches_evaluator([node("Pow", "x y", "z")], {"x": x, "y": y}, 2e-7)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("op, scale", [("Tanh", "t"), ("Identity", "t"), ("Identity", "s")])
def test_a_quantized_activation_is_looked_up(dtype, op, scale):
    nodes = [node("DequantizeLinear", "x s z", "a"), node(op, "a", "b"), node("QuantizeLinear", f"b {scale} z", "y")]
    inputs = {"x": np.arange(40_000).astype(dtype)}
    model = make_model(nodes, inputs, "y", {"s": np.float32(0.03), "t": np.float32(0.01), "z": dtype(100)})
    check(model, "cpu", inputs, tolerance=0)


def test_results_whose_size_depends_on_data_stay_apart_in_lent_memory():
    model = parse("(float[n] x, bool[n] kept) => (float[k] y, float[k] z) { y = Compress(x, kept)  z = Identity(y) }")
    context, x = build(model, "cpu").context(), random(100_000)
    masks = [np.arange(len(x)) < count for count in (60_000, 60_000, 61_000, 99_000, 98_000, 40_000, 9)]
    results = [context.run({"x": x + i, "kept": kept}) for i, kept in enumerate(masks)]
    for i, (kept, found) in enumerate(zip(masks, results, strict=True)):
        assert not np.shares_memory(found["y"], found["z"])
        for each in found.values():
            np.testing.assert_array_equal(each, (x + i)[kept])


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("op", ["Add", "Mul"])
@pytest.mark.parametrize("scale", [0.02, 0.25, 1e-5, 1e-12])
def test_every_pair_of_codes_is_requantized_as_the_steps_would(dtype, op, scale):
    a, b = (np.resize(each, (257, 259)).astype(dtype) for each in np.indices((256, 256)))
    numbers = {"s": np.float32(0.02), "t": np.float32(0.03), "u": np.float32(scale), "z": dtype(100), "w": dtype(3)}
    nodes = [node("DequantizeLinear", "a s z", "x"), node("DequantizeLinear", "b t w", "y"), node(op, "x y", "real")]
    nodes += [node("QuantizeLinear", "real u z", "codes")]
    found = build(make_model(nodes, {"a": a, "b": b}, ["codes"], numbers), "cpu").run({"a": a, "b": b})["codes"]
    x, y = (a.astype(np.float32) - 100) * numbers["s"], (b.astype(np.float32) - 3) * numbers["t"]
    expected = np.rint((x + y if op == "Add" else x * y) / numbers["u"]) + 100
    np.testing.assert_array_equal(found, expected.clip(np.iinfo(dtype).min, np.iinfo(dtype).max))


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("rows, columns", [(301, 2), (1001, 3), (50, 15), (9, 63), (700, 130)])
def test_one_row_repeated(dtype, rows, columns):
    inputs = {"x": random(2, 1, columns, dtype=dtype, low=0, high=99)}
    model = make_model([node("Expand", "x to", "y")], inputs, "y", {"to": np.array([rows, 1])})
    check(model, "cpu", inputs, tolerance=0)


@pytest.mark.parametrize("dtype, zero", [(np.uint8, 100), (np.int8, -20)])
def test_quantizing_the_edges_of_a_float(dtype, zero):
    inputs = {"x": awkward(np.float32), "s": np.array(0.1, np.float32), "z": np.array(zero, dtype)}
    assert_matches_evaluator([node("QuantizeLinear", "x s z", "y")], inputs)


@pytest.mark.parametrize("step", [0.4, 1, 4.2, 9])
def test_gathering_elements_that_lie_close_together(step):
    at = (np.arange(3)[:, None] + np.arange(100) * step).astype(np.int64)
    at[1, 40], at[2, 70] = 0, -1
    x = random(3, at.max() + 1)
    found = build(make_model([node("GatherElements", "x at", "y", axis=1)], {"x": x, "at": at}, "y"), "cpu")
    np.testing.assert_array_equal(found.run({"x": x, "at": at})["y"], np.take_along_axis(x, at, 1))


@pytest.mark.parametrize("dtype", [np.bool_, np.float32])
@pytest.mark.parametrize("shapes", ["www", "wsw", "wwc", "cww"])
def test_selecting_by_a_mask_with_long_runs(dtype, shapes):
    whole, column, single = (5, 301), (5, 1), ()
    mask, a, b = (np.asarray(random(*{"w": whole, "c": column, "s": single}[key])) for key in shapes)
    inputs = {"mask": np.sort(mask, 1) > 0, "a": np.maximum(a, 0).astype(dtype), "b": np.minimum(b, 0).astype(dtype)}
    inputs = {name: np.asarray(x) for name, x in inputs.items()}
    found = build(make_model([node("Where", "mask a b", "y")], inputs, "y"), "cpu").run(inputs)["y"]
    np.testing.assert_array_equal(found, np.where(*inputs.values()))
