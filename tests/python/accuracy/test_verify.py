"""An engine beside the reference evaluator, and the hunt for the kernel that diverges."""

import copy

import numpy as np
import pytest

import stoker
from engine_files import PLAN, PLAN_DATA, assemble, sections
from support import build, node, parse, random


def with_wrong_kernel(model, weight, device):
    """The model's engine file, but with a plan in which the kernel that reads this weight has it negated."""
    other = copy.deepcopy(model)
    next(tensor for tensor in other.graph.initializer if tensor.name == weight).name = "positive"
    other.graph.node.insert(0, node("Neg", "positive", weight))
    sound, wrong = (sections(build(each, device).serialize()) for each in (model, other))
    return assemble([bad if bad[0] in (PLAN, PLAN_DATA) else good for good, bad in zip(sound, wrong, strict=True)])


def layers():
    return parse(
        """(float[N,16] x) => (float[N,16] y, float[N,16] early) {
            [first] a = MatMul(x, u)  early = Tanh(a)
            [second] b = MatMul(early, v)  [squash] c = Tanh(b)
            [third] y = MatMul(c, w) }""",
        u=random(16, 16) / 4,
        v=random(16, 16) / 4,
        w=random(16, 16) / 4,
    )


def node_names(report):
    return [each["name"] for each in report["kernel"]["nodes"]]


def test_a_sound_engine_passes(device):
    report = build(layers(), device).verify({"x": random(3, 16)})
    assert (report["ok"], report["tolerance"]) == (True, 1e-4)
    assert [output["name"] for output in report["outputs"]] == ["y", "early"]
    assert all(0 < output["error"] < 1e-5 for output in report["outputs"])
    assert "kernel" not in report


def test_a_wrong_kernel_is_found_with_its_fusion_intact(device):
    model, inputs = layers(), {"x": random(3, 16)}
    sound, broken = build(model, device), stoker.load(with_wrong_kernel(model, "v", device), device)
    report = broken.verify(inputs)
    assert [output["ok"] for output in report["outputs"]] == [False, True]
    assert (report["ok"], report["cause"], node_names(report)) == (False, "kernel", ["second", "squash"])
    expected, found = sound.run(inputs)["y"], broken.run(inputs)["y"]
    assert report["outputs"][0]["error"] == pytest.approx(abs(found - expected).max() / abs(expected).max(), rel=1e-3)


def test_no_sound_kernel_before_the_wrong_one_is_blamed(device):
    model = parse(
        """(float[N,4,8,8] x, int64[2] picks, int64[1,2,16] places) => (float[A,B,C] y) {
            padded = Pad <mode="reflect"> (x, pads)
            convolved = Conv <group=2> (padded, filters)  active = Relu(convolved)
            pooled = MaxPool <kernel_shape=[2,2], strides=[2,2]> (active)
            rows = Reshape(pooled, three_axes)  normed = LayerNormalization(rows, gain)
            turned = Transpose <perm=[0,2,1]> (normed)
            scores = MatMul(normed, turned)  weights = Softmax(scores)  attended = MatMul(weights, normed)
            picked = Gather <axis=1> (attended, picks)
            scattered = ScatterElements <axis=1, reduction="add"> (attended, places, picked)
            summed = CumSum(scattered, last)  joined = Concat <axis=2> (summed, normed)
            mean = ReduceMean(joined, lasts)  centred = Sub(joined, mean)
            [culprit] y = MatMul(centred, w) }""",
        pads=np.array([0, 0, 1, 1, 0, 0, 1, 1]),
        filters=random(8, 2, 3, 3),
        three_axes=np.array([0, 8, 16]),
        gain=random(16),
        last=np.array(2),
        lasts=np.array([2]),
        w=random(32, 16) / 4,
    )
    inputs = {"x": random(1, 4, 8, 8), "picks": np.array([5, -1]), "places": random(1, 2, 16, dtype=np.int64)}
    sound = build(model, device)
    assert sound.verify(inputs)["ok"]
    assert "culprit" in node_names(stoker.load(with_wrong_kernel(model, "w", device), device).verify(inputs))


