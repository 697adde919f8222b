"""Operators outside today's ONNX that exporters write: ONNX Runtime's, the old experimental ones, MMDeploy's and
Model Optimizer's. Where ONNX Runtime lacks one, it runs the same thing spelled in standard operators."""

import ml_dtypes
import numpy as np
import pytest

from support import assert_close, build, check, check_node, constant, make_model, node, onnxruntime, random, reference

MS = "com.microsoft"
BOXES = np.float32([[0, 0, 1, 1], [0.2, 0.9, 0.7, 0.1], [-0.3, 0.4, 0.6, 1.2]])


@pytest.mark.parametrize(
    ("op", "arguments", "attributes"),
    [
        ("CDist", lambda: (random(5, 3), random(4, 3)), {"metric": "euclidean"}),
        ("CDist", lambda: (random(5, 3), random(4, 3)), {"metric": "sqeuclidean"}),
        ("ConvTransposeWithDynamicPads", lambda: (random(1, 2, 4, 3), random(2, 3, 3, 3), np.array([1, 0, 0, 2]), random(3)), {"strides": [2, 1]}),
        ("CropAndResize", lambda: (random(2, 3, 6, 8), BOXES, np.int32([1, 0, 1]), constant([4, 5], "i4")), {"extrapolation_value": 7.0}),
        ("CropAndResize", lambda: (random(2, 3, 6, 8), BOXES, np.int32([1, 0, 1]), np.int32([1, 4])), {"mode": "nearest"}),
        ("ExpandDims", lambda: (random(2, 3), constant(-2, "i4")), {}),
        ("CausalConvWithState", lambda: (random(2, 3, 5), random(3, 1, 4), random(3), random(2, 3, 6)), {"ndim": 1, "dilation": 2, "activation": "silu", "outputs": 2}),
        ("GatedAdd", lambda: (random(2, 3, 4), random(2, 3, 4), random(2, 3, 1)), {}),
        ("GatedRMSNorm", lambda: (random(2, 3, 8), random(4), random(2, 3, 8)), {}),
        ("GatedRMSNorm", lambda: (random(3, 8), random(8), random(3, 8)), {"activation": "sigmoid", "epsilon": 0.1}),
        ("LinearAttention", lambda: (random(1, 3, 8), random(1, 3, 4), random(1, 3, 6), random(1, 2, 2, 3), random(1, 3, 2), random(1, 3, 2)), {"q_num_heads": 4, "kv_num_heads": 2, "outputs": 2}),
        ("LinearAttention", lambda: (random(1, 3, 6), random(1, 3, 6), random(1, 3, 20), None, random(1, 3, 4), random(1, 3, 4)), {"q_num_heads": 2, "kv_num_heads": 4, "outputs": 2}),
        ("LinearAttentionGate", lambda: (random(2, 3, 4), random(4), random(4), random(2, 3, 4)), {"outputs": 2}),
        ("MRotaryEmbedding", lambda: (random(2, 3, 24), random(3, 2, 3, dtype="i8", low=0), random(8, 6), random(8, 6)), {"mrope_section": [1, 2, 3], "num_heads": 2, "rotary_embedding_dim": 12}),
        ("MRotaryEmbedding", lambda: (random(2, 2, 3, 16), random(3, 2, 3, dtype="i8", low=0), random(8, 7), random(8, 7)), {"mrope_section": [4, 2, 1], "mrope_layout": 1, "interleaved": 1, "rotary_embedding_dim": 14, "num_heads": 2, "scale": 1.5}),
        ("GatherND", lambda: (random(3, 4), np.int32([[2, 1], [0, 3]])), {}),
        ("GridSample", lambda: (random(1, 2, 4, 5), random(1, 3, 3, 2)), {"mode": "bicubic", "padding_mode": "border"}),
        ("Inverse", lambda: (np.float32([[0, 2], [3, 0]]),), {}),
        ("Inverse", lambda: (random(2, 3, 5, 5) + 3 * np.eye(5, dtype="f")[::-1],), {}),
        ("Inverse", lambda: (random(40, 40) + 9 * np.eye(40, dtype="f")[::-1],), {}),
        ("MatMulInteger16", lambda: (random(3, 4, dtype="i2") * 900, random(4, 2, dtype="i2") * 900), {}),
        ("Pad", lambda: (random(2, 3), constant([[1, 0, 0, 2]]), constant([4], "f")), {}),
        ("Range", lambda: (np.float32([1]), np.float32([4.5])), {}),
        ("Range", lambda: (np.int32(9), np.int32(0), np.int32(-2)), {}),
        ("Trilu", lambda: (random(2, 3, 4), constant(1)), {"upper": 0}),
        ("UnfoldTensor", lambda: (random(2, 9, 3),), {"dim": 1, "size": 3, "step": 2}),
        ("Unique", lambda: (np.float32([2, 1, 1, 3, 2]),), {"outputs": 3}),
    ],
)  # fmt: skip
def test_onnx_runtimes(device, op, arguments, attributes):
    schemas = onnxruntime.capi.onnxruntime_pybind11_state.get_all_operator_schema()
    known = [{"outputs", *schema.attributes} for schema in schemas if (schema.domain, schema.name) == (MS, op)]
    if not any(names.issuperset(attributes) for names in known):
        pytest.skip("this ONNX Runtime is too old")
    check_node(op, device, *arguments(), domain=MS, **attributes)


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("Affine", {"alpha": 2.0, "beta": -1.0}),
        ("Crop", {"border": [1, 2, 0, 1]}),
        ("Crop", {"border": [1, 2, 0, 0], "scale": [2, 3]}),
        ("ImageScaler", {"scale": 0.5, "bias": [1.0, 2.0, 3.0]}),
        ("ParametricSoftplus", {"alpha": 2.0, "beta": 0.5}),
        ("Scale", {"scale": 3.0}),
        ("ScaledTanh", {"alpha": 2.0, "beta": 0.5}),
    ],
)
def test_experimental(device, op, attributes):
    check_node(op, device, random(2, 3, 5, 6), opset=7, **attributes)


