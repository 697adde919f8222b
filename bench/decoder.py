"""Writes a Llama-style decoder with seeded weights, in the form that ONNX Runtime GenAI's model builder gives.

    python decoder.py FOLDER/model.onnx [--int4] [--small] [--fp32]

The default has the sizes of Llama 3.2 1B, and `--small` those of SmolLM2-135M.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper


class Sizes(NamedTuple):
    layers: int
    width: int
    heads: int
    kv_heads: int
    inner: int
    vocabulary: int
    head: int = 64
    positions: int = 8192


LARGE, SMALL, BLOCK = Sizes(16, 2048, 32, 8, 8192, 128256), Sizes(30, 576, 9, 3, 1536, 49152), 32


def write(path: Path, s: Sizes = LARGE, int4: bool = False, dtype: type = np.float16) -> int:
    """Returns the bytes of weights that one token reads."""
    rng, nodes, weights, read = np.random.default_rng(0), [], [], []
    real = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    path.parent.mkdir(parents=True, exist_ok=True)
    data = path.with_suffix(".onnx.data").open("wb")

    def constant(array: np.ndarray) -> str:
        tensor = onnx.numpy_helper.from_array(array, f"w{len(weights)}")
        if array.nbytes > 1024:
            onnx.external_data_helper.set_external_data(tensor, Path(data.name).name, data.tell(), array.nbytes)
            data.write(tensor.raw_data)
            tensor.ClearField("raw_data")
        weights.append(tensor)
        return tensor.name

    def node(op: str, *inputs: str, outputs: list[str] | None = None, **attributes: object) -> str:
        outputs = outputs or [f"v{len(nodes)}"]
        domain = "com.microsoft" if op in ("MatMulNBits", "GroupQueryAttention") or op.startswith("Skip") else ""
        nodes.append(helper.make_node(op, inputs, outputs, f"{op}_{len(nodes)}", domain=domain, **attributes))
        return outputs[0]

    def noise(rows: int, columns: int, deviation: float) -> np.ndarray:
        pool = (rng.standard_normal(1_000_003, np.float32) * deviation).astype(dtype)
        return np.resize(pool, (rows, columns))

    def linear(x: str, k: int, n: int, outputs: list[str] | None = None) -> str:
        if not int4:
            read.append(k * n * np.dtype(dtype).itemsize)
            return node("MatMul", x, constant(noise(k, n, k**-0.5)), outputs=outputs)
        low, high = rng.integers(1, 16, (2, 1_000_003), np.uint8)
        codes = np.resize(low | high << 4, (n, k // BLOCK, BLOCK // 2))
        scales = (rng.uniform(0.8, 1.2, n * k // BLOCK) * k**-0.5 / 4.3).astype(dtype)
        read.append(codes.nbytes + scales.nbytes)
        return node(
            "MatMulNBits", x, constant(codes), constant(scales), outputs=outputs, K=k, N=n, bits=4, block_size=BLOCK
        )

    def add_and_norm(x: str, skip: str) -> tuple[str, str]:
        outputs = [f"v{len(nodes)}", "", "", f"sum{len(nodes)}"]
        node(
            "SkipSimplifiedLayerNormalization",
            x,
            skip,
            constant(np.ones(s.width, dtype)),
            outputs=outputs,
            epsilon=1e-5,
        )
        return outputs[0], outputs[3]

    one = constant(np.int64([1]))
    last = node("Cast", node("Sub", node("ReduceSum", "attention_mask", one), one), to=TensorProto.INT32)
    total = node("Cast", node("Gather", node("Shape", "attention_mask"), constant(np.array(1))), to=TensorProto.INT32)
    angles = np.outer(np.arange(s.positions), 5e5 ** -(np.arange(0, s.head, 2) / s.head))
    cos, sin = constant(np.cos(angles).astype(dtype)), constant(np.sin(angles).astype(dtype))
    residual = node("Gather", constant(noise(s.vocabulary, s.width, 1.0)), "input_ids")
    x = node("SimplifiedLayerNormalization", residual, constant(np.ones(s.width, dtype)), axis=-1, epsilon=1e-5)
    info = helper.make_tensor_value_info
    inputs = [
        info("input_ids", TensorProto.INT64, ["batch", "tokens"]),
        info("attention_mask", TensorProto.INT64, ["batch", "total"]),
    ]
    outputs = [info("logits", real, ["batch", "tokens", s.vocabulary])]
    for i in range(s.layers):
        past, present = (
            [f"{prefix}.{i}.{part}" for part in ("key", "value")] for prefix in ("past_key_values", "present")
        )
        inputs += [info(name, real, ["batch", s.kv_heads, "past", s.head]) for name in past]
        outputs += [info(name, real, ["batch", s.kv_heads, "total", s.head]) for name in present]
        qkv = linear(x, s.width, (s.heads + 2 * s.kv_heads) * s.head)
        x = node("GroupQueryAttention", qkv, "", "", *past, last, total, cos, sin, outputs=[f"attended{i}", *present],
                 num_heads=s.heads, kv_num_heads=s.kv_heads, do_rotary=1)  # fmt: skip
        x, residual = add_and_norm(linear(x, s.heads * s.head, s.width), residual)
        gate = linear(x, s.width, s.inner)
        x = node("Mul", node("Mul", gate, node("Sigmoid", gate)), linear(x, s.width, s.inner))
        x, residual = add_and_norm(linear(x, s.inner, s.width), residual)
    linear(x, s.width, s.vocabulary, ["logits"])
    data.close()
    opsets = [helper.make_opsetid("", 14), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(
        helper.make_graph(nodes, "decoder", inputs, outputs, weights), opset_imports=opsets, ir_version=8
    )
    path.write_bytes(model.SerializeToString())
    return sum(read)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    for flag in ("--int4", "--small", "--fp32"):
        parser.add_argument(flag, action="store_true")
    options = parser.parse_args()
    size = write(
        options.path, SMALL if options.small else LARGE, options.int4, np.float32 if options.fp32 else np.float16
    )
    print(f"a token reads {size / 1e6:.0f} MB of weights")
