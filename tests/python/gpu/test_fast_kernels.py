"""Layers that the fast GPU kernels take. Tuning checks every candidate against the general kernel and warns of a wrong
one, which fails the test; the winner is then compared with ONNX Runtime."""

import os

import numpy as np
import pytest

from nets import PRODUCT, TOLERANCE, Net, build_preferring, product_kernel
from selection import smoke
from support import assert_close, build, check, kernel_names, parse, random, reference


@pytest.mark.parametrize(
    ("batch", "side", "channels", "filters", "size", "stride", "precision"),
    [
        (1, 7, 256, 64, 3, 1, "fp16"),
        smoke("sm_90", 2, 19, 64, 64, 3, 1, "fp16"),
        (2, 19, 32, 40, 3, 1, "bf16"),
        (2, 15, 24, 72, 3, 2, "fp16"),
        (3, 17, 72, 255, 1, 1, "fp16"),
        (2, 12, 64, 128, 1, 2, "fp16"),
        (2, 11, 40, 48, 3, 1, "tf32"),
    ],
)
def test_convolution(device, batch, side, channels, filters, size, stride, precision):
    net = Net(batch, channels, side, side + 1)
    net.add("Relu", net.conv("x", channels, filters, size, stride))
    net.check(device, precision, PRODUCT)


@pytest.mark.parametrize("dynamic", [(), (0,), (0, 2, 3)])
def test_residual_block(device, dynamic):
    net = Net(2, 32, 13, 14)
    x = net.add("Relu", net.conv("x", 32, 64, 3, 2))
    y = net.conv(net.add("Relu", net.conv(x, 64, 16)), 16, 64, 3, dilation=2)
    net.conv(net.add("Relu", net.add("Add", x, y)), 64, 8)
    net.check(device, "fp16", PRODUCT, dynamic)


@pytest.mark.parametrize(
    ("rows", "depth", "columns", "precision"),
    [smoke("sm_90", 1, 520, 100, "fp16"), (650, 512, 256, "fp16"), (70, 100, 36, "tf32")],
)
def test_dense_layer(device, rows, depth, columns, precision):
    net = Net(rows, depth)
    net.add("Gelu", net.dense("x", depth, columns))
    net.check(device, precision, PRODUCT)


