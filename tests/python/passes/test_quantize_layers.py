"""FP32 models that run in INT8 or FP8 from calibration."""

import logging
import os
import re
import warnings

import ml_dtypes
import numpy as np
import pytest

import stoker
from engine_files import from_another_build
from nets import build_preferring
from selection import smoke
from support import assert_close, build, parse, random, reference

pytestmark = pytest.mark.filterwarnings("ignore:.*(no layer runs in|recompiling the engine)")


def dense(*shape):
    return random(*shape) / np.float32(shape[0] ** 0.5)


def filters(*shape):
    return random(*shape) / np.float32(np.prod(shape[1:]) ** 0.5)


def kernels_of(engine):
    return next(plan for plan in engine.inspect()["plans"] if plan["active"])["schedules"][0]["kernels"]


def layers_in(engine, precision="int8"):
    nodes = (node for kernel in kernels_of(engine) if kernel["precision"] == precision for node in kernel["nodes"])
    return {node["name"] for node in nodes if node["op_type"] in ("Conv", "MatMul")}


def calibrated(model, device, inputs, **options):
    return build(model, device, **{"precision": "int8", "calibration": [inputs], **options})


def error_of(found, expected):
    return np.linalg.norm(found["y"] - expected["y"]) / np.linalg.norm(expected["y"])


def two_layers():
    text = "(float[N,32] x) => (float[N,32] y) { [first] h = MatMul(x, u)  r = Relu(h)  [second] y = MatMul(r, v) }"
    return parse(text, u=dense(32, 32), v=dense(32, 32)), {"x": random(24, 32)}


# ---- The arithmetic ----


@pytest.mark.parametrize(
    ("precision", "clip", "step"), [("int8", (-1, 1.27), 0.01), ("int8", (0, 2.55), 0.01), ("fp8", (-1, 3.5), 1 / 64)]
)
def test_codes_span_the_clip_and_each_filter_has_its_own_scale(device, precision, clip, step):
    weights = dense(64, 32) * np.geomspace(1e-3, 10, 32, dtype=np.float32)
    model = parse("(float[16,64] x) => (float[16,32] y) { [layer] y = MatMul(x, w) }", w=weights)
    engine = build(model, device, precision=precision, clips={"x": clip})
    if precision == "fp8" and not layers_in(engine, "fp8"):
        pytest.skip("the device has no FP8")

    def rounded(x, least):
        return x.astype(ml_dtypes.float8_e4m3fn).astype(np.float64) if precision == "fp8" else x.round().clip(least)

    x = (random(16, 64) * 64).round() / 64
    x += np.float32(0.002) * (precision == "int8")  # away from the middle of two codes
    codes = rounded(x / step, 0 if clip[0] == 0 else -128).clip(max=448 if precision == "fp8" else clip[1] / step)
    steps = np.abs(weights).max(0) / (448 if precision == "fp8" else 127)
    expected = codes * step @ rounded(weights / steps, -127)
    assert_close(engine.run({"x": x})["y"] / steps, expected.astype(np.float32), 1e-3)


def test_the_rounding_errors_of_a_window_cancel(device):
    weights = filters(16, 16, 3, 3)
    weights[:, :, 1, 1] = 0
    model = parse("(float[N,16,3,3] x) => (float[N,16,1,1] y) { y = Conv(x, w) }", w=weights)
    engine = build(model, device, precision="int8", clips={"x": (0, 1)})
    impulses = np.eye(16 * 9, dtype=np.float32).reshape(-1, 16, 3, 3)
    used = engine.run({"x": impulses})["y"].reshape(-1, 16).T.reshape(weights.shape)
    errors = (used - weights) / (np.abs(weights).max((1, 2, 3), keepdims=True) / 127)
    assert 0.5 < np.abs(errors).max() < 1
    assert np.abs(errors.sum((2, 3))).max() <= 0.501
    assert not used[:, :, 1, 1].any()


@pytest.mark.parametrize(
    "body", ["r = Relu(x)", "r = Clip(x, zero, six)", "a = Relu(x)  b = Sigmoid(x)  r = Mul(a, b)"]
)
def test_a_symmetric_clip_of_a_rectified_tensor_gives_unsigned_codes(device, body):
    constants = {"w": dense(32, 16), "zero": np.float32(0), "six": np.float32(6)}
    model = parse(f"(float[8,32] x) => (float[8,16] y) {{ {body}  y = MatMul(r, w) }}", **constants)
    inputs = {"x": random(8, 32)}
    found, expected = (build(model, device, precision="int8", clips={"r": (low, 4)}).run(inputs) for low in (-4, 0))
    assert_close(found, expected, 0)


