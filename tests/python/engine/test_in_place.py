"""An output that is bound to its input's memory is updated in place where the plan allows, and is right in any case."""

import mmap
from pathlib import Path

import numpy as np
import pytest

from support import assert_close, build, check, parse, random, reference

CACHE = "(float[T,4] past, int64[1,4] at, float[1,4] row) => (float[?,4] present, float[?,?] y) "
UPDATES = {
    "scatter": "{ present = ScatterElements(past, at, row)  y = ReduceMax(present) }",
    "sum": '{ present = ScatterElements<reduction="add">(past, at, row)  y = ReduceMax(present) }',
    "chain": """{ once = ScatterElements<reduction="add">(past, at, row)  next = Sub(at, one)
                  present = ScatterElements(once, next, row)  y = ReduceMax(present) }""",
    "read before": "{ y = GatherElements(past, at)  present = ScatterElements(past, at, row) }",
    "read after": "{ present = ScatterElements(past, at, row)  y = Sub(present, past) }",
    "updates read it": "{ old = Slice(past, zero, one)  present = ScatterElements(past, at, old)  y = Neg(old) }",
    "returned": "{ present = ScatterElements(past, at, row)  y = Identity(past) }",
}


def cache_model(body):
    return parse(CACHE + body, zero=np.array([0]), one=np.array([1]))


@pytest.mark.parametrize("name", UPDATES)
def test_one_array_as_past_and_present(device, name):
    model = cache_model(UPDATES[name])
    engine, cache = build(model, device), random(5, 4)
    for position in (2, 3, 2):
        feed = {"past": cache, "at": np.full((1, 4), position), "row": random(1, 4)}
        before, expected = cache.copy(), reference(model, feed)
        assert_close(engine.run(feed), expected)
        np.testing.assert_array_equal(cache, before)
        assert_close(engine.context().run(feed, outputs={"present": cache}), expected)


@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="needs Linux's account of memory")
@pytest.mark.parametrize(
    ("body", "growth"),
    [
        ("{ present = ScatterElements(past, at, row)  y = Neg(row) }", 0),
        ("{ once = ScatterElements(past, at, row)  present = ScatterElements(once, at, row)  y = Neg(row) }", 0),
        ("{ present = Concat<axis=0>(past, row)  y = Neg(row) }", 1),
    ],
)
def test_an_update_in_place_touches_nothing_else(body, growth):
    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE

    rows = 1 << 24
    cache = np.frombuffer(mmap.mmap(-1, 16 * rows), np.float32).reshape(rows, 4)
    context = build(cache_model(body), "cpu").context()
    feed = {"past": cache[: rows - growth], "at": np.full((1, 4), rows - 1), "row": random(1, 4)}
    before = resident()
    context.run(feed, outputs={"present": cache})
    assert resident() - before < cache.nbytes / 8
    np.testing.assert_array_equal(cache[-1:], feed["row"])


def test_a_loop_updates_its_state_but_not_the_input(device):
    model = parse(
        """(float[6] start) => (float[6] end, float[6] twice) {
             end = Loop(turns, "", start) <body = step (int64 i, bool c, float[6] old) => (bool d, float[6] new) {
               d = Identity(c)  at = Unsqueeze(i, zero)  seen = Gather(old, zero)
               new = ScatterElements<reduction="add">(old, at, seen) }>
             twice = Add(start, start) }""",
        turns=np.array(5),
        zero=np.array([0]),
    )
    check(model, device, {"start": random(6)}, {"start": random(6)})
