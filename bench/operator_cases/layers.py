"""Norms, products, windows and transforms."""

from functools import partial

import numpy as np

import operator_peers as peers
from operator_cases.kit import (
    ACTIVATION,
    WEIGHT,
    Constant,
    call,
    case,
    codes,
    image,
    integers,
    normal,
    number,
    on_first,
    signed_codes,
    sizes,
    tokens,
    typed,
    uniform,
    weights,
)

CHANNELS = [weights(64), weights(64)]
STATISTICS = [*CHANNELS, weights(64), Constant(uniform(64))]
SAME = {"pads": [1] * 4}
case(
    "LayerNormalization", lambda n: [tokens(n), weights(768), weights(768)], lambda t, x, *w: t.layer_norm(x, [768], *w)
)
case("RMSNormalization", lambda n: [tokens(n), weights(768)], lambda t, x, w: t.rms_norm(x, [768], w))
case("GroupNormalization", lambda n: [image(n), *CHANNELS], lambda t, x, *w: t.group_norm(x, 8, *w), num_groups=8)
case("InstanceNormalization", lambda n: [image(n), *CHANNELS], lambda t, x, *w: t.group_norm(x, 64, *w))
case(
    "BatchNormalization",
    lambda n: [image(n), *STATISTICS],
    lambda t, x, a, b, *s: t.nn.functional.batch_norm(x, *s, a, b),
)
case("LpNormalization", lambda n: [tokens(n)], call("normalize"))
case("MeanVarianceNormalization", lambda n: [image(n)], peers.standardize)
case("LRN", lambda n: [image(n)], call("local_response_norm", 5), size=5)
case("MatMul", lambda n: [normal(32 * n, 768), weights(768, 768)], call("matmul"))
case("MatMul/vector", lambda n: [normal(1, 768), weights(768, 768 * n)], call("matmul"))
case("MatMul/batched", lambda n: [normal(4 * n, 128, 64), normal(4 * n, 64, 128)], call("matmul"))
case("Gemm", lambda n: [normal(32 * n, 768), weights(768, 768), weights(768)], call("linear"), transB=1)
case(
    "MatMulInteger",
    lambda n: [integers(64, 32 * n, 768, dtype=np.uint8), Constant(integers(64, 768, 768, dtype=np.int8))],
    peers.multiply_bytes,
)
case(
    "Einsum",
    lambda n: [normal(4 * n, 128, 64), normal(4 * n, 128, 64)],
    lambda t, *x: t.einsum("bid,bjd->bij", *x),
    equation="bid,bjd->bij",
)
case("Det", lambda n: [normal(500 * n, 4, 4)], call("det"))
case("Attention", lambda n: [normal(n, 8, 128, 64) for _ in "qkv"], call("scaled_dot_product_attention"))
case("RotaryEmbedding", lambda n: [normal(n, 12, 256, 64), normal(n, 256, 32), normal(n, 256, 32)], peers.rotate)
case("Conv", lambda n: [normal(n, 64, 28, 28), weights(64, 64, 3, 3)], call("conv2d", padding=1), **SAME)
case("Conv/pointwise", lambda n: [image(n), weights(64, 64, 1, 1)], call("conv2d"))
case(
    "Conv/depthwise", lambda n: [image(n), weights(64, 1, 3, 3)], call("conv2d", padding=1, groups=64), group=64, **SAME
)
case("Conv/line", lambda n: [normal(1, 64, 1000 * n), weights(64, 64, 5)], call("conv1d"))
case("Conv/volume", lambda n: [normal(n, 16, 12, 16, 16), weights(16, 16, 3, 3, 3)], call("conv3d"))
case(
    "ConvInteger",
    lambda n: [integers(64, n, 64, 28, 28, dtype=np.uint8), Constant(integers(64, 64, 64, 3, 3, dtype=np.uint8))],
    peers.convolve_bytes,
)
case(
    "ConvTranspose",
    lambda n: [normal(n, 64, 20, 20), weights(64, 32, 4, 4)],
    call("conv_transpose2d", stride=2),
    strides=[2, 2],
)
case(
    "ConvTranspose/vocoder",
    lambda n: [normal(1, 128, 100 * n), weights(128, 64, 16)],
    call("conv_transpose1d", stride=8),
    strides=[8],
)
case(
    "ConvTranspose/long",
    lambda n: [normal(1, 514, 20 * n), weights(514, 1, 1024)],
    call("conv_transpose1d", stride=256),
    strides=[256],
)
case(
    "DeformConv", lambda n: [normal(n, 32, 28, 28), weights(32, 32, 3, 3), normal(n, 18, 28, 28)], peers.deform, **SAME
)
case("MaxPool", lambda n: [image(n)], call("max_pool2d", 3, 2, 1), kernel_shape=[3, 3], strides=[2, 2], **SAME)
case("AveragePool", lambda n: [image(n)], call("avg_pool2d", 2), kernel_shape=[2, 2], strides=[2, 2])
case("LpPool", lambda n: [image(n)], call("lp_pool2d", 2, 2), kernel_shape=[2, 2], strides=[2, 2])
case("GlobalAveragePool", lambda n: [image(n)], call("mean", (2, 3)))
case("GlobalMaxPool", lambda n: [image(n)], call("amax", (2, 3)))
case(
    "MaxUnpool",
    lambda n: [normal(n, 64, 28, 28), np.arange(n * 64 * 784).reshape(n, 64, 28, 28) * 4],
    peers.unpool,
    kernel_shape=[2, 2],
    strides=[2, 2],
)
case(
    "Col2Im", lambda n: [normal(n, 32 * 9, 784), sizes(28, 28), sizes(3, 3)], on_first("fold", 28, 3, padding=1), **SAME
)
for op, gates in {"RNN": 1, "GRU": 3, "LSTM": 4}.items():
    case(
        op,
        partial(lambda rows, n: [normal(20 * n, 4, 128), weights(1, rows, 128), weights(1, rows, 128)], 128 * gates),
        partial(peers.recur, op),
        hidden_size=128,
    )
