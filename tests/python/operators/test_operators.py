"""What ONNX's own cases leave out: dynamic shapes, early opsets, empty tensors and mixed attributes."""

import itertools
import runpy

import numpy as np
import onnx
import pytest

import stoker.backend
from support import ROOT, assert_close, build, check, check_node, constant, make_model, node, parse, random

END = np.iinfo(np.int64).max


def ints(*numbers):
    return constant(numbers, np.int64)


def floats(*numbers):
    return constant(numbers, np.float32)


def check_dynamic(op, device, shapes, *constants, outputs=1, opset=21, **attributes):
    """One engine, in which every size of the input that varies among `shapes` is dynamic."""
    declared = [sizes[0] if len(set(sizes)) == 1 else f"d{i}" for i, sizes in enumerate(zip(*shapes, strict=True))]
    names = [f"c{i}" if given else "" for i, given in enumerate(constants)]
    weights = {name: given.value for name, given in zip(names, constants, strict=True) if name}
    results = [f"y{i}" for i in range(outputs)]
    model = make_model(
        [node(op, ["x", *names], results, **attributes)], {"x": (np.float32, declared)}, results, weights, opset
    )
    check(model, device, *({"x": random(*shape)} for shape in shapes))


IMAGES = [(1, 2, 5, 8), (2, 2, 7, 4)]


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_slice_of_a_dynamic_axis(device, step):
    bounds = list(itertools.product([0, 2, -2, -END, END], [0, 3, -1, -END, END]))
    nodes = [node("Slice", f"x s{i} e{i} axis step", f"y{i}") for i in range(len(bounds))]
    weights = {f"{role}{i}": [bound] for i, pair in enumerate(bounds) for role, bound in zip("se", pair, strict=True)}
    model = make_model(
        nodes, {"x": (np.float32, ["N"])}, [n.output[0] for n in nodes], weights | {"axis": [0], "step": [step]}
    )
    engine = build(model, device)
    for length in (0, 1, 6):
        x = random(length)
        # Going backward from before the start, ONNX begins at the first element where NumPy takes nothing.
        expected = [x[max(start, -length) : None if end == END else end : step] for start, end in bounds]
        assert_close(list(engine.run({"x": x}).values()), expected)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pad(device, mode):
    check_dynamic("Pad", device, IMAGES, ints(0, 0, 2, 1, 0, 1, 0, 3), mode=mode)


def test_pad_that_also_cuts(device):
    check_dynamic("Pad", device, IMAGES, ints(0, 0, -1, 2, 0, 0, 1, -3), constant(7, np.float32))


