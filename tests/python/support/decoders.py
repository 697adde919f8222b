"""One small decoder with seeded weights, in each form that exporters write, and its logits from NumPy."""

import numpy as np
from onnx import helper

from support import make_model, node

VOCABULARY, WIDTH, HEADS, KEY_HEADS, HEAD, POSITIONS = 50, 32, 4, 2, 8, 320
FORMS = ("genai", "optimum", "offsets", "opset23", "static", "merged")


def _weights():
    rng = np.random.default_rng(0)
    shapes = {"embedding": (VOCABULARY, WIDTH), "out": (WIDTH, WIDTH), "head": (WIDTH, VOCABULARY)}
    shapes |= {"wq": (WIDTH, WIDTH), "wk": (WIDTH, KEY_HEADS * HEAD), "wv": (WIDTH, KEY_HEADS * HEAD)}
    angles = np.outer(np.arange(POSITIONS), 100.0 ** -np.linspace(0, 1, HEAD // 2))
    drawn = {name: rng.standard_normal(shape) * (1 if name == "embedding" else 0.3) for name, shape in shapes.items()}
    return drawn | {"cos": np.cos(angles), "sin": np.sin(angles), "gain": rng.uniform(0.5, 1.5, WIDTH)}


WEIGHTS = _weights()


def next_logits(tokens, window=POSITIONS):
    w, count = WEIGHTS, len(tokens)
    x = w["embedding"][list(tokens)]
    q, k, v = ((x @ w[name]).reshape(count, -1, HEAD) for name in ("wq", "wk", "wv"))
    cos, sin = w["cos"][:count, None], w["sin"][:count, None]
    q, k = (np.concatenate([a * cos - b * sin, b * cos + a * sin], 2) for a, b in (np.split(t, 2, 2) for t in (q, k)))
    k, v = (np.repeat(t[-window:], HEADS // KEY_HEADS, 1) for t in (k, v))
    weights = np.exp(np.einsum("hd,thd->ht", q[-1], k) / np.sqrt(HEAD))
    y = x[-1] + np.einsum("ht,thd->hd", weights / weights.sum(1, keepdims=True), v).reshape(-1) @ w["out"]
    return y / np.sqrt(np.mean(y * y) + 1e-5) * w["gain"] @ w["head"]


def greedy(prompt, count, window=POSITIONS):
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(int(next_logits(tokens, window).argmax()))
    return tokens[len(prompt) :]


class _Graph:
    def __init__(self):
        self.nodes, self.constants = [], {name: x.astype(np.float32) for name, x in WEIGHTS.items()}

    def __call__(self, op, *arguments, outputs=None, **attributes):
        names = []
        for argument in arguments:
            names.append(argument if isinstance(argument, str) else f"c{len(self.constants)}")
            if not isinstance(argument, str):
                self.constants[names[-1]] = np.asarray(argument, np.float32 if isinstance(argument, float) else None)
        outputs = outputs or [f"v{len(self.nodes)}"]
        self.nodes.append(node(op, names, outputs, **attributes))
        return outputs[0]


def _spelled_out(g, q, k, v, has_positions, is_causal=True):
    """As Optimum writes it: with `position_ids`, or else with a table that is sliced at the past's length."""
    past, tokens = g("Shape", "past_key", start=2, end=3), g("Shape", "input_ids", start=1)
    total = g("Add", past, tokens)
    rows = (
        g("Gather", name, "position_ids") if has_positions else g("Unsqueeze", g("Slice", name, past, total), [0])
        for name in ("cos", "sin")
    )
    cos, sin = (g("Unsqueeze", g("Concat", x, x, axis=2), [1]) for x in rows)

    def turned(x):
        low, high = (g("Slice", x, [start], [start + HEAD // 2], [3]) for start in (0, HEAD // 2))
        return g("Add", g("Mul", x, cos), g("Mul", g("Concat", g("Neg", high), low, axis=3), sin))

    def repeated(cache):
        spread = g("Expand", g("Unsqueeze", cache, [2]), [1, 1, HEADS // KEY_HEADS, 1, 1])
        return g("Reshape", spread, g("Concat", [0, HEADS], total, [HEAD], axis=0))

    k = repeated(g("Concat", "past_key", turned(k), axis=2, outputs=["present_key"]))
    v = repeated(g("Concat", "past_value", v, axis=2, outputs=["present_value"]))
    first, end = g("Squeeze", past), g("Squeeze", total)
    causal = g("LessOrEqual", g("Range", 0, end, 1), g("Unsqueeze", g("Range", first, end, 1), [1]))
    present = g("Unsqueeze", g("Cast", "attention_mask", to=9), [1, 2])
    mask = g("Where", g("And", causal, present) if is_causal else present, 0.0, float(np.finfo(np.float32).min))
    scores = g("Mul", g("MatMul", turned(q), g("Transpose", k, perm=[0, 1, 3, 2])), HEAD**-0.5)
    return g("MatMul", g("Softmax", g("Add", scores, mask)), v)


def _standard(g, q, k, v, static):
    q, k = (g("RotaryEmbedding", x, "cos", "sin", "position_ids") for x in (q, k))
    if not static:
        outputs = ["attended", "present_key", "present_value"]
        return g("Attention", q, k, v, "", "past_key", "past_value", is_causal=1, outputs=outputs)
    k = g("TensorScatter", "past_key", k, "write_indices", outputs=["present_key"])
    v = g("TensorScatter", "past_value", v, "write_indices", outputs=["present_value"])
    return g("Attention", q, k, v, "", "", "", "nonpad_kv_seqlen", is_causal=1)


def _merged(g):
    """As Optimum joins two graphs. The one with a cache was traced with one token, and so has no causal mask."""
    results = ["logits", "present_key", "present_value"]
    for layer in g.nodes:
        for names in (layer.input, layer.output):
            names[:] = [f"cached_{name}" if name in results else name for name in names]
    sources = ["embedding", "past_key", "past_value"]
    unused = [
        node("Expand", [source, "spread"], f"plain_{name}") for source, name in zip(sources, results, strict=True)
    ]
    g.constants["spread"] = np.int64([1, 1, 1])
    branches = {
        key: helper.make_graph(nodes, key, [], [helper.make_empty_tensor_value_info(f"{side}_{x}") for x in results])
        for key, side, nodes in (("then_branch", "cached", g.nodes), ("else_branch", "plain", unused))
    }
    return [node("If", "use_cache_branch", results, **branches)]


def decoder(form, embedding_scale=1, **attention):
    g = _Graph()
    g.constants["embedding"] *= embedding_scale
    x = g("Gather", "embedding", "input_ids")
    q, k, v = (g("MatMul", x, name) for name in ("wq", "wk", "wv"))
    if form == "genai":
        last = g("Cast", g("Sub", g("ReduceSum", "attention_mask", [1], keepdims=0), 1), to=6)
        total = g("Cast", g("Gather", g("Shape", "attention_mask"), 1), to=6)
        attributes = {"num_heads": HEADS, "kv_num_heads": KEY_HEADS, "do_rotary": 1, "domain": "com.microsoft"}
        attributes |= {"outputs": ["attended", "present_key", "present_value"], **attention}
        y = g("GroupQueryAttention", q, k, v, "past_key", "past_value", last, total, "cos", "sin", **attributes)
    else:
        q, k, v = (
            g("Transpose", g("Reshape", t, [0, 0, heads, HEAD]), perm=[0, 2, 1, 3])
            for t, heads in ((q, HEADS), (k, KEY_HEADS), (v, KEY_HEADS))
        )
        if form in ("opset23", "static"):
            y = _standard(g, q, k, v, form == "static")
        else:
            y = _spelled_out(g, q, k, v, has_positions=form != "offsets", is_causal=form != "merged")
        y = g("Reshape", g("Transpose", y, perm=[0, 2, 1, 3]), [0, 0, WIDTH])
    y = g("RMSNormalization", g("Add", x, g("MatMul", y, "out")), "gain")
    g("MatMul", y, "head", outputs=["logits"])

    cache = (np.float32, ["batch", KEY_HEADS, POSITIONS if form == "static" else "past", HEAD])
    if form == "genai":
        cache[1][3] = "kv_cache_dim"
    by_token, by_sequence = (np.int64, ["batch", "tokens"]), (np.int64, ["batch"])
    inputs = {"input_ids": by_token, "attention_mask": (np.int64, ["batch", "total"]), "position_ids": by_token}
    inputs |= {"write_indices": by_sequence, "nonpad_kv_seqlen": by_sequence, "past_key": cache, "past_value": cache}
    used = {name for layer in g.nodes for name in layer.input}
    inputs = {name: declared for name, declared in inputs.items() if name in used}
    if form == "merged":
        g.nodes, inputs["use_cache_branch"] = _merged(g), (np.bool_, [1])
    return make_model(g.nodes, inputs, "logits present_key present_value", g.constants, opset=24)
