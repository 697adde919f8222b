"""Q/DQ models, which GPUs run on 8-bit tensor cores and the CPU on integer kernels.

Scales are powers of two, so the sums are exact either way, and results must equal ONNX Runtime's.
"""

import logging
import os
import re

import ml_dtypes
import numpy as np
import pytest

from nets import EFFORT, STEP, QuantizedNet
from selection import smoke
from support import assert_close, build, make_model, random, reference

FP8 = ml_dtypes.float8_e4m3fn


@pytest.fixture
def run(device, monkeypatch, caplog):
    """Checks a net, and on a GPU that `products` of its stages multiply bytes. Returns the GPU's stages, or none."""

    def check(net, products, dynamic=(), tolerance=0, precision="fp32", since=75, hopper="wgmma"):
        declared = [f"d{axis}" if axis in dynamic else size for axis, size in enumerate(net.shape)]
        model = make_model(net.nodes, {"x": (np.float32, declared)}, net.nodes[-1].output, net.weights)
        monkeypatch.setenv("STOKER_DUMP", "stages")
        with caplog.at_level(logging.INFO, "stoker"):
            engine = build(model, device, precision=precision, effort=EFFORT if device == "cuda" else 0)
        log = "\n".join(caplog.messages)
        assert "wrong result" not in log
        assert "left out" not in log
        for shape in {net.shape, tuple(size + (axis in dynamic) for axis, size in enumerate(net.shape))}:
            inputs = {"x": random(*shape) * 2}
            # The CPU's Winograd transforms round.
            assert_close(engine.run(inputs), reference(model, inputs), max(tolerance, 1e-5))

        plan = engine.inspect()["plans"][0]
        stages = re.findall(r"^\w+(?:\n  (?:operand|epilogue).*)+", log, re.MULTILINE)
        of_bytes = [stage for stage in stages if re.match(r"(conv|matmul)\n.* t0=\w+:(u?int8|float8)\S*\n", stage)]
        if device != "cuda":  # which layers have integer kernels there is for test_cpu_integers.py
            return []
        if int(plan["target"].removeprefix("sm_")) < since:
            assert not of_bytes
            return []
        assert len(of_bytes) == products, log
        # On layers this small, tuning may well prefer the general kernel.
        untuned = build(model, device, precision=precision).inspect()["plans"][0]
        portable = plan["target"] != "sm_90" or os.environ.get("STOKER_CUDA_FAMILY") in ("portable", "tma")
        name = "mma (int8|fp8)|async|tma" if portable else hopper
        assert sum(bool(re.match(name, kernel["name"])) for kernel in untuned["schedules"][0]["kernels"]) >= products
        return stages

    return check


@pytest.mark.parametrize(
    ("zero", "channels", "filters", "size", "stride", "pad", "dynamic"),
    [
        (np.int8(0), 64, 64, 3, 1, 1, ()),
        (np.int8(-128), 32, 40, 3, 2, 1, (0,)),
        (np.uint8(128), 24, 33, 1, 1, 0, ()),
        smoke("sm_75", np.uint8(77), 144, 32, 3, 1, 1, ()),
        (np.int8(-5), 16, 32, 3, 2, 1, (0, 2, 3)),
        (np.int8(9), 48, 32, 3, 1, 0, ()),
        (np.uint8(0), 160, 288, 1, 2, 0, ()),
    ],
)
def test_convolution(run, zero, channels, filters, size, stride, pad, dynamic):
    net = QuantizedNet(2, channels, 7, 6)
    net.coded_conv(net.requantize("x", zero), channels, filters, size, stride, pad)
    run(net, 1, dynamic)


