"""Sizes that break what a plan assumes, and initializers that a run overrides. Each gets a plan of its own."""

import warnings

import numpy as np
import pytest

import stoker
from support import assert_close, build, check, make_model, node, parse, random, reference

pytestmark = pytest.mark.filterwarnings("ignore:compiling a plan on first use")


def plans(engine):
    return len(engine.inspect()["plans"])


# ---- Axes that share a name ----

JOIN = "(float[batch,length,3] past, float[batch,length,3] x) => (float[?,?,3] y) { y = Concat<axis=1>(past, x) }"


def joined(past, new, batch=2):
    return {"past": random(batch, past, 3), "x": random(batch, new, 3)}


def test_axes_of_one_name_may_differ(device):
    engine = check(parse(JOIN), device, joined(4, 4), joined(2, 2))
    assert plans(engine) == 1
    with pytest.warns(match="'length' is 1 in dimension 1 of the input 'x', but 5 before it"):
        engine.run(joined(5, 1))
    loaded = stoker.load(engine.serialize(), device, forbid_compiling=True)
    for feed in (joined(0, 3), joined(3, 3), joined(7, 1, batch=5)):
        assert_close(loaded.run(feed), reference(parse(JOIN), feed))
    assert plans(engine) == 2


def test_equal_sizes_go_back_to_the_first_plan(device):
    model = parse("(float[n] a, float[n] b) => (float[n] y) { y = Add(a, b) }")
    feeds = [{"a": random(4), "b": random(size)} for size in (4, 1, 4)]
    context = build(model, device).context()
    for feed in feeds:
        assert_close(context.run(feed), reference(model, feed))
    with pytest.raises(stoker.Error, match="dimension 0 of the input 'a' is 4.* dimension 0 of the input 'b' is 3"):
        context.run({"a": random(4), "b": random(3)})


def test_two_axes_of_one_input_may_share_a_name(device):
    model = parse("(float[n,n] x) => (float[?,?] y) { y = Transpose(x) }")
    engine = check(model, device, {"x": random(3, 3)}, {"x": random(2, 5)})
    assert engine.verify({"x": random(4, 1)})["ok"]


@pytest.mark.parametrize("past", [(2, 5, 3), ((2, 0, 3), (2, 5, 3), (2, 9, 3))])
def test_hints_may_give_one_name_two_sizes(device, past):
    check(parse(JOIN), device, joined(5, 1), shapes={"past": past, "x": (2, 1, 3)}, forbid_compiling=True)


def test_what_one_axis_must_be_does_not_bind_its_namesake(device):
    model = parse("(float[n,k] a, float[n,k] b) => (y, z) { y = MatMul(a, w)  z = Neg(b) }", w=random(4, 2))
    engine = check(model, device, *({"a": random(2, 4), "b": random(2, k)} for k in (4, 7)))
    assert [port.shape for port in engine.inputs] == [("n", 4), ("n", "k")]


def test_a_size_that_a_hint_implies_is_still_checked(device):
    model = parse("(float[m,j] a, float[n,k] b) => (y) { y = Gemm<transB=1>(a, b) }")
    feeds = [{"a": random(2, k), "b": random(3, k)} for k in (4, 5)]
    engine = check(model, device, *feeds, shapes={"a": (2, 4)})
    with pytest.raises(stoker.Error, match="dimension 1 of the input 'b' is 3"):
        engine.run({"a": random(2, 4), "b": random(3, 3)})


# ---- Initializers that are also inputs ----


def test_an_initializer_is_a_default(device):
    model = parse(
        "(float[k] gain, float[3] x, int64[1] axes) => (float[?] y) { z = Mul(x, gain)  y = ReduceSum(z, axes) }",
        gain=np.float32([5]),
        axes=[0],
    )
    x = {"x": random(3)}
    engine = check(model, device, x)
    assert [port.name for port in engine.inputs] == ["x"]
    assert [(port.name, port.shape) for port in engine.overridable] == [("gain", ("k",)), ("axes", (1,))]
    assert plans(engine) == 1
    for feed in ({**x, "gain": random(1)}, x, {**x, "gain": random(3)}, {**x, "axes": np.array([-1])}, x):
        assert_close(engine.run(feed), reference(model, feed))
    assert plans(engine) == 3
    assert engine.verify({**x, "gain": random(3)})["ok"]
    feed = {**x, "gain": random(3)}
    assert_close(stoker.load(engine.serialize(), device).run(feed), reference(model, feed))
    with pytest.raises(stoker.Error, match="'gain' has the type float64"):
        engine.run({**x, "gain": np.ones(1)})


