"""The CPU's thread pool, and what the back end promises about memory."""

import ctypes
import mmap
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import stoker
from support import build, make_model, node, parse, random


@pytest.fixture(scope="module")
def network():
    text = """(float[1,24,30,30] x) => (float[1,40,900] y) {
        c = Conv<pads=[1,1,1,1]>(x, w)  r = Relu(c)  d = Conv<group=40, pads=[1,1,1,1]>(r, v)
        f = Reshape(d, flat)  p = MatMul(f, m)  s = ReduceMean(p, rows)  q = Sub(p, s)  y = Softmax(q) }"""
    weights = {"w": random(40, 24, 3, 3), "v": random(40, 1, 3, 3), "m": random(900, 900) / 1000}
    model, inputs = (
        parse(text, flat=np.int64([1, 40, 900]), rows=np.int64([1]), **weights),
        {"x": random(1, 24, 30, 30)},
    )
    return model, inputs, build(model, "cpu", threads=1).run(inputs)["y"]


@pytest.mark.parametrize("threads", [2, 3, 7, 32])
def test_results_are_the_same_to_the_bit_with_any_number_of_threads(network, threads):
    model, inputs, expected = network
    np.testing.assert_array_equal(build(model, "cpu", threads=threads).run(inputs)["y"], expected)


def test_contexts_share_a_pool(network):
    model, inputs, expected = network
    engine = build(model, "cpu", threads=3)
    with ThreadPoolExecutor(4) as callers:
        for found in callers.map(lambda _: engine.run(inputs)["y"], range(24)):
            np.testing.assert_array_equal(found, expected)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("runs_in_child", [False, True])
def test_an_engine_survives_a_fork(network, runs_in_child):
    model, inputs, expected = network
    engine = build(model, "cpu", threads=3)
    engine.run(inputs)
    if not (child := os.fork()):
        right = False
        try:
            right = not runs_in_child or np.array_equal(engine.run(inputs)["y"], expected)
            del engine
        finally:
            os._exit(not right)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="no affinity on this system")
def test_the_default_thread_count_respects_affinity():
    script = (
        "import os, sys, stoker; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]);"
        "print(stoker.build(sys.stdin.buffer.read(), device='cpu').inspect()['device_description'])"
    )
    model = parse("(float[1] x) => (float[1] y) { y = Neg(x) }").SerializeToString()
    assert b" 1 thread)" in subprocess.run([sys.executable, "-c", script], input=model, capture_output=True).stdout


def test_an_unknown_instruction_set_is_refused(monkeypatch, network):
    monkeypatch.setenv("STOKER_CPU_ISA", "mmx")
    with pytest.raises(stoker.Error, match="STOKER_CPU_ISA is 'mmx'"):
        build(network[0], "cpu")


@pytest.mark.parametrize("op", ["GatherElements", "ScatterElements"])
def test_a_bad_index_on_any_thread_fails_that_run_only(op):
    inputs = {"x": random(50, 2000), "i": np.zeros((50, 2000), np.int64)}
    model = make_model([node(op, "x i" if op == "GatherElements" else "x i x", "y")], inputs, "y")
    context = build(model, "cpu", threads=3).context()
    expected = context.run(inputs)["y"].copy()
    bad = inputs["i"].copy()
    bad[-1, -1] = 1 << 40
    with pytest.raises(stoker.Error, match=f"index {1 << 40} is out of range for an axis of size 50"):
        context.run(inputs | {"i": bad})
    np.testing.assert_array_equal(context.run(inputs)["y"], expected)


def before_a_guard_page(array):
    """A copy whose last byte is the last that may be touched."""
    size = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + size), mmap.PAGESIZE, 0) == 0
    copy = memory[size - array.nbytes : size].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@pytest.mark.parametrize(
    "body",
    [
        "y = Tanh(x)",
        "y = Transpose(x)",
        "y = Softmax(x)",
        "p = MatMul(x, w)  y = Add(p, x)",
        "y = MatMul(x, x)",
        "t = Transpose<perm=[0,3,1,2]>(x)  c = Conv<pads=[1,1,1,1]>(t, f)  y = Transpose<perm=[0,2,3,1]>(c)",
        "t = Transpose<perm=[0,3,1,2]>(x)  c = Conv<pads=[1,1,1,1], group=19>(t, d)  y = Transpose<perm=[0,2,3,1]>(c)",
    ],
)
def test_nothing_is_touched_past_the_end_of_a_buffer(body):
    weights = {"w": random(19, 19), "f": random(19, 19, 3, 3), "d": random(19, 1, 3, 3)}
    context = build(parse(f"(float[1,19,19,19] x) => (float[A,B,C,D] y) {{ {body} }}", **weights), "cpu").context()
    x = random(1, 19, 19, 19)
    expected = context.run({"x": x})["y"]
    y = before_a_guard_page(np.zeros_like(expected))
    context.run({"x": before_a_guard_page(x)}, outputs={"y": y})
    np.testing.assert_array_equal(y, expected)


def test_threads_share_a_long_sum_without_changing_it():
    model, inputs = (
        parse("(float[2,99999] x) => (float[2,1] y) { y = ReduceSum(x, a) }", a=[1]),
        {"x": random(2, 99999)},
    )
    found = build(model, "cpu", threads=3).run(inputs)["y"]
    np.testing.assert_array_equal(found, build(model, "cpu", threads=1).run(inputs)["y"])
    np.testing.assert_allclose(found[:, 0], inputs["x"].sum(1, float), atol=1e-3)
