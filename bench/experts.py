"""Times one QMoE layer of 4 bits on a GPU, beside the weights that its tokens choose, and prints rows of CSV."""

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

import stoker

# The experts, those that a token chooses, the width, and an expert's inner width.
LAYERS = {"Mixtral 8x7B": (8, 2, 4096, 14336), "Qwen3 30B": (128, 8, 2048, 768)}
TOKENS, BLOCK = (1, 16, 512), 32
RANDOM = np.random.default_rng(0)


def layer(experts: int, chosen: int, width: int, inner: int) -> ModelProto:
    constants = {}
    for name, columns, depth in (("up", 2 * inner, width), ("down", width, inner)):
        constants[name] = np.resize(RANDOM.integers(0, 256, 1_000_003, np.uint8), (experts, columns, depth // 2))
        constants[f"{name}_scales"] = np.full((experts, columns, depth // BLOCK), depth**-0.5 / 4.3, np.float16)
    inputs = ["x", "scores", "up", "up_scales", "", "down", "down_scales"]
    settings = {"k": chosen, "activation_type": "swiglu", "swiglu_fusion": 1, "block_size": BLOCK}
    x, scores, y = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT16, ["tokens", size])
        for name, size in (("x", width), ("scores", experts), ("y", width))
    )
    node = helper.make_node("QMoE", inputs, ["y"], domain="com.microsoft", **settings)
    weights = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(helper.make_graph([node], "experts", [x, scores], [y], weights), opset_imports=opsets)


def main() -> None:
    print("Sizes of,Tokens,Experts chosen,Their weights (MB),Time (µs)")
    for name, (experts, chosen, width, inner) in LAYERS.items():
        context = stoker.build(layer(experts, chosen, width, inner), "cuda", effort=0).context()
        for tokens in TOKENS:
            x, scores = (RANDOM.standard_normal((tokens, size)).astype(np.float16) for size in (width, experts))
            used = len(np.unique(np.argsort(-scores, kind="stable")[:, :chosen]))
            megabytes = used * 3 * width * inner * (1 / 2 + 2 / BLOCK) / 1e6
            seconds = context.time({"x": x, "scores": scores}, 20)
            print(f"{name},{tokens},{used} of {experts},{megabytes:.0f},{seconds * 1e6:.0f}", flush=True)


if __name__ == "__main__":
    main()
