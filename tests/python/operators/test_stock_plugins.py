"""TensorRT's stock plugin operators, against NumPy versions of their definitions."""

import numpy as np
import pytest

import stoker
from stock import around, fractions, run_plugin, sigmoid
from support import assert_close, random


def crowded_boxes(*shape):
    """Corners in either order, some of them outside the unit square."""
    centres, halves = fractions(*shape, 2), fractions(*shape, 2) * 0.5 - 0.1
    return np.concatenate([centres - halves, centres + halves], -1)


def ordered(box):
    return np.concatenate([np.minimum(box[..., :2], box[..., 2:]), np.maximum(box[..., :2], box[..., 2:])], -1)


def iou(a, b, area_extra=0, overlap_extra=0):
    a, b = ordered(a), ordered(b)
    sides = np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])
    shared = np.prod((sides if (sides >= 0).all() else np.zeros(2)) + overlap_extra)
    return shared and shared / (np.prod(a[2:] - a[:2] + area_extra) + np.prod(b[2:] - b[:2] + area_extra) - shared)


def greedy(candidates, suppresses):
    kept = []
    for candidate in candidates:
        if not any(suppresses(earlier, candidate) for earlier in kept):
            kept.append(candidate)
    return kept


def into_slots(images, slots, empty_class):
    """From a list of (score, class, box) for each image."""
    count = np.array([[min(len(found), slots)] for found in images], np.int32)
    padded = [(found + [(0, empty_class, np.zeros(4))] * slots)[:slots] for found in images]
    scores, classes, boxes = (np.array([[row[i] for row in rows] for rows in padded], np.float32) for i in range(3))
    return [count, boxes, scores, classes]


def batched_nms(boxes, scores, least_score, overlap, given):
    pixels = not given.get("isNormalized", 1)
    extras = pixels, pixels and given.get("caffeSemantics", 1)
    images = []
    for own_boxes, own_scores in zip(np.broadcast_to(boxes, (*scores.shape, 4)), scores, strict=True):
        found = []
        for c in sorted(set(range(scores.shape[2])) - {given["backgroundLabelId"]}):
            best = np.argsort(-own_scores[:, c], kind="stable")[: given["topK"]]
            rows = [(own_scores[i, c], c, own_boxes[i, c]) for i in best if own_scores[i, c] > least_score]
            found += greedy(rows, lambda a, b: iou(a[2], b[2], *extras) > overlap)
        images.append(sorted(found, key=lambda row: -row[0]))
    results = into_slots(images, given["keepTopK"], -1)
    if given.get("clipBoxes", 1):
        results[1] = results[1].clip(0, 1)
    return results


BATCHED = {"shareLocation": 1, "backgroundLabelId": -1, "numClasses": 3, "topK": 20, "keepTopK": 16}


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"shareLocation": 0, "backgroundLabelId": 1, "clipBoxes": 0},
        {"topK": 4, "keepTopK": 30},
        {"topK": 4096, "keepTopK": 100},
        {"isNormalized": 0, "clipBoxes": 0, "keepTopK": 60},
        {"isNormalized": 0, "caffeSemantics": 0, "clipBoxes": 0, "keepTopK": 60},
    ],
    ids=str,
)
def test_batched_nms(device, changes):
    given = BATCHED | changes
    boxes = crowded_boxes(2, 40, 1 if given["shareLocation"] else 3) * (1 if given.get("isNormalized", 1) else 12)
    scores = np.round(fractions(2, 40, 3) * 16) / 16  # with ties, and with scores at the threshold
    found = run_plugin(
        "BatchedNMSDynamic_TRT", device, [boxes, scores], 4, scoreThreshold=0.25, iouThreshold=0.2, **given
    )
    assert_close(found, batched_nms(boxes, scores, 0.25, 0.2, given))


