"""Refitting gives what a fresh build gives, or changes nothing."""

import subprocess
import sys
import threading

import numpy as np
import onnx
import pytest

import engine_files as files
import stoker
from commands import DIGITS
from memory import Buffer
from support import assert_close, build, parse, random, reference

BLOCK = """(float[N,16,4,4] x) => (float[N,N] y) {
    c = Conv<pads=[1,1,1,1]>(x, filters)  n = BatchNormalization(c, gain, shift, mean, variance)  r = Relu(n)
    f = Flatten(r)  a = Gemm(f, q, q_bias)  b = MatMul(f, k)  t = Transpose(b)  y = MatMul(a, t) }"""
FEED = {"x": random(3, 16, 4, 4, seed=0)}


def block_weights(seed):
    shapes = {"filters": (16, 16, 3, 3), "q": (256, 16), "k": (256, 16), "q_bias": (16,)}
    shapes |= dict.fromkeys(["gain", "shift", "mean", "variance"], (16,))
    weights = {name: random(*shape, seed=100 * seed + i) / 8 for i, (name, shape) in enumerate(shapes.items())}
    return weights | {"variance": abs(weights["variance"]) + 1}


def built_with_log(model, device, **options):
    log = []
    return build(model, device, log=lambda _, message: log.append(message), **options), log


@pytest.mark.parametrize("options", [{}, {"precision": "fp16"}, {"precision": "fp16", "weights": "compact"}])
def test_refit_equals_a_fresh_build_through_every_fold(device, options):
    engine, log = built_with_log(parse(BLOCK, **block_weights(1)), device, **options)
    assert {(w.name, w.shape) for w in engine.weights} == {(name, w.shape) for name, w in block_weights(1).items()}
    context = engine.context()
    context.run(FEED)
    some = {name: np.asfortranarray(block_weights(2)[name]) for name in ("variance", "k")}
    for given, whole in [(some, block_weights(1) | some), (parse(BLOCK, **block_weights(3)), block_weights(3))]:
        engine.refit(given)
        fresh = build(parse(BLOCK, **whole), device, **options)
        assert_close(context.run(FEED), fresh.run(FEED), 0)
        assert engine.serialize() == fresh.serialize()
    assert not [message for message in log if "recompiling" in message]


def test_a_compact_engine_chooses_each_weights_precision_anew(device):
    options = {"precision": "fp16", "weights": "compact"}
    engine = build(parse(BLOCK, **block_weights(1)), device, **options)
    for factor in (1e6, 1):
        weights = block_weights(2) | {"q": block_weights(2)["q"] * factor}
        engine.refit(weights)
        assert engine.serialize() == build(parse(BLOCK, **weights), device, **options).serialize()


def test_int8_weights_are_quantized_anew_and_activations_keep_their_scales():
    engine = build(parse(BLOCK, **block_weights(1)), "cpu", precision="int8", calibration=[FEED])
    clips = engine.inspect()["clips"]
    weights = block_weights(1) | {"q": -3 * block_weights(2)["q"]}
    engine.refit({"q": weights["q"]})
    assert engine.inspect()["clips"] == clips
    assert_close(engine.run(FEED), reference(parse(BLOCK, **weights), FEED), 5e-2)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"scale": np.ones(4), "shift": np.zeros(4)}, {"scale": np.arange(4), "shift": np.arange(4) - 7}),
        ({"scale": np.arange(4), "shift": np.arange(4)}, {"scale": np.arange(4), "shift": np.arange(4)[::-1]}),
    ],
    ids=["identities", "twins"],
)
def test_decisions_that_rested_on_values_are_made_again(device, old, new):
    def model(weights):
        text = "(float[4] x) => (float[4] y) { h = Mul(x, scale)  y = Add(h, shift) }"
        return parse(text, **{name: value.astype(np.float32) for name, value in weights.items()})

    feed = {"x": random(4)}
    engine, log = built_with_log(model(old), device)
    strict = stoker.load(engine.serialize(), device, forbid_compiling=True)
    engine.refit(model(new))
    assert_close(engine.run(feed), reference(model(new), feed))
    assert [message for message in log if "recompiling" in message]
    with pytest.raises(stoker.Error, match="compiling is forbidden"):
        strict.refit(model(new))
    assert_close(strict.run(feed), reference(model(old), feed))


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        ({"filter": random(16, 16, 3, 3)}, "no weight 'filter'.*'filters'"),
        ({"k": random(16, 256)}, r"'k' is given as float32 \[16,256\], but must be float32 \[256,16\]"),
        ({"k": random(256, 16, dtype=np.float16)}, "'k' is given as float16"),
    ],
)
def test_a_wrong_weight_changes_nothing(device, wrong, words):
    engine = build(parse(BLOCK, **block_weights(1)), device)
    before = engine.serialize(), engine.run(FEED)
    with pytest.raises(stoker.Error, match=words):
        engine.refit({"q": block_weights(2)["q"]} | wrong)
    assert engine.serialize() == before[0]
    assert_close(engine.run(FEED), before[1], 0)