def test_quantized_embeddings(device):
    ids, codes = (
        np.int32([[3, 0, 4], [1, 1, 2]]),
        [random(*shape, dtype="u1", high=256) for shape in ((5, 8), (4, 8), (2, 8), (8,), (8,))],
    )
    factors = [constant(0.01 * (i + 1), "f") for i in range(5)] + [constant(120 + i, "u1") for i in range(5)]
    check_node(
        "QEmbedLayerNormalization",
        device,
        ids,
        ids % 2,
        *map(constant, codes),
        np.int32(ids > 0),
        *factors,
        outputs=2,
        domain=MS,
    )


def test_dynamic_slice(device):
    check_node("DynamicSlice", device, random(4, 5), np.array([1]), np.array([-1]), constant([1]), opset=9)


def run(op, device, *arguments, outputs=1, **attributes):
    inputs, results = {f"x{i}": x for i, x in enumerate(arguments)}, [f"y{i}" for i in range(outputs)]
    model = make_model([node(op, list(inputs), results, **attributes)], inputs, results)
    found = list((build(model, device).run(inputs) if device else reference(model, inputs)).values())
    return found if outputs > 1 else found[0]


def standard(op, *arguments, **attributes):
    return run(op, None, *arguments, **attributes)


def test_constant_fill(device):
    found = run("ConstantFill", device, np.array([2, 3]), input_as_shape=1, extra_shape=[4], value=1.5)
    assert_close(found, np.full((2, 3, 4), 1.5, np.float32))


@pytest.mark.parametrize("op", ["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"])
def test_the_statistics_of_a_skip_normalization(device, op):
    x, skip = random(2, 3, 8), random(2, 3, 8)
    _, mean, inverse, total = run(op, device, x, skip, random(8), outputs=4, domain=MS, epsilon=1e-3)
    wanted = total.mean(-1, keepdims=True) * ("Simplified" not in op)
    assert_close([total, mean], [x + skip, wanted])
    assert_close(inverse, (np.square(total - wanted).mean(-1, keepdims=True) + 1e-3) ** -0.5)


def test_the_statistic_of_a_simplified_normalization(device):
    check_node("SimplifiedLayerNormalization", device, random(2, 3, 8), random(3, 8), outputs=2, axis=1)


