"""A value that is too large for FP16 never reaches the user unnoticed."""

import logging

import numpy as np
import pytest

import stoker
from memory import Buffer
from support import assert_close, build, parse, random, reference


@pytest.fixture(autouse=True)
def gpu(device):
    if device != "cuda":
        pytest.skip("needs a GPU or the simulator")


def build_fp16(model, **options):
    """An engine, and the list that its warnings go to."""
    for node in model.graph.node:
        node.name = f"make_{node.output[0]}"
    warnings = []

    def log(level, text):
        if level == logging.WARNING:
            warnings.append(text)

    return build(model, "cuda", precision="fp16", log=log, **options), warnings


def two_layers(size=64):
    return parse(
        f"(float[4,64] x) => (float[4,{size}] y) {{ a = MatMul(x, w)  b = Relu(a)  c = MatMul(b, v)  y = Tanh(c) }}",
        w=random(64, 64, seed=1),
        v=random(64, size, seed=2) / 1e5,
    )


LARGE, SMALL = random(4, 64, seed=3) * 4e3, random(4, 64, seed=3) * 1e3

# Each narrows in another place: the graph, the shapes of its input and its weights, and the input's scale.
PLACES = {
    "an input": ("y = MatMul(x, w)", (4, 32), {"w": (32, 16)}, 1e5),
    "a stem's operand": ("y = Conv(x, w)", (1, 3, 8, 8), {"w": (16, 3, 3, 3)}, 1e5),
    "a stem's pool": (
        "a = Conv(x, w)  y = MaxPool<kernel_shape=[2,2], strides=[2,2]>(a)",
        (1, 3, 10, 10),
        {"w": (16, 3, 3, 3)},
        1e4,
    ),
    "a gated operand": (
        "a = Conv(x, w)  m = ReduceMax<axes=[2,3]>(a)  g = Mul(a, m)  y = Conv(g, v)",
        (1, 32, 4, 4),
        {"w": (32, 32, 1, 1), "v": (32, 32, 1, 1)},
        30,
    ),
    "a gate that is only partly a fraction": (
        "a = Conv(x, w)  m = ReduceMax<axes=[2,3]>(a)  h = Conv(m, u)  s = Sigmoid(h)  k = Conv(m, t)"
        "  j = Concat<axis=1>(k, s)  g = Mul(a, j)  y = Conv(g, v)",
        (1, 32, 4, 4),
        {"w": (32, 32, 1, 1), "u": (16, 32, 1, 1), "t": (16, 32, 1, 1), "v": (32, 32, 1, 1)},
        30,
    ),
    "an expansion": (
        "i = Conv(x, u)  a = Conv(i, w)  b = Relu(a)  y = Conv<group=32>(b, v)",
        (1, 8, 10, 10),
        {"u": (8, 8, 1, 1), "w": (32, 8, 1, 1), "v": (32, 1, 3, 3)},
        3e3,
    ),
    "a depthwise result": (
        "a = Conv<group=16>(x, w)  y = Conv(a, v)",
        (1, 16, 6, 6),
        {"w": (16, 1, 3, 3), "v": (16, 16, 1, 1)},
        1.4e4,
    ),
    "every later layer too": (
        "a = MatMul(x, w)  b = Relu(a)  c = MatMul(b, w)  d = Relu(c)  e = MatMul(d, w)  f = Relu(e)  y = MatMul(f, w)",
        (4, 32),
        {"w": (32, 32)},
        1e4,
    ),
}


@pytest.mark.parametrize("place", PLACES)
def test_a_run_that_waits_widens_the_engine(place):
    body, shape, weights, scale = PLACES[place]
    ports = f"(float{list(shape)} x) => (float[{','.join('?' * len(shape))}] y)"
    model = parse(f"{ports} {{ {body} }}", opset=17, **{name: random(*size) for name, size in weights.items()})
    engine, warnings = build_fp16(model)
    inputs = {"x": random(*shape) * np.float32(scale)}
    for _ in range(2):
        assert_close(engine.run(inputs), reference(model, inputs), 5e-3)
    assert len(warnings) == 1 and "too large for FP16" in warnings[0], warnings


