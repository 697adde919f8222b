"""Each rewrite and each rule of fusion and layout: the result is right, and takes the stages that it should."""

import itertools
import logging
import re

import numpy as np
import pytest

import stoker
from support import assert_close, build, check, parse, random, reference


def ints(*values):
    return np.array(values, np.int64)


def f32(value):
    return np.array(value, np.float32)


def weights(*shape):
    return random(*shape) * f32(0.2)


def feed(model):
    """Normal inputs, with 3 for each dynamic size."""
    return {
        port.name: random(*(size.dim_value or 3 for size in port.type.tensor_type.shape.dim))
        for port in model.graph.input
    }


@pytest.fixture
def stages(device, monkeypatch, caplog):
    """Checks a model, and returns the text of each of its stages."""

    def run(model, inputs=None, **options):
        monkeypatch.setenv("STOKER_DUMP", "stages")
        caplog.clear()
        with caplog.at_level(logging.INFO, "stoker"):
            check(model, device, inputs or feed(model), **options)
        return re.findall(r"^\w+(?:\n  (?:operand|epilogue).*)+", "\n".join(caplog.messages), re.MULTILINE)

    return run


def ops(found):
    return " ".join(stage.partition("\n")[0] for stage in found)


def calls(stage):
    """The functions that a stage applies, in order."""
    terms = (word.partition("=")[2] for word in stage.split())
    return " ".join(term.partition("(")[0] for term in terms if "(" in term and ":" not in term)


# ---- Simplifying ----


def test_identities_and_repeats_vanish(stages):
    model = parse(
        """(float[N,8] x) => (float[N,8] y) {
        a = Mul(one, x)  b = Add(a, zero)  c = Neg(b)  d = Neg(c)  e = Tanh(d)  f = Tanh(x)  y = Mul(e, f) }""",
        one=f32(1),
        zero=f32(0),
    )
    assert [calls(stage) for stage in stages(model)] == ["tanh mul"]


def test_division_becomes_multiplication_unless_it_leads_to_a_whole_number(stages):
    model = parse("(float[N] x) => (float[N] y) { y = Div(x, c) }", c=f32(41))
    assert calls(*stages(model)) == "mul"
    model = parse("(float[N] x) => (float[N] y) { q = Div(x, c)  y = Floor(q) }", c=f32(41))
    assert calls(*stages(model, {"x": np.arange(64, dtype=np.float32) * 41})) == "div floor"


def test_batch_norm_and_padding_fold_into_a_convolution(stages):
    model = parse(
        """(float[N,8,6,6] x) => (float[N,8,6,6] y) {
        p = Pad(x, pads)  c = Conv(p, w, b)  n = BatchNormalization(c, gain, shift, mean, variance)
        s = Sub(n, k)  d = Div(s, k)  y = Relu(d) }""",
        pads=ints(0, 0, 2, 1, 0, 0, 0, 1),
        w=weights(8, 8, 3, 3),
        variance=np.abs(random(8)) + 1,
        k=np.abs(random(8, 1, 1)) + 1,
        **{name: random(8) for name in ("b", "gain", "shift", "mean")},
    )
    found = stages(model)
    assert ops(found).removeprefix("map ") == "conv"
    assert calls(found[-1]) == "add max"


def test_tensorflow_s_transposes_cancel(stages):
    model = parse(
        """(float[N,6,6,8] x) => (float[N,6,6,8] y) {
        a = Transpose<perm=[0,3,1,2]>(x)  b = Conv(a, w)  c = Transpose<perm=[0,2,3,1]>(b)
        d = Mul(c, gain)  e = Add(d, shift)  f = Relu(e)  p = Pad(f, pads)
        g = Transpose<perm=[0,3,1,2]>(p)  h = Conv(g, v)  i = Transpose<perm=[0,2,3,1]>(h)  y = Add(i, f) }""",
        w=weights(8, 8, 1, 1),
        v=weights(8, 8, 3, 3),
        gain=random(8),
        shift=random(8),
        pads=ints(0, 1, 1, 0, 0, 1, 1, 0),
    )
    found = stages(model)
    assert ops(found) == "conv conv"
    assert [calls(stage) for stage in found] == ["add max", "add"]


