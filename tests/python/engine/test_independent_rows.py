"""Requests are joined only where the compiler has proved that no row can affect another."""

import numpy as np
import pytest

import stoker
from stoker._batching import run_requests
from support import assert_close, build, parse, random

CONSTANTS = {
    "w": random(6, 6, seed=1),
    "zero": np.int64(0),
    "one": np.int64(1),
    "six": np.int64(6),
    "first": np.int64([0]),
    "second": np.int64([1]),
    "flat": np.int64([-1]),
    "pairs": np.int64([-1, 2]),
    "sixes": np.int64([-1, 6]),
    "tall": np.int64([6, -1]),
    "steps": np.int64([-1, 3, 2]),
    "far": np.int64([-(2**62)]),
    "cell": random(1, 16, 2, seed=2),
    "memory": random(1, 16, 4, seed=3),
}
COUNT = "s = Shape(x)  n = Gather(s, zero)"
NUMBERS = f"{COUNT}  r = Range(zero, n, one)"
BEST = "best = ArgMax<axis=1, keepdims=0>(x)"

INDEPENDENT = {
    "a layer": "h = MatMul(x, w)  y = Softmax(h)",
    "rows merged with another axis": "a = Reshape(x, pairs)  b = Softmax(a)  y = Reshape(b, sixes)",
    "rows on the last axis": "t = Transpose(x)  h = MatMul(w, t)  y = Transpose(h)",
    "rows inside another axis": "t = Transpose(x)  f = Reshape(t, flat)  e = Exp(f)  u = Reshape(e, tall)  y = Transpose(u)",
    "a class token": "s = Shape(x)  t = Slice(w, first, second, first)  c = Expand(t, s)  y = Concat<axis=1>(c, x)",
    "a recurrence": "a = Reshape(x, steps)  t = Transpose<perm=[1,0,2]>(a)  all, h = LSTM<hidden_size=4>(t, cell, memory)  y = Squeeze(h, first)",
    "a spectrum": "a = Reshape(x, steps)  y = DFT(a)",
    "a choice within each row": "v, y = TopK(x, second)",
    "flat indices": f"{NUMBERS}  {BEST}  at = Mul(r, six)  i = Add(at, best)  f = Reshape(x, flat)  y = Gather(f, i)",
    "coordinates": f"{NUMBERS}  {BEST}  a = Unsqueeze(r, second)  b = Unsqueeze(best, second)  i = Concat<axis=1>(a, b)  y = GatherND(x, i)",
}

# In each, the node that makes `bad` is to blame.
COUPLED = {
    "dynamic quantization": "bad, scale, z = DynamicQuantizeLinear(x)  y = DequantizeLinear(bad, scale, z)",
    "a mean over the batch": "bad = ReduceMean(x, first)  y = Sub(x, bad)",
    "a softmax over the batch": "bad = Softmax<axis=0>(x)  y = Neg(bad)",
    "a running sum": "bad = CumSum(x, zero)  y = Neg(bad)",
    "a reversal": "bad = Slice(x, flat, far, first, flat)  y = Neg(bad)",
    "the first row": "bad = Gather(x, zero)  y = Add(x, bad)",
    "similarities": "t = Transpose(x)  bad = MatMul(x, t)  y = MatMul(bad, x)",
    "a product over the batch": "t = Transpose(x)  bad = MatMul(t, x)  y = MatMul(x, bad)",
    "a reshape that deals the rows out": "bad = Reshape(x, tall)  y = Transpose(bad)",
    "the batch's size": "bad = Size(x)  f = Cast<to=1>(bad)  y = Div(x, f)",
    "the row's number": f"{NUMBERS}  bad = Cast<to=1>(r)  y = Neg(bad)",
    "indices that spill": f"{NUMBERS}  {BEST}  i = Add(r, best)  f = Reshape(x, flat)  bad = Gather(f, i)  y = Neg(bad)",
    "indices from data": "i = ArgMax<axis=1, keepdims=0>(x)  k = Mul(i, zero)  bad = Gather(x, k)  y = Neg(bad)",
    "a recurrence over the batch": "a = Reshape(x, steps)  bad = LSTM<hidden_size=4>(a, cell, memory)  y = Neg(bad)",
    "a branch on all the data": """bad = ReduceSum<keepdims=0>(x)  c = Cast<to=9>(bad)  y = If(c) <
        then_branch = a () => (float[N,6] p) { p = Neg(x) }, else_branch = b () => (float[N,6] q) { q = Abs(x) }>""",
}


def engine_for(body):
    model = parse(f"(float[N,6] x) => (y) {{ {body} }}", **CONSTANTS)
    for node in model.graph.node:
        node.name = node.output[0]
    return build(model, "cpu", threads=1)


def check_joined_requests(engine):
    requests = [{"x": random(rows, 6) * np.float32(scale)} for rows, scale in ((1, 1), (3, 100), (2, 0.01))]
    for answer, request in zip(run_requests(engine, requests), requests, strict=True):
        assert_close(answer, engine.run(request))


@pytest.mark.parametrize("case", INDEPENDENT)
def test_independent_rows_are_proved_so(case):
    engine = engine_for(INDEPENDENT[case])
    assert engine.has_independent_rows
    check_joined_requests(engine)


@pytest.mark.parametrize("case", COUPLED)
def test_coupled_rows_are_kept_apart(case):
    engine = engine_for(COUPLED[case])
    assert not engine.has_independent_rows
    assert "node 'bad'" in engine.inspect()["row_coupling"]
    check_joined_requests(engine)


def test_the_verdict_is_saved():
    for body, verdict in ((INDEPENDENT["a layer"], True), (COUPLED["a running sum"], False)):
        assert stoker.load(engine_for(body).serialize(), "cpu").has_independent_rows == verdict


@pytest.mark.parametrize(
    "ports", ["float[2,2] a, float[2,2] b", "float[N,2] a, float[2] b", "float[N,N] a, float[N,N] b"]
)
def test_inputs_must_have_the_batch_as_their_first_axis_only(ports):
    assert not build(parse(f"({ports}) => (y) {{ y = Add(a, b) }}"), "cpu").has_independent_rows


def test_inspect_shows_the_verdict(shell, tmp_path):
    for body, verdict in ((INDEPENDENT["a layer"], "proved independent"), (COUPLED["a running sum"], "'bad' (CumSum)")):
        engine_for(body).save(tmp_path / "model.engine")
        assert verdict in shell.call("inspect", "model.engine").stdout