def test_a_default_fixes_no_size_of_another_input(device):
    model = parse("(float[n,k] x, float[k,m] w) => (y) { y = MatMul(x, w) }", w=random(3, 2))
    check(model, device, {"x": random(2, 3)}, {"x": random(2, 5), "w": random(5, 4)})


def test_a_default_does_not_keep_requests_apart():
    model = parse("(float[n,3] x, float[3] gain) => (float[n,3] y) { y = Mul(x, gain) }", gain=random(3))
    assert build(model, "cpu").inspect()["independent_rows"]


def test_old_models_list_every_initializer_as_an_input():
    model = parse("(float[3] x, float[1] gain) => (float[3] y) { y = Mul(x, gain) }", opset=8, gain=np.float32([5]))
    model.ir_version = 3
    assert build(model, "cpu").overridable == ()


# ---- Operators ----


@pytest.mark.parametrize(
    ("sizes", "odd"),
    [
        ("t = Concat<axis=0>(s, less)", 0),
        ("d = Add(s, less)  t = Concat<axis=0>(d, two)", 0),
        ("c = Equal(s, two)  d = Where(c, less, s)  t = Concat<axis=0>(d, two)", 2),
        ("d = Sub(s, two)  t = Concat<axis=0>(two, d, less)", 2),
    ],
)
@pytest.mark.parametrize("source", ["s = Shape(z)", "i = NonZero(z)  s = Shape<start=1>(i)"])
def test_reshape_reads_a_computed_0_or_minus_1(device, source, sizes, odd):
    model = parse(f"(float[a,b] x, float[n] z) => (y) {{ {source}  {sizes}  y = Reshape(x, t) }}", less=[-1], two=[2])
    usual = 6 if "Equal" in sizes or "Sub" in sizes else 7 if "Add" in sizes else 3
    x = random(6, 2) if "Sub" not in sizes else random(4, 2)
    check(model, device, *({"x": x, "z": np.ones(n, np.float32)} for n in (usual, odd, usual)))


@pytest.mark.parametrize("source", ["s = Shape(z)", "i = NonZero(z)  s = Shape<start=1>(i)"])
@pytest.mark.parametrize("sizes", ["s, less", "less, s", "s, s", "s, s, two"])
def test_a_computed_0_copies_a_size_of_an_empty_tensor_too(device, source, sizes):
    body = f"{source}  t = Concat<axis=0>({sizes})  y = Reshape(x, t)"
    model = parse(f"(float[a,b,2] x, float[n] z) => (y) {{ {body} }}", less=[-1], two=[2])
    shape = (0, 3, 2) if sizes == "less, s" else (3, 0, 2)
    check(model, device, {"x": random(*shape), "z": random(0)})


def test_a_computed_0_stays_where_a_copy_could_not_fit(device):
    model = parse("(float[a,b,4] x) => (y) { s = Shape(x)  t = Gather(s, order)  y = Reshape(x, t) }", order=[1, 2, 0])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert build(model, device).run({"x": random(3, 0, 4)})["y"].shape == (0, 4, 3)


@pytest.mark.parametrize("op", ["AveragePool", "MaxPool", "LpPool"])
@pytest.mark.parametrize("more", [{}, {"auto_pad": "VALID"}, {"pads": [1, 0, 0, 0]}, {"ceil_mode": 1}])
def test_a_window_larger_than_its_input_pools_what_is_there(device, op, more):
    more = more | {"count_include_pad": 1} if op == "AveragePool" else more
    pool = node(op, "x", "y", kernel_shape=[4, 2], strides=[3, 2], **more)
    feeds = [{"x": random(1, 2, *size)} for size in ((7, 6), (2, 8), (3, 1), (4, 2))]
    check(make_model([pool], {"x": (np.float32, [1, 2, "h", "w"])}, "y"), device, *feeds)
    check(make_model([pool], feeds[1], "y"), device, feeds[1])


