"""What exporters write, and mean, where ONNX's text says something else or nothing."""

import numpy as np
import pytest

from support import assert_close, build, check, check_node, constant, make_model, node, parse, random


@pytest.mark.parametrize("opset", [18, 19, 22])
@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_aligned_corners_stay_aligned(device, opset, mode):
    scales = constant([1, 1, 0.5, 1.7], np.float32)
    settings = {"mode": mode, "coordinate_transformation_mode": "align_corners"}
    check_node("Resize", device, random(1, 2, 9, 7), None, scales, opset=opset, **settings)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_a_scale_that_changes_no_size_copies(device, mode):
    model = parse(
        f'(float[1,2,h,w] x) => (y) {{ y = Resize<mode="{mode}">(x, , s) }}', s=np.float32([1, 1, 1.05, 1.05])
    )
    check(model, device, {"x": random(1, 2, 9, 7)}, {"x": random(1, 2, 9, 30)})


def nearest(mapping, rounding):
    settings = f'coordinate_transformation_mode="{mapping}", nearest_mode="{rounding}"'
    return parse(f"(float[n] x, int64[1] size) => (y) {{ y = Resize<{settings}>(x, , , size) }}")


def stretch(source, target):
    return {"x": np.arange(source, dtype=np.float32), "size": np.array([target])}


