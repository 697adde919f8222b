"""Attention's rules: grouped heads, causality, windows, caps, sinks and lengths, in each operator that has them."""

import numpy as np
import pytest

from support import assert_close, build, check, check_node, constant, make_model, node, random, reference

MICROSOFT = {"domain": "com.microsoft"}


def attend(q, k, v, visible=True, mask=0, cap=0):
    """In FP64, of [batch, heads, tokens, size]."""
    k, v = (np.repeat(x.astype(np.float64), q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q @ k.swapaxes(2, 3) / np.sqrt(q.shape[3])
    scores = np.where(visible, (cap * np.tanh(scores / cap) if cap else scores) + mask, -np.inf)
    weights = np.exp(scores - np.maximum(scores.max(3, keepdims=True), -1e30))
    return weights @ v / np.maximum(weights.sum(3, keepdims=True), 1e-300)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize(
    ("queries", "keys", "size", "lengths", "attributes"),
    [
        (1, 300, 64, [300, 1], {"is_causal": 1}),
        (3, 40, 16, [2, 37], {"is_causal": 1, "softcap": 2.0}),
        (2, 70, 40, [0, 69], {}),
        (70, 300, 32, [290, 50], {"is_causal": 1}),
        (70, 300, 80, [135, 300], {"is_causal": 1, "left_window_size": 20}),
        (150, 150, 16, None, {"is_causal": 1}),
        (280, 280, 16, None, {"left_window_size": 30, "right_window_size": 9, "softcap": 3.0}),
        (66, 70, 160, None, {"is_causal": 1}),
    ],
)
def test_queries_see_only_their_keys(device, dtype, queries, keys, size, lengths, attributes):
    batch = 2 if lengths else 1
    q = random(batch, 2, queries, size, dtype=dtype)
    k, v = random(2, batch, 1, keys, size, dtype=dtype)
    ends = np.reshape(lengths or keys, (-1, 1, 1, 1))
    key = np.arange(keys)
    ahead = key - np.arange(queries)[:, None] - (ends - queries if lengths else 0)
    most_ahead = 0 if "is_causal" in attributes else attributes.get("right_window_size", keys)
    visible = (key < ends) & (ahead <= most_ahead) & (-ahead <= attributes.get("left_window_size", keys))
    expected = attend(q, k, v, visible, cap=attributes.get("softcap", 0)).astype(dtype)

    # The unused part of a cache may hold anything.
    inputs = {"q": q} | {name: np.where(key[:, None] < ends, x, dtype("nan")) for name, x in (("k", k), ("v", v))}
    inputs |= {"n": np.int64(lengths)} if lengths else {}
    names = ["q", "k", "v", "", "", "", "n"] if lengths else "q k v"
    model = make_model([node("Attention", names, "y", **attributes)], inputs, {"y": q}, opset=25)
    assert_close(build(model, device).run(inputs)["y"], expected, 3e-3 if dtype == np.float16 else 1e-5)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("queries", [2, 20])
def test_a_query_whose_keys_are_all_masked_gives_zeros(device, dtype, queries):
    q, k, v = random(3, 1, 2, queries, 8, dtype=dtype)
    inputs = {"q": q, "k": k, "v": v, "m": np.tile(np.arange(queries) > 0, (queries, 1))}
    model = make_model([node("Attention", "q k v m", "y", is_causal=1)], inputs, {"y": q}, opset=23)
    found = build(model, device).run(inputs)["y"]
    assert not found[:, :, 0].any()
    assert_close(found, attend(q, k, v, np.tril(inputs["m"])).astype(dtype), 3e-3)


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("size", [40, 64])
def test_scores_may_rise_and_fall_along_the_keys(device, size, masked):
    """A running softmax raises its peaks only when it must. Each head has scores of another course."""
    keys = 600
    along = np.arange(keys) / keys
    courses = [5 * along, 40 * along, -40 * along, 40 * along - 90, 5 * along - 30, 120 * (along > 0.9) - 60]
    q, k, v = (random(1, len(courses), count, size, dtype=np.float16) for count in (40, keys, keys))
    q[..., 0], k[..., 0] = np.sqrt(size), courses
    q[:, :, 1::2, 0] /= 8
    mask = np.float16(np.where(along < 0.5, [[-np.inf], [-6e4], [0], [0]] * 10, 0) if masked else 0)
    inputs = {"q": q, "k": k, "v": v} | ({"m": mask} if masked else {})
    model = make_model([node("Attention", list(inputs), "y")], inputs, {"y": q}, opset=23)
    expected = attend(q, k, v, mask=mask).astype(np.float16)
    assert_close(build(model, device, effort=0).run(inputs)["y"], expected, 3e-3)


def grouped(tokens, past, totals, fresh=None, dtype=np.float32, size=16):
    """The first seven arguments of a GroupQueryAttention of four heads in two groups."""
    batch, fresh = len(totals), tokens if fresh is None else fresh
    used = np.arange(past)[:, None] < np.reshape(totals, (-1, 1, 1, 1)) - fresh
    return [
        random(batch, tokens, 4 * size, dtype=dtype),
        *random(2, batch, fresh, 2 * size, dtype=dtype),
        *(random(2, batch, 2, past, size, dtype=dtype) * used if past else [None, None]),
        np.int32(totals) - 1,
        np.int32(max(totals)),
    ]


def tables(dtype=np.float32, pairs=8):
    angles = random(400, pairs)
    return [constant(np.cos(angles), dtype), constant(np.sin(angles), dtype)]


def check_grouped(device, arguments, outputs=3, **attributes):
    tolerance = 3e-3 if arguments[0].dtype == np.float16 else 1e-4
    attributes |= {"num_heads": 4, "kv_num_heads": 2, "outputs": outputs, "tolerance": tolerance}
    return check_node("GroupQueryAttention", device, *arguments, **attributes, **MICROSOFT)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize(("tokens", "past", "totals"), [(1, 320, [301, 7]), (3, 9, [12]), (21, 0, [21])])
def test_grouped_attention_with_a_cache(device, dtype, tokens, past, totals):
    arguments = [*grouped(tokens, past, totals, dtype=dtype), *tables(dtype), None, None, random(4, dtype=dtype)]
    check_grouped(device, arguments, do_rotary=1, local_window_size=280, softcap=5.0)


def test_grouped_attention_in_both_directions(device):
    check_grouped(device, grouped(5, 0, [5]), causal=0, smooth_softmax=1)


def test_grouped_attention_borrows_a_cache(device):
    check_grouped(device, [*grouped(1, 10, [10], fresh=0), *tables()], do_rotary=1)


@pytest.mark.parametrize(("tokens", "past"), [(4, 0), (2, 5)])
def test_grouped_attention_with_positions_and_a_bias(device, tokens, past):
    total = tokens + past
    extras = [*tables(), np.int64([[7, 3, 9, 1][:tokens]]), random(1, 4, tokens, total)]
    check_grouped(device, [*grouped(tokens, past, [total]), *extras], do_rotary=1)


@pytest.mark.parametrize("shown", [1, 2])
def test_grouped_attention_shows_its_scores(device, shown):
    check_grouped(device, grouped(3, 4, [7]), outputs=4, qk_output=shown)


@pytest.mark.parametrize(("tokens", "capacity", "total"), [(1, 4, 10), (1, 7, 12), (6, 5, 9), (2, 6, 3)])
def test_a_window_sized_cache_evicts(device, tokens, capacity, total):
    names = "q k v past_k past_v last total"
    inputs = dict(zip(names.split(), map(np.asarray, grouped(tokens, capacity, [total])), strict=True))
    attributes = {"num_heads": 4, "kv_num_heads": 2, "sliding_window_cache": 1, "local_window_size": 4}
    layer = node("GroupQueryAttention", names, "y new_k new_v", **attributes, **MICROSOFT)
    model = make_model([layer], inputs, "y new_k new_v")
    found, expected = build(model, device).run(inputs), reference(model, inputs)
    slack = capacity - 3
    kept = total - slack * -(-max(total - capacity, 0) // slack)
    assert_close(found["y"], expected["y"])
    for name in ("new_k", "new_v"):
        assert found[name].shape == expected[name].shape
        assert_close(found[name][:, :, :kept], expected[name][:, :, :kept])


def test_padded_chunks_and_normed_heads(device):
    q, k, v, past_k, past_v, last, total = grouped(3, 8, [8, 8])
    gains, taken = random(2, 16), np.int32([3, 1])
    inputs = {"q": q, "k": k, "v": v, "past_k": past_k, "past_v": past_v, "last": last - 3 + taken, "taken": taken}
    names = ["q", "k", "v", "past_k", "past_v", "last", "total", *[""] * 7, "q_gain", "k_gain", "taken"]
    layer = node("GroupQueryAttention", names, "y new_k new_v", num_heads=4, kv_num_heads=2, **MICROSOFT)
    model = make_model([layer], inputs, {"y": q}, {"total": total, "q_gain": gains[0], "k_gain": gains[1]})
    found = build(model, device).run(inputs)["y"].reshape(2, 3, 4, 16).swapaxes(1, 2)

    q, k, v = (x.reshape(2, 3, -1, 16).swapaxes(1, 2) for x in (q, k, v))
    q, k = (x / np.sqrt((x * x).mean(3, keepdims=True) + 1e-6) * gain for x, gain in zip((q, k), gains, strict=True))
    k, v = (np.concatenate([past[:, :, :5], x], 2) for past, x in ((past_k, k), (past_v, v)))
    expected = attend(q, k, v, np.tri(3, 8, 5, dtype=bool)).astype(np.float32)
    assert_close(found[0], expected[0])
    assert_close(found[1, :, :1], expected[1, :, :1])


def test_rotary_tables_may_be_wider_than_what_turns(device):
    x, positions, cosines, sines = random(1, 1, 3, 16), np.int64([[1, 2, 3]]), random(8, 8), random(8, 8)
    inputs = {"x": x, "positions": positions}
    layer = node("RotaryEmbedding", "x positions cos sin", "y", num_heads=1, rotary_embedding_dim=8, **MICROSOFT)
    found = build(make_model([layer], inputs, {"y": x}, {"cos": cosines, "sin": sines}), device).run(inputs)["y"]
    a, b, cos, sin = x[..., :4], x[..., 4:8], cosines[1:4, :4], sines[1:4, :4]
    assert_close(found, np.concatenate([a * cos - b * sin, b * cos + a * sin, x[..., 8:]], 3))


def test_multi_head_attention_takes_each_kind_of_list_as_a_mask(device):
    q, k, v = random(3, 2, 5, 16)
    layer = node("MultiHeadAttention", ["q", "k", "v", "", "mask"], "y", num_heads=2, **MICROSOFT)
    model = make_model([layer], {"q": q, "k": k, "v": v, "mask": (np.int32, ["n"])}, {"y": q})
    masks = [3, 5], [3, 5, 0, 3, 8, 0, 3, 8]
    check(model, device, *({"q": q, "k": k, "v": v, "mask": np.int32(mask)} for mask in masks))


def test_multi_head_attention_shows_its_scores(device):
    (q, k, v), (past_k, past_v), bias = random(3, 1, 3, 16), random(2, 1, 2, 4, 8), random(1, 2, 3, 7)
    inputs = {"q": q, "k": k, "v": v, "bias": bias, "past_k": past_k, "past_v": past_v}
    names = ["q", "k", "v", "", "", "bias", "past_k", "past_v"]
    layer = node("MultiHeadAttention", names, "y new_k new_v scores", num_heads=2, **MICROSOFT)
    check(make_model([layer], inputs, {"y": q, "scores": bias}), device, inputs)


def test_multi_head_attention_fills_a_shared_buffer(device):
    (q, k, v), (past_k, past_v) = random(3, 1, 2, 16), random(2, 1, 2, 9, 8)
    inputs = {"q": q, "k": k, "v": v, "past_k": past_k, "past_v": past_v, "filled": np.int32([4])}
    names = ["q", "k", "v", "", "", "", "past_k", "past_v", "filled"]
    layer = node("MultiHeadAttention", names, "y new_k new_v", num_heads=2, unidirectional=1, **MICROSOFT)
    found = build(make_model([layer], inputs, {"y": q, "new_k": past_k, "new_v": past_v}), device).run(inputs)
    q, past_k[:, :, 4:6], past_v[:, :, 4:6] = (x.reshape(1, 2, 2, 8).swapaxes(1, 2) for x in (q, k, v))
    y = attend(q, past_k, past_v, np.tri(2, 9, 4, dtype=bool)).astype(np.float32).swapaxes(1, 2).reshape(1, 2, 16)
    assert_close(found, {"y": y, "new_k": past_k, "new_v": past_v})
