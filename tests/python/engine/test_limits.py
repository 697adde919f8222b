"""Small files that ask for a great deal, under a cap on memory; and a GPU that runs out of it."""

import json
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper

import stoker
from support import COMMAND, SUPPORT, assert_close, build, make_model, node, parse, random

PORT = (np.float32, [2])


def nested_calls(depth, calls):
    """Each function calls the one before it so many times."""
    model = make_model([node(f"F{depth}", "x", "y", domain="local")], {"x": PORT}, {"y": PORT})
    for level in range(1, depth + 1):
        op, domain = (f"F{level - 1}", "local") if level > 1 else ("Neg", "")
        body = [node(op, f"v{i}", f"v{i + 1}", domain=domain) for i in range(calls)]
        model.functions.append(
            helper.make_function("local", f"F{level}", ["v0"], [f"v{calls}"], body, model.opset_import)
        )
    return model


def calls_inside_branches(depth):
    model = nested_calls(depth, 1)
    for function in model.functions:
        result = [onnx.ValueInfoProto(name="v1")]
        branch = helper.make_graph(list(function.node), "branch", [], result)
        same = helper.make_graph([node("Identity", "v0", "v1")], "same", [], result)
        truth = node("Constant", [], "c", value=onnx.numpy_helper.from_array(np.array(True)))
        del function.node[:]
        function.node.extend([truth, node("If", "c", "w", then_branch=branch, else_branch=same)])
        function.output[0] = "w"
    return model


def huge_sparse_tensor():
    model = parse("(float[1] x) => (float[N] y) { y = Add(x, w) }")
    values, indices = (onnx.numpy_helper.from_array(np.ones(1, dtype), "w") for dtype in (np.float32, np.int64))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [1 << 34]))
    return model


@pytest.fixture
def build_capped(tmp_path):
    """The report of `stoker build`, with 512 MiB of address space."""

    def run(model):
        onnx.save(model, tmp_path / "m.onnx")
        script = 'ulimit -v 524288 && exec "$0" build m.onnx -o m.engine --device cpu --threads 1 --json'
        done = subprocess.run(["sh", "-c", script, COMMAND], cwd=tmp_path, capture_output=True, check=False)
        return json.loads(done.stdout)

    return run


