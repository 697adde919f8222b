"""Norms, upsampling and moves of images run at the memory's speed, or ride on a neighbour."""

import os

import numpy as np
import pytest

from nets import PRODUCT, Net, product_kernel
from selection import smoke
from support import build, check, node, parse, random


def kernels_of(plan):
    return plan["schedules"][0]["kernels"]


def count(plan, op):
    return sum(kernel["op"] == op for kernel in kernels_of(plan))


def group_norm(net, x, channels, groups):
    """As PyTorch exports it."""
    flat = net.add("Reshape", x, np.array([0, groups, -1]))
    normed = net.add("InstanceNormalization", flat, np.ones(groups, np.float32), np.zeros(groups, np.float32))
    scaled = net.add("Mul", net.add("Reshape", normed, net.add("Shape", x)), random(channels, 1, 1))
    return net.add("Add", scaled, random(channels, 1, 1))


@pytest.mark.parametrize(
    ("batch", "channels", "groups", "side", "precision", "dynamic"),
    [
        smoke("sm_90", 1, 80, 8, 21, "fp16", ()),
        smoke("sm_80", 2, 32, 8, 17, "fp16", (0, 2, 3)),
        (3, 24, 24, 9, "bf16", (0,)),
        (2, 36, 6, 11, "fp32", ()),
    ],
)
def test_group_norm_between_convolutions(device, batch, channels, groups, side, precision, dynamic):
    net = Net(batch, 3, side, side + 2)
    x = group_norm(net, net.conv("x", 3, channels, 3), channels, groups)
    net.conv(net.silu(x), channels, 8)
    plan = net.check(device, precision, ["image norm"], dynamic)
    assert count(plan, "map") == 0


@pytest.mark.parametrize(
    ("shape", "channels", "groups", "size", "dynamic"),
    [
        ((2, 3, 33, 32), 40, 4, 3, ()),
        ((3, 3, 32, 32), 32, 32, 1, (0,)),
        ((1, 3, 35, 30), 288, 36, 1, ()),
        ((2, 3, 32, 34), 48, 12, 3, (0, 2, 3)),
    ],
)
def test_a_convolution_measures_the_image_for_its_norm(device, shape, channels, groups, size, dynamic):
    net = Net(*shape)
    x = net.add("Add", net.conv(net.conv("x", 3, 16), 16, channels, size), np.float32(3))
    net.conv(net.silu(group_norm(net, x, channels, groups)), channels, 8)
    net.check(device, "fp16", ["image norm"], dynamic, tried_on_hopper="with image norm")


@pytest.mark.smoke("sm_90")
def test_a_large_image_is_measured_by_its_convolution_untuned(device):
    side = 48 if "STOKER_SIMULATOR" in os.environ or device == "cpu" else 288
    net = Net(2, 16, side, side)
    group_norm(net, net.conv(net.add("Tanh", "x"), 16, 64), 64, 8)
    net.conv(net.nodes[-1].output[0], 64, 8)
    net.check(device, "fp16", ["with image norm"], effort=0)


@pytest.mark.parametrize("dynamic", [(), (2,)])
def test_a_large_mean_does_not_drown_the_variance(device, dynamic):
    net = Net(1, 3, 40, 30)
    x = net.add("Add", net.conv("x", 3, 16), np.float32(1000))
    net.conv(net.add("InstanceNormalization", x, random(16), random(16)), 16, 4)
    check(net.model(dynamic), device, {"x": random(*net.shape)}, tolerance=1e-3)


@pytest.mark.parametrize(
    ("scales", "size", "pad", "dynamic"),
    [smoke("sm_90", (2, 2), 3, 1, (0, 2, 3)), ((3, 2), 3, 0, ()), ((1, 4), 5, 2, ())],
)
def test_upsampling_folds_into_the_convolution_after_it(device, scales, size, pad, dynamic):
    net = Net(2, 3, 7, 6)
    x = net.conv("x", 3, 24, 3)
    net.nodes.append(node("Resize", [x, "", "scales"], ["large"], mode="nearest"))
    net.weights["scales"] = np.array([1, 1, *scales], np.float32)
    net.conv("large", 24, 16, size, pad=pad)
    plan = net.check(device, "fp16", PRODUCT, dynamic)
    assert device == "cpu" or len(kernels_of(plan)) == 2


@pytest.mark.smoke("sm_90")
def test_upsampling_folds_into_large_weights_of_fp16(device):
    model = parse(
        "(float16[1,256,2,2] x) => (float16[1,256,4,4] y) { u = Resize(x, , scales)  y = Conv<pads=[1,1,1,1]>(u, w) }",
        scales=np.float32([1, 1, 2, 2]),
        w=(random(256, 256, 3, 3) / 48).astype(np.float16),
    )
    [plan] = build(model, device, effort=0).inspect()["plans"]
    assert count(plan, "matmul") == 0 and not any("general" in kernel["name"] for kernel in kernels_of(plan))


@pytest.mark.parametrize("dynamic", [(), (0, 2, 3)])
def test_a_strided_shortcut_joins_the_last_convolution(device, dynamic):
    net = Net(2, 3, 9, 12)
    x = net.add("Relu", net.conv("x", 3, 24, 3))
    main = net.conv(net.add("Relu", net.conv(x, 24, 32, 3, stride=2)), 32, 40)
    net.add("Add", net.conv(x, 24, 40, stride=2), main)
    plan = net.check(device, "fp16", PRODUCT, dynamic, effort=0)
    assert device == "cpu" or count(plan, "conv") == 3


