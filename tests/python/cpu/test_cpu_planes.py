"""Windows and resizes of images that lie a plane at a time, as a model's inputs do."""

import numpy as np
import pytest

from support import THREADS, build, check, check_node, constant, kernel_names, make_model, node, random

pytestmark = [
    pytest.mark.usefixtures("isa"),
    pytest.mark.parametrize("isa", ["baseline", "avx2", "avx512"], indirect=True),
]

WINDOWS = [
    ((2, 3, 9, 7), {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1]}),
    ((1, 20, 33, 45), {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 0, 2, 1]}),
    ((1, 2, 90, 130), {"kernel_shape": [2, 5], "strides": [1, 3], "dilations": [3, 2], "pads": [1, 4, 0, 3]}),
    ((2, 3, 20, 11), {"kernel_shape": [5, 5], "pads": [2, 2, 2, 2]}),
    ((1, 2, 99, 130), {"kernel_shape": [6, 5], "strides": [3, 2], "dilations": [2, 1], "pads": [1, 4, 0, 3]}),
    ((1, 2, 8, 64), {"kernel_shape": [4, 2], "strides": [4, 4]}),
    ((2, 5, 9001), {"kernel_shape": [7], "pads": [3, 3]}),
]


@pytest.mark.parametrize("shape, attributes", WINDOWS)
@pytest.mark.parametrize("op", ["MaxPool", "AveragePool", "LpPool", "Conv"])
def test_windows_on_planes(op, shape, attributes):
    channels, inputs = shape[1], {"x": random(*shape)}
    weights = {
        "mix": random(32, channels, *[1] * (len(shape) - 2)),
        "w": random(channels, 1, *attributes["kernel_shape"]),
    }
    own = node(op, "x w", "y", group=channels, **attributes) if op == "Conv" else node(op, "x", "y", **attributes)
    # Before a convolution, the results are stored with their channels together.
    for nodes, output in [([own], "y"), ([own, node("Tanh", "y", "t"), node("Conv", "t mix", "z")], "z")]:
        engine = check(make_model(nodes, inputs, output, weights), "cpu", inputs, **THREADS)
        assert any(name.startswith("planar") for name in kernel_names(engine))


def test_nan_wins_in_a_pool_of_planes():
    x = random(1, 2, 16, 40)
    x[0, 0, 3, 39] = x[0, 1, 0, 0] = np.nan
    model = make_model([node("MaxPool", "x", "y", kernel_shape=[2, 2], strides=[2, 2])], {"x": x}, "y")
    engine = check(model, "cpu", {"x": np.nan_to_num(x)})
    np.testing.assert_array_equal(engine.run({"x": x})["y"], x.reshape(1, 2, 8, 2, 20, 2).max((3, 5)))


@pytest.mark.parametrize(
    "source, target",
    [
        ((2, 3, 9, 11), (2, 3, 70, 29)),
        ((1, 2, 90, 50), (1, 2, 31, 9)),
        ((1, 30, 40, 3), (1, 17, 500, 3)),
        ((1, 5, 7, 32), (1, 9, 40, 32)),
    ],
)
@pytest.mark.parametrize("attributes", [{}, {"antialias": 1}, {"coordinate_transformation_mode": "align_corners"}])
def test_resizing_by_lines(source, target, attributes):
    sizes = constant(np.array(target))
    check_node("Resize", "cpu", random(*source), None, None, sizes, mode="linear", options=THREADS, **attributes)


@pytest.mark.parametrize("mode", ["reflect", "edge", "wrap"])
def test_padding_long_lines(mode):
    check_node("Pad", "cpu", random(3, 5000), constant(np.array([1, 200, 0, 7])), mode=mode)


@pytest.mark.parametrize("filters, pads, stride", [(3, [1, 1, 1, 1], 2), (20, [0, 0, 0, 0], 2), (20, [0, 3, 1, 0], 4)])
def test_a_last_transposed_convolution_has_a_filter_for_each_phase(filters, pads, stride, monkeypatch, caplog):
    inputs, weights = {"x": random(2, 5, 6, 7)}, {"w": random(5, filters, 3, 4), "b": random(filters)}
    layer = node("ConvTranspose", "x w b", "t", strides=[2, stride], pads=pads, output_padding=[0, 1])
    monkeypatch.setenv("STOKER_DUMP", "stages")
    with caplog.at_level("INFO", "stoker"):
        check(make_model([layer, node("Relu", "t", "y")], inputs, "y", weights), "cpu", inputs)
    assert f"operand[{filters * stride},5,3,{4 // stride}]" in caplog.text


def test_deformable_convolution_of_large_images_one_at_a_time():
    inputs = {"x": random(3, 16, 32, 33), "offsets": random(3, 8, 31, 32), "mask": random(3, 4, 31, 32)}
    layer, weights = node("DeformConv", "x w offsets b mask", "y"), {"w": random(5, 16, 2, 2), "b": random(5)}
    last = {name: x[2:] for name, x in inputs.items()}
    found, alone = (build(make_model([layer], feed, "y", weights), "cpu").run(feed)["y"] for feed in (inputs, last))
    assert found.shape == (3, 5, 31, 32)
    np.testing.assert_allclose(found[2:], alone, atol=1e-5)
