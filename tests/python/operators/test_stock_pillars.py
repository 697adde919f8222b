"""The stock plugins of PointPillars, against NumPy versions that take one point or anchor at a time."""

import math
from collections import defaultdict

import numpy as np
import pytest

from stock import fractions, run_plugin, sigmoid
from support import assert_close, random

LOW, HIGH, STEP = np.float32([[0, -2, -3], [3, 2, 1], [0.5, 1, 4]])
RANGE = [*LOW.tolist(), *HIGH.tolist()]


@pytest.mark.parametrize(("values", "width", "most"), [(4, 10, 200), (5, 11, 7), (4, 9, 30)])
def test_voxel_generator(device, values, width, most):
    points, counts = fractions(3, 150, values), np.int32([150, 20, 0])
    points[..., :3] = LOW + (HIGH - LOW) * (points[..., :3] * 1.2 - 0.1)
    points[0, :3, :3] = LOW, HIGH, [np.nan] * 3
    given = {"max_voxels": most, "max_num_points_per_voxel": 4, "voxel_feature_num": width}
    found = run_plugin(
        "VoxelGeneratorPlugin", device, [points, counts], 3, point_cloud_range=RANGE, voxel_size=STEP.tolist(), **given
    )

    features, coordinates = np.zeros((3, most, 4, width), np.float32), np.zeros((3, most, 4), np.int32)
    filled = np.zeros(3, np.int32)
    for n in range(3):
        pillars = defaultdict(list)
        for point in points[n, : counts[n]]:
            if all(LOW <= point[:3]) and all(point[:3] < HIGH):
                pillars[tuple(((point[:3] - LOW) // STEP)[::-1])].append(point)
        for slot, cell in enumerate(sorted(pillars)[:most]):
            members = np.array(pillars[cell][:4])
            places, centre = members[:, :3], LOW + (np.array(cell[::-1]) + 0.5) * STEP
            features[n, slot, : len(members)] = np.hstack([members, places - places.mean(0), places - centre])[
                :, :width
            ]
            coordinates[n, slot, 1:] = cell
            filled[n] += 1
    assert_close(found, [features, coordinates, filled])


def test_offsets_of_far_points_are_not_rounded_away(device):
    points = np.float32([[[900.26, 0.5, -1, 0], [900.28, 0.5, -1, 0]]])
    given = {
        "point_cloud_range": [0.0, 0.0, -3.0, 1000.0, 1.0, 1.0],
        "voxel_size": STEP.tolist(),
        "voxel_feature_num": 10,
    }
    given |= {"max_voxels": 1, "max_num_points_per_voxel": 2}
    features, _, _ = run_plugin("VoxelGeneratorPlugin", device, [points, np.int32([2])], 3, precision="fp16", **given)
    assert_close(features[0, 0, :, 4::3], np.float32([[-0.01, 0.01], [0.01, 0.03]]), 0.01)


def test_pillar_scatter(device):
    features, counts = random(2, 12, 5), np.int32([12, 7])
    cells = np.argsort(random(2, 24))[:, :12]
    coordinates = np.int32(np.stack([0 * cells, 0 * cells, cells // 6, cells % 6], -1))
    coordinates[1, 7:9], features[1, 7:] = [[0], [-99]], np.nan
    expected = np.zeros((2, 5, 4, 6), np.float32)
    for n in range(2):
        for pillar in range(counts[n]):
            expected[n, :, *coordinates[n, pillar, 2:]] = features[n, pillar]
    [found] = run_plugin("PillarScatterPlugin", device, [features, coordinates, counts], 1, dense_shape=[4, 6])
    assert_close(found, expected, 0)


def test_decode_boxes(device):
    anchors, bottoms = fractions(4, 4) + 1, [-1.5, 0.25]
    logits, deltas, directions = random(2, 3, 5, 4, 2), random(2, 3, 5, 4, 7), random(2, 3, 5, 4, 2)
    given = {"dir_offset": 0.75, "dir_limit_offset": 0.25, "num_dir_bins": 2, "score_thresh": 0.6}
    given |= {"point_cloud_range": RANGE, "anchors": anchors.ravel().tolist(), "anchor_bottom_height": bottoms}
    found = run_plugin(
        "DecodeBbox3DPlugin", device, [x.reshape(2, 3, 5, -1) for x in (logits, deltas, directions)], 2, **given
    )

    boxes, counts = np.zeros((2, 60, 9), np.float32), np.zeros(2, np.int32)
    for place in np.ndindex(2, 3, 5, 4):
        (n, row, column, kind), scores, delta = place, sigmoid(logits[place]), deltas[place]
        if scores.max() < 0.6:
            continue
        size, diagonal = anchors[kind, :3], math.hypot(*anchors[kind, :2])
        centre = [np.linspace(0, 3, 5)[column], np.linspace(-2, 2, 3)[row], bottoms[kind // 2] + size[2] / 2]
        angle = delta[6] + anchors[kind, 3] - 0.75
        yaw = angle - math.floor(angle / math.pi + 0.25) * math.pi + 0.75 + math.pi * directions[place].argmax()
        centre = centre + delta[:3] * [diagonal, diagonal, size[2]]
        boxes[n, counts[n]] = [*centre, *(size * np.exp(delta[3:6])), yaw, scores.argmax(), scores.max()]
        counts[n] += 1
    assert_close(found, [boxes, counts], 1e-5)