@pytest.mark.parametrize("mapping", ["half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "asymmetric"])
@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil"])
def test_nearest_resize_finds_the_halves(device, mapping, rounding):
    pairs = [(20, 6), (14, 19), (14, 31), (14, 39), (18, 39), (18, 21), (20, 26), (2, 7), (26, 64)]
    check(nearest(mapping, rounding), device, *(stretch(*pair) for pair in pairs))


def test_nearest_resize_from_pytorch_rounds_as_pytorch_does(device):
    model = nearest("asymmetric", "floor")
    model.producer_name = "pytorch"
    engine = build(model, device)
    for source, target in [(14, 46), (2, 82), (14, 18), (21, 27), (28, 18), (6, 74)]:
        wanted = np.floor(np.arange(target, dtype=np.float32) * (np.float32(source) / np.float32(target)))
        assert_close(engine.run(stretch(source, target))["y"], wanted)


@pytest.mark.parametrize("size", [(5, 5), (4, 7), (6, 6)])
def test_unpooling_puts_the_maxima_back(device, size):
    window = {"kernel_shape": [2, 2], "strides": [2, 2]}
    nodes = [node("MaxPool", "x", "p i", **window), node("Shape", "x", "s"), node("MaxUnpool", "p i s", "y", **window)]
    check(make_model(nodes, {"x": (np.float32, [2, 3, "h", "w"])}, "y"), device, {"x": random(2, 3, *size)})


@pytest.mark.parametrize("end", [2**31 - 1, 2**63 - 1])
def test_a_backward_slice_to_the_largest_integer(device, end):
    check_node("Slice", device, random(6), *(constant([n]) for n in (-2, end, 0, -1)))


def test_a_range_is_counted_in_fp64(device):
    check_node("Range", device, *np.float32([0.5, 11, 0.7]))


def test_unbind_drops_the_axis(device):
    body = "s = SplitToSequence<axis=1, keepdims=0>(x, one)  y = SequenceAt(s, one)"
    check(parse(f"(float[2,5] x) => (y) {{ {body} }}", one=1), device, {"x": random(2, 5)})


def test_the_mean_of_nothing_is_0(device):
    model = parse("(float[n,4] x) => (y) { y = ReduceMean<keepdims=0>(x, axes) }", axes=[0])
    check(model, device, {"x": random(3, 4)}, {"x": random(0, 4)})


@pytest.mark.parametrize("settings", [{"normalize_variance": 0}, {"across_channels": 1}, {}])
def test_the_old_mean_variance_normalization(device, settings):
    check_node("MeanVarianceNormalization", device, 5 * random(2, 3, 4, 4), opset=7, **settings)


def test_negative_padding_of_a_dynamic_slice(device):
    body = "a = Softmax(x)  b = Slice(a, zero, one, one)  y = Pad(b, pads)"
    check(
        parse(f"(float[n,m] x) => (y) {{ {body} }}", zero=[0], one=[1], pads=[0, 2, 0, -1]), device, {"x": random(2, 4)}
    )


def test_a_value_may_be_an_output_twice(device):
    engine = check(parse("(float[3] x) => (y, x, y) { y = Relu(x) }"), device, {"x": random(3)})
    given = np.zeros(3, np.float32)
    engine.context().run({"x": np.float32([1, -1, 2])}, {"y": given})
    assert given.tolist() == [1, 0, 2]


@pytest.mark.filterwarnings("error")
def test_squeeze_of_a_count_that_depends_on_data(device):
    body = """g = Greater(x, t)  n = NonZero(g)  i = Squeeze(n)  y = Gather(x, i)
              h = Less(x, t)  m = NonZero(h)  z = Squeeze(m)"""
    feeds = [{"x": np.float32(x)} for x in ([0, 1, 3, 4], [3, 0, 0], [0, 3], [0], [5] * 5000)]
    check(parse(f"(float[n] x) => (y, z) {{ {body} }}", t=np.float32(2)), device, *feeds)


def test_many_squeezes_in_a_row(device):
    """One for each class, as in an old detector."""
    steps = [
        f"g{i} = Equal(x, c{i})  n{i} = NonZero(g{i})  s{i} = Squeeze(n{i})  r{i} = Reshape(s{i}, flat)"
        for i in range(20)
    ]
    body = f"{'  '.join(steps)}  y = Concat<axis=0>({', '.join(f'r{i}' for i in range(20))})"
    model = parse(f"(int64[n] x) => (y) {{ {body} }}", flat=[-1], **{f"c{i}": i for i in range(20)})
    check(model, device, {"x": np.arange(5000) % 7}, {"x": np.array([0, 3, 3, 5, 5])}, {"x": np.arange(20)})


def test_a_squeezed_count_serves_sizes_bodies_and_long_chains(device):
    chain = "  ".join(f"v{i + 1} = Neg(v{i})" for i in range(60))
    body = f"""g = Greater(x, t)  n = NonZero(g)  i = Squeeze(n)  v0 = Gather(x, i)  s = Shape(i)  e = Expand(t, s)
        a = If(c) <then_branch = p () => (u) {{ u = Add(e, v0) }}, else_branch = q () => (w) {{ w = Abs(v0) }}>
        y = ReduceSum<keepdims=0>(a)  {chain}  z = Mul(v60, y)"""
    feeds = [{"x": np.float32(x), "c": np.array(True)} for x in ([0, 1, 3, 4], [3, 0, 0], [0])]
    check(parse(f"(float[n] x, bool c) => (y, z, e) {{ {body} }}", t=np.float32(2)), device, *feeds)


@pytest.mark.parametrize("axes", ["", ", zero"])
def test_slice_bounds_that_a_loop_cuts_from_a_list(device, axes):
    model = parse(
        f"""(float[n,4] x, int64[4] offsets) => (y) {{
          last, y = Loop(, true, start) <body = bag (int64 i, bool go, int64 j) => (bool again, int64 next, row) {{
            at = Reshape(j, one)  next = Add(j, step)  again = Less(next, count)  at1 = Add(at, one)  at2 = Add(at1, one)
            s = Slice(offsets, at, at1)  e = Slice(offsets, at1, at2)  rows = Slice(x, s, e{axes})
            row = ReduceSum<keepdims=0>(rows, zero) }}> }}""",
        true=True, start=0, step=1, count=3, one=[1], zero=[0],
    )  # fmt: skip
    check(model, device, {"x": random(8, 4), "offsets": np.array([0, 3, 3, 8])})
