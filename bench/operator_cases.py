"""The cases of operators.py: each operator alone, with its counterpart in PyTorch.

A case is a function of the scale, which is 1 for a usual size. A counterpart is given the `torch` module and the
inputs, constants included. Operators that compute nothing, such as control flow, sequences and Shape, have no case.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import operator_peers as peers

Array = NDArray[Any]
Peer = Callable[..., Any]
generator = np.random.default_rng(0)


class Constant(NamedTuple):
    value: Array


class Layer(NamedTuple):
    op: str
    inputs: Sequence[Array | Constant | None]
    peer: Peer
    attributes: dict[str, Any]


CASES: dict[str, Callable[[int], Layer]] = {}


def case(name: str, inputs: Callable[[int], Sequence[Any]], peer: Peer, **attributes: Any) -> None:
    """The name is the operator's, perhaps with a variant after a slash."""
    CASES[name] = lambda scale: Layer(name.partition("/")[0], inputs(scale), peer, attributes)


def normal(*shape: int) -> Array:
    return generator.standard_normal(shape, np.float32)


def uniform(*shape: int, low: float = 0.05, high: float = 0.95) -> Array:
    return generator.uniform(low, high, shape).astype(np.float32)


def integers(limit: int, *shape: int, dtype: Any = np.int64) -> Array:
    return generator.integers(0, limit, shape, dtype)


def weights(*shape: int) -> Constant:
    return Constant(normal(*shape) / 16)


def sizes(*values: int) -> Constant:
    return Constant(np.array(values, np.int64))


def number(value: float | list[float], dtype: Any = np.float32) -> Constant:
    return Constant(np.array(value, dtype))


def image(scale: int) -> Array:
    return normal(scale, 64, 56, 56)


def tokens(scale: int) -> Array:
    return normal(256 * scale, 768)


def call(path: str, *arguments: Any, **options: Any) -> Peer:
    """The function of that name in torch or else torch.nn.functional, with these arguments after the inputs."""
    return lambda t, *x: getattr(t if hasattr(t, path) else t.nn.functional, path)(*x, *arguments, **options)


def on_first(path: str, *arguments: Any, **options: Any) -> Peer:
    return lambda t, x, *_: call(path, *arguments, **options)(t, x)


def several(make: Callable[..., Array], count: int, scale: int) -> list[Array]:
    return [make(256 * scale, 768) for _ in range(count)]


def flags(*shape: int) -> Array:
    return normal(*shape) > 0


def words(*shape: int) -> Array:
    return integers(20, *shape, dtype=np.int32)


# ---- Elementwise ----

for op in "Abs Ceil Cos Cosh Erf Exp Floor Neg Relu Round Selu Sigmoid Sign Sin Sinh Tan Tanh Atan Asinh".split():
    case(op, partial(several, normal, 1), call(op.lower()))
for op in "Celu Elu Gelu HardSwish IsInf IsNaN Mish Softplus Softsign HardSigmoid".split():
    case(op, partial(several, normal, 1), call(op.lower()))
for op in "Acos Asin Atanh Log Reciprocal Sqrt".split():
    case(op, partial(several, uniform, 1), call(op.lower()))
for op, name in {"LeakyRelu": "leaky_relu", "Shrink": "softshrink", "Identity": "clone"}.items():
    case(op, partial(several, normal, 1), call(name))
for op, name in {"Add": "add", "Sub": "sub", "Mul": "mul", "Div": "div", "Pow": "pow", "Sum": "add"}.items():
    case(op, partial(several, uniform, 2), call(name))
for op, name in {"Max": "maximum", "Min": "minimum", "Equal": "eq", "Less": "lt", "Greater": "gt"}.items():
    case(op, partial(several, normal, 2), call(name))
for op in ("And", "Or", "Xor", "Not"):
    case(op, partial(several, flags, 1 if op == "Not" else 2), call(f"logical_{op.lower()}"))
    case(f"Bitwise{op}", partial(several, words, 1 if op == "Not" else 2), call(f"bitwise_{op.lower()}"))