# ---- Networks ----


@pytest.mark.parametrize("body", ["r = LeakyRelu(x)", "a = Relu(x)  r = Add(a, x)", "a = Relu(x)  r = Min(a, x)"])
def test_other_tensors_keep_their_sign(device, body):
    model = parse(f"(float[8,32] x) => (float[8,16] y) {{ {body}  [layer] y = MatMul(r, w) }}", w=dense(32, 16))
    inputs = {"x": -np.abs(random(8, 32))}
    engine = calibrated(model, device, inputs)
    assert layers_in(engine) == {"layer"}
    assert_close(engine.run(inputs), reference(model, inputs), 0.02)


def test_a_residual_network_passes_codes_from_layer_to_layer(device, monkeypatch, caplog):
    model = parse(
        """(float[N,32,8,8] x) => (float[N,32,4,4] y) {
            [stem] s = Conv(x, w0)  sr = Relu(s)  p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(sr)
            [grouped] a = Conv<pads = [1, 1, 1, 1], group = 2>(p, w1)  ar = Relu(a)
            [last] b = Conv(ar, w2)  sum = Add(b, p)  out = Relu(sum)  [head] y = Conv(out, w0) }""",
        w0=filters(32, 32, 1, 1),
        w1=filters(32, 16, 3, 3),
        w2=filters(32, 32, 1, 1),
    )
    monkeypatch.setenv("STOKER_DUMP", "stages")
    with caplog.at_level(logging.INFO, "stoker"):
        engine = calibrated(model, device, {"x": random(16, 32, 8, 8)})
    assert layers_in(engine) == {"stem", "grouped", "last", "head"}
    assert re.findall(r"->l\d+:(\w+)", caplog.text) == ["int8"] + ["uint8"] * 4
    inputs = {"x": random(2, 32, 8, 8)}
    assert_close(engine.run(inputs), reference(model, inputs), 0.03)


@pytest.mark.parametrize("precision", ["int8", "fp8"])
def test_a_strided_shortcut_reads_codes_and_a_wide_layer_runs_the_next(device, precision):
    if device != "cuda":
        pytest.skip("needs a GPU or the simulator")
    model = parse(
        """(float[N,64,9,9] x) => (float[N,64,5,5] y) {
            s = Conv(x, w0)  sr = Relu(s)  p = Conv(sr, w0)  pr = Relu(p)
            a = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(pr, w1)  ar = Relu(a)
            b = Conv(ar, w2)  c = Conv<strides = [2, 2]>(sr, w3)  sum = Add(b, c)  out = Relu(sum)
            d = Conv(out, w4)  dr = Relu(d)  y = Conv<pads = [1, 1, 1, 1]>(dr, w1) }""",
        w0=filters(64, 64, 1, 1),
        w1=filters(64, 64, 3, 3),
        w2=filters(384, 64, 1, 1),
        w3=filters(384, 64, 1, 1),
        w4=filters(64, 384, 1, 1),
    )
    inputs = {"x": random(6, 64, 9, 9)}
    options = {"precision": precision, "calibration": [inputs], "shapes": {"x": (6, 64, 9, 9)}}
    engine = build(model, device, **options)
    if engine.inspect()["plans"][0]["target"] == "sm_90" and "STOKER_CUDA_FAMILY" not in os.environ:
        assert [kernel["precision"] for kernel in kernels_of(engine)].count(precision) <= 6
        engine = build_preferring("with conv", model, device, **options, node_precisions={"*": precision})
        assert any(kernel["name"].endswith("subsampling") for kernel in kernels_of(engine))
    assert error_of(engine.run(inputs), reference(model, inputs)) < (0.04 if precision == "int8" else 0.12)
    assert engine.verify(inputs)["ok"]


