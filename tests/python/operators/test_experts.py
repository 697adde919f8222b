"""MoE and QMoE."""

import numpy as np
import pytest

from support import assert_close, build, check, kernel_names, make_model, node, random

EXPERTS, WIDTH, INNER = 5, 32, 64
SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1, "activation_alpha": 1.7, "activation_beta": 1.0}


def mixture(op, names, constants, **attributes):
    layer = node(op, ["x", "scores", *names], "y", domain="com.microsoft", **attributes)
    inputs = {"x": (np.float32, ["tokens", WIDTH]), "scores": (np.float32, ["tokens", EXPERTS])}
    return make_model([layer], inputs, {"y": inputs["x"]}, constants)


def check_mixture(model, device):
    """On tensor cores, a GPU multiplies for all the experts at once."""
    feeds = [{"x": random(tokens, WIDTH), "scores": random(tokens, EXPERTS)} for tokens in (1, 3, 21)]
    if device == "cuda":
        engine = check(model, device, *feeds, precision="fp16", tolerance=1e-2)
        return [name for name in kernel_names(engine) if "mat" in name]
    check(model, device, *feeds)
    return None


@pytest.mark.parametrize(
    "attributes",
    [
        {"k": 2, "activation_type": "relu", "normalize_routing_weights": 1},
        {"k": 1, "activation_type": "gelu"},
        {"k": 3, "activation_type": "silu"},
        {"k": 2, "swiglu_limit": 0.8, **SWIGLU},
    ],
)
def test_experts_in_floating_point(device, attributes):
    first = INNER * (1 + ("swiglu_fusion" in attributes))
    constants = {"up": random(EXPERTS, first, WIDTH) / 5, "up_bias": random(EXPERTS, first)}
    constants |= {"down": random(EXPERTS, WIDTH, INNER) / 8, "down_bias": random(EXPERTS, WIDTH)}
    products = check_mixture(mixture("MoE", list(constants), constants, **attributes), device)
    assert products in (None, ["grouped matvec"] * 2)


@pytest.mark.parametrize(("bits", "block", "zeros"), [(4, 0, False), (8, 0, False), (4, 16, True), (2, 0, False)])
def test_quantized_experts(device, bits, block, zeros):
    constants = {}
    for name, columns, depth in (("up", 2 * INNER, WIDTH), ("down", WIDTH, INNER)):
        blocks = [depth // block] if block else []
        constants[name] = random(EXPERTS, columns, depth * bits // 8, dtype=np.uint8, high=256)
        constants[f"{name}_scales"] = (1 + random(EXPERTS, columns, *blocks) / 4) / 2**bits
        constants[f"{name}_bias"] = random(EXPERTS, columns)
    names = list(constants)
    if zeros:
        constants["up_zeros"] = random(EXPERTS, 2 * INNER, 1, dtype=np.uint8, high=256)
        constants["down_zeros"] = random(EXPERTS, WIDTH, 2, dtype=np.uint8, high=256)
        names += ["", "", "", "up_zeros", "down_zeros"]
    attributes = {"k": 2, "expert_weight_bits": bits, **SWIGLU} | ({"block_size": block} if block else {})
    products = check_mixture(mixture("QMoE", names, constants, **attributes), device)
    assert products is None or bits == 2 or products == [f"grouped matvec, {bits} bits"] * 2


@pytest.mark.parametrize(("experts", "width", "tokens"), [(3, 64, 60), (40, 64, 9), (2, 2304, 9)])
def test_many_tokens_many_experts_and_long_rows(device, experts, width, tokens):
    constants = {}
    for name, columns, depth in (("gate", 32, width), ("down", width, 32), ("up", 32, width)):
        constants[name] = random(experts, columns, depth // 2, dtype=np.uint8, high=256)
        constants[f"{name}_scales"] = (1 + random(experts, columns) / 4) / 4 / np.sqrt(depth, dtype=np.float32)
    names = [
        "x",
        "scores",
        *(f"{name}{part}" if part != "-" else "" for name in ("gate", "down", "up") for part in ("", "_scales", "-")),
    ]
    inputs = {"x": random(tokens, width), "scores": random(tokens, experts)}
    layer = node("QMoE", names, "y", domain="com.microsoft", k=1, activation_type="silu")
    model = make_model([layer], inputs, {"y": inputs["x"]}, constants)
    assert_close(build(model, device, precision="fp16").run(inputs), build(model, "cpu").run(inputs), 1e-2)


def test_a_separate_gate_and_the_sparse_mixer(device):
    up, gate = random(2, EXPERTS, INNER, WIDTH) / 5
    constants = {"gate": gate, "down": random(EXPERTS, WIDTH, INNER) / 8, "up": up}
    model = mixture("MoE", ["gate", "", "down", "", "up"], constants, k=2, activation_type="relu", use_sparse_mixer=1)
    x, scores = random(WIDTH), np.float32([1, 3, 2.99, -1, 2.97])
    first, second = (constants["down"][i] @ (np.maximum(gate[i] @ x, 0) * (up[i] @ x)) for i in (1, 2))
    expected = first / (1 + np.exp(-0.01) + np.exp(-0.03)) + second / (1 + np.exp(-0.02))
    found = build(model, device).run({"x": x[None], "scores": scores[None]})["y"]
    assert_close(found[0], expected.astype(np.float32))
    found = build(model, device, precision="tf32").run({"x": x[None], "scores": scores[None]})["y"]
    assert_close(found[0], expected.astype(np.float32), 2e-3)


def test_an_expert_that_is_not_chosen_is_not_run(device):
    constants = {"up": random(EXPERTS, INNER, WIDTH), "down": random(EXPERTS, WIDTH, INNER)}
    constants["up"][2:] = np.nan
    engine = build(mixture("MoE", ["up", "", "down"], constants, k=2), device)
    inputs = {"x": random(3, WIDTH), "scores": np.float32([[3, 2, 1, 0, 0]] * 3)}
    assert np.isfinite(engine.run(inputs)["y"]).all()
    kernels = engine.context().profile(inputs)["kernels"]
    assert sum(kernel["flops"] for kernel in kernels) == 2 * 3 * 2 * 2 * WIDTH * INNER