@pytest.mark.parametrize("domain", ["", "TRT", "nvidia"])
def test_batched_nms_with_implicit_batch_in_any_domain(device, domain):
    boxes, scores = crowded_boxes(2, 30, 1), fractions(2, 30, 3)
    scores[1] = 0
    found = run_plugin(
        "BatchedNMS_TRT", device, [boxes, scores[..., None]], 4, domain, scoreThreshold=0.5, iouThreshold=0.4, **BATCHED
    )
    count, *rest = batched_nms(boxes, scores, 0.5, 0.4, BATCHED)
    assert_close(found, [count[:, 0], *rest])
    assert count[1, 0] == 0


def test_batched_nms_in_half_precision(device):
    boxes, scores = crowded_boxes(2, 30, 1).astype(np.float16), fractions(2, 30, 3).astype(np.float16)
    found = run_plugin(
        "BatchedNMSDynamic_TRT", device, [boxes, scores], 4, scoreThreshold=0.5, iouThreshold=0.4, **BATCHED
    )
    count, *rest = batched_nms(boxes.astype(np.float32), scores.astype(np.float32), 0.5, 0.4, BATCHED)
    assert_close(found, [count, *(y.astype(np.float16) for y in rest)])


def efficient_nms(boxes, scores, anchors, given):
    boxes = boxes if boxes.ndim == 4 else boxes[:, :, None]
    if given["box_coding"] and anchors is not None:
        centre, size = anchors[:, :, None, :2], anchors[:, :, None, 2:]
        boxes = around(boxes[..., :2] * size + centre, size * np.exp(boxes[..., 2:]))
    elif given["box_coding"]:
        boxes = around(boxes[..., :2], boxes[..., 2:])
    elif anchors is not None:
        boxes = ordered(boxes) + ordered(anchors[:, :, None])
    scores = sigmoid(scores) if given["score_activation"] else scores

    def suppresses(a, b):
        return (given.get("class_agnostic") or a[1] == b[1]) and iou(a[2], b[2]) >= given["iou_threshold"]

    images = []
    for own_boxes, own_scores in zip(np.broadcast_to(boxes, (*scores.shape, 4)), scores, strict=True):
        rows = [
            (score, c, own_boxes[i, c])
            for (i, c), score in np.ndenumerate(own_scores)
            if score >= given["score_threshold"] and c != given["background_class"]
        ]
        images.append(greedy(sorted(rows, key=lambda row: -row[0])[:5000], suppresses))
    *results, classes = into_slots(images, given["max_output_boxes"], 0)
    return [*results, classes.astype(np.int32)]


EFFICIENT = {
    "score_threshold": 0.5,
    "iou_threshold": 0.25,
    "max_output_boxes": 25,
    "background_class": -1,
    "score_activation": 0,
    "box_coding": 0,
}


@pytest.mark.parametrize(
    ("box_shape", "anchor_batch", "changes"),
    [
        ((2, 30), None, {}),
        ((2, 30, 1), None, {"box_coding": 1, "class_agnostic": 1}),
        ((2, 30, 3), None, {"background_class": 0, "max_output_boxes": 100}),
        ((2, 30), 1, {"score_activation": 1, "score_threshold": 0.625}),
        ((2, 30, 3), 2, {"box_coding": 1}),
    ],
    ids=str,
)
def test_efficient_nms(device, box_shape, anchor_batch, changes):
    given = EFFICIENT | changes
    boxes = fractions(*box_shape, 4) if given["box_coding"] else crowded_boxes(*box_shape)
    scores, anchors = fractions(2, 30, 3), fractions(anchor_batch, 30, 4) if anchor_batch else None
    inputs = [boxes, scores] + ([anchors] if anchor_batch else [])
    assert_close(
        run_plugin("EfficientNMS_TRT", device, inputs, 4, "TRT", **given), efficient_nms(boxes, scores, anchors, given)
    )


