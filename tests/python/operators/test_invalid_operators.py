"""A node whose attributes or operands make no sense gives an error that says so: at build time where that is known."""

import numpy as np
import pytest

import stoker
from support import build, parse

WEIGHTS = {
    "w": np.zeros((4, 3, 3, 3), np.float32),
    "scalar": np.float32(1),
    "zero": [0],
    "two": [2],
    "nine": [9],
    "twice": [1, 1],
    "unknowns": [-1, -1],
    "negative": [-2, 2, 2, 2],
    "cuts": [0, 0, -4, 0, 0, 0, -4, 0],
    "huge": [2**40] * 4,
    "scales": np.array([1, 1, -2, 2], np.float32),
}

INVALID = {
    "Add(x, w)": "cannot be broadcast",
    "Add(x, two)": "one type",
    "Add(x)": "input 1 is missing",
    "Cast<to=99>(x)": "element type 99",
    "Concat<axis=4>(x, x)": "axis 4 is out of range",
    "Concat<axis=0>(x, w)": "across a concatenation",
    "Conv<strides=[0,1]>(x, w)": "'strides' holds 0",
    "Conv<pads=[1,1]>(x, w)": "'pads' has 2 entries",
    "Conv<group=2>(x, w)": "input channels",
    "Conv<dilations=[9,9]>(x, w)": "negative size",
    'Conv<auto_pad="ALL">(x, w)': "must be one of NOTSET",
    "Conv(x, scalar)": "spatial axes",
    "DepthToSpace<blocksize=0>(x)": "'blocksize' is 0",
    'Einsum<equation="abcd->e">(x)': "each label",
    'Einsum<equation="ab">(x)': "must have rank 2",
    "Expand(x, negative)": "out of range",
    "Expand(x, nine)": "cannot be broadcast",
    "Expand(scalar, huge)": "64 bits",
    "GatherND(x, scalar)": "rank 1 or more",
    "Gemm(x, x)": "must have rank 2",
    "MaxPool(x)": "kernel",
    "Pad(x, two)": "two for each axis",
    "Pad(x, cuts)": "negative padding",
    "ReduceSum(x, twice)": "named twice",
    "Reshape(x, unknowns)": "more than once",
    "Reshape(x, nine)": "number of elements",
    'Resize(x, "", scales)': "out of range",
    "Resize(x)": "'scales' and 'sizes'",
    "Slice(x, zero, two, zero, zero)": "step",
    "Slice(x, zero, twice)": "differ in length",
    "Split(x, nine)": "sum of the parts",
    "Squeeze(x, two)": "squeezed",
    "Tile(x, two)": "must have rank 1",
    "TopK(x, nine)": "number of elements to take",
    "Transpose<perm=[0,1,1,2]>(x)": "not a permutation",
    "Unsqueeze(x, nine)": "axis 9 is out of range",
}


@pytest.mark.parametrize("call", INVALID)
def test_at_build_time(device, call):
    with pytest.raises(stoker.Error, match=INVALID[call]):
        build(parse(f"(float[2,3,5,5] x) => (float[] y) {{ y = {call} }}", **WEIGHTS), device)


@pytest.mark.parametrize(
    ("call", "bad", "good"),
    [
        ("Reshape(x, n)", [5], [-1]),
        ("Split(x, n)", [7], [6]),
        ("Pad(x, n)", [-4, -4], [-4, 4]),
        ("Expand(x, n)", [4], [1]),
        ("Tile(x, n)", [-1], [2]),
        ("TopK(x, n)", [7], [6]),
        ("Slice(x, zero, two, zero, n)", [0], [1]),
        ("Gather(x, n)", [6], [-6]),
        ("ScatterElements(x, n, x)", [0, 1, 2, 3, 4, -7], [0, 1, 2, 3, 4, -1]),
    ],
)
def test_at_run_time(device, call, bad, good):
    engine = build(parse(f"(float[6] x, int64[{len(bad)}] n) => (float[M] y) {{ y = {call} }}", **WEIGHTS), device)
    x = np.ones(6, np.float32)
    with pytest.raises(stoker.Error):
        engine.run({"x": x, "n": np.array(bad)})
    assert engine.run({"x": x, "n": np.array(good)})["y"].max() == 1
