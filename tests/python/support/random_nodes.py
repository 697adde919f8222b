"""Compares Stoker with ONNX Runtime on single nodes with random attributes, opsets and sizes, static or dynamic.

python tests/python/support/random_nodes.py --count 20000

The random graphs keep to the usual attributes, since their subject is the passes. This one's is the importer, which
`verify` shares and so cannot check. A node that ONNX Runtime refuses is passed over.
"""

import argparse
import random
import sys

import numpy as np
from onnx import helper

import stoker
from support import assert_close, build, constant, make_model, reference

RULES = []
MS = "com.microsoft"


def rule(function):
    RULES.append(function)
    return function


class Dice(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.numbers = np.random.default_rng(seed)
        self.opset = self.pick(11, 13, 16, 17, 18, 19, 20, 21, 22, 23, 24)

    def pick(self, *options):
        return self.choice(options)

    def several(self, count, low, high):
        return [self.randint(low, high) for _ in range(count)]

    def shape(self, least_rank=1, most_rank=4, least=1):
        return self.several(self.randint(least_rank, most_rank), least, 5)

    def floats(self, *shape):
        return np.asarray(self.numbers.standard_normal(shape), np.float32)

    def integers(self, shape, low, high):
        return np.asarray(self.numbers.integers(low, high, shape))

    def axis(self, rank):
        return self.randrange(-rank, rank)

    def axes(self, rank):
        return [axis - self.pick(0, rank) for axis in self.sample(range(rank), self.randint(1, rank))]

    def operand(self, values, dtype=np.int64):
        """A constant, or an input."""
        return self.pick(constant, constant, np.asarray)(values, dtype)

    def some(self, **attributes):
        return {name: value for name, value in attributes.items() if self.random() < 0.6}

    def flags(self, *names):
        return self.some(**{name: self.pick(0, 1) for name in names})

    def window(self, kernel, *names):
        """Strides, dilations and padding, in those combinations on which ONNX Runtime keeps to the specification."""
        rank = len(kernel)
        if self.random() < 0.3:
            strides = [self.randint(1, size) for size in kernel]
            return {
                "auto_pad": self.pick("VALID", "SAME_UPPER", "SAME_LOWER"),
                "strides": strides,
                **self.flags(*names),
            }
        pads = [self.randrange(size) for size in kernel * 2]
        return self.some(strides=self.several(rank, 1, 3), dilations=self.several(rank, 1, 2), pads=pads) | self.flags(
            *names
        )


# ---- Each rule gives an operator, its arguments and its attributes, among which "outputs" counts those ----


@rule
def pool(d):
    op, kernel = d.pick("MaxPool", "AveragePool", "LpPool"), d.several(d.randint(1, 3), 1, 3)
    own = {"MaxPool": ["storage_order"], "AveragePool": ["count_include_pad"], "LpPool": []}[op]
    settings = d.window(kernel, "ceil_mode", *own) | (d.some(p=d.randint(1, 3)) if op == "LpPool" else {})
    # With these, ONNX Runtime's own kernels disagree on a window that does not fit.
    least = 5 if "dilations" in settings or (d.opset < 19 and "count_include_pad" in settings) else 1
    x = d.floats(2, 2, *d.several(len(kernel), least, 7))
    return op, [x], {"kernel_shape": kernel, "outputs": d.pick(1, 2) if op == "MaxPool" else 1, **settings}


@rule
def convolution(d):
    op, kernel, groups = d.pick("Conv", "ConvTranspose", "FusedConv"), d.several(d.randint(1, 3), 1, 3), d.pick(1, 1, 2)
    x, settings = d.floats(2, 2 * groups, *d.several(len(kernel), 3, 7)), d.window(kernel)
    if op == "ConvTranspose" and "pads" in settings:
        settings |= d.some(output_padding=[d.randrange(s) for s in settings.get("strides", [1] * len(kernel))])
    if op == "FusedConv":
        settings |= {"domain": MS, "activation": d.pick("Clip", "HardSigmoid"), "activation_params": [0.2, 0.5]}
    weights, bias = d.floats(2 * groups, 2, *kernel), d.pick(None, constant(d.floats(2 * groups)))
    return op, [x, d.operand(weights, np.float32), bias], {"group": groups, **settings}


@rule
def resize(d):
    x, mode = d.floats(1, 2, *d.several(2, 1, 12)), d.pick("nearest", "linear", "cubic")
    mapping = d.pick(
        "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_crop_and_resize"
    )
    rounding = d.pick("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    settings = {"mode": mode, "coordinate_transformation_mode": mapping} | d.some(
        nearest_mode=rounding, cubic_coeff_a=-0.5, extrapolation_value=3.0
    )
    settings |= d.flags("exclude_outside") if mode == "cubic" else {}
    settings |= d.flags("antialias") if mode != "nearest" and d.opset >= 18 and mapping == "half_pixel" else {}
    crop = constant([0, 0, 0.11, -0.23, 1, 1, 0.87, 1.13], np.float32)
    if mapping == "tf_crop_and_resize" or settings.get("antialias") or d.random() < 0.5:
        # ONNX Runtime does not crop an axis whose size stays.
        sizes = [d.pick(*(n for n in range(1, 21) if n != size or "crop" not in mapping)) for size in x.shape[2:]]
        return "Resize", [x, crop, constant([], np.float32), d.operand([1, 2, *sizes])], settings
    scales = [1, 1, *(d.pick(0.34, 0.5, 0.75, 1, 1.05, 1.5, 2, 2.6, 3) for _ in range(2))]
    return "Resize", [x, crop, d.operand(scales, np.float32)], settings


@rule
def grid_sample(d):
    modes = ("bilinear", "nearest", "bicubic") if d.opset < 20 else ("linear", "nearest", "cubic")
    settings = d.some(mode=d.pick(*modes), padding_mode=d.pick("zeros", "border", "reflection")) | d.flags(
        "align_corners"
    )
    return "GridSample", [d.floats(2, 2, *d.several(2, 2, 6)), d.floats(2, 3, 2, 2) * 1.5], settings


@rule
def regions(d):
    x, corners = d.floats(2, 3, *d.several(2, 1, 9)), d.floats(4, 2) * 4
    boxes, images = np.concatenate([corners, corners + np.abs(d.floats(4, 2)) * 6], 1), d.integers(4, 0, 2)
    if d.random() < 0.3:
        return "MaxRoiPool", [x, np.float32(np.column_stack([images, boxes]))], {"pooled_shape": d.several(2, 1, 4)}
    settings = d.some(
        mode=d.pick("avg", "max"), output_height=2, output_width=3, sampling_ratio=d.randint(0, 3), spatial_scale=0.7
    )
    if d.opset >= 16:
        settings |= d.some(coordinate_transformation_mode=d.pick("half_pixel", "output_half_pixel"))
    return "RoiAlign", [x, boxes, images], settings


@rule
def slicing(d):
    x = d.floats(*d.shape(least=0))
    axes = d.axes(x.ndim)
    starts, ends = ([d.pick(*range(-6, 7), 2**63 - 1, -(2**63)) for _ in axes] for _ in range(2))
    steps = [d.pick(1, 1, 2, 3, -1, -2, 100) for _ in axes]
    ends = [-(2**63) if end > 7 and step < 0 else end for end, step in zip(ends, steps, strict=True)]
    return "Slice", [x, d.operand(starts), d.operand(ends), constant(axes), d.operand(steps)], {}


@rule
def pad(d):
    x, mode = d.floats(*d.shape(least=3)), d.pick("constant", "edge", "reflect", "wrap")
    axes = d.axes(x.ndim) if d.opset >= 18 else None
    pads = d.several(2 * len(axes or x.shape), -1 if mode == "constant" else 0, 2)
    return "Pad", [x, d.operand(pads), d.pick(None, np.float32(2)), axes and constant(axes)], {"mode": mode}


@rule
def reshape(d):
    x = d.floats(*d.shape(least=0))
    sizes = [d.pick(size, size, 0, -1) for size in d.sample(x.shape, x.ndim)] + [1] * d.pick(0, 1)
    return "Reshape", [x, d.operand(sizes)], d.flags("allowzero") if d.opset >= 14 and -1 not in sizes else {}


@rule
def reduction(d):
    op = "Reduce" + d.pick("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "LogSumExp", "SumSquare")
    x = d.floats(*d.shape(least=0 if op in ("ReduceSum", "ReduceProd", "ReduceL2") else 1))
    x = x if "Log" in op or d.random() < 0.7 else np.int32(x * 2)
    if d.opset < (13 if op == "ReduceSum" else 18):
        return op, [x], d.flags("keepdims") | d.some(axes=d.axes(x.ndim))
    axes = d.pick(None, constant([], np.int64), *[d.operand(d.axes(x.ndim))] * 4)
    return op, [x, axes], d.flags("keepdims", "noop_with_empty_axes")


@rule
def along_an_axis(d):
    x = np.round(d.floats(*d.shape()) * 2)
    axis = d.axis(x.ndim)
    return d.pick(
        (d.pick("ArgMax", "ArgMin"), [x], {"axis": axis, **d.flags("keepdims", "select_last_index")}),
        (d.pick("Softmax", "LogSoftmax", "Hardmax", "Flatten"), [x], d.some(axis=axis)),
        ("LpNormalization", [x], d.some(axis=axis, p=d.pick(1, 2))),
        ("CumSum", [x, d.operand(axis)], d.flags("exclusive", "reverse")),
        ("TopK", [x, d.operand([d.randint(0, x.shape[axis])])], {"axis": axis, "outputs": 2, **d.flags("largest")}),
        ("Unique", [x + 0], {"outputs": 4, **d.some(axis=axis), **d.flags("sorted")}),
        ("Compress", [x, d.integers(x.shape[axis], 0, 2) > 0], d.some(axis=axis)),
        ("Split", [x], {"axis": axis, "outputs": 2} | ({"num_outputs": 2} if d.opset >= 18 else {})),
        ("Gather", [x, d.operand(d.integers(d.shape(0, 2, 0), -x.shape[axis], x.shape[axis]))], {"axis": axis}),
        ("OneHot", [np.int64(x), d.operand(3), constant([-1, 2], np.float32)], d.some(axis=axis)),
        ("Shape", [x], d.some(start=d.randint(-5, 5), end=d.randint(-5, 5))),
        ("Trilu", [x, d.operand(d.randint(-3, 3))], d.flags("upper")),
        ("Tile", [x, d.operand(d.several(x.ndim, 0, 2))], {}),
        ("Expand", [x, d.operand([2] + [d.pick(1, size) if size > 1 else 3 for size in x.shape])], {}),
        ("Concat", [x, x.compress([], axis), x], {"axis": axis}),
    )


@rule
def scatter(d):
    x, how = d.floats(*d.shape()), d.pick("add", "mul", "max", "min")
    axis, count = d.axis(x.ndim), d.randint(1, x.ndim)
    indices = d.integers([d.randint(1, size) for size in x.shape], -x.shape[axis], x.shape[axis])
    rows = np.stack([d.integers(4, -size, size) for size in x.shape[:count]], -1)
    return d.pick(
        ("ScatterElements", [x, indices, d.floats(*indices.shape)], {"axis": axis, "reduction": how}),
        ("GatherElements", [x, indices], {"axis": axis}),
        ("ScatterND", [x, rows, d.floats(4, *x.shape[count:])], {"reduction": how}),
        ("GatherND", [x, rows], d.some(domain=MS)),
    )


@rule
def normalization(d):
    x = d.floats(2, 4, *d.several(2, 2, 4))
    axis, epsilon = d.axis(4), d.some(epsilon=0.1)
    scale, each, rows = d.floats(*x.shape[axis:]), d.floats(4), x[0]
    return d.pick(
        ("LayerNormalization", [x, scale, d.pick(None, scale)], {"axis": axis, "outputs": d.pick(1, 3), **epsilon}),
        (d.pick("RMSNormalization", "SimplifiedLayerNormalization"), [x, scale], {"axis": axis, **epsilon}),
        ("GroupNormalization", [x, each, -each], {"num_groups": 4 if d.opset < 21 else 2, **epsilon}),
        ("InstanceNormalization", [x, each, -each], epsilon),
        ("BatchNormalization", [x, each, -each, each, each**2], epsilon | d.some(momentum=0.5)),
        ("LRN", [x], {"size": d.pick(1, 3, 5), **d.some(alpha=0.3, beta=0.6, bias=2.0)}),
        ("MeanVarianceNormalization", [x], d.some(axes=[2, 3])),
        ("SkipLayerNormalization", [rows, d.pick(rows, rows[:1], rows[0]), *rows[0, :2]], {"domain": MS, **epsilon}),
    )


@rule
def product(d):
    a, b, scale = d.floats(3, 3, 3), d.floats(3, 3, 3), d.some(alpha=0.5)
    bias = d.pick(None, b[1], b[1, 0], b[1, :, :1], b[1, 0, 0])
    letters = ["".join(d.choices("abcd", k=3)) for _ in range(3)]
    kept = "".join(d.sample(sorted(set("".join(letters))), d.randint(0, 1)))
    codes = [np.uint8(d.integers(shape, 0, 256)) for shape in ((2, 3, 5), (5, 4), (), 4)]
    return d.pick(
        ("Gemm", [a[0], b[0], bias], scale | d.some(beta=2.0) | d.flags("transA", "transB")),
        ("FusedMatMul", [a, b], {"domain": MS, **scale, **d.flags("transA", "transB", "transBatchA", "transBatchB")}),
        ("MatMul", [d.pick(a, a[0], a[0, 0], a[:, None]), d.operand(d.pick(b, b[0], b[0, 0], b[:1]), np.float32)], {}),
        ("Einsum", [a, b, a], {"equation": ",".join(letters) + d.pick("", "->" + kept)}),
        ("MatMulInteger", [codes[0], *(d.operand(x, np.uint8) for x in codes[1 : d.randint(2, 4)])], {}),
    )


@rule
def elementwise(d):
    shape = d.shape(0, least=0)
    a, b = (d.floats(*(d.pick(1, size, size) for size in shape[d.randint(0, 1) :])) for _ in range(2))
    whole = [np.asarray(x * 9).astype(np.int32) | 1 for x in (a, b)]
    return d.pick(
        (
            d.pick("Elu", "Celu", "LeakyRelu", "ThresholdedRelu", "HardSigmoid", "Selu", "Swish"),
            [a],
            d.some(alpha=d.pick(0.3, 1.7, -0.4)),
        ),
        (d.pick("Mish", "Softsign", "Softplus", "HardSwish", "Round", "Sign"), [a * d.pick(1, 40)], {}),
        (d.pick("FastGelu", "Gelu", "QuickGelu"), [a], {"domain": MS}),
        ("Shrink", [a], d.some(bias=0.2, lambd=0.7)),
        ("Clip", [a, *(d.pick(None, d.floats()) for _ in range(2))], {}),
        (d.pick("Max", "Min", "Mean", "Sum"), [a, b, a], {}),
        (d.pick("Div", "Mod", "BitwiseXor", "LessOrEqual"), whole, {}),
        ("Mod", d.pick([a, b], whole), {"fmod": 1}),
        ("Pow", [d.pick(a, whole[0]), d.operand(d.pick(0, 1, 2, 3), d.pick(np.float32, np.int64))], {}),
    )


@rule
def recurrent(d):
    op, direction = d.pick("RNN", "GRU", "LSTM"), d.pick("forward", "reverse", "bidirectional")
    width, ways = {"RNN": 3, "GRU": 9, "LSTM": 12}[op], 2 if direction == "bidirectional" else 1
    weights = [constant(d.floats(ways, *shape) / 2) for shape in ((width, 4), (width, 3), (2 * width,))]
    optional = [np.int32(d.several(2, 1, 5)), d.floats(ways, 2, 3)] + [d.floats(ways, 2, 3), d.floats(ways, 9)] * (
        op == "LSTM"
    )
    own = {"RNN": [], "GRU": ["linear_before_reset"], "LSTM": ["input_forget"]}[op]
    settings = (
        {"hidden_size": 3, "direction": direction, "outputs": 3 if op == "LSTM" else 2}
        | d.some(clip=0.8)
        | d.flags(*own)
    )
    return op, [d.floats(5, 2, 4), *weights, *(d.pick(None, x) for x in optional)], settings


@rule
def rearrangement(d):
    x, block = d.floats(2, 8, 4, 6), d.several(2, 1, 2)
    columns = d.floats(1, 2 * block[0] * block[1], (5 - block[0]) * (4 - block[1]))
    return d.pick(
        ("DepthToSpace", [x], {"blocksize": 2, **d.some(mode=d.pick("DCR", "CRD"))}),
        ("SpaceToDepth", [x], {"blocksize": 2}),
        ("CenterCropPad", [x, d.operand(d.several(2, 1, 9))], {"axes": [-1, 1]}),
        ("ReverseSequence", [x, np.array(d.several(2, 0, 8))], {"batch_axis": 0, "time_axis": 1}),
        ("Col2Im", [columns, constant([4, 3]), constant(block)], {}),
        ("EyeLike", [x[0, 0]], d.some(k=d.randint(-5, 5), dtype=6)),
    )


@rule
def quantization(d):
    x, kind = d.floats(2, 5, 4), d.pick(np.int8, np.uint8, np.int16)
    axis, block = d.axis(3), d.pick(0, 0, 2, 3)
    shape = (
        [-(-size // block) if i == axis % 3 else size for i, size in enumerate(x.shape)]
        if block
        else d.pick([], [x.shape[axis]])
    )
    factors = [constant(np.abs(d.floats(*shape)) / 50 + 0.01), constant(d.integers(shape, 0, 9), kind)]
    settings = {"axis": axis} | ({"block_size": block} if block else {})
    return d.pick(
        ("QuantizeLinear", [x, *factors], settings),
        ("DequantizeLinear", [np.abs(x * 20).astype(kind), *factors], settings),
    )


@rule
def fourier(d):
    x = d.floats(2, d.randint(1, 40), d.randint(1, 6), d.pick(1, 2))
    axis, length = d.pick(1, 2, -2), d.pick(None, d.operand(d.randint(1, 40)))
    settings = d.flags("inverse") if x.shape[-1] == 2 else d.flags("onesided")
    return (
        ("DFT", [x, length], {"axis": axis, **settings})
        if d.opset < 20
        else ("DFT", [x, length, constant(axis)], settings)
    )


def generate(seed):
    """A model and its inputs. Each axis of an input of floats may be dynamic, and those may share names."""
    d = Dice(seed)
    op, arguments, attributes = d.choice(RULES)(d)
    given = {f"x{i}": x for i, x in enumerate(arguments) if x is not None}
    weights = {name: x.value for name, x in given.items() if isinstance(x, constant)}
    inputs = {name: np.array(x, order="C") for name, x in given.items() if name not in weights}
    chance = d.pick(0, 0.5, 1)
    ports = {
        name: (
            x.dtype,
            [
                d.pick("?", "?", "a", "b") if x.dtype.kind == "f" and x.size > 4 and d.random() < chance else n
                for n in x.shape
            ],
        )
        for name, x in inputs.items()
    }
    names = [f"x{i}" if x is not None else "" for i, x in enumerate(arguments)]
    outputs = [f"y{i}" for i in range(attributes.pop("outputs", 1))]
    model = make_model([helper.make_node(op, names, outputs, **attributes)], ports, outputs, weights, d.opset)
    for output in model.graph.output:
        output.ClearField("type")
    return model, inputs


def try_seed(seed, device):
    """None where ONNX Runtime refuses the node, "" where the two agree, and else a report."""
    model, inputs = generate(seed)
    try:
        expected = reference(model, inputs)
    except Exception:  # ONNX Runtime's have no common base
        return None
    try:
        assert_close(build(model, device, log=lambda *_: None).run(inputs), expected, 3e-4)
    except (AssertionError, stoker.Error) as fault:
        node, shapes = helper.printable_node(model.graph.node[0]), [x.shape for x in inputs.values()]
        return f"seed {seed}, opset {model.opset_import[0].version}: {node} of {shapes}: {' '.join(str(fault).split())[:300]}"
    return ""


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    reports = [try_seed(seed, arguments.device) for seed in range(arguments.first, arguments.first + arguments.count)]
    print(*filter(None, reports), f"{reports.count('')} agree, and {reports.count(None)} were passed over", sep="\n")
    return any(reports)


if __name__ == "__main__":
    sys.exit(main())
