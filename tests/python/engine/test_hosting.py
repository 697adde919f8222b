"""What a long-lived program relies on, on each device: bad indices, threads, forks and steady memory."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import stoker
from memory import Buffer, make_stream
from support import SUPPORT, assert_close, build, parse, random, reference_for

ROWS = 10
INDEXED = {
    "Gather": ("Gather(x, i)", (2,)),
    "GatherElements": ("GatherElements(x, i)", (1, 2)),
    "GatherND": ("GatherND(x, i)", (2, 1)),
    "ScatterElements": ("ScatterElements(x, i, pair)", (1, 2)),
    "ScatterND": ("ScatterND(x, i, rows)", (2, 1)),
}


@pytest.mark.parametrize("op", INDEXED)
def test_a_bad_index_on_a_stream_is_reported_and_touches_nothing_else(device, op):
    call, shape = INDEXED[op]
    ports = f"(float[{ROWS},4] x, int64{list(shape)} i) => (float[?,?] y)"
    model = parse(f"{ports} {{ y = {call} }}", pair=random(1, 2), rows=random(2, 4))
    context, stream = build(model, device).context(), make_stream(device)
    x, good = random(ROWS, 4), np.reshape([1, -1], shape)
    expected = reference_for(model)({"x": x, "i": good})["y"]

    for bad in ROWS, -ROWS - 1, 1 << 40, -(1 << 63):
        # The result goes in the middle of three.
        around = Buffer(np.full((3, *expected.shape), 7, np.float32), device)
        given = {"x": Buffer(x, device), "i": Buffer(np.reshape([1, bad], shape), device)}
        with pytest.raises(stoker.Error, match=f"index {bad} is out of range for an axis of size {ROWS}"):
            context.run({name: item.array() for name, item in given.items()}, {"y": around.array(1)}, stream=stream)
            context.wait()
        assert (around.read(stream)[::2] == 7).all()
        assert_close(given["x"].read(stream), x, 0)
        assert_close(context.run({"x": x, "i": good})["y"], expected, 0)


@pytest.fixture(scope="module")
def model():
    text = "(float[N,16] x) => (float[N,8] y) { a = MatMul(x, w)  b = Softmax(a)  y = MatMul(b, v) }"
    return parse(text, w=random(16, 32, seed=1), v=random(32, 8, seed=2))


def test_eight_threads_with_their_own_contexts_are_right(model, device):
    engine, reference, together = build(model, device), reference_for(model), threading.Barrier(8)

    def serve(index):
        context = engine.context()
        together.wait()
        for turn in range(12):
            inputs = {"x": random(1 + (index + turn) % 5, 16, seed=100 * index + turn)}
            assert_close(context.run(inputs), reference(inputs))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(serve, range(8)))


def run_script(name, device, environment=()):
    script = SUPPORT / name
    done = subprocess.run(
        [sys.executable, "-Xfaulthandler", script, device], env=os.environ | dict(environment), capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()


@pytest.fixture
def gpu_environment(device, request):
    """Under which a new process has a GPU: the one under test, or else a simulated one."""
    return {} if device == "cuda" else request.getfixturevalue("simulator")


def test_after_a_fork_cuda_advises_spawning_and_the_cpu_works(gpu_environment):
    assert run_script("after_fork.py", "cuda", gpu_environment).split() == ["child", "parent"]


@pytest.mark.skipif("asan" in os.environ.get("LD_PRELOAD", ""), reason="the sanitizer replaces the heap")
def test_memory_on_a_gpu_is_flat(gpu_environment):
    assert "flat" in run_script("steady_memory.py", "cuda", gpu_environment)
