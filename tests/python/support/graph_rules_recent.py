"""More steps of random graphs, under the terms of graph_rules.py: operators of recent opsets, ONNX Runtime's own, and
attributes that are seldom set. Each meets the passes here, where random_nodes.py tries it alone."""

import numpy as np

from graph_builder import Tensor, require, resized, rule, static

MS = "com.microsoft"


@rule(2)
def fused_activation(g, x):
    kind = g.pick("Gelu", "Mish", "Celu", "QuickGelu", "FastGelu", "BiasGelu")
    if kind in ("FastGelu", "BiasGelu"):
        require(static(x.shape[-1]))
        return Tensor(g.op(kind, x, g.normal(x.shape[-1]), domain=MS), x.shape)
    settings = {"Gelu": {"approximate": g.pick("none", "tanh")}, "QuickGelu": {"domain": MS, "alpha": 1.3}}
    return Tensor(g.op(kind, x, **settings.get(kind, {})), x.shape)


@rule(2)
def fused_norm(g, x):
    require(x.rank >= 3 and static(x.shape[-1]) and x.shape[-1] > 2)
    scale, epsilon = g.positive(x.shape[-1]), 0.05
    if x.rank == 3 and g.chance(0.6):
        kind = g.pick("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
        skip = g.partner(lambda shape: shape == x.shape) or g.op("Tanh", x)
        return Tensor(g.op(kind, x, skip, scale, g.normal(x.shape[-1]), domain=MS, epsilon=epsilon), x.shape)
    return Tensor(g.op("RMSNormalization", x, scale, epsilon=epsilon), x.shape)


@rule(1)
def fused_product(g, x):
    require(static(x.shape[-1]))
    depth, width = x.shape[-1], g.pick(3, 8, 16)
    weights = g.normal(width, depth, scale=depth**-0.5)
    return Tensor(g.op("FusedMatMul", x, weights, domain=MS, transB=1, alpha=0.7), (*x.shape[:-1], width))


@rule(2)
def odd_window(g, x):
    require(x.rank == 4 and static(x.shape[1]))
    channels, kind = x.shape[1], g.pick("FusedConv", "ConvTranspose", "AveragePool", "MaxPool")
    if kind == "ConvTranspose":
        weights = g.normal(channels, 4, 3, 3, scale=(2 * channels) ** -0.5)
        shape = (x.shape[0], 4, *(2 * size if static(size) else f"2*({size})" for size in x.shape[2:]))
        return Tensor(g.op(kind, x, weights, strides=[2, 2], pads=[1] * 4, output_padding=[1, 1]), shape)
    if kind == "FusedConv":
        weights = g.normal(channels, channels, 2, 3, scale=(6 * channels) ** -0.5)
        return Tensor(
            g.op(kind, x, weights, domain=MS, activation="Relu", dilations=[2, 1], pads=[2, 0, 0, 2]), x.shape
        )
    own = {"count_include_pad": g.pick(0, 1)} if kind == "AveragePool" else {}
    return Tensor(g.op(kind, x, kernel_shape=[2, 3], auto_pad=g.pick("SAME_UPPER", "SAME_LOWER"), **own), x.shape)


@rule(1)
def odd_resize(g, x):
    require(x.rank == 4)
    sizes = [g.pick(2, 5, 7), g.pick(3, 6, 9)]
    mapping = g.pick("align_corners", "half_pixel", "pytorch_half_pixel", "asymmetric")
    settings = {"mode": g.pick("linear", "cubic"), "coordinate_transformation_mode": mapping, "axes": [2, 3]}
    return Tensor(g.op("Resize", x, "", "", g.ints(*sizes), **settings), (*x.shape[:2], *sizes))


@rule(1)
def odd_border(g, x):
    axis = g.static_axis(x, least=3)
    if g.chance(0.5):
        size = x.shape[axis] + g.pick(-2, -1, 1, 3)
        return Tensor(g.op("CenterCropPad", x, g.ints(size), axes=[axis]), resized(x.shape, axis, size))
    y = g.op("Pad", x, g.ints(2, 1), "", g.ints(axis - x.rank), mode=g.pick("wrap", "reflect", "edge"))
    return Tensor(y, resized(x.shape, axis, x.shape[axis] + 3))


@rule(1)
def spectrum(g, x):
    require(static(x.shape[-1]) and x.rank <= 4)
    y = g.op("DFT", g.op("Unsqueeze", x, g.ints(-1)), onesided=1)
    return Tensor(g.op("Div", y, np.sqrt(x.shape[-1])), (*x.shape[:-1], x.shape[-1] // 2 + 1, 2))


@rule(2)
def grouped_attention(g, x):
    """With x as the queries, or with a few queries for x as a cache."""
    require(x.rank == 4 and static(x.shape[1], x.shape[3]))
    batch, heads, _, size = x.shape
    attributes = {"is_causal": g.pick(0, 1), "softcap": g.pick(0.0, 4.0)}
    if g.chance(0.5):
        q, k = g.input((batch, heads * g.pick(1, 3), g.pick(1, 2), size)), x
    else:
        q, k = x, g.input((batch, g.pick(1, heads), g.pick(5, 70), size))
    require(not static(k.shape[2]) or k.shape[2] <= 300)
    return Tensor(g.op("Attention", q, k, g.input(k.shape), scale=1 / size, **attributes), q.shape)


@rule(1)
def gated_packed_layer(g, x):
    require(x.rank >= 2 and static(x.shape[-1]))
    depth, width, bits, block = x.shape[-1], g.pick(8, 24, 64), g.pick(4, 8), g.pick(16, 32)
    blocks = -(-depth // block)
    source = g.op("RMSNormalization", x, g.positive(depth), epsilon=0.1) if g.chance(0.6) else x

    def layer():
        codes = g.constant(g.numbers.integers(0, 256, (width, blocks, block * bits // 8)), np.uint8)
        scales = g.constant(g.numbers.uniform(2, 4, (width, blocks)) / 2**bits / depth**0.5)
        return g.op("MatMulNBits", source, codes, scales, K=depth, N=width, bits=bits, block_size=block, domain=MS)

    return Tensor(g.op("Mul", g.op("Sigmoid", layer()), layer()), resized(x.shape, x.rank - 1, width))


@rule(1)
def wide_normed_layer(g, x):
    """Deep enough for the short products, which measure a norm's rows themselves."""
    require(x.rank >= 2 and static(x.shape[-1]))
    depth, width = x.shape[-1], g.pick(256, 328)
    wide = g.op("MatMul", x, g.normal(depth, width, scale=depth**-0.5))
    normed = g.op(g.pick("LayerNormalization", "RMSNormalization"), wide, g.positive(width), epsilon=0.1)
    y = g.op("MatMul", normed, g.normal(width, depth, scale=width**-0.5))
    if g.chance(0.5):
        y = g.op("Add", y, g.op("ReduceMean", normed, g.constant([-1], np.int64)))
    return Tensor(y, x.shape)
