"""RoiAlign and MaxRoiPool."""

import numpy as np
import pytest

import stoker
from support import assert_close, build, check, check_node, constant, parse, random

# Small, whole, partly outside, wholly outside, thin, and a point.
BOXES = np.float32([[3, 3, 6, 7], [0, 0, 23, 19], [-9, -4, 8, 40], [30, 30, 50, 44], [2.5, 1, 21, 1.5], [4, 4, 4, 4]])
IMAGES = np.array([0, 1, 1, 0, 1, 0])


@pytest.mark.parametrize("mapping", ["half_pixel", "output_half_pixel"])
@pytest.mark.parametrize("samples", [pytest.param(0, marks=pytest.mark.smoke("sm_80")), 2])
@pytest.mark.parametrize("mode", ["avg", "max"])
def test_roi_align(device, mode, samples, mapping):
    settings = {
        "mode": mode,
        "sampling_ratio": samples,
        "coordinate_transformation_mode": mapping,
        "spatial_scale": 0.9,
    }
    arguments = random(2, 3, 19, 23), BOXES, IMAGES
    engine = check_node("RoiAlign", device, *arguments, output_height=3, output_width=7, **settings)
    assert engine.verify(dict(zip(["x0", "x1", "x2"], arguments, strict=True)))["ok"]


@pytest.mark.parametrize("channels", [8, 300])
def test_between_convolutions(device, channels):
    model = parse(
        """(float[2,2,h,w] x, float[n,4] boxes, int64[n] images) => (y) {
          f = Conv(x, a)  r = RoiAlign<output_height=2, output_width=3>(f, boxes, images)  s = Relu(r)  y = Conv(s, b) }""",
        a=random(channels, 2, 1, 1),
        b=random(2, channels, 1, 1),
    )
    feeds = [{"x": random(2, 2, 9, 11), "boxes": BOXES[:n], "images": IMAGES[:n]} for n in (6, 1)]
    engine = check(model, device, *feeds)
    assert engine.run({**feeds[0], "boxes": BOXES[:0], "images": IMAGES[:0]})["y"].shape == (0, 2, 2, 3)
    assert_close(build(model, device, precision="fp16").run(feeds[0]), engine.run(feeds[0]), 5e-3)


def test_a_constant_image(device):
    check_node("RoiAlign", device, constant(random(2, 3, 9, 9)), BOXES, IMAGES, output_height=2, output_width=2)


def test_wild_boxes_cost_nothing_and_spoil_no_other(device):
    engine = build(parse("(float[1,2,8,8] x, float[n,4] b, int64[n] i) => (y) { y = RoiAlign(x, b, i) }"), device)
    feed = {"x": random(1, 2, 8, 8), "b": BOXES[:1], "i": np.zeros(1, np.int64)}
    boxes = np.float32([BOXES[0], [0, 0, 1e9, 1e9], [-1e30, 0, 1e30, 4], [np.nan] * 4, [0, 0, np.inf, 3]])
    y = engine.run({**feed, "b": boxes, "i": np.zeros(5, np.int64)})["y"]
    assert_close(y[:1], engine.run(feed)["y"])
    assert np.abs(y[1:]).max() < 1e-9
    with pytest.raises(stoker.Error, match="index 1 is out of range"):
        engine.run({**feed, "i": np.ones(1, np.int64)})


@pytest.mark.parametrize("scale", [1.0, 0.5])
def test_max_roi_pool(device, scale):
    rows = np.float32(np.column_stack([IMAGES, BOXES]))
    check_node("MaxRoiPool", device, random(2, 5, 19, 23), rows, pooled_shape=[3, 7], spatial_scale=scale)
