"""Streams, graphs and tuning on a real GPU, driven from PyTorch."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import stoker
from memory import Buffer, copy_to_host
from support import assert_close, build, make_model, node, parse, random, reference


@pytest.fixture
def torch(device):
    if device != "cuda" or "STOKER_SIMULATOR" in os.environ:
        pytest.skip("needs a real GPU")
    return pytest.importorskip("torch")


@pytest.fixture
def model():
    return parse(
        """(float[N,64] x) => (float[N,32] y) {
            a = MatMul(x, w)  b = Relu(a)  c = Softmax(b)  y = MatMul(c, v)
        }""",
        w=random(64, 1024) / 8,
        v=random(1024, 32),
    )


def test_pointers_may_change_on_every_run(torch, model):
    context = build(model, "cuda", precision="tf32").context()
    stream = torch.cuda.current_stream().cuda_stream
    inputs = [torch.randn(5, 64, device="cuda") for _ in range(6)]
    outputs = [torch.empty(5, 32, device="cuda") for _ in inputs]
    for x, y in zip(inputs, outputs, strict=True):
        context.run({"x": x}, outputs={"y": y}, stream=stream)
    for x, y in zip(inputs, outputs, strict=True):
        assert_close(y.cpu().numpy(), reference(model, {"x": x.cpu().numpy()})["y"], 3e-3)


def test_a_run_can_be_captured_into_the_callers_graph(torch, model):
    context = build(model, "cuda", precision="fp16").context()
    x, y = torch.zeros(5, 64, device="cuda"), torch.empty(5, 32, device="cuda")
    context.run({"x": x}, outputs={"y": y}, stream=0)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        context.run({"x": x}, outputs={"y": y}, stream=torch.cuda.current_stream().cuda_stream)
    x.normal_()
    graph.replay()
    assert_close(y.cpu().numpy(), reference(model, {"x": x.cpu().numpy()})["y"], 4e-3)


def test_a_smaller_size_can_be_captured_before_it_has_run(torch, model):
    context, graph = build(model, "cuda", precision="fp16").context(), torch.cuda.CUDAGraph()
    x, y = torch.randn(4096, 64, device="cuda"), torch.empty(4096, 32, device="cuda")
    context.run({"x": x}, outputs={"y": y}, stream=0)
    x.normal_()
    with torch.cuda.graph(graph):
        context.run({"x": x[:1]}, outputs={"y": y[:1]}, stream=torch.cuda.current_stream().cuda_stream)
    graph.replay()
    assert_close(y[:1].cpu().numpy(), reference(model, {"x": x[:1].cpu().numpy()})["y"], 4e-3)


def test_a_captured_graph_sees_a_refit_or_the_refit_is_refused(torch):
    text = "(float[5,512] x) => (float[5,1024] y) { h = MatMul(x, w)  y = Pow(h, power) }"
    weights = {"w": random(512, 1024) / 16, "power": np.float32([2])}
    engine = build(parse(text, **weights), "cuda")
    context, graph = engine.context(), torch.cuda.CUDAGraph()
    x, y = torch.randn(5, 512, device="cuda"), torch.empty(5, 1024, device="cuda")
    context.run({"x": x}, outputs={"y": y}, stream=0)
    with torch.cuda.graph(graph):
        context.run({"x": x}, outputs={"y": y}, stream=torch.cuda.current_stream().cuda_stream)
    weights["w"] = random(512, 1024) / 16
    engine.refit({"w": torch.from_numpy(weights["w"]).cuda()})
    with pytest.raises(stoker.Error, match="captured CUDA graph would keep the old weights"):
        engine.refit({"power": np.float32([1])})
    graph.replay()
    assert_close(y.cpu().numpy(), reference(parse(text, **weights), {"x": x.cpu().numpy()})["y"])
    del graph, context
    engine.refit({"power": np.float32([1])})


def test_strided_and_unaligned_device_tensors(torch, model):
    engine = build(model, "cuda")
    for x in (torch.randn(64, 70, device="cuda").T, torch.randn(321, device="cuda")[1:].view(5, 64)):
        found = torch.from_dlpack(engine.run({"x": x})["y"])
        assert_close(found.cpu().numpy(), reference(model, {"x": x.cpu().numpy()})["y"])


def test_threads_get_the_same_bits(torch, model):
    engine = build(model, "cuda", precision="fp16", effort=1)
    feed = {"x": random(3, 64)}
    expected = engine.run(feed)["y"]

    def run_often(_):
        context = engine.context()
        return all(np.array_equal(context.run(feed)["y"], expected) for _ in range(50))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(run_often, range(8)))


def test_a_timing_cache_makes_a_build_reproducible(torch, model, tmp_path):
    options = {"precision": "fp16", "effort": 2, "timing_cache": tmp_path / "timings"}
    measured = build(model, "cuda", **options).serialize()
    timings = (tmp_path / "timings").read_text()
    assert timings.count("\n") > 10
    assert build(model, "cuda", **options).serialize() == measured
    assert (tmp_path / "timings").read_text() == timings


def test_a_saved_engine_needs_no_nvrtc(torch, model, tmp_path):
    build(model, "cuda").save(tmp_path / "m.engine")
    script = (
        "import sys, numpy, stoker; print(stoker.load(sys.argv[1]).run({'x': numpy.ones((2, 64), 'f')})['y'][1, 0])"
    )
    environment = os.environ | {"STOKER_NVRTC": "absent", "STOKER_DEVICE": "cuda"}
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path / "m.engine"], env=environment)
    assert float(printed) == pytest.approx(reference(model, {"x": np.ones((2, 64), "f")})["y"][1, 0], abs=1e-5)


def test_a_bad_index_on_a_stream_is_reported_by_the_next_wait(torch):
    table = random(10, 8)
    context = build(parse("(int64[2] i) => (float[2,8] y) { y = Gather(t, i) }", t=table), "cuda").context()
    y = torch.empty(2, 8, device="cuda")
    context.run({"i": torch.tensor([1, 10], device="cuda")}, outputs={"y": y}, stream=0)
    with pytest.raises(stoker.Error, match="index 10 is out of range"):
        context.wait()
    assert_close(context.run({"i": np.array([9, -10])})["y"], table[[9, 0]], 0)


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.int64])
def test_strided_device_tensors_are_copied_on_the_device(device, dtype):
    if device != "cuda":
        pytest.skip("needs a GPU or the simulator")
    x = random(3, 5, 7, 4, dtype=dtype)
    engine = build(make_model([node("Identity", "x", "y")], {"x": x}, "y"), device)
    source, result = Buffer(x.transpose(0, 2, 3, 1), device), Buffer(np.zeros_like(x.T), device)

    def seen_as(buffer, order):
        strides = buffer.host.transpose(order).strides
        layout = buffer.__cuda_array_interface__ | {"shape": x.shape, "strides": strides}
        return SimpleNamespace(__cuda_array_interface__=layout)

    engine.context().run({"x": seen_as(source, (0, 3, 1, 2))}, outputs={"y": seen_as(result, (3, 2, 1, 0))})
    np.testing.assert_array_equal(copy_to_host(int(result), x.T.shape, dtype).T, x)


@pytest.mark.smoke("sm_80")
def test_a_kernel_whose_text_changed_is_timed_again(device, tmp_path):
    """An epsilon is part of the source, and of nothing else that describes the layer to the timing cache."""
    if device != "cuda":
        pytest.skip("needs a GPU or the simulator")

    def timed(epsilon):
        model = parse(
            f"(float[8,64] x) => (float[8,64] y) {{ y = LayerNormalization<epsilon = {epsilon}>(x, w) }}", w=random(64)
        )
        messages = []
        build(model, device, effort=1, timing_cache=tmp_path / "timings", log=lambda _, text: messages.append(text))
        return any("norm rows" in message for message in messages)

    assert [timed(epsilon) for epsilon in (0.1, 0.1, 0.2)] == [True, False, True]


def test_a_gpu_is_tuned_between_the_ends_of_a_range(device):
    if device != "cuda":
        pytest.skip("needs a GPU or the simulator")
    model = parse("(float[N,L,16] x) => (float[N,L,16] y) { y = Relu(x) }")
    engine = build(model, device, shapes={"x": ((1, 32, 16), (1, 32, 16), (16, 32, 16))}, effort=1)
    assert sorted(tuned["sizes"]["N"] for tuned in engine.inspect()["plans"][0]["schedules"]) == [1, 2, 4, 8, 16]


@pytest.mark.smoke(None)
def test_kernels_of_several_schedules_serve_the_sizes_between(device):
    if device != "cuda":
        pytest.skip("needs a GPU or the simulator")
    model = parse("(float[N,32] x) => (float[N,32] y) { a = MatMul(x, w)  y = Softmax(a) }", w=random(32, 32))
    context = build(model, device, precision="fp16", effort=1, shapes={"x": ((64, 32), (64, 32), (256, 32))}).context()
    for rows in 1, 65, 130, 300:
        assert_close(context.run(feeds := {"x": random(rows, 32) / 4}), reference(model, feeds), 4e-3)


def test_sizes_that_the_model_refuses_get_no_schedule(device):
    model = parse(
        "(float[1,L,8] x) => (float[1,L,8] y) { n = Shape<start=1, end=2>(x)  p = Slice(t, zero, n)  y = Add(x, p) }",
        t=random(150, 8),
        zero=[0],
    )
    assert max(tuned["sizes"]["L"] for tuned in build(model, device).inspect()["plans"][0]["schedules"]) <= 150