@pytest.mark.parametrize(("rows", "columns", "shared"), [(600, 128, False), (70, 96, True)])
def test_dense_layer_with_norm(device, rows, columns, shared):
    net = Net(2, rows // 2, columns)
    x = net.add("Add", net.dense("x", columns, columns), "x")
    normed = net.add("LayerNormalization", x, random(columns), random(columns))
    if shared:
        net.add("Add", net.dense(normed, columns, columns), x)
    net.check(device, "fp16", PRODUCT, tried_on_hopper="with norm")


def test_a_norm_of_many_rows_takes_them_in_rounds(device):
    if device != "cuda":
        pytest.skip("needs a GPU or the simulator")
    net = Net(75 if "STOKER_SIMULATOR" in os.environ else 4999, 760)
    net.add("LayerNormalization", "x", random(760), random(760))
    model, inputs = net.model(dynamic=(0,)), {"x": random(*net.shape)}
    engine = build_preferring("rounds", model, device, precision="fp16", shapes={"x": net.shape})
    assert_close(engine.run(inputs), reference(model, inputs), TOLERANCE["fp16"])


@pytest.mark.parametrize(("channels", "filters", "groups", "stride"), [(72, 72, 18, 1), (96, 192, 4, 2)])
def test_grouped_convolution(device, channels, filters, groups, stride):
    net = Net(2, channels, 11, 13)
    net.add("Relu", net.conv("x", channels, filters, 3, stride, groups))
    net.check(device, "fp16", PRODUCT)


def test_patch_embedding(device):
    net = Net(2, 3, 48, 64)
    net.conv("x", 3, 40, 16, 16, pad=0)
    net.check(device, "fp16", PRODUCT)


@pytest.mark.parametrize(
    ("channels", "filters", "size", "stride", "pool", "precision", "dynamic"),
    [
        smoke("sm_90", 3, 64, 7, 2, (3, 2, 1), "fp16", ()),
        (3, 72, 3, 2, None, "fp16", (0, 2)),
        (1, 8, 5, 1, (2, 2, 0), "bf16", ()),
        (8, 16, 5, 1, (3, 3, 0), "fp16", (0,)),
        (3, 32, 3, 1, (3, 2, 1), "tf32", ()),
    ],
)
def test_stem(device, channels, filters, size, stride, pool, precision, dynamic):
    net = Net(2, channels, 29, 34)
    x = net.add("Relu", net.conv("x", channels, filters, size, stride))
    if pool:
        net.add("MaxPool", x, kernel_shape=[pool[0]] * 2, strides=[pool[1]] * 2, pads=[pool[2]] * 4)
    net.check(device, precision, ["stem"], dynamic)


@pytest.mark.parametrize(
    ("shape", "filters", "size", "pool", "precision", "dynamic"),
    [
        ((3, 3, 190, 240), 64, 7, (3, 1), "fp16", ()),
        ((5, 1, 123, 37), 24, 3, (2, 0), "bf16", (0, 2, 3)),
        smoke("sm_90", (4, 4, 150, 21), 40, 8, (3, 0), "fp16", (0,)),
    ],
)
def test_pooled_stem_on_many_lines(device, shape, filters, size, pool, precision, dynamic):
    net = Net(*shape)
    x = net.add("LeakyRelu", net.conv("x", shape[1], filters, size, 2))
    net.add("MaxPool", x, kernel_shape=[pool[0]] * 2, strides=[2, 2], pads=[pool[1]] * 4)
    net.check(device, precision, ["stem and pool"], dynamic)


@pytest.mark.parametrize(
    ("channels", "hidden", "size", "stride", "precision", "dynamic"),
    [(96, 4, 3, 2, "fp16", ()), smoke("sm_90", 136, 22, 5, 1, "fp16", (0,)), (20, 60, 3, 1, "fp32", ())],
)
def test_squeeze_excite_block(device, channels, hidden, size, stride, precision, dynamic):
    net = Net(2, 24, 13, 10)
    x = net.silu(net.conv(net.silu(net.conv("x", 24, channels)), channels, channels, size, stride, channels))
    squeezed = net.silu(net.conv(net.add("GlobalAveragePool", x), channels, hidden))
    net.conv(net.add("Mul", x, net.add("Sigmoid", net.conv(squeezed, hidden, channels))), channels, 24)
    net.check(device, precision, ["squeeze-excite"], dynamic)


@pytest.mark.parametrize(
    ("shape", "channels", "size", "stride", "excited", "precision", "dynamic"),
    [
        ((2, 16, 37, 41), 96, 3, 2, True, "fp16", ()),
        ((3, 40, 19, 18), 72, 5, 1, False, "bf16", (0, 2, 3)),
        smoke("sm_90", (1, 88, 7, 7), 48, 5, 2, True, "fp16", (0,)),
    ],
)
def test_inverted_residual(device, shape, channels, size, stride, excited, precision, dynamic):
    net, narrow = Net(*shape), shape[1]
    x = net.silu(net.conv(net.conv("x", narrow, narrow), narrow, channels))
    x = net.silu(net.conv(x, channels, channels, size, stride, channels))
    if excited:
        squeezed = net.silu(net.conv(net.add("GlobalAveragePool", x), channels, 6))
        x = net.add("Mul", x, net.add("Sigmoid", net.conv(squeezed, 6, channels)))
    net.conv(x, channels, narrow)
    net.check(device, precision, ["expanded depthwise"], dynamic)


def attention_block(batch, tokens, heads, head_size, masked):
    width = heads * head_size
    net = Net(batch, tokens, width)
    x = net.add("LayerNormalization", "x", random(width), random(width))
    split = np.array([0, 0, heads, head_size])
    q, k, v = (
        net.add("Transpose", net.add("Reshape", net.dense(x, width, width), split), perm=order)
        for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
    )
    scores = net.add("Mul", net.add("MatMul", q, k), np.float32(0.3 * head_size**-0.5))
    if masked:
        net.feeds["mask"] = np.where(random(batch, 1, 1, tokens) > 0.5, np.finfo(np.float32).min, np.float32(0))
        scores = net.add("Add", scores, "mask")
    mixed = net.add("Transpose", net.add("MatMul", net.add("Softmax", scores), v), perm=[0, 2, 1, 3])
    net.dense(net.add("Reshape", mixed, np.array([0, 0, width])), width, width)
    return net


@pytest.mark.parametrize(
    ("tokens", "heads", "head_size", "masked", "precision", "dynamic"),
    [
        (128, 1, 64, True, "fp16", ()),
        (197, 1, 64, False, "fp16", ()),
        smoke("sm_90", 37, 2, 40, True, "bf16", ()),
        (290, 1, 16, False, "fp16", (1,)),
        (300, 2, 80, False, "fp16", ()),
        (70, 2, 32, True, "tf32", ()),
        (101, 2, 72, True, "fp32", ()),
    ],
)
def test_attention_block(device, tokens, heads, head_size, masked, precision, dynamic):
    net = attention_block(2, tokens, heads, head_size, masked)
    net.check(
        device, precision, ["general attention" if precision == "fp32" else "attention, ", "with attention"], dynamic
    )


@pytest.mark.parametrize(
    ("batch", "tokens", "heads", "head_size", "masked", "precision", "dynamic"),
    [
        (3, 128, 2, 64, True, "fp16", ()),
        (5, 50, 3, 32, False, "bf16", (0,)),
        (1, 100, 1, 64, False, "fp16", ()),
        (3, 150, 2, 32, False, "fp16", ()),
    ],
)
def test_attention_in_its_projections_kernel(device, batch, tokens, heads, head_size, masked, precision, dynamic):
    net = attention_block(batch, tokens, heads, head_size, masked)
    net.check(device, precision, ["attention"], dynamic, tried_on_hopper="with attention")


@pytest.mark.parametrize(
    ("channels", "size", "middle", "filters", "precision", "dynamic"),
    [(64, 3, 64, 64, "fp16", (0,)), (40, 1, 200, 40, "bf16", ()), (160, 1, 16, 160, "fp16", (0, 2))],
)
def test_two_convolutions_in_one_kernel(device, channels, size, middle, filters, precision, dynamic):
    net = Net(2, 24, 15, 14)
    x = net.conv("x", 24, channels)
    y = net.add("Relu", net.conv(x, channels, middle, size))
    z = net.add("Add", net.conv(y, middle, filters), x)
    net.add("Add", net.conv(z, filters, middle, 3), y if size == 1 else x)
    net.check(device, precision, PRODUCT, dynamic, tried_on_hopper="with conv")


@pytest.mark.parametrize(
    ("side", "channels", "ceil_mode", "precision", "dynamic"), [(13, 64, 1, "fp16", ()), (19, 40, 0, "bf16", (0, 2))]
)
def test_max_pool_in_the_kernels_before_it(device, side, channels, ceil_mode, precision, dynamic):
    net = Net(2, 24, side, side + 2)
    x = net.add("LeakyRelu", net.conv(net.conv("x", 24, 24), 24, channels, 3))
    both = net.add("Concat", x, net.conv(x, channels, channels), axis=1)
    net.conv(net.add("MaxPool", both, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=ceil_mode), 2 * channels, 8)
    net.check(device, precision, PRODUCT, dynamic, tried_on_hopper="with pool")


def widening_pair(batch):
    net = Net(batch, 16, 24, 24)
    net.conv(net.add("Relu", net.conv(net.conv("x", 16, 16, 3), 16, 96)), 96, 24)
    return net


def pooled_layer(batch):
    net = Net(batch, 24, 24, 23)
    net.add("MaxPool", net.conv("x", 24, 40, 3), kernel_shape=[2, 2], strides=[2, 2])
    return net


def pooled_stem(batch):
    net = Net(batch, 3, 14, 18)
    net.add("MaxPool", net.conv("x", 3, 16, 3, 2), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    return net


def short_sequences(batch):
    return attention_block(batch, 60, 2, 32, True)


def filling_batch(device):
    return 2 if "STOKER_SIMULATOR" in os.environ or device == "cpu" else 66


@pytest.mark.parametrize(
    ("sequel", "make", "dynamic"),
    [
        ("conv", widening_pair, ()),
        ("pool", pooled_layer, (0, 2)),
        ("attention", short_sequences, ()),
    ],
)
@pytest.mark.smoke("sm_90")
def test_sequels_that_are_sure_gains_need_no_tuning(device, sequel, make, dynamic):
    plan = make(filling_batch(device)).check(device, "fp16", PRODUCT, dynamic, effort=0)
    names = [kernel["name"] for kernel in plan["schedules"][0]["kernels"]]
    if device == "cuda" and product_kernel(plan) == "wgmma":
        assert any(f"with {sequel}" in name for name in names), names


@pytest.mark.parametrize("make", [widening_pair, pooled_layer, pooled_stem, short_sequences])
def test_nan_keeps_to_its_row_of_the_batch(device, make):
    """Tiles straddle images and sequences, and what is multiplied by 0 there must not be NaN."""
    net = make(filling_batch(device))
    engine, x = build(net.model(), device, precision="fp16"), random(*net.shape)
    (clean,) = engine.run({"x": x, **net.feeds}).values()
    for parity in 0, 1:
        spoilt = x.copy()
        spoilt[parity::2] = np.nan
        (found,) = engine.run({"x": spoilt, **net.feeds}).values()
        np.testing.assert_array_equal(found[1 - parity :: 2], clean[1 - parity :: 2])


def test_a_second_product_takes_bytes_that_a_plain_cast_made(device):
    rows = 550 * filling_batch(device)
    model = parse(
        f"""(float[{rows},32] x) => (int32[{rows},32] y) {{
            h = MatMul(x, u)  a = Abs(h)  codes = Cast<to = 2>(a)  y = MatMulInteger(codes, v) }}""",
        u=random(32, 64, dtype=np.int8, low=-1, high=2).astype(np.float32),
        v=random(64, 32, dtype=np.int8),
    )
    check(model, device, {"x": random(rows, 32, dtype=np.int8, low=-2, high=3).astype(np.float32)}, precision="fp16")


@pytest.mark.parametrize(("group", "pad", "stride"), [(24, 1, 1), (1, 2, 1), (1, 2, 2)])
def test_convolution_of_an_empty_image(device, group, pad, stride):
    """Any result is all bias, whatever an earlier run has left in memory."""
    bias = random(24)
    model = parse(
        f"""(float[2,24,H,W] x) => (float[2,24,?,?] y) {{
            y = Conv<group = {group}, pads = {[pad] * 4}, strides = {[stride] * 2}>(x, w, b) }}""",
        w=random(24, 24 // group, 3, 3),
        b=bias,
    )
    engine = check(model, device, {"x": random(2, 24, 5, 5)}, tolerance=TOLERANCE["fp16"], precision="fp16")
    for sides in (5, 0), (0, 5):
        shape = (2, 24, *((side + 2 * pad - 3) // stride + 1 for side in sides))
        assert_close(engine.run({"x": random(2, 24, *sides)})["y"], np.broadcast_to(bias[:, None, None], shape))


def test_shared_weights_are_packed_for_each_number_of_groups(device):
    model = parse(
        """(float[1,32,6,6] a, float[1,64,6,6] b) => (float[1,32,4,4] y, float[1,32,4,4] z) {
            y = Conv<group = 4>(a, w)  z = Conv<group = 8>(b, w) }""",
        w=random(32, 8, 3, 3),
    )
    inputs = {"a": random(1, 32, 6, 6), "b": random(1, 64, 6, 6)}
    check(model, device, inputs, tolerance=TOLERANCE["fp16"], precision="fp16")


@pytest.mark.parametrize(("width", "precision", "dynamic"), [(40, "fp16", (0,)), (96, "bf16", ())])
def test_a_narrow_mlp_in_one_kernel(device, width, precision, dynamic):
    net = Net(310, 24)
    x = net.dense("x", 24, width)
    hidden = net.add("Gelu", net.dense(net.add("Softmax", x), width, 384))
    net.add("Add", net.dense(hidden, 384, width), x)
    net.check(device, precision, PRODUCT, dynamic, tried_on_hopper="with matmul")


@pytest.mark.parametrize(
    ("shape", "precision", "dynamic", "effort"),
    [
        smoke("sm_90", (2, 72, 40), "fp16", (), 0),
        ((3, 2, 72, 40), "fp16", (0,), 1),
        ((2, 200, 136), "bf16", (), 1),
        ((1, 2, 3, 64, 48), "tf32", (), 1),
    ],
)
def test_products_of_two_activations(device, shape, precision, dynamic, effort):
    """The first one's right factor has its depth innermost, and the second one's its columns."""
    net, last = Net(*shape), len(shape) - 1
    queries, keys = net.add("Tanh", "x"), net.add("Sin", "x")
    scores = net.add("MatMul", queries, net.add("Transpose", keys, perm=[*range(last - 1), last, last - 1]))
    net.add("MatMul", net.add("Sigmoid", scores), net.add("ReduceMean", keys, [0]))
    net.check(device, precision, ["mma"], dynamic, tried_on_hopper="sharing", effort=effort)


def test_keys_that_a_run_finds_to_be_shared_by_the_batch(device):
    model = parse(
        """(float[B,2,24,16] q, float[N,2,24,16] k) => (float[?,?,?,?] y) {
            keys = Tanh(k)  size = Shape(q)  shared = Expand(keys, size)  y = Attention(q, shared, shared)
        }""",
        opset=23,
    )
    feeds = [{"q": random(3, 2, 24, 16), "k": random(count, 2, 24, 16)} for count in (1, 3)]
    check(model, device, *feeds, precision="fp16", tolerance=4e-3)


@pytest.mark.parametrize(
    ("first", "depth", "name"),
    [
        ("Softmax(x)", 256, "40x"),
        ("Softmax(x)", 1024, "split"),
        ("LayerNormalization(x, g, g)", 776, "spread, after norm"),
        ("RMSNormalization(x, g)", 264, "spread, after norm"),
    ],
)
def test_short_products(device, first, depth, name):
    """With more rows than they were tuned for, their unrolled rings go round again."""
    weights = {"g": random(depth, dtype=np.float16), "w": random(depth, 48, dtype=np.float16) / 16}
    for rows, feeds in ((40, [40]), ("N", [40, 33, 400])):
        model = parse(
            f"(float16[{rows},{depth}] x) => (float16[{rows},48] y) {{ rows = {first}  y = MatMul(rows, w) }}",
            opset=23,
            **weights,
        )
        options = {"precision": "fp16", "shapes": {"x": [(min(feeds), depth), (40, depth), (40, depth)]}}
        engine = build(model, device, effort=0, **options)
        if any("spread" in kernel for kernel in kernel_names(engine)):
            engine = build_preferring(name, model, device, **options)
        for count in feeds:
            x = random(count, depth, dtype=np.float16) + 1
            assert_close(engine.run({"x": x}), reference(model, {"x": x}), TOLERANCE["fp16"])


@pytest.mark.parametrize(
    ("columns", "ending", "pattern"),
    [
        (1152, "Relu(a)", "x144"),
        (1152, "Mul(a, gate)", "x144.*with map"),
        (896, "Relu(a)", "x112"),
        (1408, "Relu(a)", "x176"),
    ],
)
def test_tiles_are_trimmed_to_fit_the_columns(device, columns, ending, pattern):
    if device != "cuda" or "STOKER_SIMULATOR" in os.environ:
        pytest.skip("needs a real GPU")
    model = parse(
        f"(float16[8,250,1160] x, float16[8,1,{columns}] gate) => (float16[?,?,?] y) {{ a = MatMul(x, w)  y = {ending} }}",
        w=random(1160, columns, dtype=np.float16) / 32,
    )
    engine = build(model, device, precision="fp16", effort=0)
    if any(kernel.startswith("wgmma") for kernel in kernel_names(engine)):
        engine = build_preferring(pattern, model, device, precision="fp16")
    inputs = {"x": random(8, 250, 1160, dtype=np.float16), "gate": random(8, 1, columns, dtype=np.float16)}
    assert_close(engine.run(inputs), reference(model, inputs), TOLERANCE["fp16"])


def test_short_products_share_weights_in_pairs(device):
    """With an odd number of tiles of rows, the last pair's second block has none."""
    model = parse(
        "(float16[N,576] x) => (float16[N,1536] y) { y = MatMul(x, w) }", w=random(576, 1536, dtype=np.float16) / 16
    )
    options = {"precision": "fp16", "shapes": {"x": [(99, 576), (100, 576), (100, 576)]}}
    engine = build(model, device, effort=0, **options)
    if any("spread" in kernel for kernel in kernel_names(engine)):
        engine = build_preferring("spread, paired", model, device, **options)
    for count in (100, 130, 700):
        x = random(count, 576, dtype=np.float16)
        assert_close(engine.run({"x": x}), reference(model, {"x": x}), TOLERANCE["fp16"])