def test_thresholds_are_inclusive_only_in_efficient_nms(device):
    boxes = np.array([[[0, 0, 1, 1], [0, 0, 1, 0.25], [0.5, 0.5, 0.6, 0.6]]], np.float32)
    scores = np.array([[[0.9], [0.8], [0.5]]], np.float32)
    efficient = run_plugin("EfficientNMS_TRT", device, [boxes, scores], 4, **EFFICIENT)
    assert_close(efficient[2][0, :3], np.array([0.9, 0.5, 0], np.float32))
    given = BATCHED | {"numClasses": 1, "scoreThreshold": 0.5, "iouThreshold": 0.25}
    batched = run_plugin("BatchedNMSDynamic_TRT", device, [boxes[:, :, None], scores], 4, **given)
    assert_close(batched[2][0, :3], np.array([0.9, 0.8, 0], np.float32))


def decode_ssd(deltas, priors, coding, encoded):
    prior, variance = priors[:, 0, :, None], priors[:, 1, :, None]
    size, centre = prior[..., 2:] - prior[..., :2], (prior[..., 2:] + prior[..., :2]) / 2
    deltas = deltas[..., [1, 0, 3, 2]] * variance if coding == 3 else deltas if encoded else deltas * variance
    if coding in (1, 3):
        return around(deltas[..., :2] * size + centre, np.exp(deltas[..., 2:]) * size)
    return prior + (deltas * np.tile(size, 2) if coding == 2 else deltas)


@pytest.mark.parametrize(("coding", "encoded", "shared"), [(0, 0, 1), (1, 0, 1), (1, 1, 0), (2, 0, 0), (3, 0, 1)])
@pytest.mark.parametrize("op", ["NMSDynamic_TRT", "NMS_TRT"])
def test_ssd_nms(device, op, coding, encoded, shared):
    given = BATCHED | {"shareLocation": shared, "backgroundLabelId": 0, "keepTopK": 40}
    deltas, logits = random(2, 30, 1 if shared else 3, 4) / 2, random(2, 30, 3)
    priors = np.stack([ordered(crowded_boxes(2, 30)), fractions(2, 30, 4) / 4], 1)
    found = run_plugin(
        op,
        device,
        [priors.reshape(2, 2, -1, 1), deltas.reshape(2, -1, 1, 1), logits.reshape(2, -1, 1, 1)],
        2,
        inputOrder=[1, 2, 0],
        codeType=coding,
        varianceEncodedInTarget=encoded,
        confSigmoid=1,
        confidenceThreshold=0.5,
        nmsThreshold=0.3,
        **given,
    )
    count, boxes, scores, classes = batched_nms(
        decode_ssd(deltas, priors, coding, encoded), sigmoid(logits), 0.5, 0.3, given
    )
    image = np.broadcast_to(np.arange(2, dtype=np.float32)[:, None], scores.shape)
    assert_close(found[0], np.concatenate([np.stack([image, classes, scores], -1), boxes], -1)[:, None])
    assert found[1].dtype == np.float32
    assert_close(found[1].view(np.int32), count.reshape(2, 1, 1, 1))


@pytest.mark.parametrize(("shape", "relu"), [((2, 3, 5, 4), 0), ((2, 3, 2, 3, 4), 1)])
def test_instance_normalization(device, shape, relu):
    x, scales, bias = random(*shape), random(3), random(3)
    given = {"epsilon": 0.01, "scales": scales.tolist(), "bias": bias.tolist(), "relu": relu, "alpha": 0.2}
    rows = x.reshape(2, 3, -1)
    y = (rows - rows.mean(2, keepdims=True)) / np.sqrt(rows.var(2, keepdims=True) + 0.01) * scales[:, None] + bias[
        :, None
    ]
    y = np.where(y < 0, y * 0.2, y) if relu else y
    assert_close(run_plugin("InstanceNormalization_TRT", device, [x], 1, **given), [y.reshape(shape)])


