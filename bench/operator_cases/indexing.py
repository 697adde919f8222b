"""Indexing, sampling and boxes."""

from functools import partial

import numpy as np

import operator_peers as peers
from operator_cases.kit import (
    Array,
    call,
    case,
    codes,
    generator,
    image,
    integers,
    normal,
    number,
    on_first,
    sizes,
    tokens,
    uniform,
    weights,
)

case("Gather", lambda n: [weights(5000, 768), integers(5000, 256 * n)], lambda t, x, at: t.embedding(x, at))
case("Gather/columns", lambda n: [tokens(n), integers(768, 500)], lambda _, x, at: x.index_select(1, at), axis=1)
case("GatherElements", lambda n: [tokens(n), integers(768, 256 * n, 768)], lambda _, x, at: x.gather(1, at), axis=1)
case("GatherND", lambda n: [normal(256, 256, 16), integers(256, 5000 * n, 2)], lambda _, x, at: x[at[:, 0], at[:, 1]])
case(
    "ScatterElements",
    lambda n: [tokens(n), integers(768, 256 * n, 200), normal(256 * n, 200)],
    lambda _, x, *rest: x.scatter_add(1, *rest),
    axis=1,
    reduction="add",
)
case(
    "ScatterElements/line",
    lambda n: [normal(10_000 * n), integers(10_000 * n, 50_000 * n), normal(50_000 * n)],
    lambda _, x, *rest: x.scatter_add(0, *rest),
    reduction="add",
)
case(
    "ScatterND",
    lambda n: [normal(2000 * n, 64), generator.permutation(2000 * n)[::2, None].copy(), normal(1000 * n, 64)],
    lambda _, x, at, rows: x.index_copy(0, at[:, 0], rows),
)
case(
    "ScatterND/elements",
    lambda n: [normal(256 * n, 256), integers(256, 20_000 * n, 2), normal(20_000 * n)],
    lambda _, x, at, values: x.index_put(tuple(at.T), values, True),
    reduction="add",
)
case("TensorScatter", lambda n: [normal(n, 8, 512, 64), normal(n, 8, 1, 64), integers(512, n)], peers.write_cache)
for mode, name in {"nearest": "nearest", "linear": "bilinear", "cubic": "bicubic"}.items():
    for label, factor in {"": 2, " down": 0.6}.items():
        case(
            f"Resize/{mode}{label}",
            partial(lambda by, n: [normal(n, 32, 40, 40), None, number([1, 1, by, by])], factor),
            on_first("interpolate", scale_factor=factor, mode=name),
            mode=mode,
        )
case(
    "Resize/picture",
    lambda n: [normal(n, 3, 480, 640), None, None, sizes(n, 3, 224, 224)],
    on_first("interpolate", (224, 224), mode="bilinear"),
    mode="linear",
)
case(
    "GridSample",
    lambda n: [normal(n, 32, 56, 56), uniform(n, 56, 56, 2, low=-1.1, high=1.1)],
    call("grid_sample", align_corners=False),
)
case(
    "GridSample/picture",
    lambda n: [normal(n, 3, 128, 128), uniform(n, 128, 128, 2, low=-1, high=1)],
    call("grid_sample", align_corners=False),
)
case(
    "AffineGrid",
    lambda n: [normal(n, 2, 3), sizes(n, 3, 224, 224)],
    lambda t, x, _: t.affine_grid_generator(x, [len(x), 3, 224, 224], False),
)


def boxes(count: int, field: int) -> Array:
    corners = uniform(count, 2) * field * 0.8
    return np.concatenate([corners, corners + uniform(count, 2) * field * 0.2], 1)


case(
    "RoiAlign",
    lambda n: [image(1), boxes(20 * n, 56), np.zeros(20 * n, np.int64)],
    peers.align_regions,
    output_height=7,
    output_width=7,
    sampling_ratio=2,
)
case(
    "MaxRoiPool",
    lambda n: [image(1), np.pad(boxes(20 * n, 56), [(0, 0), (1, 0)])],
    peers.pool_regions,
    pooled_shape=[7, 7],
)
case(
    "NonMaxSuppression",
    lambda n: [boxes(2520 * n, 640)[None], uniform(1, 1, 2520 * n), sizes(300), number([0.5])],
    peers.suppress,
)
case(
    "NonMaxSuppression/classes",
    lambda n: [boxes(840 * n, 640)[None], uniform(1, 80, 840 * n), sizes(100), number([0.5]), number([0.94])],
    peers.suppress_by_class,
)
case(
    "RoiAlign/adaptive",
    lambda n: [normal(1, 256, 50, 50), boxes(20 * n, 50), np.zeros(20 * n, np.int64)],
    partial(peers.align_regions, samples=0),
    output_height=7,
    output_width=7,
)
case("Gather/elements", lambda n: [normal(50_000), integers(50_000, 100_000 * n)], lambda _, x, at: x[at])
case(
    "Gather/boxes", lambda n: [normal(25_000, 4), integers(25_000, 20_000 * n, dtype=np.int32)], lambda _, x, at: x[at]
)
case("GatherElements/rows", lambda n: [tokens(n), integers(256 * n, 256 * n, 768)], lambda _, x, at: x.gather(0, at))
case(
    "ScatterElements/replace",
    lambda n: [tokens(n), np.argsort(tokens(n), 1)[:, :200].copy(), normal(256 * n, 200)],
    lambda _, x, *rest: x.scatter(1, *rest),
    axis=1,
)
case(
    "ScatterElements/edges",
    lambda n: [normal(1000 * n, 32), integers(1000 * n, 5000 * n, 1).repeat(32, 1), normal(5000 * n, 32)],
    lambda _, x, *rest: x.scatter_add(0, *rest),
    reduction="add",
)
case(
    "Resize/bytes picture",
    lambda n: [codes(n, 480, 640, 3), None, None, sizes(n, 224, 224, 3)],
    peers.resize_bytes,
    mode="linear",
)
case(
    "Resize/antialias",
    lambda n: [normal(n, 3, 480, 640), None, None, sizes(n, 3, 224, 224)],
    on_first("interpolate", (224, 224), mode="bilinear", antialias=True),
    mode="linear",
    antialias=1,
)
case("Upsample", lambda n: [normal(n, 32, 40, 40), number([1, 1, 2, 2])], on_first("interpolate", scale_factor=2))
for mode, name in {"nearest": "nearest", "cubic": "bicubic"}.items():
    case(
        f"GridSample/{mode}",
        lambda n: [normal(n, 16, 56, 56), uniform(n, 56, 56, 2, low=-1, high=1)],
        call("grid_sample", name, align_corners=False),
        mode=mode,
    )