def test_a_residuals_codes_may_be_prefetched(device):
    if device != "cuda" or "STOKER_SIMULATOR" in os.environ:
        pytest.skip("needs a real GPU")
    model = parse(
        """(float[N,48,9,9] x) => (float[N,48,9,9] y) {
            s = Conv(x, w)  sr = Relu(s)  a = Conv(sr, w)  y = Add(a, sr) }""",
        w=filters(48, 48, 1, 1),
    )
    inputs = {"x": random(4001, 48, 9, 9)}
    options = {"precision": "int8", "calibration": [{"x": inputs["x"][:21]}], "node_precisions": {"*": "int8"}}
    options["shapes"] = {"x": inputs["x"].shape}
    if not any("wgmma" in kernel["name"] for kernel in kernels_of(build(model, device, **options))):
        pytest.skip("needs a GPU with wgmma")
    engine = build_preferring("prefetching", model, device, **options)
    assert error_of(engine.run(inputs), reference(model, inputs)) < 0.03


def test_boxes_joined_with_scores_stay_accurate(device):
    model = parse(
        """(float[N,32] x) => (float[N,32] y) {
            [boxes] b = MatMul(x, u)  pixels = Mul(b, side)  [scores] s = MatMul(x, v)  odds = Sigmoid(s)
            y = Concat<axis = 1>(pixels, odds) }""",
        u=dense(32, 16),
        v=dense(32, 16),
        side=np.float32(640),
    )
    inputs = {"x": random(64, 32)}
    engine = calibrated(model, device, inputs)
    assert layers_in(engine) == {"boxes", "scores"}
    for found, expected in zip(
        *(np.hsplit(y["y"], 2) for y in (engine.run(inputs), reference(model, inputs))), strict=True
    ):
        assert_close(found, expected, 0.02)


def test_the_parts_of_a_concat_keep_their_own_scales(device):
    weights = dense(32, 16)
    weights[:16] /= 1000
    model = parse(
        "(float[N,16] a, float[N,16] b) => (float[N,16] y) { c = Concat<axis = 1>(a, b)  [layer] y = MatMul(c, w) }",
        w=weights,
    )
    inputs = {"a": random(64, 16) * 1000, "b": random(64, 16)}
    engine = calibrated(model, device, inputs)
    assert layers_in(engine) == {"layer"}
    assert_close(engine.run(inputs), reference(model, inputs), 0.02)


def test_layers_that_sum_along_different_axes_of_a_concat_do_not_share_its_codes(device):
    model = parse(
        """(float[2,16,4,32] a, float[2,16,4,32] b) => (float[2,16,4,32] y, float[2,32,4,16] z) {
            c = Concat<axis = 1>(a, b)  [down] y = Conv(c, u)  [across] z = MatMul(c, v) }""",
        u=filters(16, 32, 1, 1),
        v=dense(32, 16),
    )
    inputs = {"a": random(2, 16, 4, 32), "b": random(2, 16, 4, 32) * 5}
    engine = calibrated(model, device, inputs)
    assert layers_in(engine) == {"down", "across"}
    assert_close(engine.run(inputs), reference(model, inputs), 0.02)


def test_layers_in_a_loop_are_quantized(device):
    model = parse(
        """(float[8,32] x) => (float[8,32] y) {
            y = Loop(three, "", x) <body = turn (int64 i, bool go, float[8,32] h) => (bool on, float[8,32] next) {
                on = Identity(go)  [step] g = MatMul(h, w)  next = Tanh(g) }> }""",
        three=np.array(3),
        w=dense(32, 32),
    )
    inputs = {"x": random(8, 32)}
    engine = calibrated(model, device, inputs)
    assert layers_in(engine) == {"step"}
    assert_close(engine.run(inputs), reference(model, inputs), 0.05)


# ---- Scales for each column ----


def with_an_outlier(body, gain=100, **constants):
    """In `gains`, one channel dwarfs the rest. The weights `q`, `k` and `v` make as little of it as of any other."""
    gains = np.ones(64, np.float32)
    gains[5] = gain
    weights = {name: dense(64, 64) / gains[:, None] for name in "qkv" if f", {name})" in body}
    return parse(f"(float[N,64] x) => (float[N,64] y) {{ {body} }}", gains=gains, **weights, **constants)