def test_one_dimensional_windows_run_as_images(stages):
    model = parse(
        """(float[N,2,9] x) => (float[N,8,3] y) {
        c = Conv(x, w)  r = Relu(c)  y = MaxPool<kernel_shape=[2], strides=[2]>(r) }""",
        w=weights(8, 2, 3),
    )
    found = stages(model)
    assert ops(found) == "conv pool"
    assert "epilogue[N,8,1,7]" in found[0]


def test_shared_weights_make_one_tall_product(stages):
    model = parse(
        "(float[N,5,8] x) => (float[N,5,8] y) { m = MatMul(x, w)  a = Add(b, m)  y = Add(a, x) }",
        w=weights(8, 8),
        b=random(8),
    )
    (stage,) = stages(model)
    assert "epilogue[5*N,8]" in stage


# ---- Recognising ----

NUMBERS = {"one": 1, "two": 2, "three": 3, "half": 0.5, "root2": 2**0.5, "inverse": 0.5**0.5, "cubic": 0.044715}
NUMBERS |= {"slope": 0.7978845608, "epsilon": 1e-3, "off": 1.3, "minus_half": -0.5}
MEAN = "m = ReduceMean(x, last)  d = Sub(x, m)  q = Pow(d, two)  v = ReduceMean(q, last)  e = Add(v, epsilon)"


def spelled(body):
    constants = {name: f32(number) for name, number in NUMBERS.items()} | {"last": ints(-1)}
    constants |= {"gain": random(8), "shift": random(8)}
    used = {name: value for name, value in constants.items() if f"{name})" in body or f"({name}" in body}
    return parse(f"(float[N,5,8] x) => (float[N,5,8] y) {{ {body} }}", **used)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("s = Sigmoid(x)  y = Mul(s, x)", "silu"),
        ("u = Div(x, root2)  e = Erf(u)  g = Add(e, one)  p = Mul(x, g)  y = Mul(p, half)", "gelu"),
        ("u = Div(x, root2)  e = Erf(u)  g = Add(e, one)  h = Mul(half, g)  y = Mul(x, h)", "gelu"),
        ("h = Mul(x, half)  n = Neg(x)  u = Mul(n, inverse)  e = Erf(u)  g = Sub(one, e)  y = Mul(h, g)", "gelu"),
        (
            "c = Pow(x, three)  k = Mul(cubic, c)  s = Add(x, k)  u = Mul(slope, s)  t = Tanh(u)  g = Add(one, t)"
            "  h = Mul(half, x)  y = Mul(h, g)",
            "gelu_tanh",
        ),
        (
            "a = Mul(x, slope)  k = Mul(x, cubic)  q = Mul(k, x)  s = Add(one, q)  u = Mul(a, s)  t = Tanh(u)"
            "  g = Add(one, t)  h = Mul(half, x)  y = Mul(h, g)",
            "gelu_tanh",
        ),
        ("u = Mul(x, off)  e = Erf(u)  g = Add(e, one)  y = Mul(x, g)", "mul erf add mul"),
    ],
)
def test_activations(stages, body, expected):
    assert calls(*stages(spelled(body))) == expected


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (f"{MEAN}  s = Sqrt(e)  n = Div(d, s)  g = Mul(n, gain)  y = Add(g, shift)", "norm"),
        (f"{MEAN}  r = Pow(e, minus_half)  y = Mul(r, d)", "norm"),
        (
            f"{MEAN}  s = Sqrt(e)  r = Reciprocal(s)  k = Mul(r, gain)  a = Mul(x, k)  b = Mul(m, k)"
            "  c = Sub(shift, b)  y = Add(a, c)",
            "norm",
        ),
        (
            "q = Mul(x, x)  v = ReduceMean(q, last)  e = Add(v, epsilon)  s = Sqrt(e)  r = Div(one, s)  y = Mul(x, r)",
            "norm",
        ),
        ("m = ReduceMax(x, last)  d = Sub(x, m)  e = Exp(d)  s = ReduceSum(e, last)  y = Div(e, s)", "softmax"),
        ("q = Mul(x, x)  v = ReduceSum(q, last)  s = Sqrt(v)  y = Div(x, s)", "reduce map"),
    ],
)
def test_norms_and_softmax(stages, body, expected):
    assert ops(stages(spelled(body))) == expected


