"""An output that is bound to its input's memory is updated in place where the plan allows, and is right in any case."""

import mmap
from pathlib import Path

import numpy as np
import pytest

from decoders import HEAD, KEY_HEADS, decoder, next_logits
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


def resident():
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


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
    rows = 1 << 24
    cache = np.frombuffer(mmap.mmap(-1, 16 * rows), np.float32).reshape(rows, 4)
    context = build(cache_model(body), "cpu").context()
    feed = {"past": cache[: rows - growth], "at": np.full((1, 4), rows - 1), "row": random(1, 4)}
    before = resident()
    context.run(feed, outputs={"present": cache})
    assert resident() - before < cache.nbytes / 8
    np.testing.assert_array_equal(cache[-1:], feed["row"])


@pytest.mark.parametrize("form", ["genai", "optimum", "opset23"])
@pytest.mark.parametrize("batch", [1, 2])
def test_a_cache_that_grows_within_one_array(device, form, batch):
    engine, tokens = build(decoder(form), device), np.int64([[3, 14, 15, 9, 2], [6, 5, 35, 8, 9]])[:batch]
    context, names = engine.context(), {port.name for port in engine.inputs}
    caches = dict(zip(("key", "value"), np.full((2, batch, KEY_HEADS, 7, HEAD), np.nan, np.float32), strict=True))
    for start, end in ((0, 1), (1, 3), (3, 4), (4, 5)):
        feed = {"input_ids": tokens[:, start:end], "attention_mask": np.ones((batch, end), np.int64)}
        feed |= {"position_ids": np.tile(np.arange(start, end), (batch, 1))}
        feed = {name: x for name, x in feed.items() if name in names}
        feed |= {f"past_{name}": x[:, :, :start] for name, x in caches.items()}
        copied = engine.run(feed)
        found = context.run(feed, outputs={f"present_{name}": x[:, :, :end] for name, x in caches.items()})
        assert_close(found, copied)
        assert_close(found["logits"][-1, -1], next_logits(tokens[-1, :end]).astype(np.float32))
        assert all(np.isnan(x[:, :, end:]).all() for x in caches.values())


@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="needs Linux's account of memory")
def test_growing_within_one_array_touches_nothing_else():
    cache = np.frombuffer(mmap.mmap(-1, 1 << 28), np.float32).reshape(2, -1, 4)
    model = parse(
        "(float[2,T,4] past, float[2,1,4] row) => (float[2,?,4] present) { present = Concat<axis=1>(past, row) }"
    )
    context, row, before = build(model, "cpu").context(), random(2, 1, 4), resident()
    context.run({"past": cache[:, :-9], "row": row}, outputs={"present": cache[:, :-8]})
    assert resident() - before < cache.nbytes / 8
    np.testing.assert_array_equal(cache[:, -9:-8], row)


@pytest.mark.parametrize("place", [np.s_[0, :, :4], np.s_[0, :, 1:5], np.s_[1, :, :4]])
def test_a_present_that_lies_elsewhere_than_its_past(device, place):
    model = parse(
        "(float[2,T,4] past, float[2,1,4] row) => (float[2,?,4] present) { present = Concat<axis=1>(past, row) }"
    )
    memory, row = random(2, 2, 6, 4), random(2, 1, 4)
    expected = memory.copy()
    expected[place] = np.concatenate([memory[0, :, :3], row], 1)
    build(model, device).context().run({"past": memory[0, :, :3], "row": row}, outputs={"present": memory[place]})
    np.testing.assert_array_equal(memory, expected)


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
