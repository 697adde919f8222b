"""RNN, GRU and LSTM as one kernel, in each of its forms."""

import numpy as np
import pytest

from selection import smoke
from support import assert_close, build, kernel_names, make_model, node, random, reference

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
TOLERANCE = {"fp32": 1e-4, "tf32": 3e-3, "fp16": 4e-3, "bf16": 3e-2}


def layer(op, hidden, ways, linear_before_reset=1):
    """With every optional input, and a function that makes them."""
    width, states = GATES[op] * hidden, ["h", "c"][: 1 + (op == "LSTM")]
    weights = {
        "w": random(ways, width, 8) / 3,
        "r": random(ways, width, hidden) / np.float32(hidden**0.5),
        "b": random(ways, 2 * width),
    }
    inputs = {"x": (np.float32, ["T", "B", 8]), "n": (np.int32, ["B"])} | dict.fromkeys(
        states, (np.float32, [ways, "B", hidden])
    )
    outputs = ["y", *(f"y_{name}" for name in states)]
    given = {"hidden_size": hidden, "direction": ["forward", "bidirectional"][ways - 1]} | (
        {"linear_before_reset": linear_before_reset} if op == "GRU" else {}
    )

    def feed(steps, batch):
        arrays = {"x": random(steps, batch, 8), "n": np.int32([(steps - row) % (steps + 1) for row in range(batch)])}
        return arrays | {name: random(ways, batch, hidden) / 2 for name in states}

    return make_model([node(op, ["x", "w", "r", "b", "n", *states], outputs, **given)], inputs, outputs, weights), feed


def assert_form(engine, precision, with_clusters, without):
    plan = engine.inspect()["plans"][0]
    if plan["target"] != "cpu" and plan["precision"] == precision:  # sm_75 has no BF16 or TF32
        has_clusters = int(plan["target"].removeprefix("sm_")) >= 90
        assert any((with_clusters if has_clusters else without) in name for name in kernel_names(engine)), kernel_names(
            engine
        )


@pytest.mark.parametrize(
    ("op", "hidden", "ways", "precision", "with_clusters", "without"),
    [
        ("LSTM", 37, 2, "fp32", "general recurrent", "general recurrent"),
        ("LSTM", 128, 1, "fp32", "general recurrent", "general recurrent"),
        ("GRU", 150, 1, "fp32", "general recurrent", "general recurrent"),
        smoke("sm_75", "LSTM", 20, 2, "fp16", "in a block", "in a block"),
        ("RNN", 64, 1, "tf32", "in a block", "in a block"),
        smoke("sm_90", "GRU", 130, 1, "fp16", "in a cluster", "step by step"),
        ("LSTM", 128, 1, "bf16", "recurrent in a", "in a block"),
        ("LSTM", 256, 2, "fp16", "in a cluster", "step by step"),
        smoke("sm_80", "GRU", 136, 2, "tf32", "in a cluster", "step by step"),
        ("LSTM", 250, 1, "tf32", "in a cluster", "step by step"),
        ("LSTM", 512, 1, "fp16", "in a cluster", "step by step"),
        ("RNN", 1100, 1, "bf16", "step by step", "step by step"),
    ],
)
def test_each_form_at_any_length_and_batch(device, op, hidden, ways, precision, with_clusters, without):
    model, feed = layer(op, hidden, ways)
    engine = build(model, device, precision=precision)
    for inputs in feed(5, 11), feed(1, 1), feed(5, 11):
        assert_close(engine.run(inputs), reference(model, inputs), TOLERANCE[precision])
    assert engine.run(feed(0, 2))["y"].shape == (0, ways, 2, hidden)
    assert_form(engine, precision, with_clusters, without)


@pytest.mark.parametrize(("hidden", "precision"), [(21, "fp32"), (128, "fp16")])
def test_a_gru_that_resets_first(device, hidden, precision):
    model, feed = layer("GRU", hidden, 2, linear_before_reset=0)
    engine, inputs = build(model, device, precision=precision), feed(4, 3)
    assert_close(engine.run(inputs), reference(model, inputs), TOLERANCE[precision])
    assert all(output["error"] < TOLERANCE[precision] for output in engine.verify(inputs)["outputs"])
    assert_form(engine, precision, "general recurrent", "general recurrent")


@pytest.mark.parametrize("family", ["portable", "hopper"])
def test_a_large_batch_and_a_nan_that_keeps_to_its_sequence(device, family, monkeypatch):
    monkeypatch.setenv("STOKER_CUDA_FAMILY", family)
    model, feed = layer("LSTM", 144, 2)
    engine = build(model, device, precision="fp16", shapes={"x": [(1, 1, 8), (3, 500, 8), (3, 500, 8)]})
    inputs = feed(3, 43)
    expected = reference(model, inputs)
    inputs["x"][:, 4] = np.nan
    for name, found in engine.run(inputs).items():
        assert np.isnan(found[..., 4, :]).all()
        assert_close(np.delete(found, 4, -2), np.delete(expected[name], 4, -2), TOLERANCE["fp16"], name)


def test_verify_checks_the_kernel_against_its_own_reference(device):
    model, feed = layer("LSTM", 12, 2)
    report = build(model, device).verify(feed(4, 5), tolerance=0)
    assert all(output["error"] < 1e-5 for output in report["outputs"])
    assert report["ok"] or report["kernel"]["error"] < 1e-5
