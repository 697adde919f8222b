"""Operators that move elements."""

from functools import partial

import numpy as np

import operator_peers as peers
from operator_cases.kit import (
    call,
    case,
    codes,
    flags,
    image,
    integers,
    normal,
    number,
    on_first,
    sizes,
    tokens,
    typed,
)

case("Transpose", lambda n: [tokens(n)], lambda _, x: x.T.contiguous())
case(
    "Transpose/heads",
    lambda n: [normal(n, 256, 12, 64)],
    lambda _, x: x.transpose(1, 2).contiguous(),
    perm=[0, 2, 1, 3],
)
case(
    "Transpose/picture",
    lambda n: [normal(n, 224, 224, 3)],
    lambda _, x: x.permute(0, 3, 1, 2).contiguous(),
    perm=[0, 3, 1, 2],
)
case("Reshape", lambda n: [tokens(n), sizes(-1, 64)], on_first("clone"))
case("Concat", lambda n: [image(n), image(n)], lambda t, *x: t.cat(x, 1), axis=1)
case("Split", lambda n: [tokens(n)], call("split_copy", 256, 1), axis=1, num_outputs=3, outputs=3)
case(
    "Slice",
    lambda n: [image(n), sizes(0, 0), sizes(56, 56), sizes(2, 3), sizes(2, 2)],
    lambda _, x, *rest: x[..., ::2, ::2].contiguous(),
)
case("Expand", lambda n: [normal(256 * n, 1), sizes(1, 768)], lambda _, x, shape: x.expand(-1, 768).contiguous())
case("Tile", lambda n: [normal(128 * n, 384), sizes(2, 2)], on_first("tile", (2, 2)))
case("DepthToSpace", lambda n: [image(n)], call("pixel_shuffle", 2), blocksize=2, mode="CRD")
case("SpaceToDepth", lambda n: [image(n)], call("pixel_unshuffle", 2), blocksize=2)
case("Trilu", lambda n: [normal(n, 512, 512)], call("triu"))
case("ReverseSequence", lambda n: [normal(100, 8 * n, 256), 1 + integers(100, 8 * n)], peers.reverse_sequences)
case("OneHot", lambda n: [integers(768, 256 * n), sizes(768), number([0, 1])], on_first("one_hot", 768))
case("CenterCropPad", lambda n: [image(n), sizes(48, 64)], on_first("pad", (4, 4, -4, -4)), axes=[2, 3])
for mode, name in {"constant": "constant", "reflect": "reflect", "edge": "replicate", "wrap": "circular"}.items():
    case(
        f"Pad/{mode}",
        lambda n: [image(n), sizes(0, 0, 1, 1, 0, 0, 1, 1)],
        on_first("pad", (1, 1, 1, 1), name),
        mode=mode,
    )
case("Flatten", lambda n: [image(n)], call("clone"))
case("Squeeze", lambda n: [normal(1, 256 * n, 768), sizes(0)], on_first("clone"))
case("Unsqueeze", lambda n: [tokens(n), sizes(0)], on_first("clone"))
for dtype in (np.uint8, np.float16, np.int64):
    case(
        f"Transpose/{np.dtype(dtype)}",
        partial(lambda kind, n: [typed(kind, 256 * n, 768)], dtype),
        lambda _, x: x.T.contiguous(),
    )
case(
    "Transpose/bytes picture",
    lambda n: [codes(n, 480, 640, 3)],
    lambda _, x: x.permute(0, 3, 1, 2).contiguous(),
    perm=[0, 3, 1, 2],
)
case(
    "Transpose/channels last", lambda n: [image(n)], lambda _, x: x.permute(0, 2, 3, 1).contiguous(), perm=[0, 2, 3, 1]
)
case("Concat/columns", lambda n: [normal(50_000 * n, 1) for _ in range(4)], lambda t, *x: t.cat(x, 1), axis=1)
case("Concat/halves", lambda n: [normal(3000 * n, 32) for _ in range(2)], lambda t, *x: t.cat(x, 1), axis=1)
case("Split/columns", lambda n: [normal(50_000 * n, 4)], call("split_copy", 1, 1), axis=1, num_outputs=4, outputs=4)
case(
    "Slice/rows",
    lambda n: [tokens(n), sizes(100), sizes(700), sizes(1)],
    lambda _, x, *rest: x[:, 100:700].contiguous(),
)
case("Slice/backward", lambda n: [tokens(n), sizes(-1), sizes(-769), sizes(1), sizes(-1)], on_first("flip", [1]))
case(
    "Expand/rows",
    lambda n: [normal(n, 1, 768), sizes(1, 256, 1)],
    lambda _, x, shape: x.expand(-1, 256, -1).contiguous(),
)
case("Expand/bool", lambda n: [flags(n * 512, 1), sizes(1, 1024)], lambda _, x, shape: x.expand(-1, 1024).contiguous())
case("Tile/short", lambda n: [normal(10_000 * n, 2), sizes(1, 8)], on_first("tile", (1, 8)))
case(
    "DepthToSpace/DCR",
    lambda n: [normal(n, 48, 64, 64)],
    lambda _, x: x.unflatten(1, (4, 4, 3)).permute(0, 3, 4, 1, 5, 2).contiguous(),
    blocksize=4,
)
case("Trilu/bool", lambda n: [flags(n, 512, 512)], call("tril"), upper=0)
case(
    "Pad/line",
    lambda n: [normal(1, 160_000 * n), sizes(0, 200, 0, 200)],
    on_first("pad", (200, 200), "reflect"),
    mode="reflect",
)
case(
    "Pad/pixels",
    lambda n: [codes(n, 480, 640, 3), sizes(0, 80, 8, 0, 0, 80, 8, 0)],
    on_first("pad", (0, 0, 8, 8, 80, 80)),
)
