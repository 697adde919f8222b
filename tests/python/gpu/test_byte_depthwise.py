"""Depthwise convolutions of 8-bit integers, and the squeeze-excites and gates after them."""

import os
import re

import numpy as np
import pytest

from nets import EFFORT, Net, QuantizedNet, build_preferring
from selection import smoke
from support import assert_close, build, kernel_names, random, reference


def checked_build(model, device, **options):
    """Untuned, once tuning on a real GPU has held other tilings against the general kernel."""
    if device == "cuda" and "STOKER_SIMULATOR" not in os.environ:
        messages = []
        build(model, device, effort=EFFORT, log=lambda _, message: messages.append(message), **options)
        assert not [message for message in messages if "wrong result" in message or "left out" in message]
    return build(model, device, **options)


def assert_exact(net, device, dynamic, kernel):
    model = net.model(dynamic)
    sizes = [net.shape, tuple(size - (axis in dynamic) for axis, size in enumerate(net.shape))]
    engine = checked_build(model, device, shapes={"x": (sizes[1], net.shape, net.shape)} if dynamic else None)
    for size in set(sizes):
        inputs = {"x": random(*size) * 2}
        assert_close(engine.run(inputs), reference(model, inputs), 0)
    assert device != "cuda" or any(kernel in name for name in kernel_names(engine))


@pytest.mark.parametrize(
    ("zero", "channels", "window", "strides", "dilation", "pad", "requantizes", "dynamic"),
    [
        (np.int8(0), 32, (3, 3), (1, 1), 1, 1, True, ()),
        smoke("sm_75", np.uint8(77), 48, (3, 3), (2, 2), 1, 1, True, ()),
        (np.int8(-5), 24, (5, 5), (1, 1), 1, 2, True, (0, 2, 3)),
        (np.uint8(0), 176, (5, 5), (2, 2), 1, 2, True, (0,)),
        (np.uint8(200), 20, (2, 4), (1, 3), 2, 3, False, (2, 3)),
        (np.int8(9), 16, (7, 1), (2, 1), 1, 0, False, ()),
    ],
)
def test_sums_are_exact(device, zero, channels, window, strides, dilation, pad, requantizes, dynamic):
    net = QuantizedNet(2, channels, 11, 19)
    weights = net.coded_weights(channels, 1, *window, axis=0)
    shape = {"group": channels, "strides": strides, "dilations": [dilation] * 2, "pads": [pad] * 4}
    y = net.add("Conv", net.requantize("x", zero), weights, **shape)
    if requantizes:
        net.add("QuantizeLinear", net.add("Relu", y), np.float32(1 / 16), zero)
    assert_exact(net, device, dynamic, "int8 depthwise")


@pytest.mark.parametrize(
    ("zero", "depth", "channels", "image", "window", "strides", "dilation", "pad", "requantizes", "dynamic"),
    [
        (np.int8(0), 16, 96, (37, 70), (3, 3), (2, 2), 1, 1, True, ()),
        smoke("sm_75", np.uint8(77), 40, 48, (11, 19), (3, 3), (1, 1), 1, 1, True, ()),
        (np.int8(-5), 24, 24, (19, 35), (5, 5), (1, 1), 1, 2, True, (0, 2, 3)),
        (np.uint8(0), 208, 176, (8, 8), (5, 5), (2, 2), 1, 2, True, (0,)),
        (np.uint8(200), 88, 20, (9, 12), (2, 4), (1, 3), 2, 3, False, (2, 3)),
    ],
)
def test_sums_after_an_expansion_are_exact(
    device, zero, depth, channels, image, window, strides, dilation, pad, requantizes, dynamic
):
    net = QuantizedNet(3, depth, *image)
    wide = net.requantize(net.coded_conv(net.requantize("x", zero), depth, channels), zero)
    shape = {"group": channels, "strides": strides, "dilations": [dilation] * 2, "pads": [pad] * 4}
    y = net.add("Conv", wide, net.coded_weights(channels, 1, *window, axis=0), **shape)
    if requantizes:
        net.add("QuantizeLinear", net.add("Relu", y), np.float32(1 / 16), zero)
    assert_exact(net, device, dynamic, "expanded int8 depthwise")