def test_a_wrong_kernel_is_found_in_a_loop(device):
    model = parse(
        """(float[2,16] x, int64 turns) => (float[2,16] y) {
            y = Loop(turns, "", x) <body = turn (int64 i, bool go, float[2,16] h) => (bool on, float[2,16] next) {
                on = Identity(go)  [step] product = MatMul(h, w)  next = Tanh(product) }> }""",
        w=random(16, 16) / 4,
    )
    engine = stoker.load(with_wrong_kernel(model, "w", device), device)
    assert "step" in node_names(engine.verify({"x": random(2, 16), "turns": np.array(3)}))


def test_errors_that_the_model_magnifies_are_told_apart(device):
    model = parse(
        """(float[4,64] x) => (float[4,64] y) {
            a = MatMul(x, u)  far = Mul(a, big)  b = Softmax(x)  c = MatMul(b, u)  d = Add(c, far)
            e = MatMul(d, u)  f = Softmax(x)  g = Concat <axis=0> (e, f)  h = Sin(g)  y = MatMul(top, h) }""",
        u=random(64, 64),
        big=np.float32(1e3),
        top=random(4, 8),
    )
    report = build(model, device, disabled_passes="fuse").verify({"x": random(4, 64)})
    assert (report["ok"], report["cause"]) == (False, "accumulation")
    assert report["kernel"]["error"] <= report["tolerance"]


def test_sequences_integers_and_structure_that_depends_on_inputs(device):
    model = parse(
        """(float[3,4] x, int64[1] axes) => (seq(float[]) parts, int64[2,K] where, float[] total) {
            parts = SplitToSequence(x)  positive = Relu(x)  where = NonZero(positive)
            total = ReduceSum <keepdims=0> (x, axes) }"""
    )
    assert build(model, device).verify({"x": random(3, 4), "axes": np.array([1])})["ok"]


def test_an_embedding_is_not_copied_for_every_token(device):
    """As the graph has it, the table is broadcast to 2 TiB."""
    model = parse("(int64[N] ids) => (float[N,8] y) { y = Gather(table, ids) }", table=random(1 << 18, 8))
    assert build(model, device).verify({"ids": random(1 << 18, dtype=np.int64, low=-99, high=1 << 18)})["ok"]


def test_long_rows_are_sorted_summed_and_scattered(device):
    model = parse(
        """(float[N] x) => (float[K] best, int64[K] places, float[N] sums, float[N] marked) {
            best, places = TopK(x, k)  sums = CumSum(x, axis)  marked = ScatterElements(sums, places, best) }""",
        k=np.array([300]),
        axis=np.array(0),
    )
    assert build(model, device).verify({"x": random(20000).round(1)})["ok"]


def test_inputs_are_made_up_and_the_tolerance_is_honoured(device):
    engine = build(layers(), device, shapes={"x": (5, 16)})
    assert engine.verify()["ok"]
    assert not engine.verify(tolerance=0)["ok"]
    with pytest.raises(stoker.Error, match="tolerance cannot be -1"):
        engine.verify(tolerance=-1)


def test_random_results_are_refused(device):
    engine = build(parse("(float[4] x) => (float[4] y) { [noise] y = RandomNormalLike(x) }"), device)
    with pytest.raises(stoker.Error, match="'noise'.*random"):
        engine.verify()


def test_the_command(shell):
    assert shell.report("verify", shell.save("m.onnx", layers()), "-i", shell.save("x.npy", random(3, 16)))["ok"]
    shell.save("broken.engine", with_wrong_kernel(layers(), "v", "cpu"))
    assert node_names(shell.report("verify", "broken.engine", "--shape", "x=4x16", status=1)) == ["second", "squash"]
    printed = shell.call("verify", "broken.engine", status=1).stdout
    assert all(words in printed for words in ("MISMATCH", "first kernel to diverge", "second"))
    shell.call("verify", "broken.engine", "--tolerance", "1000")


def test_made_up_inputs_are_large_enough_for_a_window(device):
    model = parse("(float[N,1,?,W] x) => (float[N,1,?,?] y) { y = MaxPool<kernel_shape=[3,3]>(x) }")
    assert build(model, device).verify()["ok"]
