"""Times Attention alone on a GPU in FP16, at the sizes of FlashAttention-3's paper, and prints rows of CSV."""

import numpy as np
from onnx import TensorProto, helper

import stoker

TOKENS, WIDTH = 16384, 2048  # of a whole batch, and of all its heads
CASES = [(size, length, causal) for length in (16384, 1024) for causal in (False, True) for size in (64, 128, 256)]


def teraflops(size: int, length: int, causal: bool) -> float:
    shape = (TOKENS // length, WIDTH // size, length, size)
    *inputs, output = (helper.make_tensor_value_info(name, TensorProto.FLOAT16, shape) for name in "qkvy")
    graph = helper.make_graph(
        [helper.make_node("Attention", ["q", "k", "v"], ["y"], is_causal=causal)], "g", inputs, [output]
    )
    engine = stoker.build(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)]), "cuda")
    noise = np.random.default_rng(0).standard_normal(1_000_003).astype(np.float16)
    seconds = engine.context().time({name: np.resize(np.roll(noise, ord(name)), shape) for name in "qkv"}, 10)
    return 4 * TOKENS * WIDTH * length / (1 + causal) / seconds / 1e12


if __name__ == "__main__":
    print("Head,Tokens,Causal,Stoker (TFLOP/s)")
    for size, length, causal in CASES:
        print(f"{size},{length},{'yes' if causal else 'no'},{teraflops(size, length, causal):.0f}", flush=True)