def inverted_residual(shape, channels, size, stride):
    net = Net(*shape)
    x = net.silu(net.conv("x", shape[1], channels))
    x = net.silu(net.conv(x, channels, channels, size, stride, channels))
    squeezed = net.silu(net.conv(net.add("GlobalAveragePool", x), channels, 16))
    net.conv(net.add("Mul", x, net.add("Sigmoid", net.conv(squeezed, 16, channels))), channels, shape[1])
    return net


@pytest.mark.parametrize(
    ("shape", "channels", "size", "stride", "dynamic"),
    [((2, 16, 14, 14), 96, 3, 1, ()), smoke("sm_90", (3, 24, 9, 21), 72, 5, 2, (0,))],
)
def test_an_inverted_residual_stores_only_codes(device, shape, channels, size, stride, dynamic):
    model, inputs = inverted_residual(shape, channels, size, stride).model(dynamic), {"x": random(*shape)}
    hints = {"x": ((1, *shape[1:]), shape, shape)} if dynamic else None
    engine = checked_build(model, device, precision="int8", calibration=[inputs], shapes=hints)
    assert_close(engine.run(inputs), reference(model, inputs), 0.03)
    if device == "cuda":
        assert re.match(
            "expanded int8 depthwise and squeeze-excite.*int8 pointwise.*after map$",
            " ".join(kernel_names(engine)[-2:]),
        )


def test_a_deep_projection_takes_its_gate(device):
    if device != "cuda":
        pytest.skip("needs a GPU or the simulator")
    net = QuantizedNet(3, 5, 6, 328)
    gated = net.add("Mul", net.add("Transpose", "x", perm=[0, 3, 1, 2]), np.exp2(np.round(random(328, 1, 1))))
    net.coded_conv(net.requantize(gated, np.uint8(99)), 328, 40)
    model, inputs = net.model(), {"x": random(*net.shape)}
    assert_close(build_preferring("after map", model, device).run(inputs), reference(model, inputs), 0)


@pytest.mark.parametrize(("channels", "filters", "height"), [(24, 144, 29), (120, 41, 5), (16, 1000, 3)])
def test_shallow_pointwise_sums_are_exact(device, channels, filters, height):
    if device != "cuda":
        pytest.skip("needs a GPU or the simulator")
    net = QuantizedNet(3, channels, height, 25)
    net.add("Relu", net.coded_conv(net.requantize("x", np.uint8(99)), channels, filters))
    model, inputs = net.model(dynamic=(0,)), {"x": random(*net.shape) * 2}
    engine = build_preferring("int8 pointwise", model, device, shapes={"x": net.shape})
    assert_close(engine.run(inputs), reference(model, inputs), 0)


def test_small_channels_keep_their_detail(device):
    """A depthwise layer reads channels of very different sizes, and its weights make them alike again."""
    gains = np.geomspace(1, 100, 32, dtype=np.float32).reshape(32, 1, 1)
    net = Net(1, 32, 12, 12)
    x = net.add("Mul", net.add("Relu", "x"), gains)
    net.add("Conv", x, random(32, 1, 3, 3) / gains[..., None], group=32, pads=[1] * 4)
    model, inputs = net.model(dynamic=(0,)), {"x": random(*net.shape)}
    measured = build(model, "cpu", calibration=[{"x": random(700, 32, 12, 12)}])
    engine = build(measured, device, precision="int8", shapes={"x": net.shape}, log=lambda *_: None)
    assert_close(engine.run(inputs), reference(model, inputs), 0.02)


@pytest.mark.parametrize(("activation", "in_int8"), [("Relu", True), ("HardSwish", False)])
def test_one_scale_serves_a_depthwise_layer_only_if_it_is_unsigned(device, activation, in_int8):
    net = Net(1, 32, 8, 8)
    net.conv(x := net.add(activation, "x"), 32, 32, 3, group=32)
    engine = build(net.model(), device, precision="int8", clips={x: (-4, 4)}, log=lambda *_: None)
    assert device != "cuda" or any("int8 depthwise" in name for name in kernel_names(engine)) == in_int8