def test_skip_group_norm(device):
    x, scale, shift, skip, bias = random(2, 3, 3, 4), random(4), random(4), random(2, 4), random(4)
    y, total = run("SkipGroupNorm", device, x, scale, shift, skip, bias, outputs=2, domain=MS, groups=2, activation=0)
    assert_close(total, x + skip[:, None, None] + bias)
    wanted = standard("GroupNormalization", total.transpose(0, 3, 1, 2).copy(), scale, shift, num_groups=2)
    assert_close(y, wanted.transpose(0, 2, 3, 1))


def test_fused_products_and_lookups(device):
    a, b, bias, ids = random(2, 3, 4), random(4, 5), random(5), np.array([[3, 0]])
    assert_close(run("GemmFastGelu", device, a, b, bias, domain=MS), standard("Gelu", a @ b + bias, approximate="tanh"))
    assert_close(run("TorchEmbedding", device, b, ids, np.array(0), domain=MS), b[ids])
    y = run("NhwcFusedConv", device, a[None], b.T[:, None, None].copy(), bias, domain=MS, activation="Relu")
    assert_close(y, np.maximum(a @ b + bias, 0)[None])


# ---- MMDeploy ----


@pytest.mark.parametrize(
    ("number", "mode", "padding"), [(0, "linear", "zeros"), (1, "nearest", "border"), (2, "cubic", "reflection")]
)
def test_grid_sampler(device, number, mode, padding):
    x, grid = random(2, 3, 4, 5), random(2, 3, 2, 2)
    found = run(
        "grid_sampler",
        device,
        x,
        grid,
        domain="mmdeploy",
        interpolation_mode=number,
        padding_mode=number,
        align_corners=1,
    )
    assert_close(found, standard("GridSample", x, grid, mode=mode, padding_mode=padding, align_corners=1))


def test_deformable_convolutions(device):
    x, offsets, mask, weights, bias = (
        random(1, 4, 6, 5),
        random(1, 36, 3, 5),
        random(1, 18, 3, 5),
        random(6, 2, 3, 3),
        random(6),
    )
    own = {"stride": [2, 1], "padding": [1], "dilation": [1, 1], "groups": 2, "deform_groups": 2, "domain": "mmdeploy"}
    onnx = {"strides": [2, 1], "pads": [1] * 4, "group": 2, "offset_group": 2}
    found = run("MMCVModulatedDeformConv2d", device, x, offsets, mask, weights, bias, **own)
    assert_close(found, standard("DeformConv", x, weights, offsets, bias, mask, **onnx))
    own["padding"] = [1] * 4
    found = run("MMCVDeformConv2d", device, x, offsets, weights, bias=0, im2col_step=32, **own)
    assert_close(found, standard("DeformConv", x, weights, offsets, **onnx))


ROWS = np.float32([[1, 2, 3, 9, 8], [0, 1, 0, 30, 28], [1, 5, 5, 21, 24]])
BINS = {"output_height": 2, "output_width": 3}


def aligned(x, rows, scale, **more):
    return standard("RoiAlign", x, rows[:, 1:].copy(), rows[:, 0].astype(np.int64), spatial_scale=scale, **BINS | more)


def test_mmcv_roi_align(device):
    x = random(2, 3, 16, 16)
    settings = {"domain": "mmcv", "spatial_scale": 0.5, "aligned": 1, "sampling_ratio": 2, **BINS}
    assert_close(run("MMCVRoiAlign", device, x, ROWS, mode="avg", **settings), aligned(x, ROWS, 0.5, sampling_ratio=2))
    samples = aligned(x, ROWS, 0.5, sampling_ratio=1, output_height=4, output_width=6).reshape(3, 3, 2, 2, 3, 2)
    assert_close(run("MMCVRoiAlign", device, x, ROWS, mode="max", **settings), samples.max((3, 5)))


def test_multilevel_roi_align(device):
    levels = [random(2, 3, side, side) for side in (16, 8, 4)]
    settings = {"featmap_strides": [2.0, 4.0, 8.0], "finest_scale": 7, "roi_scale_factor": 1.0, "pool_mode": 1, **BINS}
    found = run("MMCVMultiLevelRoiAlign", device, ROWS, *levels, domain="mmdeploy", **settings)
    wanted = [aligned(levels[level], row[None], 0.5 / 2**level) for row, level in zip(ROWS, (0, 2, 1), strict=True)]
    assert_close(found, np.concatenate(wanted))