@pytest.mark.parametrize(
    "body",
    [
        "h = LayerNormalization(x, gains)  y = MatMul(h, q)",
        "h = LayerNormalization(x, gains)  m = MatMul(h, q)  t = Tanh(h)  y = Add(m, t)",
        "g = Mul(x, gains)  h = Relu(g)  y = Gemm(h, q)",
        "g = Gelu(x)  h = Mul(g, gains)  y = MatMul(h, q)",
    ],
)
def test_an_outlying_channel_does_not_coarsen_the_others(device, body):
    model, inputs = with_an_outlier(body), {"x": random(32, 64)}
    engine = calibrated(model, device, {"x": random(512, 64)})
    found, expected = engine.run(inputs), reference(model, inputs)
    assert any(kernel["precision"] == "int8" for kernel in kernels_of(engine))
    assert error_of(found, expected) < 0.04
    assert_close(stoker.load(from_another_build(engine.serialize()), device).run(inputs), found, 0)

    given = build(engine, device, precision="int8", clips={"h": engine.inspect()["clips"]["h"]})
    assert error_of(given.run(inputs), expected) > 3 * error_of(found, expected)
    elsewhere = build(engine, device, precision="int8", clips={"y": (-1, 1)})
    assert_close(elsewhere.run(inputs), found, 0)


def test_layers_share_an_operands_fixed_scales_and_its_norm_applies_them(device, monkeypatch, caplog):
    model = with_an_outlier(
        """h = LayerNormalization(x, gains)  a = MatMul(h, q)  b = MatMul(h, k)  c = MatMul(h, v)
           t = Transpose(b)  s = MatMul(a, t)  y = MatMul(s, c)""",
        gain=2.5,
    )
    samples = {"x": np.sign(random(128, 64))}
    clips = calibrated(model, device, samples).inspect()["clips"]
    monkeypatch.setenv("STOKER_DUMP", "stages")

    def products(**options):
        caplog.clear()
        with caplog.at_level(logging.INFO, "stoker"):
            build(model, device, precision="int8", **options)
        return caplog.text.count("matmul"), caplog.text.count("mul(")

    assert products(calibration=[samples]) == products(clips=clips)


@pytest.mark.parametrize("rows", [16, 512])
def test_a_channel_that_slept_through_the_samples_has_room(device, rows):
    samples, inputs = random(rows, 64), random(32, 64)
    samples[:, 5] *= 10
    samples[:, 32:] = 0
    model = parse("(float[N,64] x) => (float[N,64] y) { y = MatMul(x, w) }", w=dense(64, 64))
    engine = calibrated(model, device, {"x": samples})
    assert error_of(engine.run({"x": inputs}), reference(model, {"x": inputs})) < 0.1


def test_what_dips_a_little_below_zero_gets_nearly_all_the_codes(device):
    model = parse("(float[N,32] x) => (float[N,32] y) { y = MatMul(x, w) }", w=np.eye(32, dtype=np.float32))
    x = np.tile(np.linspace(-0.15, 2.4, 1000, dtype=np.float32)[:, None], 32)
    found = calibrated(model, device, {"x": x}).run({"x": x})["y"]
    assert np.abs(found - x).max() < 0.007  # signed codes would be 0.019 apart


# ---- Which layers ----


@pytest.mark.parametrize(
    ("options", "layers"),
    [
        ({}, {"first", "second"}),
        ({"node_precisions": {"sec*": "fp16"}}, {"first"}),
        ({"precision": "fp32", "node_precisions": {"second": "int8"}}, {"second"}),
        ({"precision": "fp16"}, set()),
        ({"clips": {"x": (0, 0)}}, {"second"}),
        ({"disabled_passes": "quantized"}, set()),
    ],
)
def test_a_layer_needs_permission_and_a_clip(device, options, layers):
    model, inputs = two_layers()
    engine = calibrated(model, device, inputs, **options)
    assert layers_in(engine) == layers
    assert engine.verify(inputs)["ok"]
    assert_close(engine.run(inputs), reference(model, inputs), 0.03)


@pytest.mark.parametrize("precision", ["int8", "fp8"])
def test_without_calibration_the_build_warns_and_keeps_to_floats(device, precision, caplog):
    model, inputs = two_layers()
    engine = build(model, device, precision=precision)
    floats = engine.inspect()["plans"][0]["precision"]
    assert floats == ("fp32" if device == "cpu" else "fp16")
    assert f"no layer runs in {precision}, so the plan is in {floats}" in caplog.text
    assert "--calibrate DIR" in caplog.text
    assert_close(engine.run(inputs), reference(model, inputs), 4e-3)


