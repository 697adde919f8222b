"""Networks made layer by layer, for tests of the fast kernels."""

import os
import re
import tempfile
from pathlib import Path

import numpy as np

from support import assert_close, build, kernel_names, make_model, node, random, reference

STEP = np.float32(1 / 32)
TOLERANCE = {"fp32": 1e-4, "tf32": 3e-3, "fp16": 4e-3, "bf16": 3e-2}
EFFORT = int(os.environ.get("STOKER_TEST_EFFORT", "1"))


PRODUCT = object()  # for Net.check: every product is on its family's own kernel


def product_kernel(plan):
    """What profiles call the kernel for products on the plan's GPU."""
    architecture, family = int(plan["target"].removeprefix("sm_")), os.environ.get("STOKER_CUDA_FAMILY")
    if architecture < 90 or family == "portable":
        return "mma"
    return "wgmma" if architecture == 90 and family != "tma" else "tma"


def assert_fast_products(plan):
    names = [kernel["name"] for kernel in plan["schedules"][0]["kernels"]]
    products = {
        name.split()[0] for name in names if re.match(r"(wgmma|tma|async|mma)( \w+)? \d+x|general (conv|matmul)", name)
    }
    # Small products, and all on sm_75, are left to the older of the two portable kernels.
    assert {name.replace("async", "mma") for name in products} == {product_kernel(plan)}, names


def build_preferring(pattern, model, device, **options):
    """Tunes, and builds again from a timing cache in which the candidates whose names match took no time."""
    messages = []
    with tempfile.TemporaryDirectory() as folder:
        options |= {"effort": 1, "timing_cache": (cache := Path(folder) / "timings")}
        build(model, device, **options, log=lambda _, message: messages.append(message))
        heading, *entries = cache.read_text().splitlines()
        timed = [message for message in messages if re.match(r"stage \d+\.\d+: ", message)]
        for i, name in enumerate(timed):  # the times of whole plans come after these
            entries[i] = f"{entries[i].split()[0]} 1" if re.search(pattern, name) else entries[i]
        cache.write_text("\n".join([heading, *entries]))
        engine = build(model, device, **options)
    assert any(re.search(pattern, name) for name in kernel_names(engine)), timed
    return engine


class Net:
    """A chain of layers on the input "x"."""

    def __init__(self, *shape):
        self.shape, self.nodes, self.weights, self.feeds = shape, [], {}, {}

    def add(self, op, *inputs, **attributes):
        names = []
        for operand in inputs:
            names.append(operand if isinstance(operand, str) else f"w{len(self.weights)}")
            if not isinstance(operand, str):
                self.weights[names[-1]] = np.asarray(operand)
        self.nodes.append(node(op, names, [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def conv(self, x, channels, filters, size=1, stride=1, group=1, pad=None, dilation=1):
        weights = random(filters, channels // group, size, size) / np.float32(size * (channels // group) ** 0.5)
        pads = [size // 2 * dilation if pad is None else pad] * 4
        return self.add(
            "Conv", x, weights, random(filters), strides=[stride] * 2, pads=pads, group=group, dilations=[dilation] * 2
        )

    def window(self, op, x, channels, filters, sizes, **attributes):
        """A Conv or ConvTranspose of any rank."""
        groups = attributes.get("group", 1)
        shape = (filters, channels // groups) if op == "Conv" else (channels, filters // groups)
        weights = random(*shape, *sizes) / np.float32((channels // groups * np.prod(sizes)) ** 0.5)
        return self.add(op, x, weights, random(filters), **attributes)

    def dense(self, x, depth, columns):
        return self.add("Add", self.add("MatMul", x, random(depth, columns) / np.float32(depth**0.5)), random(columns))

    def silu(self, x):
        return self.add("Mul", x, self.add("Sigmoid", x))

    def model(self, dynamic=()):
        declared = [f"d{axis}" if axis in dynamic else size for axis, size in enumerate(self.shape)]
        return make_model(self.nodes, {"x": (np.float32, declared), **self.feeds}, self.nodes[-1].output, self.weights)

    def check(self, device, precision, uses, dynamic=(), tried_on_hopper=None, effort=EFFORT):
        model = self.model(dynamic)
        largest = [size + 3 * (axis in dynamic) for axis, size in enumerate(self.shape)]
        hints = {"x": (self.shape, self.shape, largest)} if dynamic else None
        messages = []
        effort = effort if device == "cuda" else 0
        options = {"precision": precision, "effort": effort, "shapes": hints}
        engine = build(model, device, **options, log=lambda _, message: messages.append(message))
        assert not [message for message in messages if "wrong result" in message or "left out" in message]
        for shape in {self.shape, tuple(size + (axis in dynamic) for axis, size in enumerate(self.shape))}:
            inputs = {"x": random(*shape), **self.feeds}
            assert_close(engine.run(inputs), reference(model, inputs), TOLERANCE[precision])
        plan = engine.inspect()["plans"][0]
        if device == "cuda" and plan["precision"] == precision:  # sm_75 has no BF16 or TF32
            kernels = [kernel["name"] for kernel in plan["schedules"][0]["kernels"]]
            if uses is PRODUCT:
                # On layers this small, timing may well prefer the general kernel.
                untuned = build(model, device, **options | {"effort": 0}) if effort else engine
                assert_fast_products(untuned.inspect()["plans"][0])
            else:
                assert any(word in name for name in kernels + messages for word in uses), kernels
            if tried_on_hopper and effort and product_kernel(plan) == "wgmma":
                forced = build_preferring(tried_on_hopper, model, device, **options)
                assert_close(forced.run(inputs), reference(model, inputs), TOLERANCE[precision])
        return plan


class QuantizedNet(Net):
    def requantize(self, x, zero, scale=STEP):
        return self.add("DequantizeLinear", self.add("QuantizeLinear", x, scale, zero), scale, zero)

    def coded_weights(self, *shape, axis, dtype=np.int8, zero=0):
        count = shape[axis]
        spread = 2.0 ** -np.ceil(np.log2(np.prod(shape) / count) / 2)
        scales = (spread * 2.0 ** random(count, dtype=np.int8, low=-7, high=-4)).astype(np.float32)
        codes = random(*shape, dtype=np.int8, low=-128, high=128).astype(dtype)
        return self.add("DequantizeLinear", codes, scales, np.full(count, zero, dtype), axis=axis)

    def coded_conv(self, x, channels, filters, size=1, stride=1, pad=None, **options):
        weights = self.coded_weights(filters, channels, size, size, axis=0, **options)
        bias = random(filters, dtype=np.int8).astype(np.float32) / 16
        return self.add("Conv", x, weights, bias, strides=[stride] * 2, pads=[size // 2 if pad is None else pad] * 4)