def test_the_wider_plan_is_shared_and_saved():
    model = two_layers()
    engine, warnings = build_fp16(model)
    first, second = engine.context(), engine.context()
    second.run({"x": SMALL})
    assert not warnings
    expected = reference(model, {"x": LARGE})
    assert_close(first.run({"x": LARGE}), expected, 5e-3)
    assert_close(second.run({"x": LARGE}), expected, 5e-3)
    assert len(warnings) == 1 and "'make_b' (Relu)" in warnings[0]
    assert_close(stoker.load(engine.serialize(), "cuda", forbid_compiling=True).run({"x": LARGE}), expected, 5e-3)


def test_an_output_may_be_the_input_of_a_run_that_is_repeated():
    model = two_layers()
    x = Buffer(LARGE, "cuda")
    build_fp16(model)[0].context().run({"x": x}, {"y": x})
    assert_close(x.read(), reference(model, {"x": LARGE})["y"], 5e-3)


def test_infinities_and_nans_are_no_overflow():
    engine, warnings = build_fp16(two_layers())
    x = SMALL.copy()
    x[0, 0], x[1, 0] = np.inf, np.nan
    assert np.isfinite(engine.run({"x": x})["y"][2:]).all() and not warnings
    x[0, 1] = 1e5
    engine.run({"x": x})
    assert len(warnings) == 1


@pytest.mark.parametrize(("row", "column"), [(0, 1), (41, 77), (71, 103)])
def test_one_sum_that_overflows_is_seen_beside_an_infinity(row, column):
    model = parse(
        "(float[72,104] x, float[72,104] r) => (float[72,8] y) { a = MatMul(x, w)  b = Add(a, r)  y = MatMul(b, v) }",
        w=np.eye(104, dtype=np.float32),
        v=random(104, 8),
    )
    engine, warnings = build_fp16(model)
    x, r = random(72, 104), random(72, 104)
    x[row, column], r[row, column - 1] = 4e4, np.inf
    engine.run({"x": x, "r": r})
    assert not warnings
    r[row, column] = 4e4
    engine.run({"x": x, "r": r})
    assert len(warnings) == 1 and "'make_b'" in warnings[0]


def test_what_a_relu_cuts_off_is_no_overflow():
    w = np.float32(np.tile([-4, 1e-3], (64, 32)))
    model = parse("(float[4,64] x) => (float[4,64] y) { a = MatMul(x, w)  b = Relu(a)  y = MatMul(b, w) }", w=w)
    engine, warnings = build_fp16(model)
    x = np.full((4, 64), 1e3, np.float32)
    x[0, 0] = np.nan
    assert np.isfinite(engine.run({"x": x})["y"][1:]).all() and not warnings


def test_a_model_in_fp16_overflows_as_its_author_wrote_it():
    model = parse("(float[8] x) => (float16[8] y) { h = Cast<to=10>(x)  y = Add(h, h) }")
    engine, warnings = build_fp16(model)
    assert np.isinf(engine.run({"x": np.full(8, 4e4, np.float32)})["y"]).all() and not warnings


def test_where_compiling_is_forbidden_the_run_fails_and_names_the_node():
    model = two_layers()
    engine = stoker.load(build_fp16(model)[0].serialize(), "cuda", forbid_compiling=True)
    with pytest.raises(stoker.Error, match=r"'make_a' \(MatMul\).*compiling is forbidden") as failure:
        engine.run({"x": LARGE})
    assert failure.value.code == stoker.ErrorCode.OVERFLOW
    assert_close(engine.run({"x": SMALL}), reference(model, {"x": SMALL}), 5e-3)


@pytest.mark.parametrize("waiter", [stoker.Context.wait, lambda context: context.run({"x": SMALL})])
def test_a_queued_run_fails_the_next_call_that_waits(waiter):
    context = build_fp16(two_layers())[0].context()
    context.run({"x": Buffer(LARGE, "cuda")}, stream=0)
    with pytest.raises(stoker.Error, match=r"queued run.*'make_a'"):
        waiter(context)
    waiter(context)


def test_a_program_that_never_waits_in_stoker_is_warned_and_mended():
    model = two_layers()
    engine, warnings = build_fp16(model)
    context, x, y = engine.context(), Buffer(LARGE, "cuda"), Buffer(LARGE, "cuda")
    for _ in range(2):
        context.run({"x": x}, {"y": y}, stream=0)
        found = y.read()
    assert "queued run were wrong" in warnings[0]
    assert_close(found, reference(model, {"x": LARGE})["y"], 5e-3)


def test_timing_an_overflow_blames_no_later_run():
    engine, warnings = build_fp16(two_layers())
    context = engine.context()
    context.time({"x": LARGE}, 1)
    context.run({"x": SMALL})
    assert not warnings