def test_mmdeploys_batched_nms(device):
    boxes = np.float32([[[0, 0, 10, 10], [0, 0, 10, 9], [20, 20, 30, 30]]])[:, :, None]
    scores = np.float32([[[0.5, 0.7], [0.9, 0.1], [0.3, 0.1]]])
    settings = {
        "num_classes": 2,
        "topk": -1,
        "keep_topk": 4,
        "iou_threshold": 0.5,
        "score_threshold": 0.2,
        "clip_boxes": 0,
    }
    found = run(
        "TRTBatchedNMS",
        device,
        boxes,
        scores,
        outputs=3,
        domain="mmdeploy",
        is_normalized=0,
        return_index=1,
        **settings,
    )
    rows = np.float32([[[0, 0, 10, 9, 0.9], [0, 0, 10, 10, 0.7], [20, 20, 30, 30, 0.3], [0] * 5]])
    assert_close(found, [rows, np.int32([[0, 1, 0, -1]]), np.int32([[1, 0, 2, -1]])])


def turn(x, y, angle):
    return x * np.cos(angle) - y * np.sin(angle), x * np.sin(angle) + y * np.cos(angle)


def align_rotated(x, row, scale, samples):
    """Samples the image by ONNX Runtime's GridSample, clockwise."""
    image, (cx, cy, width, height), angle = int(row[0]), row[1:5] * scale, row[5]
    counts = [samples or int(np.ceil(side / bins)) for side, bins in ((height, 2), (width, 3))]
    down, across = ((np.arange(n) + 0.5) / n - 0.5 for n in (2 * counts[0], 3 * counts[1]))
    dx, dy = turn(across * width, down[:, None] * height, angle)
    points, side = np.stack([cx + dx, cy + dy], -1), x.shape[-1]
    values = standard("GridSample", x[[image]], np.float32(2 * points / side - 1)[None], padding_mode="border")
    values = values * (abs(points - side / 2) <= side / 2 + 0.5).all(-1)
    return values.reshape(1, -1, 2, counts[0], 3, counts[1]).mean((3, 5))


@pytest.mark.parametrize("samples", [0, 2])
def test_rotated_roi_align(device, samples):
    rows = np.float32([[1, 9, 8, 7, 5, 0.4], [0, 15, 12, 33, 26, -1.1], [1, 25, 20, 13, 19, 2]])
    levels = [random(2, 3, side, side) for side in (16, 8, 4)]
    settings = {"domain": "mmdeploy", "aligned": 1, "clockwise": 1, "sampling_ratio": samples, **BINS}
    found = run("MMCVRoIAlignRotated", device, levels[0], rows, spatial_scale=0.5, **settings)
    assert_close(found, np.concatenate([align_rotated(levels[0], row, 0.5, samples) for row in rows]))
    found = run(
        "MMCVMultiLevelRotatedRoiAlign",
        device,
        rows,
        *levels,
        featmap_strides=[2.0, 4.0, 8.0],
        finest_scale=7,
        **settings,
    )
    wanted = [align_rotated(levels[at], row, 0.5 / 2**at, samples) for row, at in zip(rows, (0, 2, 1), strict=True)]
    assert_close(found, np.concatenate(wanted))


def rotated_iou(a, b):
    """By clipping a's polygon to each side of b."""
    corners = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * a[2:4] / 2
    points = list(np.transpose(turn(*(np.transpose(turn(*corners.T, a[4])) + a[:2] - b[:2]).T, -b[4])))
    for axis, sign in [(0, 1), (0, -1), (1, 1), (1, -1)]:
        edges, points = list(zip(points, points[1:] + points[:1], strict=True)), []
        for p, q in edges:
            near, far = (b[2 + axis] / 2 - sign * end[axis] for end in (p, q))
            points += [p] * int(near >= 0) + ([p + (q - p) * near / (near - far)] if near * far < 0 else [])
    shared = sum(p[0] * q[1] - p[1] * q[0] for p, q in zip(points, points[1:] + points[:1], strict=True)) / 2
    return shared / (a[2] * a[3] + b[2] * b[3] - shared)