SCALINGS = {
    "scores": "kt = Transpose<perm=[0,2,3,1]>(kh)  p = MatMul(qt, kt)  s = Div(p, scale)",
    "both": "kt = Transpose<perm=[0,2,3,1]>(kh)  qs = Mul(qt, scale)  ks = Mul(kt, scale)  s = MatMul(qs, ks)",
    "merged heads": """k1 = Transpose<perm=[0,2,1,3]>(kh)  k2 = Reshape(k1, merge)  k3 = Transpose<perm=[0,2,1]>(k2)
        kt = Reshape(k3, split)  ks = Mul(kt, scale)  s = MatMul(qt, ks)""",
}
MASKINGS = {
    "none": "w = Softmax(s)",
    "added": "t = Add(s, mask)  w = Softmax(t)",
    "where": "hide = Less(mask, zero)  t = Where(hide, lowest, s)  w = Softmax(t)",
    "guarded": """hide = Less(mask, zero)  bias = Where(hide, never, zero)  t = Add(s, bias)  u = Softmax(t)
        bad = IsNaN(u)  w = Where(bad, zero, u)""",
}


@pytest.mark.parametrize(("scaling", "masking"), list(itertools.product(SCALINGS, MASKINGS)))
def test_attention_is_three_stages(stages, scaling, masking):
    projections = " ".join(
        f"{n}0 = MatMul(x, w{n})  {n}b = Add({n}0, b{n})  {n}h = Reshape({n}b, heads)" for n in "qkv"
    )
    model = parse(
        f"""(float[N,5,16] x, float[N,1,1,5] mask) => (float[N,5,16] y) {{ {projections}
        qt = Transpose<perm=[0,2,1,3]>(qh)  vt = Transpose<perm=[0,2,1,3]>(vh)  {SCALINGS[scaling]}  {MASKINGS[masking]}
        o = MatMul(w, vt)  ot = Transpose<perm=[0,2,1,3]>(o)  flat = Reshape(ot, back)  y = MatMul(flat, wo) }}""",
        **{f"w{n}": weights(16, 16) for n in "qkvo"},
        **{f"b{n}": random(16) for n in "qkv"},
        heads=ints(0, 0, 2, 8),
        back=ints(0, 0, 16),
        merge=ints(-1, 5, 8),
        split=ints(-1, 2, 8, 5),
        scale=f32(0.7),
        zero=f32(0),
        lowest=np.finfo(np.float32).min,
        never=f32(-np.inf),
    )
    inputs = feed(model)
    inputs["mask"][0] = -1  # the first image sees no key at all
    found = [stage for stage in stages(model, inputs) if "epilogue[N,1,1,5]" not in stage]
    assert ops(found) == "matmul attention matmul"


def test_sibling_convolutions_merge_unless_they_have_epilogues_of_their_own(stages):
    def model(second):
        return parse(
            f"""(float[N,2,6,6] x) => (float[N,8,4,4] y, float[N,8,4,4] z) {{
            a = Conv(x, w, bias)  b = Conv(x, v)  c = Relu(a)  d = {second}  y = Conv(c, k)  z = Conv(d, l) }}""",
            **{name: weights(8, 2, 1, 1) for name in "wv"},
            **{name: weights(8, 8, 3, 3) for name in "kl"},
            bias=random(8),
        )

    assert ops(stages(model("Relu(b)"))) == "conv conv conv"
    assert ops(stages(model("Tanh(b)"))) == "conv conv conv conv"


# ---- Fusion and layout ----


def test_concats_slices_and_upsampling_need_no_copy(stages):
    model = parse(
        """(float[N,2,4,4] x) => (float[N,8,4,4] y) {
        a = Conv(x, wa)  half = Slice(a, start, end, channels)  b = Conv(half, wb)  c = Conv(b, wc)
        inner = Concat<axis=1>(c, b)  d = Conv(inner, wd)  outer = Concat<axis=1>(a, d)
        p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(outer)  e = Conv(p, we)
        up = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(e, , scales)
        last = Concat<axis=1>(up, d)  y = Conv(last, wy) }""",
        **{
            f"w{n}": weights(k, c, 1, 1)
            for n, k, c in zip("abcdey", [16, 8, 8, 8, 8, 8], [2, 8, 8, 16, 24, 16], strict=True)
        },
        start=ints(8),
        end=ints(16),
        channels=ints(1),
        scales=f32([1, 1, 2, 2]),
    )
    found = stages(model)
    assert ops(found) == "conv pool conv conv conv pool conv map conv"  # each part is pooled as soon as it is made
    assert [stage.count("->") for stage in found] == [1] * 9


