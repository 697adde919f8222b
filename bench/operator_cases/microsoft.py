"""ONNX Runtime's own operators, of the domain com.microsoft."""

import numpy as np

import operator_peers as peers
from operator_cases.kit import (
    ACTIVATION,
    WEIGHT,
    Constant,
    call,
    case,
    codes,
    flags,
    image,
    integers,
    normal,
    number,
    signed_codes,
    tokens,
    typed,
    uniform,
    weights,
    words,
)

NORM = [weights(768), weights(768)]
NIBBLES = {"K": 768, "N": 768, "bits": 4, "block_size": 32}

case("ms.Gelu", lambda n: [tokens(n)], call("gelu"))
case("ms.BiasGelu", lambda n: [tokens(n), weights(768)], lambda t, x, bias: t.nn.functional.gelu(x + bias))
case(
    "ms.FastGelu",
    lambda n: [tokens(n), weights(768)],
    lambda t, x, bias: t.nn.functional.gelu(x + bias, approximate="tanh"),
)
case("ms.QuickGelu", lambda n: [tokens(n)], lambda _, x: x * (1.702 * x).sigmoid())
case(
    "ms.SkipLayerNormalization",
    lambda n: [tokens(n)[None], tokens(n)[None], *NORM],
    lambda t, x, skip, *w: t.layer_norm(x + skip, [768], *w),
)
case(
    "ms.SkipSimplifiedLayerNormalization",
    lambda n: [tokens(n)[None], tokens(n)[None], weights(768)],
    lambda t, x, skip, w: t.rms_norm(x + skip, [768], w),
)
case(
    "ms.EmbedLayerNormalization",
    lambda n: [words(n, 256), words(n, 256) % 2, weights(20, 768), weights(256, 768), weights(2, 768), *NORM],
    peers.embed,
    outputs=2,
)
case(
    "ms.Attention",
    lambda n: [normal(n, 64, 256), weights(256, 768), weights(768)],
    peers.project_and_attend,
    num_heads=4,
)
case("ms.MultiHeadAttention", lambda n: [normal(n, 128, 512) for _ in "qkv"], peers.attend, num_heads=8)
case(
    "ms.GroupQueryAttention",
    lambda n: [
        normal(n, 128, 512),
        normal(n, 128, 128),
        normal(n, 128, 128),
        None,
        None,
        np.full(n, 127, np.int32),
        number(128, np.int32),
    ],
    lambda t, *x: peers.attend(t, *x[:3], is_causal=True, enable_gqa=True),
    num_heads=8,
    kv_num_heads=2,
    outputs=3,
)
case(
    "ms.RotaryEmbedding",
    lambda n: [normal(n, 12, 256, 64), integers(256, n, 256), weights(256, 32), weights(256, 32)],
    lambda t, x, at, cosines, sines: peers.rotate(t, x, cosines[at], sines[at]),
)
case(
    "ms.FusedMatMul",
    lambda n: [normal(4 * n, 128, 64), normal(4 * n, 128, 64)],
    lambda _, x, y: x @ y.mT * 0.125,
    transB=1,
    alpha=0.125,
)
case(
    "ms.FusedGemm",
    lambda n: [normal(32 * n, 768), weights(768, 768), weights(768)],
    lambda t, x, w, bias: t.addmm(bias, x, w).relu_(),
    activation="Relu",
)
case(
    "ms.FusedConv",
    lambda n: [normal(n, 64, 28, 28), weights(64, 64, 3, 3)],
    lambda t, *x: t.conv2d(*x).relu_(),
    activation="Relu",
)
case(
    "ms.MatMulNBits",
    lambda n: [normal(n, 768), Constant(codes(768, 24, 16)), weights(768 * 24)],
    peers.multiply_unpacked,
    **NIBBLES,
)
case(
    "ms.MatMulNBits/int8",
    lambda n: [normal(4 * n, 768), Constant(codes(768, 24, 16)), weights(768 * 24)],
    peers.multiply_unpacked,
    accuracy_level=4,
    **NIBBLES,
)
case(
    "ms.MatMulBnb4",
    lambda n: [normal(n, 768), Constant(codes(768 * 384)), weights(768 * 12)],
    peers.multiply_unpacked,
    K=768,
    N=768,
    block_size=64,
    quant_type=1,
)
case(
    "ms.GatherBlockQuantized",
    lambda n: [Constant(codes(5000, 384)), integers(5000, 256 * n), weights(5000, 24)],
    peers.gather_nibbles,
    block_size=32,
    bits=4,
)
case(
    "ms.MoE",
    lambda n: [normal(16 * n, 256), normal(16 * n, 8), weights(8, 512, 256), None, weights(8, 256, 512)],
    peers.mix_experts,
    k=2,
)
case(
    "ms.DynamicQuantizeMatMul",
    lambda n: [normal(32 * n, 768), signed_codes(768, 768), *WEIGHT],
    lambda t, x, w, *_: peers.multiply_bytes(t, peers.quantize_dynamically(t, x).int_repr(), w) * 0.02,
)
case(
    "ms.MatMulIntegerToFloat",
    lambda n: [codes(32 * n, 768), signed_codes(768, 768), ACTIVATION[0], WEIGHT[0], ACTIVATION[1]],
    lambda t, x, w, *_: peers.multiply_bytes(t, x, w) * 0.02,
)
case(
    "ms.MatMulInteger16",
    lambda n: [typed(np.int16, 32 * n, 256), typed(np.int16, 256, 256)],
    lambda _, x, y: (x.double() @ y.double()).int(),
)
case(
    "ms.QGemm",
    lambda n: [codes(32 * n, 768), *ACTIVATION, signed_codes(768, 768), *WEIGHT],
    lambda t, x, *rest: peers.multiply_bytes(t, x, rest[2]) * 0.02,
)
case(
    "ms.QAttention",
    lambda n: [
        codes(n, 64, 256),
        signed_codes(256, 768),
        weights(768),
        ACTIVATION[0],
        WEIGHT[0],
        None,
        ACTIVATION[1],
        WEIGHT[1],
    ],
    lambda t, x, w, bias, *_: peers.project_and_attend(t, peers.dequantize(x), w.float(), bias),
    num_heads=4,
)
case(
    "ms.DynamicQuantizeLSTM",
    lambda n: [
        normal(20 * n, 4, 128),
        signed_codes(1, 128, 512),
        signed_codes(1, 128, 512),
        *[None] * 5,
        *[number([0.002]), number([0], np.int8)] * 2,
    ],
    lambda t, x, w, r, *_: peers.recur("LSTM", t, x, w.mT, r.mT),
    hidden_size=128,
)
for op, name in {"QLinearAdd": "add", "QLinearMul": "mul"}.items():
    case(
        f"ms.{op}",
        lambda n: [codes(n, 64, 56, 56), *ACTIVATION, codes(n, 64, 56, 56), *ACTIVATION, *ACTIVATION],
        peers.in_floats(call(name)),
    )
