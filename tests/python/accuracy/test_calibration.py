"""Builds with samples: measured ranges, tensors kept wide, and error budgets.

The CPU has no narrow floats, so what is about results in FP16 runs on the GPU, or else on a simulated one.
"""

import itertools
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from PIL import Image

import stoker
from engine_files import from_another_build
from support import assert_close, build, make_model, node, parse, random, reference


def ordinary(*shape):
    return random(*shape) / np.float32(shape[0] ** 0.5)


def overflowing():
    """Its weights give nothing away: `large` is large only because x is."""
    model = parse(
        """(float[8,32] x, float[8,32] shrink) => (float[8,32] y) {
            [grow] grown = MatMul(x, u)  large = Relu(grown)
            [carry] carried = MatMul(large, v)  small = Mul(carried, shrink)
            [tail] y = MatMul(small, w) }""",
        u=random(32, 32).clip(-4, 4),
        v=ordinary(32, 32),
        w=ordinary(32, 32),
    )
    return model, {"x": random(8, 32).clip(-2, 2) * 7000, "shrink": np.full((8, 32), 1e-4, np.float32)}


def cancelling():
    """`sensitive` subtracts nearly equal numbers, and so magnifies what was rounded before it."""
    across = np.vstack([np.eye(32), -np.eye(32)]).astype(np.float32)
    model = parse(
        """(float[8,64] x) => (float[8,32] y) {
            [sensitive] a = MatMul(x, across)
            [second] b = MatMul(a, u)  [squash] c = Tanh(b)  [third] y = MatMul(c, v) }""",
        across=across,
        u=ordinary(32, 32),
        v=ordinary(32, 32),
    )
    return model, {"x": random(8, 64) + 1000}


def precisions(engine):
    kernels = next(plan for plan in engine.inspect()["plans"] if plan["usable"])["schedules"][0]["kernels"]
    return {node["name"]: kernel["precision"] for kernel in kernels for node in kernel["nodes"]}


@pytest.fixture
def gpu(device):
    if device != "cuda":
        pytest.skip("the CPU does not narrow")
    return device


def test_ranges_cover_all_samples_and_are_kept(device):
    model = parse("(float[N] x) => (float[N] y) { h = Neg(x)  y = Relu(h) }")
    samples = ({"x": np.array(x, np.float32)} for x in ([1, -2], [3, 0, np.inf]))
    engine = build(model, device, calibration=samples)
    ranges = {"x": [-2, 3], "h": [-3, 2], "y": [0, 2]}
    assert engine.inspect()["ranges"] == ranges
    assert stoker.load(engine.serialize(), device).inspect()["ranges"] == ranges
    assert build(engine, device, threads=1).inspect()["ranges"] == ranges
    assert build(engine, device, calibration=[{"x": np.ones(1, np.float32)}]).inspect()["ranges"]["x"] == [1, 1]


def test_ranges_reach_into_loops_and_samples_may_hold_sequences(device):
    model = parse(
        """(seq(float[2]) xs) => (float[2] y) {
            first = SequenceAt(xs, zero)
            y = Loop(three, "", first) <body = turn (int64 i, bool go, float[2] h) => (bool on, float[2] twice) {
                on = Identity(go)  twice = Add(h, h) }> }""",
        zero=np.array(0),
        three=np.array(3),
    )
    engine = build(model, device, calibration=[{"xs": [np.array([1, 2], np.float32)] * 2}])
    assert engine.inspect()["ranges"]["twice"] == [2, 16]