REFUSED = {
    "expansion": (lambda: nested_calls(60, 2), "more than 1048576 nodes"),
    "calls": (lambda: nested_calls(65, 1), "nest more than 64 deep"),
    "calls_and_branches": (lambda: calls_inside_branches(33), "nest more than 64 deep"),
    "rank": (lambda: parse(f"(float[{','.join('1' * 13)}] x) => (float y) {{ y = Neg(x) }}"), "12"),
    "elements": (lambda: parse(f"(float[N,{2**63 - 1}] x) => (float y) {{ y = ReduceMax(x) }}"), "2^48"),
    "sparse": (huge_sparse_tensor, "more than 2 GiB when dense"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_model_past_a_limit_is_refused(build_capped, case):
    make, words = REFUSED[case]
    assert words in build_capped(make())["error"]["message"]


def test_nested_loops_are_refused_when_their_copies_reach_the_limit(build_capped):
    step = "o0 = Neg(v0)"
    for d in range(25):
        body = f"b (int64 i{d}, bool c{d}, float[2] v{d}) => (bool c{d}, float[2] o{d}) {{ {step} }}"
        step = f"o{d + 1} = Loop(n, t, v{d + 1}) <body = {body}>"
    model = parse(f"(float[2] v25) => (float[2] o25) {{ {step} }}", n=3, t=True)
    assert "more than 1048576 nodes" in build_capped(model)["error"]["message"]


@pytest.mark.parametrize("make", [lambda: nested_calls(64, 1), lambda: calls_inside_branches(32)])
def test_a_model_at_a_limit_runs(make, device):
    x = random(2)
    assert_close(build(make(), device).run({"x": x})["y"], -x)


@pytest.mark.parametrize(
    "constant",
    [
        "c = ConstantOfShape(size)",
        "e = Expand(one, size)  c = Exp(e)",
        "c = Tile(one, size)",
        "r = Range(zero, count, step)  c = Cast<to=1>(r)",
        "p = Pad(one, pads)  c = Exp(p)",
        "e = Expand(one, size)  c = ReduceSum(e)",
        "e = Expand(one, size)  c = CumSum(e, zero)",
        "p = Pad(one, pads)  e = Exp(p)  s = Gather(e, few)  a = Neg(s)  b = Abs(a)  c = Sqrt(b)",
        "m = Reshape(one, image)  p = MaxPool<kernel_shape=[400001,400001], pads=[200000,200000,200000,200000]>(m)  c = Squeeze(p, three)",
    ],
)
def test_a_huge_constant_is_left_to_the_run(build_capped, constant):
    count = 1 << 30
    weights = {"one": np.float32([1]), "size": [count], "zero": 0, "count": count, "step": 1, "pads": [0, count]}
    weights |= {"few": [0, 1], "three": [0, 1, 2], "image": [1, 1, 1, 1]}
    model = parse(f"(int64[2] i) => (float[2] y) {{ {constant}  y = Gather(c, i) }}", **weights)
    assert "error" not in build_capped(model)


def test_guessed_sizes_that_would_be_past_the_limit_fail_no_build(device):
    sizes, x = ",".join("ABCDEFGHIJKL"), random(*[1] * 10, 2, 3)
    engine = build(parse(f"(float[{sizes}] x) => (float y) {{ y = ReduceMax<keepdims=0>(x) }}"), device)
    assert engine.run({"x": x})["y"] == x.max()


def test_many_large_constants_are_left_to_the_run(build_capped):
    steps = "".join(f"c{n + 1} = Add(c{n}, one)  " for n in range(200))
    text = f"(int64[2] i) => (float[2] y) {{ c0 = Pad(one, pads)  {steps} y = Gather(c200, i) }}"
    model = parse(text, one=np.float32([1]), pads=[0, (1 << 22) - 1])
    assert "error" not in build_capped(model)
    assert list(build(model, "cpu").run({"i": np.array([0, 5])})["y"]) == [201, 200]


def test_any_device_allocation_may_fail(simulator):
    script = SUPPORT / "device_faults.py"
    done = subprocess.run([sys.executable, script], env=os.environ | simulator, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) >= 5


def test_what_follows_from_an_unfolded_constant_is_right(device):
    text = """(float[1] x) => (float[1] y) {
        r = Range(zero, count, step)  c = Cast<to=1>(r)  m = ReduceMax(c)  y = Add(x, m) }"""
    model = parse(text, zero=0, count=5_000_000, step=1)
    assert build(model, device).run({"x": np.float32([1])})["y"] == 5_000_000


def test_rows_of_a_constant_table_are_folded(device):
    model = parse(
        "(float[1] x) => (float[128,768] y) { p = Gather(t, i)  y = Add(x, p) }",
        t=random(512, 768),
        i=np.arange(128) * 7 % 512,
    )
    assert build(model, device).inspect()["plans"][0]["weight_bytes"] < 2 * 128 * 768 * 4


@pytest.mark.parametrize("sizes", [(2**31, 2**31), (2**31, 2**30)], ids=["bytes wrap to 0", "bytes turn negative"])
@pytest.mark.parametrize("body", ["y = Expand(x, s)", "e = Expand(x, s)  m = Softmax(e)  y = ReduceMax(m)"])
def test_a_tensor_whose_bytes_overflow_is_refused(body, sizes, device):
    engine = build(parse(f"(float[1] x, int64[2] s) => (float[A,B] y) {{ {body} }}"), device)
    with pytest.raises(stoker.Error, match="elements, and the limit is"):
        engine.run({"x": random(1), "s": np.int64(sizes)})