@pytest.mark.parametrize("source", ["s = Shape(x)", "i = NonZero(x)  s = Shape<start=1>(i)"])
@pytest.mark.parametrize(
    "formula",
    [
        "c = Cast<to=6>(s)  d = Mul(c, k)",
        "c = Cast<to=6>(s)  d = Add(c, most)",
        "w = Cast<to=7>(k)  m = Mul(s, w)  d = Cast<to=6>(m)",
        "c = Cast<to=6>(s)  m = Mul(c, c)  f = Mul(m, m)  d = Mul(f, m)",
    ],
)
def test_int32_arithmetic_on_sizes_wraps(device, source, formula):
    numbers = {"k": np.int32([1103515245]), "q": np.int32([1000]), "most": np.int32([2**31 - 9])}
    model = parse(f"(float[n] x) => (y, z) {{ {source}  {formula}  y = Mod(d, q)  z = Cast<to=7>(d) }}", **numbers)
    check(model, device, *({"x": np.ones(n, np.float32)} for n in (1, 100, 3)))


def test_an_empty_part_of_a_concat_may_have_other_sizes(device):
    model = parse("(float[a,b] e, float[c,d] x, float[f,g] z) => (y) { y = Concat<axis=0>(e, x, z) }")
    shapes = [((1, 3), (2, 3), (1, 3)), ((0, 0), (2, 3), (0, 7)), ((2, 5), (0, 1), (1, 5))]
    engine = check(
        model, device, *({name: random(*size) for name, size in zip("exz", each, strict=True)} for each in shapes)
    )
    with pytest.raises(stoker.Error, match="a size across a concatenation"):
        engine.run({"e": random(0, 0), "x": random(2, 6), "z": random(3, 4)})


def test_an_empty_list_joins_any_rank(device):
    x = random(2, 3)
    model = parse("(float[n,3] x) => (y) { y = Concat<axis=-2>(e, x) }", e=np.float32([]))
    assert_close(build(model, device).run({"x": x})["y"], x)


def test_a_concat_of_hundreds_of_dynamic_parts(device):
    feed = {f"x{i}": random(2, i % 3) for i in range(270)}
    inputs = {name: (np.float32, [2, f"n_{name}"]) for name in feed}
    model = make_model([node("Concat", list(feed), "c", axis=1), node("Flatten", "c", "y", axis=0)], inputs, "y")
    check(model, device, feed)


# ---- Messages ----


@pytest.mark.parametrize(
    "lookup",
    [
        "p = Slice(table, zero, n)",
        "a = Squeeze(zero)  b = Squeeze(n)  i = Range(a, b, step)  j = Unsqueeze(i, zero)  p = Gather(table, j)",
    ],
)
def test_an_input_that_is_too_long_is_named_with_its_limit(device, lookup):
    model = parse(
        f"(float[batch,length] tokens) => (y) {{ n = Shape<start=1>(tokens)  {lookup}  y = Add(tokens, p) }}",
        table=random(512),
        zero=[0],
        step=1,
    )
    engine = check(model, device, {"tokens": random(2, 512)})
    with pytest.raises(stoker.Error, match="dimension 1 of the input 'tokens' is 600, but the model takes at most 512"):
        engine.run({"tokens": random(2, 600)})


@pytest.mark.parametrize(
    "positions",
    [
        "m = Mul(counts, mask)  at = Add(m, one)",  # RoBERTa
        "m = Mul(mask, counts)  from_0 = Sub(m, one)  kept = Slice(from_0, zero, end, axes)  at = Add(two, kept)",  # OPT
    ],
)
def test_positions_that_pass_over_padding_name_the_input_only_if_they_overflow(device, positions):
    body = f"real = Greater(tokens, one)  mask = Cast<to=7>(real)  counts = CumSum(mask, one)  {positions}"
    constants = {"table": random(514), "one": 1, "two": 2, "zero": [0], "end": [1 << 40], "axes": [1]}
    model = parse(f"(int64[batch,length] tokens) => (y) {{ {body}  y = Gather(table, at) }}", **constants)
    padded = np.where(np.arange(600) < 512, 5, 1)[None]
    engine = check(model, device, {"tokens": padded})
    with pytest.raises(stoker.Error, match="dimension 1 of the input 'tokens' is 600, but the model takes at most 512"):
        engine.run({"tokens": np.full((1, 600), 5)})


def test_sizes_that_would_fit_are_named(device):
    model = parse("(float[1,1,h,16] x) => (y) { y = SpaceToDepth<blocksize=16>(x) }")
    with pytest.raises(stoker.Error, match="dimension 2 of the input 'x' is 100, where 96 or 112 would fit"):
        build(model, device).run({"x": random(1, 1, 100, 16)})