@pytest.mark.parametrize(
    "attributes",
    [
        {"mode": "nearest"},
        {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"},
        {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "round_prefer_ceil"},
        {"mode": "linear", "coordinate_transformation_mode": "align_corners"},
        {"mode": "linear", "coordinate_transformation_mode": "pytorch_half_pixel"},
        {"mode": "linear", "antialias": 1},
        {"mode": "cubic"},
    ],
    ids=lambda attributes: "-".join(map(str, attributes.values())),
)
@pytest.mark.parametrize("scales", [(2, 3), (1.5, 0.7)], ids=str)
def test_resize(device, attributes, scales):
    check_dynamic("Resize", device, IMAGES, None, floats(1, 1, *scales), opset=18, **attributes)


@pytest.mark.parametrize(("op", "opset"), [("Upsample", 9), ("Resize", 10)])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resize_in_early_opsets(device, op, opset, mode):
    check_dynamic(op, device, IMAGES, floats(1, 1, 2, 1.5), opset=opset, mode=mode)


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool", "LpPool"])
@pytest.mark.parametrize(
    "attributes",
    [{"auto_pad": "SAME_UPPER"}, {"auto_pad": "SAME_LOWER"}, {"pads": [1, 0, 1, 1], "ceil_mode": 1}],
    ids=["upper", "lower", "ceil"],
)
def test_pools(device, op, attributes):
    extra = {"count_include_pad": 1} if op == "AveragePool" else {}
    outputs = 2 if op == "MaxPool" else 1
    check_dynamic(op, device, IMAGES, outputs=outputs, kernel_shape=[3, 2], strides=[2, 2], **attributes, **extra)


@pytest.mark.parametrize(
    "attributes", [{"auto_pad": "SAME_UPPER"}, {"pads": [1, 0, 0, 1], "output_padding": [1, 0]}], ids=str
)
def test_grouped_conv_transpose(device, attributes):
    weights, bias = constant(random(2, 3, 3, 3)), constant(random(6))
    check_dynamic("ConvTranspose", device, IMAGES, weights, bias, group=2, strides=[2, 2], **attributes)


@pytest.mark.parametrize(
    ("op", "constants", "attributes"),
    [
        ("Softmax", [], {"opset": 11, "axis": 2}),
        ("Hardmax", [], {"opset": 11}),
        ("Slice", [], {"opset": 9, "starts": [1], "ends": [-1], "axes": [2]}),
        ("Pad", [], {"opset": 9, "pads": [0, 0, 1, 0, 0, 0, 0, 2], "value": 1.5}),
        ("Clip", [], {"opset": 9, "min": -0.5}),
        ("TopK", [], {"opset": 9, "k": 3, "outputs": 2}),
        ("ReduceLogSumExp", [], {"opset": 13, "axes": [-1, 1], "keepdims": 0}),
        ("Split", [], {"axis": 2, "num_outputs": 2, "outputs": 2}),
        ("Tile", [ints(2, 1, 1, 3)], {}),
        ("Reshape", [ints(0, -1, 2)], {}),
        ("CumSum", [constant(2, np.int64)], {"exclusive": 1, "reverse": 1}),
        ("ArgMax", [], {"axis": 3, "select_last_index": 1}),
        ("LRN", [], {"size": 3, "alpha": 0.5}),
        ("GlobalLpPool", [], {"p": 3}),
        (
            "MaxRoiPool",
            [constant([[0, 1, 0, 6, 7], [0, 2, 2, 3, 30]], np.float32)],
            {"pooled_shape": [2, 3], "spatial_scale": 0.5},
        ),
        (
            "GridSample",
            [constant(random(1, 3, 4, 2, seed=1))],
            {"padding_mode": "reflection", "mode": "cubic", "shapes": [(1, 2, 5, 8), (1, 2, 7, 4)]},
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_with_dynamic_sizes(device, op, constants, attributes):
    attributes = dict(attributes)
    check_dynamic(op, device, attributes.pop("shapes", IMAGES), *constants, **attributes)


@pytest.mark.parametrize("mode", ["avg", "max"])
def test_roi_align_with_samples_that_follow_each_region(device, mode):
    regions = np.array([[0, 0, 9, 7], [2, 3, 3, 4], [-4, 1, 14, 2]], np.float32)
    check_node(
        "RoiAlign",
        device,
        random(2, 3, 8, 10),
        regions,
        np.array([1, 0, 1]),
        output_height=2,
        output_width=3,
        mode=mode,
    )


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("...ij,...jk", [(2, 1, 3, 4), (1, 5, 4, 2)]),
        ("ab,bc,cd->da", [(2, 3), (3, 4), (4, 5)]),
        ("iij,k->ki", [(3, 3, 2), (4,)]),
        ("bA, bc", [(2, 3), (2, 4)]),
    ],
)
def test_einsum(device, equation, shapes):
    operands = [random(*shape) for shape in shapes]
    found = stoker.backend.run_node(
        node("Einsum", list("abc"[: len(shapes)]), "y", equation=equation), operands, device, precision="fp32"
    )
    assert_close(found["y"], np.einsum(equation, *operands))


def test_integer_products_with_zero_points(device):
    a, b = random(2, 3, 600, dtype=np.uint8, low=200, high=256), random(600, 4, dtype=np.uint8, low=200, high=256)
    check_node("MatMulInteger", device, a, b, np.uint8(3), random(4, dtype=np.uint8))
    x, weights = random(2, 4, 5, 5, dtype=np.uint8, high=256), random(6, 2, 3, 3, dtype=np.uint8, high=256)
    check_node("ConvInteger", device, x, weights, np.uint8(100), np.uint8(7), group=2, pads=[1, 1, 1, 1])


@pytest.mark.parametrize(
    ("count", "largest", "dtype"),
    [(1, 1, np.float32), (300, 1, np.float16), (777, 0, np.float32), (1500, 1, np.float32)],
)
def test_top_k_of_long_rows_keeps_ties_in_order(device, count, largest, dtype):
    x = np.stack([random(1500), np.round(random(1500))]).astype(dtype)
    x[1, ::7] = -np.inf
    model = make_model([node("TopK", "x k", "y at", largest=largest)], {"x": x}, "y at", {"k": [count]})
    order = np.argsort(-x if largest else x, kind="stable")[:, :count]
    assert_close(build(model, device).run({"x": x}), {"y": np.take_along_axis(x, order, 1), "at": order})


def test_int64_is_exact(device):
    x = np.array([2**62 + 1, -(2**53) - 1, 3], np.int64)
    model = parse("(int64[3] x) => (int64[3] y, int64[1] s) { h = Neg(x)  y = Max(h, x)  s = ReduceSum(x) }")
    assert_close(build(model, device).run({"x": x}), {"y": abs(x), "s": x.sum(keepdims=True)})


def test_sizes_that_depend_on_data_may_be_zero(device):
    model = parse("""(float[N,3] x) => (int64[2,A] at, float[B] rows, float[C] distinct, float[1,1] total) {
        at = NonZero(x)
        listed = Transpose(at)
        rows = GatherND(x, listed)
        distinct = Unique(rows)
        total = ReduceSum(x)
    }""")
    some = np.array([[0, 2, 0], [5, 0, 2]], np.float32)
    engine = build(model, device)
    for x in (some, some * 0, some[:0]):
        expected = [np.array(x.nonzero()), x[x != 0], np.unique(x[x != 0]), x.sum(keepdims=True)]
        assert_close(list(engine.run({"x": x}).values()), expected)


@pytest.mark.parametrize("columns", [2, 20])
def test_unique_rows(device, columns):
    x = random(4, columns, dtype=np.int64, low=0, high=2)[[2, 0, 2, 1, 3, 0]]
    check_node("Unique", device, x, outputs=4, axis=0)


def test_determinant_needs_pivots(device):
    x = random(3, 6, 6)
    x[0, 0, 0] = x[1, :, 2] = 0
    check_node("Det", device, x)


@pytest.mark.parametrize(("length", "inverse", "onesided"), [(12, 0, 1), (5, 0, 0), (9, 1, 0), (14, 1, 1), (9, 1, 1)])
def test_fourier_transform_of_another_length(device, length, inverse, onesided):
    x = random(2, 8, 1 if onesided and not inverse else 2)
    signal = x[..., 0] + 1j * x[..., 1] if x.shape[2] == 2 else x[..., 0]
    y = [[np.fft.fft, np.fft.rfft], [np.fft.ifft, np.fft.irfft]][inverse][onesided](signal, length)
    expected = np.stack([y.real, y.imag], -1) if np.iscomplexobj(y) else y[..., None]
    transform = node("DFT", "x n", "y", inverse=inverse, onesided=onesided)
    [found] = stoker.backend.run_node(transform, [x, np.int64(length)], device, precision="fp32")
    assert_close(found, expected.astype(np.float32))


def test_a_mean_of_integers_may_have_a_sum_beyond_their_type(device):
    model = parse("(int32[2] x) => (int32[1] y) { y = ReduceMean(x) }")
    assert_close(build(model, device).run({"x": np.int32([2**30 + 4, 2**30 + 8])}), {"y": np.int32([2**30 + 6])})


def test_a_range_of_large_integers(device):
    model = parse("(int64 a, int64 b, int64 step) => (int64[N] y) { y = Range(a, b, step) }")
    inputs = {"a": np.array(2**60), "b": np.array(2**60 + 5), "step": np.array(2)}
    assert_close(build(model, device).run(inputs), {"y": 2**60 + np.int64([0, 2, 4])})


def test_gemm_scales_integers_by_fractions(device):
    model = parse("(int32[1,1] x) => (int32[1,1] y) { y = Gemm<alpha = 0.5, beta = 0.25>(x, x, x) }")
    assert_close(build(model, device).run({"x": np.int32([[4]])}), {"y": np.int32([[9]])})


def test_a_constant_beside_a_size_wraps_when_it_is_cast(device):
    body = "s = Shape(x)  c = Concat<axis = 0>(s, end)  i = Cast<to = 6>(c)  y = Cast<to = 7>(i)"
    check(parse(f"(float[N] x) => (int64[2] y) {{ {body} }}", end=np.int64([END])), device, {"x": random(5)})


def test_backend_says_what_it_supports(device):
    assert stoker.backend.supports_device(device.upper())
    assert not stoker.backend.is_compatible(parse("(float[2] x) => (float[2] y) { y = NoSuchOperator(x) }"), device)


def test_the_operator_page_is_current():
    script = runpy.run_path(str(ROOT / "docs" / "list_operators.py"))
    assert script["PAGE"].read_text() == script["current_page"](), "run python docs/list_operators.py"
    listed = script["operators_by_domain"]()["ai.onnx"]
    missing = {
        schema.name
        for schema in onnx.defs.get_all_schemas_with_history()
        if not schema.domain and schema.since_version <= 27
    } - listed
    assert missing == {
        "ImageDecoder",
        "RegexFullMatch",
        "StringConcat",
        "StringNormalizer",
        "StringSplit",
        "TfIdfVectorizer",
    }


@pytest.mark.parametrize("kind", [np.int8, np.uint8])
@pytest.mark.parametrize("axis", [0, 1])
def test_folded_codes_are_those_that_a_run_computes(device, kind, axis):
    x = np.round(random(3, 700) * 400) / 4
    x[0, :2] = np.inf, -np.inf
    factors = {
        "s": np.float32(2.0 ** random(x.shape[axis], dtype=np.int8, low=-1, high=2)),
        "z": random(x.shape[axis], dtype=kind),
    }
    body = f"{{ q = QuantizeLinear<axis={axis}>(x, s, z)  y = DequantizeLinear<axis={axis}>(q, s, z) }}"
    computed = build(parse(f"(float[3,700] x) => (q, y) {body}", **factors), device).run({"x": x})
    assert_close(build(parse(f"() => (q, y) {body}", x=x, **factors), device).run({}), computed, 0)


@pytest.mark.parametrize(
    ("strides", "dilations"), [([1, 1], [1, 1]), ([4, 2], [1, 3]), ([3, 5], [2, 1]), ([6, 4], [2, 2])]
)
def test_columns_to_image(device, strides, dilations):
    image, block, pads = np.array([11, 13]), np.array([4, 3]), np.array([1, 0, 2, 1])
    places = (image + pads[:2] + pads[2:] - (block - 1) * dilations - 1) // strides + 1
    arguments = random(2, 3 * block.prod(), places.prod()), constant(image), constant(block)
    check_node("Col2Im", device, *arguments, strides=strides, dilations=dilations, pads=pads.tolist())


def test_determinants_of_any_order_from_one_plan(device):
    singular = np.float32([[[1, 2, 3], [2, 4, 6], [0, 0, 1]], [[0, 1, 0], [1, 0, 0], [0, 0, 2]]])
    feeds = [{"x": x} for x in (random(2, 1, 1), singular, random(3, 70, 70) / 5)]
    engine = check(parse("(float[b,n,n] x) => (y) { y = Det(x) }"), device, *feeds, tolerance=1e-3)
    assert len(engine.inspect()["plans"]) == 1


def test_unique_rows_of_any_length(device):
    model = parse("(int64[n,k] x) => (y, firsts, groups, counts) { y, firsts, groups, counts = Unique<axis=0>(x) }")
    check(model, device, *({"x": random(300, k, dtype=np.int64, low=0, high=2)} for k in (1, 5, 20)))


@pytest.mark.parametrize(
    ("op", "more"), [("MaxPool", {}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1})]
)
def test_a_large_window_is_pooled_an_axis_at_a_time(device, op, more):
    check_node(
        op, device, random(1, 2, 17, 20), kernel_shape=[13, 16], strides=[1, 2], pads=[6, 3, 2, 7], ceil_mode=1, **more
    )


@pytest.mark.parametrize(("strides", "pads"), [([17, 2], [3, 0, 1, 1]), ([4, 5, 4], [0, 1, 2, 2, 0, 1])])
def test_long_strides_of_a_transposed_convolution_on_any_axis(device, strides, pads):
    x, weights = random(2, 4, *[3] * len(strides)), random(4, 3, *(stride + 2 for stride in strides))
    check_node("ConvTranspose", device, x, constant(weights), strides=strides, pads=pads, group=2)


@pytest.mark.parametrize("k", [0, 3, -2, 400, -400])
def test_a_large_identity_matrix(device, k):
    engine = build(parse(f"(float[m,n] x) => (y) {{ y = EyeLike<k={k}, dtype=6>(x) }}"), device)
    for shape in [(300, 301), (5, 2), (0, 4), (3, 0)]:
        np.testing.assert_array_equal(engine.run({"x": random(*shape)})["y"], np.eye(*shape, k, np.int32))


@pytest.mark.parametrize(
    "numbers", [(80, 400, 16_000, 0, 8000), (128, 64, 8000, 20, 3800), (1, 2048, 44_100, 300, 9000)]
)
def test_mel_filters_of_inputs_are_those_of_constants(device, numbers):
    given = [*map(np.int64, numbers[:3]), *map(np.float32, numbers[3:])]
    inputs = {f"x{i}": np.asarray(x) for i, x in enumerate(given)}
    nodes = [node("MelWeightMatrix", list(inputs), "y")]
    folded = build(make_model(nodes, {}, "y", inputs), device).run({})
    assert_close(check(make_model(nodes, inputs, "y"), device, inputs).run(inputs), folded, 1e-6)