@pytest.mark.parametrize("dynamic", [(), (0, 2)])
def test_a_block_keeps_only_the_pixels_that_the_next_shortcut_reads(device, dynamic):
    net = Net(2, 24, 9, 12)
    x = net.add("Relu", net.conv(net.add("Tanh", "x"), 24, 40))
    main = net.conv(net.add("Relu", net.conv(net.add("Relu", net.conv(x, 40, 32)), 32, 32, 3, stride=2)), 32, 8)
    net.add("Add", net.conv(x, 40, 8, stride=2), main)
    net.check(device, "fp16", ["mma"], dynamic, tried_on_hopper="and subsampling")


def roll(net, x, shift):
    for axis in 1, 2:
        parts = [net.add("Slice", x, [start], [end], [axis]) for start, end in ((shift, 1 << 30), (0, shift))]
        x = net.add("Concat", *parts, axis=axis)
    return x


@pytest.mark.parametrize(("shift", "dynamic"), [(0, ()), (1, ()), (2, (0,))])
def test_shifted_windows_need_one_map(device, shift, dynamic):
    net = Net(2, 6, 9, 32)
    x = net.add("LayerNormalization", "x", random(32), random(32))
    x = net.add("Reshape", roll(net, x, shift) if shift else x, [-1, 2, 3, 3, 3, 32])
    x = net.add("Reshape", net.add("Transpose", x, perm=[0, 1, 3, 2, 4, 5]), [-1, 9, 32])
    x = net.dense(net.add("Softmax", net.dense(x, 32, 32), axis=1), 32, 32)
    x = net.add("Transpose", net.add("Reshape", x, [-1, 2, 3, 3, 3, 32]), perm=[0, 1, 3, 2, 4, 5])
    x = net.add("Reshape", x, [-1, 6, 9, 32])
    net.add("Add", roll(net, x, -shift) if shift else x, "x")
    plan = net.check(device, "fp16", PRODUCT, dynamic)
    assert device == "cpu" or count(plan, "map") == 1


@pytest.mark.parametrize("dynamic", [smoke("sm_90", ()), (0,)])
def test_each_sequence_has_its_own_gate_and_scale(device, dynamic):
    """As in a diffusion transformer: neither needs a launch."""
    net = Net(3, 24, 32)
    summary = net.add("ReduceMean", "x", [1])
    gate, scale = (net.dense(summary, 32, 32) for _ in range(2))
    x = net.add("Add", net.add("Mul", net.dense(net.add("Softmax", "x"), 32, 32), gate), "x")
    normed = net.add("LayerNormalization", x, random(32))
    net.add("Mul", normed, net.add("Add", scale, np.float32(1)))
    plan = net.check(device, "fp16", PRODUCT, dynamic, effort=0)
    assert device == "cpu" or product_kernel(plan) == "mma" or count(plan, "map") == 0


@pytest.mark.parametrize(("order", "convolves"), [((0, 1, 3, 2, 4, 5), False), ((0, 3, 1, 4, 2, 5), True)])
def test_a_product_stores_its_rows_in_another_order(device, order, convolves):
    net = Net(2, 24, 6, 16)
    x = net.add("Tanh", "x")
    x = net.add("Transpose", net.conv(x, 24, 48, 3), perm=[0, 2, 3, 1]) if convolves else net.dense(x, 16, 128)
    x = net.add("Reshape", x, [2, 2, 3, 4, 4, -1] if convolves else [2, 4, 6, 2, 3, 128])
    net.add("Softmax", net.add("Reshape", net.add("Transpose", x, perm=order), [2, 4, -1]))
    net.check(device, "fp16", ["mma"], tried_on_hopper="with map")


def test_a_bias_by_rows_and_columns_of_keys_is_never_stored(device):
    model = parse(
        """(float[1,2,24,16] q, float[2,4,6,4,1] by_row, float[2,4,6,1,6] by_column) => (float[?,?,?,?] y) {
            bias = Add(by_row, by_column)  mask = Reshape(bias, size)  y = Attention(q, q, q, mask)
        }""",
        opset=23,
        size=[1, 2, 24, 24],
    )
    feeds = {"q": random(1, 2, 24, 16), "by_row": random(2, 4, 6, 4, 1), "by_column": random(2, 4, 6, 1, 6)}
    check(model, device, feeds, precision="fp16", tolerance=4e-3)
    plan = build(model, device, precision="fp16").inspect()["plans"][0]
    assert device == "cpu" or count(plan, "map") == 1  # the queries, to FP16


def test_one_half_of_a_product_gates_the_other_in_an_epilogue(device):
    net = Net(2, 20, 32)
    both = net.dense(net.add("LayerNormalization", "x", random(32)), 32, 96)
    first, second = (net.add("Slice", both, [start], [start + 48], [2]) for start in (0, 48))
    net.dense(net.add("Mul", first, net.add("Gelu", second)), 48, 16)
    assert count(net.check(device, "fp16", PRODUCT), "map") == 0


@pytest.mark.parametrize(
    ("shape", "order", "dynamic"),
    [
        smoke("sm_80", (2, 40, 7, 9), (0, 2, 3, 1), ()),
        ((2, 9, 37, 3), (0, 3, 1, 2), (1, 2)),
        ((5, 70, 3, 2, 2), (2, 0, 3, 1, 4), ()),
        ((67, 129), (1, 0), (0, 1)),
    ],
)
def test_transposition(device, shape, order, dynamic):
    net = Net(*shape)
    net.add("Abs", net.add("Transpose", "x", perm=order))
    check(net.model(dynamic), device, {"x": random(*shape)}, tolerance=0)


def test_a_sample_outside_the_image_ignores_a_nan_on_its_edge(device):
    model = parse("(float[1,8,4,5] x, float[1,6,7,2] grid) => (float[1,8,6,7] y) { y = GridSample(x, grid) }")
    x = random(1, 8, 4, 5)
    x[..., 0] = np.nan
    check(model, device, {"x": x, "grid": 2 * random(1, 6, 7, 2)})