def test_scales_survive_saving_and_recompiling(device, caplog):
    model, inputs = two_layers()
    engine = calibrated(model, device, inputs)
    assert not caplog.text
    elsewhere = calibrated(model, "cpu", inputs, precision="fp32")
    for other in (
        stoker.load(engine.serialize(), device),
        stoker.load(from_another_build(engine.serialize()), device),
        build(elsewhere, device, precision="int8"),
    ):
        assert other.inspect()["clips"] == engine.inspect()["clips"]
        assert layers_in(other) == {"first", "second"}
        assert_close(other.run(inputs), engine.run(inputs), 0)
    cached = build(model, device, precision="int8", calibration_cache=engine.calibration_cache())
    assert_close(cached.run(inputs), engine.run(inputs), 1e-3)


@pytest.mark.usefixtures("simulator")
def test_an_engine_calibrated_for_a_gpu_runs_in_int8_on_the_cpu():
    model, inputs = two_layers()
    engine = stoker.load(calibrated(model, "cpu", inputs, targets="sm_80").serialize(), "cpu")
    assert [(plan["target"], plan["precision"]) for plan in engine.inspect()["plans"]] == [
        ("sm_80", "int8"),
        ("cpu", "int8"),
    ]
    assert_close(engine.run(inputs), calibrated(model, "cpu", inputs).run(inputs), 0)


def test_verify_tells_coarse_codes_from_a_fault(device):
    model, inputs = two_layers()
    report = calibrated(model, device, inputs).verify({"x": inputs["x"] * 10})
    assert (report["ok"], report["tolerance"], report["cause"]) == (False, 0.2, "quantization")


def test_a_budget_spares_the_most_sensitive_layer(device):
    """`sensitive` reads one channel that dwarfs the rest, and ignores it."""
    gains, blind = np.ones(32, np.float32), dense(32, 32)
    gains[0], blind[0] = 60, 0
    model = parse(
        """(float[N,32] x) => (float[N,32] y) {
            [first] a = MatMul(x, u)  b = Mul(a, gains)  r = Relu(b)
            [sensitive] c = MatMul(r, blind)  [last] y = MatMul(c, u) }""",
        u=dense(32, 32),
        gains=gains,
        blind=blind,
    )
    inputs = {"x": random(32, 32)}
    assert calibrated(model, device, inputs).verify(inputs)["outputs"][0]["error"] > 0.08
    engine = calibrated(model, device, inputs, max_error=0.03)
    for each in (engine, build(engine, device, precision="int8")):
        assert (each.inspect()["unquantized_nodes"], each.inspect()["raised_nodes"]) == (["sensitive"], [])
        assert layers_in(each) == {"first", "last"}
        assert_close(each.run(inputs), reference(model, inputs), 0.03)


# ---- Scales for each token ----


def uneven_tokens(*shape):
    """Rows of very different sizes, about a mean that is far from 0 in a few columns."""
    x = random(*shape, 64) * np.exp(random(*shape, 1))
    x[..., :3] += 30
    return x


@pytest.mark.parametrize("operand", ["Identity", "Gelu", "Relu"])
def test_each_token_has_its_own_scale_where_one_would_not_do(device, operand):
    model = parse(
        f"""(float[N,T,64] x) => (float[N,T,64] y) {{ h = {operand}(x)
            a = MatMul(h, q)  b = Add(a, bias)  c = MatMul(h, k)  d = Transpose<perm=[0,2,1]>(c)
            e = MatMul(b, d)  y = MatMul(e, c) }}""",
        q=dense(64, 64) * (np.arange(64) > 2)[:, None],
        k=dense(64, 64) * (np.arange(64) > 2)[:, None],
        bias=random(64),
    )
    engine = calibrated(model, device, {"x": uneven_tokens(4, 64)})
    assert sum(kernel["precision"] == "int8" for kernel in kernels_of(engine)) == 1
    again = stoker.load(from_another_build(engine.serialize()), device)
    for size in (1, 0.2):
        x = random(2, 9, 64) * size
        x[..., :3] += 30
        found = engine.run({"x": x})
        assert error_of(found, reference(model, {"x": x})) < 0.05  # of a product of three
        assert_close(again.run({"x": x}), found, 0)