@pytest.mark.parametrize("threshold", [0.0, 0.1, 0.4])
def test_rotated_nms(device, threshold):
    boxes = np.concatenate([3 * random(60, 2), 1 + 4 * abs(random(60, 2)), 2 * random(60, 1)], 1)
    boxes[:9, 4], boxes[9] = np.arange(9) * np.pi / 2, boxes[10]
    scores, kept = random(60), []
    for box in np.argsort(-scores)[: (scores > -1).sum()]:
        kept += [box] * all(rotated_iou(boxes[box], boxes[other]) <= threshold for other in kept)
    limits = {"domain": "mmdeploy", "iou_threshold": threshold, "score_threshold": -1.0}
    found = run("NMSRotated", device, boxes[None], scores[None, None], **limits)
    assert found.tolist() == [[0, 0, box] for box in kept]
    limits |= {"num_classes": 1, "topk": -1, "keep_topk": 5, "clip_boxes": 0, "is_normalized": 0}
    found = run("TRTBatchedRotatedNMS", device, boxes[None, :, None], scores[None, :, None], outputs=2, **limits)
    assert_close(found, [np.column_stack([boxes, scores])[None, kept[:5]], np.zeros((1, 5), np.int32)])


def test_mmdeploys_attention(device):
    q, k, v, mask = random(2, 3, 8), random(2, 5, 8), random(2, 5, 8), random(3, 5)
    weights = standard("Softmax", q @ k.transpose(0, 2, 1) / np.float32(8**0.5) + mask)
    found = run("ScaledDotProductAttentionTRT", device, q, k, v, mask, outputs=2, domain="mmdeploy")
    assert_close(found, [weights @ v, weights])


def test_grid_priors(device):
    anchors = random(2, 4)
    found = run("GridPriorsTRT", device, anchors, random(2), random(3), domain="mmdeploy", stride_h=8, stride_w=4)
    assert_close(found, np.concatenate([anchors + np.float32([x, y, x, y]) for y in (0, 8) for x in (0, 4, 8)]))


def test_mmdeploys_small_operators(device):
    arguments = random(3, 2), np.array([[2]]), random(1, 2)
    assert_close(run("ScatterND", device, *arguments, domain="mmdeploy"), standard("ScatterND", *arguments))
    x, indices, scale = random(2, 3, 4, 5), np.int32([[2, 0], [1, 1]]), random(3)
    assert_close(run("GatherTopk", device, x, indices, domain="mmdeploy"), x[[[0], [1]], indices])
    found = run("TRTInstanceNormalization", device, x, scale, -scale, domain="mmdeploy", epsilon=0.1)
    assert_close(found, standard("InstanceNormalization", x, scale, -scale, epsilon=0.1))
    found = run("TRTBicubicInterpolate", device, x, domain="mmdeploy", scale_factor=[2.0, 3.0], align_corners=0)
    assert_close(found, standard("Resize", x, np.float32([]), np.float32([1, 1, 2, 3]), mode="cubic"))


# ---- Model Optimizer ----


def test_the_fp8_pair(device):
    x, weights, scale = random(4, 32) * 3, random(32, 16), np.float32(1 / 64)
    rounded = [np.clip(v / scale, -448, 448).astype(ml_dtypes.float8_e4m3fn) for v in (x, weights)]
    nodes = [
        node("TRT_FP8QuantizeLinear", "x s", "q", domain="trt"),
        node("TRT_FP8DequantizeLinear", "q s", "a", domain="trt"),
        node("TRT_FP8DequantizeLinear", "w s", "b", domain="trt"),
        node("MatMul", "a b", "y"),
    ]
    model = make_model(nodes, {"x": x}, "y", {"s": scale, "w": rounded[1].view(np.uint8)})
    a, b = (v.astype(np.float32) * scale for v in rounded)
    assert_close(build(model, device).run({"x": x})["y"], a @ b, 1e-3)


def test_einsum_takes_the_cheapest_order(device):
    """From left to right, the first product would hold 40 GB."""
    a, b, v = random(100_000, 2), random(2, 100_000), random(100_000)
    model = make_model([node("Einsum", "a b v", "y", equation="ij,jk,k->i")], {"a": a, "b": b, "v": v}, "y")
    assert_close(build(model, device).run({"a": a, "b": b, "v": v})["y"], a @ (b @ v), 1e-3)
    arguments = {"a": random(3, 4), "b": random(5, 2, 3), "c": random(4, 5), "d": random(2)}
    check(make_model([node("Einsum", "a b c d", "y", equation="ij,kli,jk,m->ml")], arguments, "y"), device, arguments)