case("LessOrEqual", partial(several, normal, 2), call("le"))
case("GreaterOrEqual", partial(several, normal, 2), call("ge"))
case("Acosh", lambda n: [1 + uniform(256 * n, 768)], call("acosh"))
case("ThresholdedRelu", lambda n: [tokens(n)], call("threshold", 1.0, 0.0))
case("Mean", partial(several, normal, 2), lambda _, x, y: (x + y) / 2)
case("Mod", lambda n: [integers(1000, 256 * n, 768), 1 + integers(9, 256 * n, 768)], call("remainder"))
case("Mod/float", partial(several, uniform, 2), call("fmod"), fmod=1)
case(
    "BitShift",
    lambda n: [x.astype(np.uint32) for x in several(words, 2, n)],
    lambda t, x, y: x.view(t.int32) << y.view(t.int32),
    direction="LEFT",
)
case("Add/broadcast", lambda n: [image(n), normal(64, 1, 1)], call("add"))
case("Pow/square", lambda n: [tokens(n), number(2)], on_first("square"))
case("PRelu", lambda n: [image(n), weights(64, 1, 1)], lambda t, x, slope: t.prelu(x, slope.flatten()))
case("Clip", lambda n: [tokens(n), number(0), number(6)], on_first("clamp", 0, 6))
case("Where", lambda n: [flags(256 * n, 768), tokens(n), tokens(n)], call("where"))
case("Cast/half", lambda n: [tokens(n)], lambda _, x: x.half(), to=10)
case("Cast/int64", lambda n: [tokens(n)], lambda _, x: x.long(), to=7)
case(
    "QuantizeLinear",
    lambda n: [image(n), number(0.02), number(128, np.uint8)],
    lambda t, x, *_: t.quantize_per_tensor(x, 0.02, 128, t.quint8),
)
case(
    "DequantizeLinear",
    lambda n: [integers(256, n, 64, 56, 56, dtype=np.uint8), number(0.02), number(128, np.uint8)],
    lambda t, x, *_: (x - 128.0) * 0.02,
)
case("DynamicQuantizeLinear", lambda n: [tokens(n)], peers.quantize_dynamically, outputs=3)

# ---- Along an axis ----

for op, name in {"Sum": "sum", "Mean": "mean", "Max": "amax", "Min": "amin", "LogSumExp": "logsumexp"}.items():
    case(f"Reduce{op}", lambda n: [tokens(n), sizes(1)], on_first(name, 1, keepdim=True))
    case(f"Reduce{op}/columns", lambda n: [tokens(n), sizes(0)], on_first(name, 0, keepdim=True))
case("ReduceSum/all", lambda n: [tokens(n)], call("sum"))
case("ReduceProd", lambda n: [uniform(256 * n, 768, low=0.9, high=1.1), sizes(1)], on_first("prod", 1))
case("ReduceL1", lambda n: [tokens(n), sizes(1)], on_first("norm", 1, 1))
case("ReduceL2", lambda n: [tokens(n), sizes(1)], on_first("norm", 2, 1))
case("ReduceSumSquare", lambda n: [tokens(n), sizes(1)], lambda _, x, axes: x.square().sum(1))
case("ReduceLogSum", lambda n: [uniform(256 * n, 768), sizes(1)], lambda _, x, axes: x.sum(1).log())
case("ArgMax", lambda n: [tokens(n)], call("argmax", 1), axis=1)
case("ArgMin", lambda n: [image(n)], call("argmin", 1), axis=1)
case("Hardmax", lambda n: [tokens(n)], peers.hardmax)
case("CumSum", lambda n: [tokens(n), number(1, np.int64)], on_first("cumsum", 1))
case("CumSum/line", lambda n: [normal(100_000 * n), number(0, np.int64)], on_first("cumsum", 0))
case("Softmax", lambda n: [tokens(n)], call("softmax", 1))
case("Softmax/channels", lambda n: [image(n)], call("softmax", 1), axis=1)
case("LogSoftmax", lambda n: [tokens(n)], call("log_softmax", 1))
case("TopK", lambda n: [normal(8 * n, 25_000), sizes(100)], on_first("topk", 100), outputs=2)
case("TopK/sort", lambda n: [normal(1, 20_000 * n), sizes(20_000 * n)], on_first("sort"), outputs=2)
case("Unique", lambda n: [integers(1000, 20_000 * n)], call("unique"))
case("NonZero", lambda n: [normal(256 * n, 768) > 1], call("nonzero"))
case("Compress", lambda n: [normal(100_000 * n), flags(100_000 * n)], call("masked_select"))

# ---- Norms, products and windows ----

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

# ---- Movement ----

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

# ---- Indexing and sampling ----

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