def test_a_token_beyond_the_samples_is_not_cut_off_and_spoils_no_other(device):
    model = parse("(float[N,64] x) => (float[N,32] y) { y = MatMul(x, w) }", w=dense(64, 32))
    engine, x = calibrated(model, device, {"x": uneven_tokens(256)}), uneven_tokens(5)
    x[0] *= 200
    x[1, 7], x[2] = np.nan, 0
    found, expected = engine.run({"x": x})["y"], reference(model, {"x": x})["y"]
    assert np.isnan(found[1]).all()
    assert np.abs(found[2]).max() < 0.2
    for row in (0, 3, 4):
        assert_close(found[row], expected[row], 0.03)


@pytest.mark.smoke("sm_80")
def test_tokens_are_scaled_in_the_kernel_of_their_norm_or_their_peak(device):
    model = with_an_outlier("h = LayerNormalization(x, gains)  m = MatMul(h, q)  g = Mul(m, gains)  y = MatMul(g, k)")
    engine, inputs = calibrated(model, device, {"x": random(128, 64)}), {"x": random(5, 64)}
    assert error_of(engine.run(inputs), reference(model, inputs)) < 0.03
    if device == "cuda":
        assert [kernel["name"].endswith("their peaks") for kernel in kernels_of(engine)] == [True, False] * 2


def test_normal_data_keeps_fixed_scales(device):
    model = parse("(float[N,64] x) => (float[N,32] y) { y = MatMul(x, w) }", w=dense(64, 32))
    kernels = kernels_of(calibrated(model, device, {"x": random(256, 64)}))
    assert not [kernel for kernel in kernels if "reduce" in kernel["name"]]


def test_a_build_that_is_far_off_on_its_samples_says_how_far(device):
    weights = dense(64, 32)
    weights[0] = 0
    model, x = parse("(float[N,64] x) => (float[N,32] y) { y = MatMul(x, w) }", w=weights), random(16, 64)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        calibrated(model, device, {"x": x})
    x[:, 0] = 150
    with pytest.warns(match="in int8, the output 'y' is .*% off that of fp32 on 1 of the samples") as caught:
        engine = calibrated(model, device, {"x": x})
    stated = float(re.search(r"([\d.]+)%", str(caught[0].message))[1]) / 100
    assert stated == pytest.approx(error_of(engine.run({"x": x}), reference(model, {"x": x})), abs=1e-3)


@pytest.mark.filterwarnings("error")
def test_samples_of_another_shape_leave_no_plan_behind(device):
    model, inputs = two_layers()
    messages = []
    engine = calibrated(model, device, inputs, shapes={"x": (2, 32)}, log=lambda _, text: messages.append(text))
    assert len(engine.inspect()["plans"]) == 1
    assert any("off that of fp32" in text for text in messages)
    assert not any("first use" in text for text in messages)


# ---- Scales for each stretch of a token ----


def wide_mlp(activation, hidden):
    text = f"""(float[N,64] x) => (float[N,96] y) {{ h = LayerNormalization(x, gains)  a = MatMul(h, up)
        b = Add(a, bias)  g = {activation}(b)  y = MatMul(g, down) }}"""
    gains, bias, up, down = np.ones(64, np.float32), random(hidden), dense(64, hidden), dense(hidden, 96)
    gains[5] = 20
    up[:, :9] *= 30
    down[:9] /= 30
    return parse(text, gains=gains, bias=bias, up=up, down=down)


@pytest.mark.parametrize(
    ("activation", "hidden", "rows"), [smoke("sm_90", "Gelu", 384, 200), ("Identity", 1664, 70), ("Gelu", 320, 9)]
)
def test_a_products_kernel_scales_the_stretches_that_it_makes(device, activation, hidden, rows):
    model, inputs = wide_mlp(activation, hidden), {"x": random(rows, 64)}
    shapes = {"x": ((1, 64), (rows, 64), (rows, 64))}
    engine = calibrated(model, device, {"x": random(256, 64)}, shapes=shapes)
    assert error_of(engine.run(inputs), reference(model, inputs)) < 0.03
    assert engine.verify(inputs)["ok"]
    if engine.inspect()["plans"][0]["target"] == "sm_90" and os.environ.get("STOKER_CUDA_FAMILY") != "portable":
        kernels = kernels_of(engine)
        assert (kernels[-1]["op"] == "scaled_matmul") == (hidden % 128 == 0)
        if hidden == 384 and "STOKER_SIMULATOR" in os.environ:  # whose few multiprocessors this fills
            assert kernels[1]["name"].endswith("with scales")