def test_halves_that_are_joined_again_are_written_in_place(stages):
    model = parse(
        """(float[N,2,4,4] x) => (float[N,8,4,4] y) {
        a = Conv(x, wa)  left, right = Split<axis=1, num_outputs=2>(a)  b = Conv(right, wb)
        all = Concat<axis=1>(left, right, b)  y = Conv(all, wy) }""",
        wa=weights(16, 2, 1, 1),
        wb=weights(8, 8, 1, 1),
        wy=weights(8, 24, 1, 1),
    )
    assert ops(stages(model)) == "conv conv conv"


def test_a_densely_connected_block_grows_in_place(stages):
    layers = " ".join(
        f"f{i} = Conv(c{i - 1}, w{i})  c{i} = Concat<axis=1>(c0, {', '.join(f'f{k}' for k in range(1, i + 1))})"
        for i in range(1, 8)
    )
    model = parse(
        f"(float[N,2,3,3] x) => (float[N,8,3,3] y) {{ c0 = Conv(x, w0)  {layers}  y = Conv(c7, w8) }}",
        **{f"w{i}": weights(8, 8 * i or 2, 1, 1) for i in range(9)},
    )
    assert [stage.count("->") for stage in stages(model)] == [1] * 9


def test_patches_land_beside_the_class_token_and_only_its_row_goes_on(stages):
    model = parse(
        """(float[N,3,8,8] x) => (float[N,8] y) {
        c = Conv<strides=[4,4]>(x, w)  f = Reshape(c, flat)  t = Transpose<perm=[0,2,1]>(f)
        n = Shape<end=1>(x)  size = Concat<axis=0>(n, ones)  first = Expand(token, size)
        all = Concat<axis=1>(first, t)  h = Add(all, positions)
        k = Transpose<perm=[0,2,1]>(h)  s = MatMul(h, k)  p = Softmax(s)  a = MatMul(p, h)  r = Add(a, h)
        l = LayerNormalization(r, gain)  m = MatMul(l, v)  z = Add(m, r)  y = Gather<axis=1>(z, zero) }""",
        w=weights(8, 3, 4, 4),
        v=weights(8, 8),
        token=random(1, 1, 8),
        positions=random(1, 5, 8),
        gain=random(8),
        flat=ints(0, 8, -1),
        ones=ints(1, 1),
        zero=np.int64(0),
    )
    found = stages(model)
    assert ops(found) == "conv map attention norm matmul"
    assert "epilogue[N,1,8]" in found[1]
    assert "epilogue[N,1,1,8]" in found[2]


def test_a_crop_leaves_a_convolution_its_epilogue(stages):
    model = parse(
        """(float[N,2,5,5] x) => (float[N,8,3,5] y) {
        c = Conv(x, w)  r = Relu(c)  s = Slice(r, start, end, rows)  y = Conv(s, v) }""",
        w=weights(8, 2, 1, 1),
        v=weights(8, 8, 1, 1),
        start=ints(1),
        end=ints(4),
        rows=ints(2),
    )
    assert [calls(stage) for stage in stages(model)] == ["max", ""]


def test_flatten_permutes_the_weights(stages):
    model = parse(
        """(float[N,2,5,5] x) => (float[N,4] y) {
        c = Conv(x, w)  r = Relu(c)  f = Flatten(r)  y = Gemm<transB=1>(f, v) }""",
        w=weights(8, 2, 3, 3),
        v=weights(4, 72),
    )
    found = stages(model)
    assert ops(found) == "conv matmul"
    assert "[72,1,24,8]" in found[0]


def test_a_shortcut_comes_before_the_last_layer_which_takes_the_sum(stages):
    model = parse(
        """(float[N,2,5,5] x) => (float[N,16,5,5] y) {
        a = Conv(x, w)  b = Relu(a)  c = Conv<pads=[1,1,1,1]>(b, v)  s = Conv(x, u)  t = Add(c, s)  y = Relu(t) }""",
        w=weights(8, 2, 1, 1),
        v=weights(16, 8, 3, 3),
        u=weights(16, 2, 1, 1),
    )
    assert [calls(stage) for stage in stages(model)] == ["max", "", "add max"]