def test_a_model_whose_weights_are_named_otherwise_is_refused():
    weights = block_weights(2)
    weights["key"] = weights.pop("k")
    with pytest.raises(stoker.Error, match="no weight 'k', and the engine none called 'key'"):
        build(parse(BLOCK, **block_weights(1)), "cpu").refit(parse(BLOCK.replace("f, k", "f, key"), **weights))


def test_weights_cannot_change_the_ports():
    engine = build(parse("(float[6] x) => (float[?,?] y) { y = Reshape(x, to) }", to=np.array([2, 3])), "cpu")
    with pytest.raises(stoker.Error, match="would change the shapes"):
        engine.refit({"to": np.array([3, 2])})


def test_a_run_sees_all_old_or_all_new_weights(device):
    text = "(float[1,8] x) => (float[1,8] y) { h = MatMul(x, a)  t = Abs(h)  y = MatMul(t, b) }"
    sets, feed = [{"a": random(8, 8), "b": random(8, 8)} for _ in range(2)], {"x": random(1, 8)}
    engine = build(parse(text, **sets[0]), device)
    expected = {build(parse(text, **each), device).run(feed)["y"].tobytes() for each in sets}
    refitter = threading.Thread(target=lambda: [engine.refit(sets[turn % 2]) for turn in range(20)])
    seen = {engine.run(feed)["y"].tobytes()}
    refitter.start()
    while refitter.is_alive():
        seen.add(engine.run(feed)["y"].tobytes())
    assert seen | {engine.run(feed)["y"].tobytes()} == expected


def test_weights_from_device_memory(device):
    if device == "cpu":
        pytest.skip("needs a GPU or the simulator")
    text, feed, new = "(float[1,8] x) => (float[1,8] y) { y = MatMul(x, w) }", {"x": random(1, 8)}, random(8, 8)
    engine = build(parse(text, w=random(8, 8)), device)
    engine.refit({"w": Buffer(new, device)})
    assert_close(engine.run(feed), reference(parse(text, w=new), feed))


@pytest.mark.usefixtures("simulator")
def test_a_gpus_plan_is_labelled_by_its_version_and_survives_a_refit(monkeypatch):
    def model(seed):
        return parse("(float[4,32] x) => (float[4,32] y) { y = MatMul(x, w) }", w=random(32, 32, seed=seed))

    def gpu_plan(engine):
        return next(data for kind, data in files.sections(engine.serialize()) if kind == files.PLAN)

    built = build(model(1), "cpu", targets="sm_75,cpu")
    assert gpu_plan(built)[1:].startswith(b"plan ")
    engine = stoker.load(built.serialize(), "cpu", forbid_compiling=True)
    engine.refit(model(2))
    assert gpu_plan(engine) == gpu_plan(built)


def test_weights_narrower_than_a_byte():
    def model(codes):
        nodes = "{ d = DequantizeLinear<axis=0, block_size=16>(w, s)  y = MatMul(x, d) }"
        made = parse("(float[1,32] x) => (float[1,6] y) " + nodes, s=random(2, 6, seed=1))
        made.graph.initializer.append(
            onnx.helper.make_tensor("w", onnx.TensorProto.INT4, [32, 6], codes.ravel().tolist())
        )
        return made

    engine, new, feed = (
        build(model(random(32, 6, dtype=np.int8)), "cpu"),
        random(32, 6, dtype=np.int8),
        {"x": random(1, 32)},
    )
    engine.refit({"w": new.astype(next(weight.dtype for weight in engine.weights if weight.name == "w"))})
    assert_close(engine.run(feed), reference(model(new), feed))


def test_a_refit_may_come_before_any_run():
    script = "import numpy, stoker, sys; e = stoker.build(sys.argv[1], 'cpu'); w = e.weights[0]\n"
    subprocess.run(
        [sys.executable, "-c", script + "e.refit({w.name: numpy.ones(w.shape, w.dtype)})", DIGITS], check=True
    )


def test_the_command(shell, tmp_path):
    for seed in (1, 2):
        onnx.save(parse(BLOCK, **block_weights(seed)), tmp_path / f"{seed}.onnx")
    for words in (
        "build 1.onnx -o m.engine",
        "refit m.engine 2.onnx -o m.engine",
        "build m.engine -o none.engine --weights none",
        "build none.engine -o 1.engine --weights exact --weights-from 1.onnx",
    ):
        shell.call(*words.split())
    for name, seed in (("m", 2), ("1", 1)):
        expected = reference(parse(BLOCK, **block_weights(seed)), FEED)
        assert_close(stoker.load(tmp_path / f"{name}.engine", "cpu").run(FEED), expected)
