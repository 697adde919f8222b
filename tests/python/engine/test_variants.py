"""Shape hints, and the plans that are compiled on first use."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import stoker
from support import assert_close, build, parse, random, reference

pytestmark = pytest.mark.filterwarnings("ignore:.*compiling:RuntimeWarning")

ADD = "(float[N,M] x, float[N,M] z) => (float[N,M] y) { y = Add(x, z) }"
REDUCE = "(float[N,3,4] x, int64[1] axes) => (float[A,B] y) { y = ReduceSum<keepdims = 0>(x, axes) }"


def add(engine, *shape):
    x, z = random(*shape), random(*shape)
    assert_close(engine.run({"x": x, "z": z}), {"y": x + z})


def compiled_late(log):
    return [line for line in log if "compiling a plan on first use" in line]


def test_a_static_plan_is_joined_by_one_general_plan(device):
    log = []
    engine = build(parse(ADD), device, shapes={"x": (2, 3)}, log=lambda _, line: log.append(line))
    add(engine, 2, 3)
    assert engine.inspect()["plans"][0]["specialised"] == {"x": [2, 3], "z": [2, 3]}
    assert not compiled_late(log)
    for shape in [(4, 3), (2, 3), (1, 9)]:
        add(engine, *shape)
    (warning,) = compiled_late(log)
    assert "'x' has the shape [4,3], and the engine was built for [2,3]" in warning
    add(stoker.load(engine.serialize(), device, forbid_compiling=True), 5, 5)


def test_a_range_is_tuned_at_its_ends_and_holds_beyond_them(device):
    engine = build(parse(ADD), device, shapes={"x": ((1, 3), (4, 3), (8, 3))}, forbid_compiling=True)
    (plan,) = engine.inspect()["plans"]
    assert [schedule["sizes"] for schedule in plan["schedules"][:3]] == [{"N": 4}, {"N": 8}, {"N": 1}]
    add(engine, 20, 3)
    with pytest.raises(stoker.Error, match="but compiling is forbidden"):
        add(engine, 2, 4)
    add(engine, 1, 3)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"shapes": {"X": (1, 2)}}, "'X', which is not an input .did you mean 'x'"),
        ({"shapes": {"x": (1, 2, 3)}}, r"\[1,2,3\] is given for the input 'x', whose shape is \[\?,\?\]"),
        ({"shapes": {"x": ((4, 2), (2, 2), (8, 2))}}, "min 4, opt 2 and max 8"),
        ({"shapes": {"x": (2, 2), "z": (3, 2)}}, r"\[2,2\] cannot be broadcast to \[3,2\]"),
        ({"effort": 4}, "effort"),
        ({"targets": "cpu,sm_20"}, "no target 'sm_20'"),
        ({"io_types": {"w": np.float16}}, "'w'"),
    ],
)
def test_options_that_cannot_be_honoured_are_refused(options, words):
    with pytest.raises(stoker.Error, match=words):
        build(parse(ADD), "cpu", **options)


def test_threads_share_the_plans_for_the_values_of_an_input(device):
    model, log = parse(REDUCE), []
    engine = build(model, device, log=lambda _, line: log.append(line))
    feeds = [{"x": random(2 + i, 3, 4), "axes": np.array([i % 6 - 3])} for i in range(24)]
    with ThreadPoolExecutor(4) as pool:
        for inputs, outputs in zip(feeds, pool.map(engine.run, feeds), strict=True):
            assert_close(outputs, reference(model, inputs))
    assert len(compiled_late(log)) == 6


def test_the_number_of_plans_is_bounded():
    text = "(float[1,1,1,1,1,1] x, int64[2] axes) => (float[] y) { y = Unsqueeze(x, axes) }"
    engine, x = build(parse(text), "cpu"), random(1, 1, 1, 1, 1, 1)
    for axes in [(a, b) for a in range(5) for b in range(8) if a != b]:
        assert_close(engine.run({"x": x, "axes": np.array(axes)}), {"y": np.expand_dims(x, axes)})
    assert len(engine.inspect()["plans"]) == 16