def test_a_pointwise_shortcut_joins_the_last_convolution(stages):
    model = parse(
        """(float[N,2,5,5] x) => (float[N,16,5,5] y) {
        stem = Conv(x, k)  h = Relu(stem)  a = Conv<pads=[1,1,1,1]>(h, w)  b = Relu(a)
        c = Conv(b, v, one)  s = Conv(h, u, other)  t = Add(c, s)  y = Relu(t) }""",
        k=weights(8, 2, 1, 1),
        w=weights(24, 8, 3, 3),
        v=weights(16, 24, 1, 1),
        u=weights(16, 8, 1, 1),
        one=random(16),
        other=random(16),
    )
    found = stages(model)
    assert [calls(stage) for stage in found] == ["max", "max", "add max"]
    assert [stage.count("->") for stage in found] == [1, 1, 1]


def test_embeddings_are_gathered_inside_the_norm(stages):
    model = parse(
        """(int64[N,5] ids) => (float[N,5,8] y) {
        e = Gather(table, ids)  s = Add(e, positions)  y = LayerNormalization(s, gain) }""",
        table=random(11, 8),
        positions=random(5, 8),
        gain=random(8),
    )
    assert ops(stages(model, {"ids": random(3, 5, dtype=np.int64)})) == "norm"


def test_inputs_are_pooled_where_they_are(stages):
    model = parse(
        """(float[N,8,4,4] a, float[N,8,4,4] b) => (float[N,16,2,2] y) {
        c = Concat<axis=1>(a, b)  y = MaxPool<kernel_shape=[2,2], strides=[2,2]>(c) }"""
    )
    assert ops(stages(model)).count("pool") == 2


def test_a_scatter_updates_its_producer_s_store(stages):
    model = parse(
        """(float[N,8] x, float[N,8] u) => (float[N,8] y, float[N,8] kept) {
        kept = MatMul(x, w)  size = Shape(x)  at = Expand(order, size)
        y = ScatterElements<axis=1, reduction="add">(kept, at, u) }""",
        w=weights(8, 8),
        order=ints(7, 6, 5, 4, 3, 2, 1, 0),
    )
    assert ops(stages(model)) == "matmul scatter"


def test_sizes_that_are_only_equal_at_run_time(stages):
    model = parse(
        """(float[A,8] a, float[B,8] b) => (float[A,16] y) {
        p = MatMul(a, w)  q = MatMul(b, w)  r = Relu(q)  y = Concat<axis=1>(p, r) }""",
        w=weights(8, 8),
    )
    assert ops(stages(model)) == "matmul matmul"


def test_long_chains_are_cut_into_stages(device):
    steps = ["Tanh({})", "Transpose<perm=[1,0]>({})", "Reshape({}, wide)", "Neg({})", "Reshape({}, square)"] * 400
    body = " ".join(f"v{i + 1} = {step.format(f'v{i}')}" for i, step in enumerate(steps))
    model = parse(f"(float[4,4] v0) => (float[4,4] v{len(steps)}) {{ {body} }}", wide=ints(2, 8), square=ints(4, 4))
    check(model, device, feed(model))


# ---- Switching passes off ----


def test_a_pass_can_be_switched_off(stages):
    model = spelled("s = Sigmoid(x)  y = Mul(s, x)")
    assert calls(*stages(model, disabled_passes="recognise")) == "sigmoid mul"
    assert ops(stages(model, disabled_passes="recognise,fuse")) == "map map"


def test_an_unknown_pass_is_refused(device):
    with pytest.raises(stoker.Error, match="no pass called 'fusion'"):
        build(spelled("y = Relu(x)"), device, disabled_passes="layout,fusion")


def test_a_pattern_that_matches_no_node_is_refused(device):
    model = spelled("y = Relu(x)")
    model.graph.node[0].name = "head/relu"
    with pytest.raises(stoker.Error, match="pinned for 'tail"):
        build(model, device, node_precisions={"tail*": "fp32"})
    inputs = feed(model)
    assert_close(build(model, device, node_precisions={"h*/*u": "fp32"}).run(inputs), reference(model, inputs))


def test_the_workspace_is_packed_tight_where_the_largest_first_would_leave_gaps():
    widths = [8, 256, 128, 192, 256, 8]
    layers = "  ".join(f"t{i + 1} = MatMul(t{i}, w{i})" for i in range(5))
    matrices = {f"w{i}": weights(widths[i], widths[i + 1]) for i in range(5)}
    engine = build(parse(f"(float[4,8] t0) => (float[4,8] t5) {{ {layers} }}", **matrices), "cpu")
    [schedule] = engine.inspect()["plans"][0]["schedules"]
    assert schedule["workspace_bytes"] == schedule["live_peak_bytes"] == (192 + 256) * 4 * 4
