"""The stock plugins of Faster R-CNN, Mask R-CNN and SSD, against NumPy versions that take one box at a time."""

import itertools
import math

import numpy as np
import pytest

import stoker
from stock import around, fractions, run_plugin
from support import assert_close, build, make_model, node, random, reference


def iou(a, b, margin):
    shared = np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]) + margin, 0).prod()
    return shared and shared / ((a[2:] - a[:2] + margin).prod() + (b[2:] - b[:2] + margin).prod() - shared)


def suppress(candidates, overlap, most=None, margin=0):
    """Of (score, class, box), best first."""
    kept = []
    for score, label, box in sorted(candidates, key=lambda found: -found[0])[:most]:
        if all(label != other or iou(box, better, margin) <= overlap for _, other, better in kept):
            kept.append((score, label, box))
    return kept


def slots(rows, count, empty):
    return np.float32([*rows, *[empty] * count][:count])


def bilinear(image, y, x):
    """Of [C,H,W], with the position held within it."""
    rows, columns = (
        np.maximum(1 - abs(np.arange(size) - np.clip(place, 0, size - 1)), 0)
        for size, place in zip(image.shape[1:], (y, x), strict=True)
    )
    return image @ columns @ rows


# ---- Faster R-CNN ----

PROPOSAL = {
    "input_height": 48,
    "input_width": 80,
    "rpn_stride": 16,
    "roi_min_size": 6.0,
    "nms_iou_threshold": 0.4,
    "anchor_sizes": [12.0, 30.0],
    "anchor_ratios": [1.0, 0.5, 2.0],
}


