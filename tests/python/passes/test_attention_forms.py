"""What exporters spell out around attention becomes part of the op: masks, repeated heads and rotations."""

import logging
import re

import numpy as np
import pytest

from decoders import decoder
from support import build, check, parse, random

LOWEST = np.finfo(np.float32).min
SIZES = "size = Shape<start=2, end=3>(q)  square = Concat<axis=0>(size, size)  count = Squeeze(size)"
POSITIONS = "key = Range(zero, count, one)  query = Unsqueeze(key, ones)"
MASKS = {
    "upper triangle": ("all = Expand(lowest, square)  mask = Trilu(all, one)", "ahead=1"),
    "lower triangle": (
        "all = Expand(yes, square)  seen = Trilu<upper=0>(all)  hidden = Not(seen)  mask = Where(hidden, never, none)",
        "ahead=1",
    ),
    "window": (
        f"""{POSITIONS}  back = Sub(query, key)  causal = GreaterOrEqual(back, zero)  near = Less(back, four)
            seen = And(causal, near)  mask = Where(seen, none, lowest)""",
        "behind=4 ahead=1",
    ),
    "sliced buffer": (
        """corner = Slice(buffer, zeros, square)  hidden = Equal(corner, none)  mask = Where(hidden, lowest, none)""",
        "ahead=1",
    ),
}
COMPUTED = ("upper triangle", "lower triangle", "window")


@pytest.fixture
def graph_of(monkeypatch, caplog):
    """The final graph of whatever a function builds."""

    def run(action):
        monkeypatch.setenv("STOKER_DUMP", "graph")
        caplog.clear()
        with caplog.at_level(logging.INFO, "stoker"):
            action()
        return "\n".join(caplog.messages)

    return run


def attention_in(graph):
    """Its rule, and how many operands it has."""
    ((rule, operands),) = re.findall(r"= attention scale=\S+ ?([^%]*?) ?((?:%\d+(?:, )?)+)", graph)
    return rule, operands.count("%")


def masked(mask, length, **constants):
    return parse(
        f"""(float[1,1,{length},8] q, float[1,1,{length},8] k, float[1,1,{length},8] v) => (float[?,?,?,?] y) {{
            {SIZES}  {mask}
            keys = Transpose<perm=[0,1,3,2]>(k)  scores = MatMul(q, keys)  sum = Add(scores, mask)
            weights = Softmax(sum)  y = MatMul(weights, v)
        }}""",
        **{"zero": 0, "one": 1, "four": 4, "ones": [1], "zeros": [0, 0], "yes": True, "none": np.float32(0)},
        **{"lowest": LOWEST, "never": np.float32("-inf"), "buffer": np.tri(40, dtype=np.float32)} | constants,
    )


def inputs_of(length):
    return dict(zip("qkv", random(3, 1, 1, length, 8), strict=True))


@pytest.mark.parametrize(("name", "length"), [*((name, 30) for name in MASKS), *((name, "n") for name in COMPUTED)])
def test_a_mask_of_positions_is_dropped(device, graph_of, name, length):
    mask, rule = MASKS[name]
    graph = graph_of(lambda: check(masked(mask, length), device, inputs_of(30)))
    assert attention_in(graph) == (rule, 3)


@pytest.mark.parametrize("name", COMPUTED)
def test_a_mask_too_large_to_fold_is_dropped_too(graph_of, name):
    mask, rule = MASKS[name]
    assert attention_in(graph_of(lambda: build(masked(mask, 20_000), "cpu"))) == (rule, 3)


def test_a_bias_within_the_band_stays(device, graph_of):
    bias = np.where(np.tri(30, k=2) * np.tri(30, k=5).T, random(30, 30), LOWEST)
    graph = graph_of(lambda: check(masked("mask = Identity(bias)", 30, bias=bias), device, inputs_of(30)))
    assert attention_in(graph) == ("behind=8 ahead=1", 5)


def test_a_row_that_a_finite_mask_hides_whole_still_sees_every_key(device, graph_of):
    bias = np.where(np.tri(30, k=-1), np.float32(0), LOWEST)
    graph = graph_of(lambda: check(masked("mask = Identity(bias)", 30, bias=bias), device, inputs_of(30)))
    assert attention_in(graph) == ("", 4)


def test_repeated_heads_and_rotated_halves_are_not_copied(device, graph_of):
    past = {name: random(1, 2, 3, 8) for name in ("past_key", "past_value")}
    inputs = {"input_ids": [[4, 5]], "attention_mask": [[0, 1, 1, 1, 1]], "position_ids": [[2, 3]]}
    graph = graph_of(lambda: check(decoder("optimum"), device, {n: np.int64(x) for n, x in inputs.items()} | past))
    keys = re.search(r"= attention \S+ %\d+, (%\d+)", graph)[1]
    assert re.search(rf"{keys}: float32\[batch,2,", graph)
    assert "map.neg" not in graph


def test_wide_heads_become_two_matmuls(device, graph_of):
    model = parse("(float[1,1,6,512] q, float[1,1,9,512] k) => (float[?,?,?,?] y) { y = Attention(q, k, k) }", opset=23)
    graph = graph_of(lambda: check(model, device, {"q": random(1, 1, 6, 512), "k": random(1, 1, 9, 512)}))
    assert graph.count("= matmul") == 2


@pytest.mark.parametrize("masks_first", [False, True])
def test_a_soft_cap_joins_unless_it_caps_the_mask_too(device, graph_of, masks_first):
    steps = ["Div({}, cap)", "Tanh({})", "Mul({}, cap)"]
    steps.insert(0 if masks_first else 3, "Add({}, bias)")
    model = parse(
        f"""(float[1,1,9,8] q, float[1,1,9,8] k, float[1,1,9,8] v) => (float[?,?,?,?] y) {{
            keys = Transpose<perm=[0,1,3,2]>(k)  s0 = MatMul(q, keys)
            {"  ".join(f"s{i + 1} = {step.format(f's{i}')}" for i, step in enumerate(steps))}
            weights = Softmax(s4)  y = MatMul(weights, v)
        }}""",
        cap=np.float32(2.5),
        bias=random(9, 9),
    )
    assert ("cap=2.5" in graph_of(lambda: check(model, device, inputs_of(9)))) != masks_first