@pytest.mark.parametrize(
    ("zero", "shape", "filters", "window", "attributes"),
    [
        (np.uint8(9), (2, 40, 37), 24, (5,), {"pads": [2, 1], "strides": [2]}),
        (np.int8(-7), (1, 16, 4, 5, 3), 20, (3, 2, 3), {"pads": [1, 0, 1] * 2}),
        (np.uint8(0), (2, 64, 6, 5), 64, (3, 3), {"pads": [1] * 4, "group": 16}),
        (np.int8(4), (1, 72, 5, 5), 30, (3, 3), {"pads": [2] * 4, "group": 3, "dilations": [2, 2]}),
        (np.int8(0), (1, 18, 4, 4), 9, (1, 1), {"group": 3}),
        (np.uint8(3), (1, 16, 20, 30), 32, (10, 10), {"strides": [10, 10]}),
    ],
)
def test_other_ranks_groups_and_windows(run, zero, shape, filters, window, attributes):
    net = QuantizedNet(*shape)
    weights = net.coded_weights(filters, shape[1] // attributes.get("group", 1), *window, axis=0)
    net.add("Conv", net.requantize("x", zero), weights, **attributes)
    run(net, 1, dynamic=(0,), hopper="wgmma|mma int8")


@pytest.mark.parametrize(
    ("zero", "size", "attributes", "dynamic"),
    [
        (np.uint8(0), 2, {"strides": [2, 2]}, ()),
        (np.int8(11), 3, {"strides": [2, 1], "pads": [1, 0, 1, 1], "output_padding": [1, 0]}, ()),
        (np.uint8(70), 4, {"strides": [2, 2], "pads": [1] * 4}, (0, 2)),
    ],
)
def test_transposed_convolution(run, zero, size, attributes, dynamic):
    net = QuantizedNet(2, 32, 5, 4)
    net.add("ConvTranspose", net.requantize("x", zero), net.coded_weights(32, 24, size, size, axis=1), **attributes)
    run(net, 1, dynamic)


@pytest.mark.parametrize("zero", [np.int8(0), np.int8(-3), np.uint8(200)])
def test_dense_layers(run, zero):
    net = QuantizedNet(2, 9, 1000)
    hidden = net.add("MatMul", net.requantize("x", zero), net.coded_weights(1000, 40, axis=1))
    flat = net.add("Flatten", net.requantize(hidden, zero), axis=2)
    net.add("Gemm", flat, net.coded_weights(24, 40, axis=0), transB=1)
    run(net, 2, dynamic=(0,))


@pytest.mark.smoke("sm_89")
def test_a_deep_product_is_split_without_rounding(run):
    net = QuantizedNet(3, 4096)
    net.add("MatMul", net.requantize("x", np.uint8(131)), net.coded_weights(4096, 32, axis=1))
    run(net, 1)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_residual_block_stores_only_bytes(run, precision):
    net, rectified = QuantizedNet(2, 32, 8, 8), np.int8(-128)
    x = net.requantize(net.coded_conv(net.requantize("x", np.int8(3)), 32, 32), rectified)
    x = net.requantize(net.add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4), rectified)
    for shortcut in (True, False):
        branch = net.requantize(net.coded_conv(x, 32, 16), rectified)
        branch = net.requantize(net.coded_conv(branch, 16, 32), np.int8(7))
        x = net.requantize(net.coded_conv(x, 32, 32), np.int8(-9)) if shortcut else x
        x = net.requantize(net.add("Add", branch, x), rectified)
    stages = run(net, 6, precision=precision, tolerance=2e-2 * (precision == "fp16"))
    assert set(re.findall(r"->l\d+:(\w+)", "".join(stages))) <= {"int8", "uint8"}


@pytest.mark.smoke("sm_89")
def test_fp8(run):
    net, zero = QuantizedNet(2, 20, 64), np.zeros((), FP8)
    hidden = net.add("MatMul", net.requantize("x", zero, STEP / 4), net.coded_weights(64, 48, axis=1, dtype=FP8))
    hidden = net.requantize(net.add("Relu", hidden), zero, STEP / 4)
    net.add("MatMul", hidden, net.coded_weights(48, 32, axis=1, dtype=FP8))
    # The tensor cores keep fewer bits of an FP8 sum than FP32 has, so a hidden value may round to its neighbour.
    run(net, 2, tolerance=3e-2, since=89)


def test_what_has_no_fast_kernel_stays_in_floating_point(run):
    net = QuantizedNet(1, 3, 6, 6)
    x = net.requantize(net.coded_conv(net.requantize("x", np.int8(0)), 3, 16), np.int8(0))
    x = net.requantize(net.coded_conv(x, 16, 16), np.int8(0))
    net.coded_conv(x, 16, 16, zero=3)
    run(net, 1)
