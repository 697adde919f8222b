"""LayerNorms and RMSNorms that the products around them run."""

import numpy as np
import pytest

from nets import PRODUCT, TOLERANCE, Net, build_preferring, product_kernel
from selection import smoke
from support import assert_close, build, parse, random, reference


def normalise(net, x, width, centred):
    if centred:
        return net.add("LayerNormalization", x, random(width), random(width))
    mean = net.add("ReduceMean", net.add("Mul", x, x), [2])
    return net.add("Div", x, net.add("Sqrt", net.add("Add", mean, np.float32(1e-5))))


@pytest.mark.parametrize(
    ("centred", "shared", "precision", "dynamic"),
    [(True, True, "fp16", (1,)), (True, False, "bf16", ()), (False, False, "fp16", ())],
)
def test_norm_in_the_product_after_it(device, centred, shared, precision, dynamic):
    net = Net(2, 35, 24)
    x = net.add("Add", net.dense("x", 24, 72), np.float32(3))
    normed = normalise(net, x, 72, centred)
    y = net.dense(net.add("Tanh", net.dense(normed, 72, 264)), 264, 72)
    net.add("Add", y, normed if shared else x)
    net.check(device, precision, PRODUCT, dynamic, tried_on_hopper="^[^;]*after norm")


@pytest.mark.parametrize(
    ("tokens", "depth", "width", "centred", "shared", "precision", "dynamic", "name"),
    [
        (9, 24, 72, True, True, "fp16", (), "measuring"),
        (35, 24, 72, True, False, "bf16", (1,), "measuring"),
        (150, 40, 200, False, False, "fp16", (0,), "measuring"),
        (20, 1024, 264, True, False, "fp16", (1,), r"split \d, measuring"),
    ],
)
def test_norm_between_two_products(device, tokens, depth, width, centred, shared, precision, dynamic, name):
    net = Net(2, tokens, depth)
    x = net.add("Add", net.dense("x", depth, width), np.float32(3))
    normed = normalise(net, x, width, centred)
    net.add("Add", net.dense(net.add("Tanh", net.dense(normed, width, 48)), 48, width), normed if shared else x)
    net.check(device, precision, PRODUCT, dynamic, tried_on_hopper=name)


@pytest.mark.parametrize(("keys", "is_tried"), [("N", True), ("Past", False)])
def test_a_decoder_keeps_one_copy_of_its_weights(device, tmp_path, keys, is_tried):
    """A norm's gains would make a second."""
    model = parse(
        f"""(float16[1,N,64] x, float16[1,{keys},64] k) => (float16[1,N,64] y) {{
            normed = RMSNormalization(x, gains)  q = MatMul(normed, w)
            y = Attention<q_num_heads = 2, kv_num_heads = 2>(q, k, k) }}""",
        opset=23,
        gains=random(64, dtype=np.float16),
        w=random(64, 64, dtype=np.float16) / 8,
    )
    inputs = {"x": random(1, 40, 64, dtype=np.float16), "k": random(1, 40, 64, dtype=np.float16)}
    messages = []
    shapes = {name: [(1, 39, 64), x.shape, x.shape] for name, x in inputs.items()}
    options = {"effort": 1, "shapes": shapes, "timing_cache": tmp_path / "timings"}
    engine = build(model, device, **options, log=lambda _, message: messages.append(message))
    assert_close(engine.run(inputs), reference(model, inputs), TOLERANCE["fp16"])
    if device == "cuda" and product_kernel(engine.inspect()["plans"][0]) == "wgmma":
        assert any("after norm" in message for message in messages) == is_tried


@pytest.mark.parametrize(
    ("rows", "name"), [("Identity(x)", "after norm"), smoke("sm_90", "MatMul(x, identity)", "measuring")]
)
def test_a_norm_in_a_product_keeps_to_each_row(device, rows, name):
    """It cancels a row's mean in the weights, and so must tell a row of equal elements from rounding."""
    model = parse(
        f"""(float16[70,72] x) => (float16[70,80] y) {{
            rows = {rows}  normed = LayerNormalization<epsilon = 1e-12>(rows, gains, shifts)  y = MatMul(normed, w) }}""",
        gains=random(72, dtype=np.float16),
        shifts=random(72, dtype=np.float16),
        w=random(72, 80, dtype=np.float16) / 8,
        identity=np.eye(72, dtype=np.float16),
    )
    x = random(70, 72, dtype=np.float16)
    x[1], x[2], x[3], x[4, 5] = 0, 7.25, x[3] * 4000, np.nan
    x[5] += 4
    engine = build(model, device, precision="fp16")
    if device == "cuda" and product_kernel(engine.inspect()["plans"][0]) == "wgmma":
        engine = build_preferring(name, model, device, precision="fp16")
    assert_close(engine.run({"x": x}), reference(model, {"x": x}), TOLERANCE["fp16"])
