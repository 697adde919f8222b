"""Times Attention alone on a GPU in FP16, at the sizes of FlashAttention-3's paper, and prints rows of CSV."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import stoker

TOKENS, WIDTH = 16384, 2048  # of a whole batch, and of all its heads
CASES = [(size, length, mask) for length in (16384, 1024) for mask in ("none", "causal") for size in (64, 128, 256)]
CASES += [(size, 4096, "none") for size in (40, 80, 160, 512)]
CASES += [(64, 1024, mask) for mask in ("padding", "bias", "window")]
WINDOW = 256


def constant_mask(kind: str, batch: int, heads: int, length: int) -> np.ndarray:
    distances = np.arange(length)[:, None] - np.arange(length)
    if kind == "window":
        return (distances >= 0) & (distances < WINDOW)
    shape = (batch, 1, 1, length) if kind == "padding" else (1, heads, length, length)
    return np.resize(np.random.default_rng(0).standard_normal(10_007).astype(np.float16), shape)


def teraflops(size: int, length: int, mask: str) -> float:
    batch, heads = TOKENS // length, WIDTH // size
    shape = (batch, heads, length, size)
    *inputs, output = (helper.make_tensor_value_info(name, TensorProto.FLOAT16, shape) for name in "qkvy")
    constants = [] if mask in ("none", "causal") else [constant_mask(mask, batch, heads, length)]
    node = helper.make_node("Attention", [*"qkv", *["m"] * len(constants)], ["y"], is_causal=mask == "causal")
    graph = helper.make_graph([node], "g", inputs, [output], [numpy_helper.from_array(m, "m") for m in constants])
    engine = stoker.build(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)]), "cuda")
    noise = np.random.default_rng(0).standard_normal(1_000_003).astype(np.float16)
    seconds = engine.context().time({name: np.resize(np.roll(noise, ord(name)), shape) for name in "qkv"}, 10)
    seen = {"causal": length / 2, "window": WINDOW * (1 - WINDOW / 2 / length)}.get(mask, length)
    return 4 * TOKENS * heads * size * seen / seconds / 1e12


if __name__ == "__main__":
    print("Head,Tokens,Mask,Stoker (TFLOP/s)")
    for size, length, mask in CASES:
        print(f"{size},{length},{mask},{teraflops(size, length, mask):.0f}", flush=True)