def test_samples_are_taken_one_at_a_time(device):
    def refill(array):
        for number in (3, -5, 1):
            array[:] = number
            yield {"x": array}

    model = parse("(float[N] x) => (float[N] y) { y = Neg(x) }")
    assert build(model, device, calibration=refill(np.zeros(2, np.float32))).inspect()["ranges"]["x"] == [-5, 3]
    with pytest.raises(ZeroDivisionError):
        build(model, device, calibration=({"x": np.ones(1 // n, np.float32)} for n in (1, 0)))


def test_a_sample_that_never_ends_can_be_cancelled():
    model = parse(
        """(float[2] x, bool ever) => (float[2] y) {
            y = Loop("", ever, x) <body = turn (int64 i, bool go, float[2] h) => (bool on, float[2] g) {
                on = Identity(go)  g = Neg(h) }> }"""
    )
    calls = itertools.count()
    with pytest.raises(stoker.Error, match="cancelled"):
        build(
            model, "cpu", calibration=[{"x": random(2), "ever": np.array(True)}], progress=lambda *_: next(calls) < 500
        )


def test_every_named_tensor_is_measured_whatever_would_fuse():
    model = parse(
        """(float[N,4,6,6] x, bool flip) => (float[N,72] y) {
            c = Conv<pads = [1, 1, 1, 1]>(x, w)  r = Relu(c)  p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r)
            t = Transpose(p)  h = Cast<to = 10>(t)  f = Flatten(p)
            y = If(flip) <then_branch = a () => (float[N,72] u) { u = Neg(f) },
                          else_branch = b () => (float[N,72] v) { v = Sqrt(f) }> }""",
        w=random(8, 4, 3, 3),
    )
    inputs = {"x": random(3, 4, 6, 6), "flip": np.array(True)}
    model.graph.output.extend([onnx.ValueInfoProto(name="h")])
    found = build(model, "cpu", calibration=[inputs], targets="cpu").inspect()["ranges"]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in "crptf")
    tensors = {"x": inputs["x"], **reference(model, inputs)}
    tensors["u"] = tensors["y"]
    assert found == {name: pytest.approx([x.min(), x.max()], rel=1e-5) for name, x in tensors.items()}


def clip_of(values, method, parts=1):
    model = parse("(float[N] x) => (float[N] y) { y = Neg(x) }")
    samples = [{"x": part} for part in np.array_split(values.astype(np.float32), parts)]
    return build(model, "cpu", calibration=samples, calibration_method=method).inspect()["clips"]["x"]


def heavy_tailed():
    return np.random.default_rng(0).laplace(size=1_000_000).astype(np.float32)


def test_minmax_keeps_everything_and_is_the_default():
    values = heavy_tailed()
    assert clip_of(values, "minmax") == clip_of(values, None) == pytest.approx([values.min(), values.max()])


@pytest.mark.parametrize(("method", "percentile"), [("percentile", 99.999), ("percentile:99", 99)])
def test_a_percentile_is_of_the_magnitudes(method, percentile):
    values = heavy_tailed()
    cut = np.percentile(np.abs(values), percentile, method="inverted_cdf")
    assert clip_of(values, method) == pytest.approx([-cut, cut], abs=float(np.abs(values).max()) / 2048)


def test_entropy_cuts_off_outliers_but_not_the_bulk():
    bulk = np.random.default_rng(0).standard_normal(200_000)
    assert 3.5 < clip_of(np.append(bulk, [30, -25]), "entropy")[1] < 6
    assert clip_of(np.linspace(5, 10, 100_000), "entropy") == pytest.approx([5, 10], rel=0.01)


@pytest.mark.parametrize("method", ["minmax", "entropy", "percentile"])
def test_clips_depend_on_no_order_and_suit_any_tensor(method):
    values = heavy_tailed()[:100_000]
    assert clip_of(values[np.argsort(np.abs(values))], method, parts=7) == clip_of(values, method)
    for number in (0, -2.5, 1e-40, 3e38):
        assert clip_of(np.array([number] * 9 + [np.nan]), method) == pytest.approx([number] * 2, rel=1e-3)


def test_what_would_overflow_stays_wide_on_the_gpu(gpu):
    model, inputs = overflowing()
    report = build(model, gpu, precision="fp16").verify(inputs)
    assert (report["cause"], report["kernel"]["nodes"][0]["name"]) == ("kernel", "grow")
    assert "infinity" in report["kernel"]["problem"]

    engine = build(model, gpu, precision="fp16", calibration=[inputs])
    recompiled = stoker.load(from_another_build(engine.serialize()), gpu, log=lambda *_: None)
    for each in (engine, recompiled):
        assert_close(each.run(inputs), reference(model, inputs), 5e-3)
        assert [precisions(each)[name] for name in ("grow", "carry", "tail")] == ["fp16", "fp32", "fp16"]


def test_a_budget_raises_only_the_sensitive_nodes_on_the_gpu(gpu):
    model, inputs = cancelling()
    assert build(model, gpu, precision="fp16").verify(inputs)["outputs"][0]["error"] > 0.05
    engine = build(model, gpu, precision="fp16", calibration=[inputs], max_error=0.01)
    assert_close(engine.run(inputs), reference(model, inputs), 0.01)
    for each in (engine, build(engine, gpu, precision="fp16")):
        assert each.inspect()["raised_nodes"] == ["sensitive"]
        assert [precisions(each)[name] for name in ("sensitive", "third")] == ["fp32", "fp16"]


@pytest.mark.usefixtures("simulator")
def test_narrow_results_in_the_simulator(device):
    if device == "cuda":
        pytest.skip("the whole suite is running on a GPU")
    options = ["-q", "-p", "no:cacheprovider", "--simulate", "sm_80", "-k", "on_the_gpu"]
    done = subprocess.run([sys.executable, "-m", "pytest", *options, __file__], env=os.environ, capture_output=True)
    assert b"2 passed" in done.stdout, done.stdout.decode()


def test_a_budget_that_is_met_raises_nothing(device):
    model, inputs = cancelling()
    engine = build(model, device, calibration=[inputs], max_error=0.01)
    assert (engine.inspect()["raised_nodes"], engine.inspect()["options"]["effort"]) == ([], 0)
    assert_close(stoker.load(engine.serialize(), device).run(inputs), reference(model, inputs), 0.01)


X = np.ones((8, 64), np.float32)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"calibration": []}, "no samples"),
        ({"calibration": {"x": X}}, "cannot be a dict"),
        ({"calibration": [X]}, "not a dict"),
        ({"calibration": [{"x": X}, {"z": X}]}, "sample 2 of 2: there is no input 'z'"),
        ({"calibration": [{}]}, "sample 1 of 1.*'x'"),
        ({"calibration": [{"x": X[:3]}]}, "has the shape"),
        ({"calibration": [{"x": X.astype(np.int32)}]}, "has the type int32"),
        ({"calibration": [{"x": [X, X]}]}, "is given 2 tensors"),
        ({"calibration": iter([])}, "no samples"),
        ({"calibration": iter([{"x": X}, {"z": X}])}, "sample 2: there is no input 'z'"),
        ({"calibration": [{"x": X}], "calibration_method": "median"}, "no calibration method 'median'"),
        ({"calibration": [{"x": X}], "calibration_method": "percentile:0.999"}, "P from 50 to 100"),
        ({"calibration_method": "entropy"}, "needs samples"),
        ({"clips": {"xx": (0, 1)}}, "no such tensor .did you mean 'x'"),
        ({"clips": {"x": (1, 0)}}, "the lower first"),
        ({"clips": {"x": 1}}, "cannot be 1"),
        ({"max_error": 0.1}, "needs samples"),
        ({"calibration": [{"x": X}], "max_error": 0}, "cannot be 0"),
        ({"calibration": [{"x": X}], "max_error": 0.1, "targets": "cpu"}, "does not go with `targets`"),
        ({"calibration": [{"x": random(8, 64, seed=1)}], "max_error": 1e-12}, "cannot be reached.*output 'y'"),
    ],
)
def test_mistakes_are_explained(device, options, words):
    with pytest.raises(stoker.Error, match=words):
        build(cancelling()[0], device, **options)


