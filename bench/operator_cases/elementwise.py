"""Elementwise operators, casts and generators."""

from functools import partial

import numpy as np
from onnx import helper

import operator_peers as peers
from operator_cases.kit import (
    Array,
    Constant,
    call,
    case,
    flags,
    image,
    integers,
    normal,
    number,
    on_first,
    several,
    signed_codes,
    tokens,
    typed,
    uniform,
    weights,
    words,
)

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

case("Swish", lambda n: [tokens(n)], call("silu"))
case("Gelu/tanh", lambda n: [tokens(n)], call("gelu", approximate="tanh"), approximate="tanh")
case("Dropout", lambda n: [tokens(n)], call("clone"))
case("CastLike", lambda n: [words(256 * n, 768), number(0)], lambda _, x, like: x.float())
case("Sum/four", partial(several, normal, 4), lambda _, *x: sum(x[1:], x[0]))
case("Pow/root", lambda n: [uniform(256 * n, 768), number(0.5)], on_first("sqrt"))
case("Pow/scalar", lambda n: [uniform(256 * n, 768), number(1.7)], on_first("pow", 1.7))
case("Add/bias", lambda n: [tokens(n), weights(768)], call("add"))
case("Add/outer", lambda n: [normal(256 * n, 1), normal(1, 768)], call("add"))
case("Sub/from scalar", lambda n: [number(1), tokens(n)], call("sub"))
case("Mul/pixels", lambda n: [normal(n, 256, 256, 3), weights(3)], call("mul"))
case("Div/rows", lambda n: [tokens(n), uniform(256 * n, 1)], call("div"))
case("Where/mask", lambda n: [flags(n, 1, 128, 128), normal(n, 12, 128, 128), number(-1e4)], call("where"))
case(
    "QuantizeLinear/axis",
    lambda n: [tokens(n), Constant(uniform(256 * n) / 16), Constant(np.zeros(256 * n, np.int8))],
    lambda t, x, scales, _: (x / scales[:, None]).round().clamp(-128, 127).to(t.int8),
    axis=0,
)
case(
    "DequantizeLinear/axis",
    lambda n: [signed_codes(256 * n, 768).value, Constant(uniform(256 * n))],
    lambda _, x, scales: x * scales[:, None],
    axis=0,
)
case(
    "DequantizeLinear/blocks",
    lambda n: [signed_codes(256 * n, 768).value, Constant(uniform(256 * n, 24))],
    lambda _, x, scales: x.unflatten(1, (-1, 32)) * scales[..., None],
    axis=1,
    block_size=32,
)

TYPES = {
    np.float64: "Add Div Max Less Abs Sqrt Exp Tanh Sigmoid Where",
    np.float16: "Add Mul Relu Sigmoid Less",
    np.int64: "Add Mul Div Min Equal Less Neg Abs Sign Where BitwiseAnd Pow",
    np.int32: "Add Mul Div Mod Max Equal Greater Neg Abs Where",
    np.int16: "Add BitwiseOr",
    np.int8: "Abs Max Relu",
    np.uint8: "Add BitwiseAnd BitwiseNot Mod Where Equal",
    np.bool_: "Equal",
}
UNARY = {"Abs", "Sqrt", "Exp", "Tanh", "Sigmoid", "Relu", "Neg", "Sign", "BitwiseNot"}
TORCH_NAMES = {"Max": "maximum", "Min": "minimum", "Equal": "eq", "Mod": "remainder"}


def operands(op: str, dtype: type, scale: int) -> list[Array]:
    tests = [flags(256 * scale, 768)] if op == "Where" else []
    return tests + several(partial(typed, dtype), 1 if op in UNARY else 2, scale)


for dtype, names in TYPES.items():
    for op in names.split():
        name = TORCH_NAMES.get(op, op.lower().replace("bitwise", "bitwise_"))
        truncates = {"rounding_mode": "trunc"} if op == "Div" and np.dtype(dtype).kind == "i" else {}
        case(f"{op}/{np.dtype(dtype)}", partial(operands, op, dtype), call(name, **truncates))
case("BitShift/uint8", partial(operands, "BitShift", np.uint8), call("bitwise_right_shift"), direction="RIGHT")
case(
    "Clip/int64",
    lambda n: [integers(99, 256 * n, 768), number(5, np.int64), number(50, np.int64)],
    on_first("clamp", 5, 50),
)


def cast_case(source: str, target: str) -> None:
    case(
        f"Cast/{source} to {target}",
        lambda n: [typed(np.dtype(source).type, 256 * n, 768)],
        lambda t, x: x.to(getattr(t, target)),
        to=helper.np_dtype_to_tensor_dtype(np.dtype(target)),
    )


for source in ("uint8", "bool", "int32", "int64", "float16", "float64"):
    cast_case(source, "float32")
for target in ("uint8", "bool", "int32", "float64"):
    cast_case("float32", target)
for source, target in [("int64", "int32"), ("int32", "int64"), ("int64", "bool"), ("bool", "int64")]:
    cast_case(source, target)

# Sizes that are inputs, since constants would leave nothing to run.
case(
    "ConstantOfShape", lambda n: [np.array([256 * n, 768])], lambda t, size: t.zeros(size.tolist(), device=size.device)
)
case(
    "Range",
    lambda n: [np.array(x) for x in (0, 100_000 * n, 1)],
    lambda t, *x: t.arange(*map(int, x), device=x[0].device),
)
case("EyeLike", lambda n: [tokens(n)], lambda t, x: t.eye(*x.shape, device=x.device))
for op in ("HannWindow", "HammingWindow", "BlackmanWindow"):
    case(op, lambda n: [np.array(4096 * n)], partial(peers.window, op.lower().removesuffix("window")))
case(
    "MelWeightMatrix",
    lambda n: [np.array(x) for x in (80, 512 * n, 16_000, np.float32(0), np.float32(7900))],
    peers.mel_filters,
)
case("RandomUniformLike", lambda n: [tokens(n)], call("rand_like"))
case("RandomNormalLike", lambda n: [tokens(n)], call("randn_like"))
case("Bernoulli", lambda n: [uniform(256 * n, 768)], call("bernoulli"))
case("Multinomial", lambda n: [normal(4 * n, 32_000)], lambda t, x: t.multinomial(x.softmax(1), 1))

case("BitCast", lambda n: [tokens(n)], lambda t, x: x.view(t.int32).clone(), to=6)

# The experimental operators that opset 10 dropped.
case("Scale", lambda n: [tokens(n)], call("mul", 2), scale=2.0)
case("ImageScaler", lambda n: [normal(n, 3, 256, 256)], lambda _, x: 2 * x + 0.1, scale=2.0, bias=[0.1, 0.2, 0.3])
case("Crop", lambda n: [image(n)], on_first("pad", (-4,) * 4), border=[4] * 4)
case("Affine", lambda n: [tokens(n)], lambda _, x: 2 * x + 0.5, alpha=2.0, beta=0.5)
for op, name in {"ScaledTanh": "tanh", "ParametricSoftplus": "softplus"}.items():
    case(op, lambda n: [tokens(n)], partial(lambda inner, t, x: 2 * inner(t, 0.5 * x), call(name)), alpha=2.0, beta=0.5)