def propose(scores, deltas, before, after):
    candidates, last = [], np.array([79, 47, 79, 47])
    for anchor, row, column in np.ndindex(scores.shape):
        side, ratio = PROPOSAL["anchor_sizes"][anchor // 3], PROPOSAL["anchor_ratios"][anchor % 3]
        size, delta = side * np.sqrt([ratio, 1 / ratio]), deltas[4 * anchor : 4 * anchor + 4, row, column]
        box = np.clip(
            around((np.array([column, row]) + 0.5) * 16 + delta[:2] * size, np.exp(delta[2:]) * size), 0, last
        )
        if min(box[2:] - box[:2]) > 6:
            candidates.append((scores[anchor, row, column], 0, box))
    return slots([(box / last)[[1, 0, 3, 2]] for *_, box in suppress(candidates, 0.4, before, 1)], after, [0] * 4)


@pytest.mark.parametrize(("op", "before", "after"), [("Proposal", 40, 10), ("ProposalDynamic", 6000, 300)])
def test_proposal(device, op, before, after):
    scores, deltas = fractions(2, 6, 3, 5), random(2, 24, 3, 5) / 2
    given = PROPOSAL | {"pre_nms_top_n": before, "post_nms_top_n": after, "plugin_version": "1"}
    [found] = run_plugin(op, device, [scores, deltas], 1, **given)
    assert_close(
        found, np.stack([propose(*image, before, after) for image in zip(scores, deltas, strict=True)])[..., None]
    )


def crop(image, box, height, width):
    last = np.array(image.shape[1:]) - 1
    ys, xs = (
        np.linspace(box[i], box[i + 2], count, dtype=float) * last[i]
        if count > 1
        else [(box[i] + box[i + 2]) / 2 * last[i]]
        for i, count in enumerate((height, width))
    )
    rows = [[bilinear(image, y, x) * (0 <= y <= last[0] and 0 <= x <= last[1]) for x in xs] for y in ys]
    return np.float32(rows).transpose(2, 0, 1)


@pytest.mark.parametrize(("op", "height", "width"), [("CropAndResize", 1, 3), ("CropAndResizeDynamic", 7, 4)])
def test_crop_and_resize(device, op, height, width):
    features, boxes = random(2, 3, 6, 12), fractions(2, 9, 4) * 1.4 - 0.2
    boxes[:, :4, 2:], boxes[:, 4] = 1, 0  # as Proposal clips them, and its empty slots
    [found] = run_plugin(op, device, [features, boxes[..., None]], 1, crop_height=height, crop_width=width)
    assert_close(found, np.array([[crop(features[n], box, height, width) for box in boxes[n]] for n in range(2)]))


def test_a_faster_rcnn_head_is_saved_and_loaded(device, tmp_path):
    inputs = {"scores": fractions(1, 6, 3, 5), "deltas": random(1, 24, 3, 5) / 2, "features": random(1, 4, 3, 5)}
    nodes = [
        node("ProposalDynamic", "scores deltas", "rois", pre_nms_top_n=50, post_nms_top_n=20, **PROPOSAL),
        node("CropAndResizeDynamic", "features rois", "y", crop_height=3, crop_width=3),
    ]
    build(make_model(nodes, inputs, "y"), device).save(tmp_path / "head.engine")
    found = stoker.load(tmp_path / "head.engine", device=device).run(inputs)["y"]
    boxes = propose(inputs["scores"][0], inputs["deltas"][0], 50, 20)
    assert_close(found[0], np.array([crop(inputs["features"][0], box, 3, 3) for box in boxes]))


# ---- Mask R-CNN ----


def refine(anchor, delta, image):
    size = anchor[2:] - anchor[:2] + 1
    grown = size * np.exp(np.minimum(delta[2:], math.log(1000 / 16)))
    low = anchor[:2] + size / 2 + delta[:2] * size - grown / 2
    return np.clip([*low, *(low + grown - 1)], 0, np.tile(image, 2) - 1)


def level_anchors(stride, image):
    centres = itertools.product(*(range(stride // 2, side, stride) for side in image))
    shapes = np.array([(1, 1), (0.7, 1.4), (1.4, 0.7)]) * 8 * stride
    return [around(np.array(centre), shape) for centre in centres for shape in shapes]


@pytest.mark.parametrize("keep", [5, 60])
def test_multilevel_propose(device, keep):
    image = (40, 70)
    anchors = [level_anchors(4 << level, image) for level in range(5)]
    levels = [(random(2, len(each), 4, 1) / 2, fractions(2, len(each), 1, 1)) for each in anchors]
    given = {"prenms_topk": 30, "keep_topk": keep, "fg_threshold": 0.3, "iou_threshold": 0.5, "image_size": [3, *image]}
    [found] = run_plugin("MultilevelProposeROI_TRT", device, list(itertools.chain(*levels)), 1, **given)
    for n in range(2):
        kept = []
        for each, (deltas, scores) in zip(anchors, levels, strict=True):
            boxes = [(scores[n, i].item(), 0, refine(a, deltas[n, i, :, 0], image)) for i, a in enumerate(each)]
            kept += suppress([box for box in boxes if box[0] >= 0.3], 0.5, 30)[:keep]
        assert_close(found[n], slots([box for *_, box in sorted(kept, key=lambda box: -box[0])], keep, [0] * 4))


@pytest.mark.parametrize(("threshold", "keep"), [(0.0, 50), (0.3, 6)])
def test_generate_detection(device, threshold, keep):
    image = (60, 90)
    regions = around(fractions(2, 40, 2) * 50, fractions(2, 40, 2) * 30 + 10)
    deltas, scores = random(2, 40, 4, 4), fractions(2, 40, 4) ** 6
    deltas[:, 0, :, 2:] = 1000
    given = {"num_classes": 4, "keep_topk": keep, "score_threshold": threshold, "iou_threshold": 0.3}
    inputs = [deltas.reshape(2, 40, 16, 1, 1), scores[..., None, None], regions]
    [found] = run_plugin("GenerateDetection_TRT", device, inputs, 1, image_size=[3, *image], **given)
    for n in range(2):
        candidates = [
            (scores[n, i, label], label, refine(regions[n, i], deltas[n, i, label] / [10, 10, 5, 5], image))
            for i, label in enumerate(1 + scores[n, :, 1:].argmax(1))
            if scores[n, i, label] > max(threshold, 0.01)
        ]
        rows = [[*box, label, score] for score, label, box in suppress(candidates, 0.3)]
        assert_close(found[n], slots(rows, keep, [0, 0, 0, 0, -1, 0]), 1e-5)


def pool(image, start, step, size, samples, offset):
    """Averages `samples` (along y, along x) in each of size x size bins, which are `step` apart."""
    result = np.zeros((len(image), size, size), np.float32)
    for row, column, *sample in np.ndindex(size, size, *samples):
        place = start + step * ((row, column) + (np.array(sample) + offset) / samples)
        result[:, row, column] += bilinear(image, *place) / np.prod(samples)
    return result


def boxes_of_every_size(count, image):
    sides = np.geomspace(0.02, 0.98, count)[:, None] * (0.8 + 0.2 * fractions(2, count, 2))
    low = fractions(2, count, 2) * (1 - sides)
    return np.float32(np.concatenate([low, low + sides], -1) * np.tile(image, 2))


def test_multilevel_crop_and_resize(device):
    image = np.array([1088, 1280])
    maps = [random(2, 2, *image >> level) for level in range(2, 7)]
    boxes = boxes_of_every_size(12, image)
    boxes[0, 1], boxes[0, 2, 2], boxes[1, 10] = 0, 2000, [0, 0, *image]
    [found] = run_plugin(
        "MultilevelCropAndResize_TRT", device, [boxes, *maps], 1, pooled_size=3, image_size=[3, *image]
    )
    assert not found[0, 1:3].any()
    levels = set()
    for n, i in set(np.ndindex(2, 12)) - {(0, 1), (0, 2)}:
        low, size = boxes[n, i, :2].astype(float), boxes[n, i, 2:] - boxes[n, i, :2]
        levels.add(level := int(np.clip(math.ceil(math.log2(math.sqrt(size.prod()) / 112)), 0, 4)))
        assert_close(
            found[n, i], pool(maps[level][n], low / (4 << level), size / (4 << level) / 3, 3, (1, 1), 0.5), 1e-3
        )
    assert len(levels) == 5


@pytest.mark.parametrize(
    "given",
    [
        {"image_size": [600, 900]},
        {"image_size": [600, 900], "roi_coords_transform": 1, "sampling_ratio": 2, "roi_coords_plusone": 1},
        {"image_size": [600, 900], "roi_coords_transform": 0, "roi_coords_swap": 1, "fpn_scale": 150},
        {"roi_coords_transform": 0, "roi_coords_absolute": 0, "sampling_ratio": 3},
        {"legacy": 1},
    ],
    ids=str,
)
def test_pyramid_roi_align(device, given):
    legacy, image = "legacy" in given, np.array(given.get("image_size", [1024, 1024]))
    maps = [random(2, 2, 40 >> level, 56 >> level) for level in range(4)]
    shares = boxes_of_every_size(10, (1, 1))
    shares[0, 0, 2:], shares[1, 9] = shares[0, 0, :2], [1.1, 0.9, 0.05, -0.1]
    boxes = shares * (1 if legacy or "roi_coords_absolute" in given else np.float32(np.tile(image, 2)))
    boxes = boxes if legacy or "roi_coords_swap" in given else boxes[..., [1, 0, 3, 2]]
    [found] = run_plugin("PyramidROIAlign_TRT", device, [boxes, *maps], 1, reads_back=True, pooled_size=3, **given)

    transform = -1 if legacy else given.get("roi_coords_transform", 2)
    first_area = 224**2 / 8 if legacy else given.get("fpn_scale", 224) ** 2 / 4
    for n, i in np.ndindex(2, 10):
        low, high = np.sort(np.clip(shares[n, i].astype(float), 0, 1).reshape(2, 2), 0)
        area = ((high - low) * image + given.get("roi_coords_plusone", 0)).prod()
        level = maps[sum(area > first_area * 4**k for k in range(3))][n]
        size = np.array(level.shape[1:]) - legacy
        extent = (high - low) * size
        samples = [1 if legacy else given.get("sampling_ratio") or max(math.ceil(side / 3), 1) for side in extent]
        start = low * size - 0.5 * (transform == 2)
        assert_close(found[n, i], pool(level, start, extent / (3 - legacy), 3, samples, 0.5 * (transform > 0)), 2e-4)


@pytest.mark.parametrize(("mode", "aligned", "samples"), [(1, 1, 0), (1, 0, 2), (0, 1, 2)])
def test_roi_align(device, mode, aligned, samples):
    x, boxes = random(2, 3, 9, 9), around(fractions(5, 2) * 10 + 4, fractions(5, 2) * 7 + 1)
    images = np.array([1, 0, 1, 1, 0])
    shared = {"output_height": 2, "output_width": 3, "sampling_ratio": samples, "spatial_scale": 0.5}
    given = {"mode": mode, "coordinate_transformation_mode": aligned}
    [found] = run_plugin("ROIAlign_TRT", device, [x, boxes, np.int32(images)], 1, reads_back=True, **shared, **given)
    spelled = dict(zip(given, (["max", "avg"][mode], ["output_half_pixel", "half_pixel"][aligned]), strict=True))
    inputs = {"x": x, "boxes": boxes, "images": images}
    assert_close(
        found,
        reference(make_model([node("RoiAlign", list(inputs), "y", **shared, **spelled)], inputs, "y"), inputs)["y"],
    )


# ---- SSD ----

GRID = {"minSize": 0.2, "maxSize": 0.8, "aspectRatios": [1.0, 2.0, 0.5, 3.0], "variance": [0.1, 0.1, 0.2, 0.2]}


@pytest.mark.parametrize(("op", "shapes"), [("GridAnchor_TRT", [4, 2, 1]), ("GridAnchorRect_TRT", [4, 6, 2, 3, 1, 2])])
def test_grid_anchors(device, op, shapes):
    found = run_plugin(op, device, [], 3, reads_back=True, numLayers=3, featureMapShapes=shapes, **GRID)
    scales = [0.2, 0.5, 0.8, 1]
    for index, sides in enumerate(np.reshape(shapes, (3, -1))):
        kinds = [(scales[index], ratio) for ratio in GRID["aspectRatios"]] + [
            (math.sqrt(scales[index] * scales[index + 1]), 1)
        ]
        kinds = kinds if index else [(0.1, 1), (0.2, 2), (0.2, 0.5)]
        boxes = [
            around((np.array([column, row]) + 0.5) / sides[::-1], scale * np.sqrt([ratio, 1 / ratio]))
            for row, column in np.ndindex(sides[0], sides[-1])
            for scale, ratio in kinds
        ]
        assert_close(found[index], np.float32([boxes, [GRID["variance"]] * len(boxes)]).reshape(2, -1, 1))


def test_one_grid_of_anchors_serves_a_batch(device):
    inputs = {"deltas": np.zeros((3, 2, 2, 12), np.float32), "scores": np.zeros((3, 2, 2, 6), np.float32)}
    inputs["scores"][:, 0, 1, 1] = [0.7, 0.8, 0.9]
    choice = {
        "numClasses": 2,
        "backgroundLabelId": 0,
        "topK": 5,
        "keepTopK": 1,
        "confidenceThreshold": 0.5,
        "nmsThreshold": 0.5,
    }
    nodes = [
        node("GridAnchor_TRT", [], "priors", numLayers=1, featureMapShapes=[2], **GRID),
        *(node("FlattenConcat_TRT", name, f"flat_{name}", axis=1, ignoreBatch=0) for name in inputs),
        node("NMS_TRT", "flat_deltas priors flat_scores", "y", inputOrder=[0, 2, 1], shareLocation=1, **choice),
    ]
    found = build(make_model(nodes, inputs, "y"), device).run(inputs)["y"]
    assert_close(found[:, 0, 0], np.float32([[n, 1, 0.7 + n / 10, 0.7, 0.2, 0.8, 0.3] for n in range(3)]))


@pytest.mark.parametrize("axis", [1, 2, 3])
def test_flatten_concat(device, axis):
    parts = [random(2, 3, 4, 5), random(2, 1, 2, 2)]
    [found] = run_plugin("FlattenConcat_TRT", device, parts, 1, axis=axis, ignoreBatch=0)
    assert_close(found, np.moveaxis(np.hstack([part.reshape(2, -1) for part in parts])[..., None, None], 1, axis))


def test_batch_tile(device):
    tile = random(1, 3, 2, 2)
    assert_close(run_plugin("BatchTilePlugin_TRT", device, [random(4, 1, 1, 1), tile], 1)[0], tile.repeat(4, 0))


# ---- Layers ----


def test_group_normalization(device):
    x, scale, bias = random(2, 6, 3, 4), random(6), random(6)
    groups = x.reshape(2, 3, -1)
    normal = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 0.1)
    [found] = run_plugin("GroupNormalizationPlugin", device, [x, scale, bias], 1, num_groups=3, eps=0.1)
    assert_close(found, normal.reshape(x.shape) * scale[:, None, None] + bias[:, None, None])


def test_modulated_deformable_convolution(device):
    x, offsets, mask = random(2, 4, 5, 6), random(2, 2, 3, 2, 2, 3, 4), fractions(2, 2, 3, 2, 3, 4)
    weights, bias = random(6, 2, 3, 2), random(6)
    padded, expected = np.pad(x, [(0, 0), (0, 0), (9, 9), (9, 9)]), np.zeros((2, 6, 3, 4), np.float32)
    for n, group, i, j, row, column in np.ndindex(mask.shape):
        place = 9 + np.array([2 * row - 1 + i, column + 2 * j]) + offsets[n, group, i, j, :, row, column]
        sample = bilinear(padded[n, 2 * group : 2 * group + 2], *place) * mask[n, group, i, j, row, column]
        expected[n, 3 * group : 3 * group + 3, row, column] += weights[3 * group : 3 * group + 3, :, i, j] @ sample
    inputs = {"x": x, "offsets": offsets.reshape(2, -1, 3, 4), "mask": mask.reshape(2, -1, 3, 4)}
    given = {"stride": [2, 1], "padding": [1, 0], "dilation": [1, 2], "group": 2, "deformable_group": 2}
    layer = node("ModulatedDeformConv2d", "x offsets mask w b", "y", **given)
    found = build(make_model([layer], inputs, "y", {"w": weights, "b": bias}), device).run(inputs)["y"]
    assert_close(found, expected + bias[:, None, None])


@pytest.mark.parametrize(
    ("op", "shapes", "given", "message"),
    [
        ("Proposal", [(1, 5, 2, 2), (1, 20, 2, 2)], PROPOSAL, "the number of anchors is 5, but must be 6"),
        ("CropAndResize", [(1, 3, 4, 4), (1, 2, 4)], {"crop_height": 2}, "crop_width"),
        ("GridAnchorRect_TRT", [], GRID | {"numLayers": 1, "featureMapShapes": [3]}, "has 1 entries, but must have 2"),
        ("PyramidROIAlign_TRT", [(1, 2, 4)], {"roi_coords_transform": -1}, "needs a 'sampling_ratio' of 1"),
    ],
)
def test_mistakes_are_named(op, shapes, given, message):
    with pytest.raises(stoker.Error, match=message):
        run_plugin(op, "cpu", [random(*shape) for shape in shapes], 1, **given)
