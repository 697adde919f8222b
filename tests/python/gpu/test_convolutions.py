"""Convolutions beyond the plain 2-D one stay on tensor cores, and a NaN spoils only what depends on it."""

import os

import numpy as np
import pytest

from nets import PRODUCT, TOLERANCE, Net, product_kernel
from selection import smoke
from support import assert_close, build, check, parse, random, reference


@pytest.fixture(params=["hopper", "tma", "portable"])
def family(request, device, monkeypatch):
    if device == "cuda":
        monkeypatch.setenv("STOKER_CUDA_FAMILY", request.param)


@pytest.mark.usefixtures("family")
@pytest.mark.parametrize(
    ("shape", "filters", "sizes", "attributes", "dynamic"),
    [
        ((2, 24, 3, 9, 10), 40, (3, 3, 3), {"pads": [1] * 6}, ()),
        ((1, 72, 5, 6, 7), 16, (3, 2, 3), {"pads": [1, 0, 1, 1, 1, 0], "strides": [2, 1, 2]}, (0, 2, 4)),
        ((1, 32, 7, 9, 8), 8, (2, 3, 3), {"dilations": [3, 1, 2], "strides": [2, 1, 1]}, (2,)),
    ],
)
def test_volume(device, shape, filters, sizes, attributes, dynamic):
    net = Net(*shape)
    net.add("Relu", net.window("Conv", "x", shape[1], filters, sizes, **attributes))
    net.check(device, "fp16", PRODUCT, dynamic)


@pytest.mark.usefixtures("family")
@pytest.mark.parametrize(
    ("shape", "filters", "sizes", "attributes", "dynamic"),
    [
        ((2, 40, 9, 10), 24, (4, 4), {"strides": [2, 2], "pads": [1] * 4}, (0, 2)),
        ((1, 24, 7, 6), 3, (3, 5), {"strides": [2, 3], "pads": [1, 2, 1, 0], "output_padding": [1, 2]}, ()),
        ((1, 32, 3, 4, 5), 16, (2, 2, 2), {"strides": [2] * 3}, ()),
        ((1, 24, 6, 9), 16, (3, 2), {"strides": [1, 2], "dilations": [2, 3]}, (3,)),
    ],
)
def test_transposed(device, shape, filters, sizes, attributes, dynamic):
    net = Net(*shape)
    net.add("Relu", net.window("ConvTranspose", "x", shape[1], filters, sizes, **attributes))
    net.check(device, "fp16", PRODUCT, dynamic)


def test_weights_stream_past_a_patch(device):
    net = Net(3, 136, 15, 24)
    net.add("Relu", net.conv("x", 136, 128, 3))
    net.check(device, "fp16", PRODUCT, tried_on_hopper="patch")


def grouped():
    net = Net(2, 32, 9, 8)
    net.conv("x", 32, 32, 3, group=8)
    return net


def deep_groups():
    net = Net(1, 80, 5, 6)
    net.conv("x", 80, 64, 3, group=2)
    return net


def uneven_phases():
    net = Net(1, 24, 7, 8)
    net.window("ConvTranspose", "x", 24, 8, (3, 3), strides=[2, 2])
    return net


def pooled_stem():
    net = Net(2, 3, 24, 30)
    x = net.add("Tanh", net.conv("x", 3, 16, 3, 2))
    net.add("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
    return net


def plain_stem():
    net = Net(1, 3, 12, 13)
    net.conv("x", 3, 8, 3)
    return net


@pytest.mark.usefixtures("family")
@pytest.mark.parametrize("make", [smoke("sm_90", grouped), deep_groups, uneven_phases, pooled_stem, plain_stem])
def test_what_is_not_finite_spoils_only_what_depends_on_it(device, make):
    net = make()
    model = net.model()
    engine = build(model, device, precision="fp16")
    # ONNX Runtime's MaxPool drops a NaN.
    for value in [np.inf, -np.inf] if make is pooled_stem else [np.nan, np.inf]:
        for column in range(1, 5):
            x = random(*net.shape)
            x[0, column % 3 - 1, 4, column] = value
            assert_close(engine.run({"x": x}), reference(model, {"x": x}), TOLERANCE["fp16"])


@pytest.mark.parametrize("after", [100, 200])
def test_long_padding_at_the_end_of_a_dynamic_image(device, after):
    model = parse(
        f"(float[1,24,H,W] x) => (float[1,8,?,?] y) {{ y = Conv<pads = [0, 1, 0, {after}], strides = [2, 2]>(x, w) }}",
        w=random(8, 24, 3, 3) / 8,
    )
    feeds = [{"x": random(1, 24, 5, width)} for width in (7, 8)]
    check(model, device, *feeds, tolerance=TOLERANCE["fp16"], precision="fp16")


def test_channels_that_only_the_weights_fix(device):
    model = parse(
        "(float[N,C,H,W] x) => (float[N,4,1,1] y) { mean = GlobalAveragePool(x)  y = Conv(mean, w) }",
        w=random(4, 3, 1, 1),
    )
    check(model, device, {"x": random(2, 3, 4, 5)}, tolerance=TOLERANCE["fp16"], precision="fp16")


def test_rows_past_the_last_full_round(device):
    """Two rows more than 128 for each multiprocessor, of the simulator or of an H100."""
    net = Net(1, 512, 2, 257) if "STOKER_SIMULATOR" in os.environ or device == "cpu" else Net(2, 512, 17, 497)
    net.conv("x", 512, 256, 3, dilation=20)
    plan = net.check(device, "fp16", PRODUCT, effort=0)
    if device == "cuda" and product_kernel(plan) == "wgmma":
        assert plan["schedules"][0]["kernels"][-1]["name"].endswith("a tail")


@pytest.mark.parametrize(("shape", "sizes", "strides"), [((2, 1, 3001), (10,), [5]), ((1, 3, 700, 1), (5, 1), [2, 1])])
def test_the_stem_of_a_signal_has_tiles_of_one_line(device, shape, sizes, strides):
    net = Net(*shape)
    net.add("Relu", net.window("Conv", "x", shape[1], 40, sizes, strides=strides))
    net.check(device, "fp16", ["stem 1x" if len(sizes) == 1 else "x1"], ())