for op, peer in {
    "LeakyRelu": call("leaky_relu"),
    "Sigmoid": call("sigmoid"),
    "GlobalAveragePool": call("mean", (2, 3)),
}.items():
    case(f"ms.QLinear{op}", lambda n: [codes(n, 64, 56, 56), *ACTIVATION, *ACTIVATION], peers.in_floats(peer))
case(
    "ms.QLinearAveragePool",
    lambda n: [codes(n, 64, 56, 56), *ACTIVATION, *ACTIVATION],
    peers.in_floats(call("avg_pool2d", 2)),
    kernel_shape=[2, 2],
    strides=[2, 2],
)
case(
    "ms.QLinearSoftmax",
    lambda n: [codes(256 * n, 768), *ACTIVATION, number(1 / 256), number(0, np.uint8)],
    peers.in_floats(call("softmax", 1)),
    opset=13,
)
case(
    "ms.QLinearConcat",
    lambda n: [number(0.03), ACTIVATION[1], codes(n, 64, 56, 56), *ACTIVATION, codes(n, 64, 56, 56), *ACTIVATION],
    peers.in_floats(lambda t, *x: t.cat(x, 1)),
    axis=1,
)
case(
    "ms.QLinearWhere",
    lambda n: [flags(256 * n, 768), codes(256 * n, 768), *ACTIVATION, codes(256 * n, 768), *ACTIVATION, *ACTIVATION],
    peers.in_floats(call("where")),
)
case(
    "ms.NhwcMaxPool",
    lambda n: [codes(n, 56, 56, 64)],
    lambda t, x: peers.pool_bytes(t, x.permute(0, 3, 1, 2)),
    kernel_shape=[3, 3],
    strides=[2, 2],
)
case(
    "ms.CDist",
    lambda n: [normal(100 * n, 128), normal(500, 128)],
    lambda t, x, y: t.cdist(x, y).square(),
    metric="sqeuclidean",
)
case("ms.Inverse", lambda n: [normal(500 * n, 4, 4) + 8 * np.eye(4, dtype=np.float32)], call("inverse"))
case(
    "ms.CropAndResize",
    lambda n: [
        image(1),
        np.sort(uniform(20 * n, 2, 2), 1).reshape(-1, 4),
        np.zeros(20 * n, np.int32),
        number([7, 7], np.int32),
    ],
    lambda t, x, boxes, images, _: peers.align_regions(t, x, boxes * 55, images, samples=1),
)
case(
    "ms.UnfoldTensor",
    lambda n: [normal(4 * n, 16_000)],
    lambda _, x: x.unfold(1, 400, 160).contiguous(),
    dim=1,
    size=400,
    step=160,
)
case(
    "ms.Unique",
    lambda n: [integers(1000, 20_000 * n).astype(np.float32)],
    call("unique", return_inverse=True, return_counts=True),
    outputs=3,
)
