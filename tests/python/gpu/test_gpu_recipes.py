"""The GPU runs a plan's recipes itself, and makes the same bits as the host would."""

import re

import numpy as np
import pytest

import stoker
from memory import Buffer
from support import assert_close, build, parse, random, reference


@pytest.fixture(autouse=True)
def needs_gpu(device):
    if device == "cpu":
        pytest.skip("needs a GPU or the simulator")


def layers():
    return parse(
        """(float[2,32,4,4] x, float[8,64] rows, int64[3] ids) => (float[?,?,?,?] y, float[?,?,?,?] z, float[?,?] u) {
            c = Conv<pads=[1,1,1,1]>(x, filters)  n = BatchNormalization(c, gain, gain, gain, variance)  r = Relu(n)
            y = ConvTranspose<strides=[2,2]>(r, filters)  z = Conv<group=4>(r, grouped)
            normed = LayerNormalization(rows, wide_gain, wide_gain)
            q = MatMul(normed, wq)  k = Gemm<transB=1>(normed, wk)  t = Mul(q, k)
            backward = Slice(table, last, none, zero, last)  e = Gather(backward, ids)  u = Concat<axis=0>(t, e)
        }""",
        filters=random(32, 32, 3, 3, seed=1) / 16,
        grouped=random(32, 8, 1, 1, seed=2),
        gain=random(32, seed=3),
        variance=abs(random(32, seed=4)) + 1,
        wide_gain=random(64, seed=5),
        wq=random(64, 64, seed=6) / 8,
        wk=random(64, 64, seed=7) / 8,
        table=random(20, 64, seed=8),
        last=[-1],
        none=[-100],
        zero=[0],
    )


def upsampled():
    return parse(
        """(float[2,32,4,4] x) => (float[?,?,?,?] y) {
            large = Resize(x, , scales)  y = Conv<pads=[1,1,1,1]>(large, filters)
        }""",
        filters=random(32, 32, 3, 3) / 16,
        scales=np.float32([1, 1, 2, 2]),
    )


def fake_quantized():
    return parse(
        """(float[8,64] rows) => (float[?,?] y, float[?,?] z) {
            codes = QuantizeLinear(rows, step, middle)  a = DequantizeLinear(codes, step, middle)
            wq = QuantizeLinear(w, step, zero)  b = DequantizeLinear(wq, step, zero)  y = MatMul(a, b)
            loose = DequantizeLinear(unsigned, step, middle)  z = Add(rows, loose)
        }""",
        step=np.float32(1 / 32),
        zero=np.int8(0),
        middle=np.uint8(128),
        w=random(64, 32) * 2,
        unsigned=random(8, 64, dtype=np.uint8, high=256),
    )


FEED = {"x": random(2, 32, 4, 4, seed=0), "rows": random(8, 64, seed=0), "ids": np.array([0, 7, 19])}


def load_and_run(saved, feed, device):
    """The results, and the bytes that the host made."""
    log = []
    results = stoker.load(saved, device, log=lambda _, line: log.append(line)).run(feed)
    return results, int(re.search(r"(\d+) were left to the host", "".join(log))[1])


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (layers, {"precision": "fp16"}),
        (layers, {"precision": "tf32"}),
        (layers, {"precision": "bf16", "weights": "compact"}),
        (layers, {"precision": "int8", "calibration": [FEED]}),
        (layers, {"precision": "int8", "calibration": [FEED], "weights": "compact"}),
        (layers, {"precision": "fp8", "calibration": [FEED]}),
        (upsampled, {"precision": "fp16"}),
        (fake_quantized, {"precision": "fp16"}),
    ],
)
def test_the_gpu_makes_what_the_host_would(device, make, options, monkeypatch):
    monkeypatch.setenv("STOKER_RECIPES", "device")
    engine = build(make(), device, **options)
    feed, saved = {port.name: FEED[port.name] for port in engine.inputs}, engine.serialize()
    found, left_by_device = load_and_run(saved, feed, device)
    monkeypatch.setenv("STOKER_RECIPES", "host")
    expected, left_by_host = load_and_run(saved, feed, device)
    assert_close(found, expected, 0)
    assert left_by_device < left_by_host / 20


@pytest.mark.smoke("sm_90")
def test_a_weight_larger_than_the_spare_memory_crosses_in_parts(device):
    text, feed = "(int64[4] ids) => (float[4,512] y) { y = Gather(t, ids) }", {"ids": np.array([0, 511, 512, 639])}
    turned = "(int64[4] ids) => (float[4,512] y) { t = Transpose(w)  y = Gather(t, ids) }"
    table = random(640, 512)
    found, left_to_host = load_and_run(build(parse(turned, w=table.T.copy()), device).serialize(), feed, device)
    assert_close(found, reference(parse(text, t=table), feed), 0)
    assert left_to_host == 0


def test_a_refit_reads_the_gpus_memory_and_leaves_other_weights_alone(device, monkeypatch):
    monkeypatch.setenv("STOKER_RECIPES", "device")
    text = (
        "(float[4,128] x) => (float[4,128] y) { q = MatMul(x, a)  k = MatMul(x, b)  h = Mul(q, k)  y = MatMul(h, c) }"
    )
    weights, feed = {name: random(128, 128) / 11 for name in "abc"}, {"x": random(4, 128)}
    engine = build(parse(text, **weights), device)
    context = engine.context()
    context.run(feed)
    weights["b"] = random(128, 128) / 11
    engine.refit({"b": Buffer(weights["b"], device)})
    fresh = build(parse(text, **weights), device)
    assert_close(context.run(feed), fresh.run(feed), 0)
    assert engine.serialize() == fresh.serialize()