case("DFT", lambda n: [normal(16 * n, 1024, 1)], lambda t, x: t.fft.fft(x[..., 0]))
case(
    "STFT",
    lambda n: [normal(1, 16_000 * n, 1), number(160, np.int64), Constant(uniform(512))],
    lambda t, x, _, w: t.stft(x[..., 0], 512, 160, window=w, center=False, return_complex=True),
)
case("SimplifiedLayerNormalization", lambda n: [tokens(n), weights(768)], lambda t, x, w: t.rms_norm(x, [768], w))
case(
    "LayerNormalization/short",
    lambda n: [normal(6000 * n, 32), weights(32), weights(32)],
    lambda t, x, *w: t.layer_norm(x, [32], *w),
)
case("MatMul/small", lambda n: [normal(2000 * n, 4, 4), normal(2000 * n, 4, 4)], call("matmul"))
case("MatMul/float64", lambda n: [typed(np.float64, 32 * n, 256), typed(np.float64, 256, 256)], call("matmul"))
case("MatMul/column", lambda n: [tokens(n), normal(768, 1)], call("matmul"))
case(
    "QLinearMatMul",
    lambda n: [codes(32 * n, 768), *ACTIVATION, signed_codes(768, 768), *WEIGHT, *ACTIVATION],
    lambda t, x, *rest: peers.quantize(t, peers.multiply_bytes(t, x, rest[2])),
)
case(
    "QLinearConv",
    lambda n: [codes(n, 64, 28, 28), *ACTIVATION, signed_codes(64, 64, 3, 3), *WEIGHT, *ACTIVATION],
    lambda t, x, *rest: peers.quantize(t, peers.convolve_bytes(t, x, rest[2])),
    **SAME,
)
case(
    "Einsum/three",
    lambda n: [normal(128 * n, 256), normal(256, 256), normal(256, 8)],
    lambda t, *x: t.einsum("ij,jk,kl->il", *x),
    equation="ij,jk,kl->il",
)
case(
    "Attention/causal",
    lambda n: [normal(1, 2, 200 * n, 64) for _ in "qkv"],
    call("scaled_dot_product_attention", is_causal=True),
    is_causal=1,
)
case(
    "Conv/stem",
    lambda n: [normal(n, 3, 112, 112), weights(32, 3, 3, 3)],
    call("conv2d", stride=2, padding=1),
    strides=[2, 2],
    **SAME,
)
case(
    "Conv/depthwise line",
    lambda n: [normal(1, 256, 500 * n), weights(256, 1, 15)],
    call("conv1d", groups=256),
    group=256,
)
case("MaxPool/halving", lambda n: [image(n)], call("max_pool2d", 2), kernel_shape=[2, 2], strides=[2, 2])
case("MaxPool/wide", lambda n: [normal(n, 128, 20, 20)], call("max_pool2d", 5, 1, 2), kernel_shape=[5, 5], pads=[2] * 4)
case(
    "MaxPool/indices",
    lambda n: [image(n)],
    call("max_pool2d_with_indices", 2),
    kernel_shape=[2, 2],
    strides=[2, 2],
    outputs=2,
)
case("MaxPool/line", lambda n: [normal(1, 64, 3000 * n)], call("max_pool1d", 3, 2), kernel_shape=[3], strides=[2])
case("MaxPool/uint8", lambda n: [codes(n, 64, 56, 56)], peers.pool_bytes, kernel_shape=[3, 3], strides=[2, 2], **SAME)
case(
    "AveragePool/same",
    lambda n: [image(n)],
    call("avg_pool2d", 3, 1, 1, count_include_pad=False),
    kernel_shape=[3, 3],
    **SAME,
)
case(
    "AveragePool/volume",
    lambda n: [normal(n, 16, 16, 28, 28)],
    call("avg_pool3d", 2),
    kernel_shape=[2] * 3,
    strides=[2] * 3,
)
case("GlobalAveragePool/small", lambda n: [normal(n, 2048, 7, 7)], call("mean", (2, 3)))
case("GlobalLpPool", lambda n: [image(n)], call("norm", 2, (2, 3)))
case(
    "LSTM/bidirectional",
    lambda n: [normal(20 * n, 1, 128), weights(2, 512, 128), weights(2, 512, 128)],
    partial(peers.recur, "LSTM"),
    hidden_size=128,
    direction="bidirectional",
)
case(
    "CausalConvWithState",
    lambda n: [normal(1, 768, 256 * n), weights(768, 1, 4)],
    lambda t, x, w: (t.conv1d(x, w, padding=3, groups=768), x[..., -3:].clone()),
    outputs=2,
)
