"""On a GPU, a run comes back to the host only for a size or a condition, and a new shape needs no compiler."""

import sys

import numpy as np
import pytest

from round_trips import count_reads
from support import build, parse

LOOP = """(float[N] x) => (float[N] y) {{ turns = Size(x)  y = Loop(turns, yes, x) <body =
  body (int64 i, bool go, float[N] v) => (bool more, float[N] next) {{ next = Add(v, v)  {} }}> }}"""
BRANCH = """(float[N] x) => (float[N] y) {{ {}  y = If(c) <
  then_branch = a () => (float[N] p) {{ p = Neg(x) }}, else_branch = b () => (float[N] q) {{ q = Abs(x) }}> }}"""

# The graph, and the reads that it may take for inputs of 3 and of 40 ones.
CASES = {
    "shapes": (
        "(float[N] x) => (float[?] y) { n = Size(x)  i = Range(zero, n, two)  g = Gather(x, i)  y = CumSum(g, zero) }",
        [0, 0],
    ),
    "sorting": ("(float[N] x) => (float[?] y, int64[?] at) { k = Shape(x)  y, at = TopK(x, k) }", [0, 0]),
    "a branch on a shape": (BRANCH.format("n = Size(x)  c = Greater(n, two)"), [0, 0]),
    "a counted loop": (LOOP.format("more = Identity(go)"), [0, 0]),
    "a size from data": ("(float[N] x) => (int64[1,?] y) { y = NonZero(x) }", [1, 1]),
    "a branch on data": (BRANCH.format("s = ReduceSum<keepdims=0>(x)  c = Less(s, limit)"), [1, 1]),
    "a loop on data": (LOOP.format("m = ReduceMax<keepdims=0>(next)  more = Less(m, limit)"), [3, 4]),
}


@pytest.mark.skipif(sys.platform != "linux", reason="interposes on the driver")
@pytest.mark.parametrize("case", CASES)
@pytest.mark.smoke("sm_86")
def test_only_sizes_and_conditions_are_read(device, case, tmp_path):
    if device != "cuda":
        pytest.skip("needs a GPU or the simulator")
    graph, reads = CASES[case]
    model = parse(graph, zero=0, two=2, yes=True, limit=np.float32(10))
    feeds = [{"x": np.ones(length, np.float32)} for length in (3, 40)]
    assert count_reads(build(model, device), feeds, tmp_path) == reads