def test_the_command_reads_every_kind_of_file(shell):
    port = (np.float32, (2, 3, 4, 4))
    shell.save("m.onnx", make_model([node("Neg", "x", "y")], {"x": port}, {"y": port}))
    folder = shell.folder / "samples"
    folder.mkdir()
    words = ("build", "m.onnx", "-o", "m.engine", "--calibrate", "samples")
    assert "holds no samples" in shell.refusal(*words)
    assert "needs samples" in shell.refusal(*words[:4], "--max-error", "0.1", status=2)

    (folder / "notes.txt").write_text("not a sample")
    Image.new("RGB", (9, 9), "white").save(folder / "a.png")
    assert shell.report(*words, "--range", "2")["ranges"]["x"] == pytest.approx([2, 2])
    np.save(folder / "b.npy", np.full(port[1], -3, np.float32))
    assert shell.report(*words)["ranges"]["x"] == pytest.approx([-3, 1])
    np.savez(folder / "c.npz", other=np.zeros(1), x=np.full(port[1], 4, np.float32))
    np.savez_compressed(folder / "d.npz", np.full(port[1], -5, np.float32))
    assert shell.report(*words, "--max-error", "0.01")["ranges"] == {"x": [-5, 4], "y": [-4, 5]}
    assert "calibrated" in shell.call("inspect", "m.engine").stdout

    whole = (folder / "c.npz").read_bytes()
    for length in (4, 40, len(whole) - 1):
        (folder / "c.npz").write_bytes(whole[:length])
        assert "c.npz' is damaged" in shell.refusal(*words)
    np.savez(folder / "c.npz", other=np.zeros(1), another=np.zeros(1))
    assert "has no array for input 'x'" in shell.refusal(*words)