@pytest.mark.parametrize("scale", [2.0, 1.5, 0.7])
def test_resize_nearest(device, scale):
    x, factor = random(2, 3, 5, 10), np.float32(scale)
    rows, columns = ((np.arange(int(np.float32(n) * factor), dtype=np.float32) / factor).astype(int) for n in (5, 10))
    assert_close(run_plugin("ResizeNearest_TRT", device, [x], 1, scale=scale), [x[:, :, rows][..., columns]])


def test_multiscale_deformable_attention(device):
    sizes, starts = np.array([[4, 5], [2, 3]], np.int32), np.array([0, 20], np.int32)
    values, locations, weights = random(2, 26, 2, 8), fractions(2, 3, 2, 2, 4, 2) * 1.6 - 0.3, fractions(2, 3, 2, 2, 4)
    expected = np.zeros((2, 3, 2, 8), np.float32)
    for (image, query, head, level, point), weight in np.ndenumerate(weights):
        height, width = sizes[level]
        x, y = locations[image, query, head, level, point] * (width, height) - 0.5
        for row, column in np.ndindex(height, width):
            share = max(0, 1 - abs(row - y)) * max(0, 1 - abs(column - x))
            expected[image, query, head] += weight * share * values[image, starts[level] + row * width + column, head]
    inputs = [values, sizes, starts, locations, weights]
    assert_close(run_plugin("MultiscaleDeformableAttnPlugin_TRT", device, inputs, 1, "nvidia"), [expected])


def test_coordinates_as_channels(device):
    x = random(2, 1, 3, 5)
    grid = np.meshgrid(np.linspace(-1, 1, 3), np.linspace(-1, 1, 5), indexing="ij")
    assert_close(run_plugin("CoordConvAC", device, [x], 1), [np.concatenate([x, np.float32([grid, grid])], 1)])


def test_reorg(device):
    x = random(2, 8, 4, 6)
    source, expected = x.reshape(2, 2, 8, 12), np.empty_like(x)
    for channel, row, column in np.ndindex(8, 4, 6):
        down, across = divmod(channel // 2, 2)
        expected[:, channel, row, column] = source[:, channel % 2, 2 * row + down, 2 * column + across]
    assert_close(run_plugin("Reorg_TRT", device, [x], 1, stride=2), [expected.reshape(2, 32, 2, 3)], 0)


@pytest.mark.parametrize(("across", "weights"), [(0, [2.0, 3.0, 4.0]), (1, [5.0])])
def test_normalize(device, across, weights):
    x = random(2, 3, 2, 4)
    norm = np.sqrt((x * x).sum((1, 2, 3) if across else 1, keepdims=True) + np.float32(0.5))
    fields = {"acrossSpatial": across, "channelShared": across, "nbWeights": len(weights), "eps": 0.5}
    found = run_plugin("Normalize_TRT", device, [x], 1, weights=weights, **fields)
    assert_close(found, [x / norm * np.float32(weights)[:, None, None]])


@pytest.mark.parametrize(
    ("op", "fields", "compute"),
    [
        ("Clip_TRT", {"clipMin": -0.25, "clipMax": 0.5}, lambda x: x.clip(-0.25, 0.5)),
        ("LReLU_TRT", {"negSlope": 0.25}, lambda x: np.maximum(x, x / 4)),
        ("SpecialSlice_TRT", {}, lambda x: x[..., :4]),
    ],
)
def test_small_layers(device, op, fields, compute):
    x = random(2, 3, 6)
    assert_close(run_plugin(op, device, [x], 1, **fields), [compute(x)], 0)


def test_a_missing_attribute_is_named(device):
    with pytest.raises(stoker.Error, match="'iouThreshold' is missing"):
        run_plugin(
            "BatchedNMSDynamic_TRT",
            device,
            [crowded_boxes(1, 4, 1), fractions(1, 4, 3)],
            4,
            scoreThreshold=0.5,
            **BATCHED,
        )
