"""Random operators, by their distributions. The bounds are six standard errors wide."""

import numpy as np
import pytest

from support import build, parse

COUNT = 20000
MARGIN = 6 / np.sqrt(COUNT)


def draw(device, text, **inputs):
    return build(parse(text), device).run(inputs)


@pytest.mark.parametrize(("name", "number"), [("float", 1), ("double", 11)])
def test_uniform(device, name, number):
    y = draw(
        device, f"() => ({name}[N] y) {{ y = RandomUniform<shape=[{COUNT}], low=2.0, high=6.0, dtype={number}>() }}"
    )["y"]
    assert 2 <= y.min() <= y.max() <= 6
    np.testing.assert_allclose(np.histogram(y, 8, (2, 6))[0] / COUNT, 1 / 8, atol=MARGIN / 3)
    assert abs(np.corrcoef(y[1:], y[:-1])[0, 1]) < MARGIN


def test_normal(device):
    x = np.zeros(COUNT, np.float32)
    z = (
        draw(device, "(float[N] x) => (float[N] y) { y = RandomNormalLike<mean=3.0, scale=2.0>(x) }", x=x)["y"] - 3
    ) / 2
    np.testing.assert_allclose([z.mean(), z.std(), (abs(z) < 1).mean()], [0, 1, 0.6827], atol=MARGIN)


def test_bernoulli(device):
    chances = np.array([0, 0.2, 0.7, 1], np.float32)
    y = draw(device, "(float[N,4] x) => (bool[N,4] y) { y = Bernoulli<dtype=9>(x) }", x=np.tile(chances, (COUNT, 1)))[
        "y"
    ]
    np.testing.assert_allclose(y.mean(0), chances, atol=MARGIN / 2)
    assert y[:, 3].all() and not y[:, 0].any()


def test_multinomial(device):
    logits = np.array([[0, -np.inf, np.log(3), -np.inf]], np.float32)
    y = draw(device, f"(float[1,4] x) => (int32[1,N] y) {{ y = Multinomial<sample_size={COUNT}>(x) }}", x=logits)["y"]
    assert set(y[0]) == {0, 2}
    assert abs((y == 2).mean() - 0.75) < MARGIN / 2


def test_dropout_while_training(device):
    text = "(float[N] x, float r, bool t) => (float[N] y) { y = Dropout(x, r, t) }"
    y = draw(device, text, x=np.ones(COUNT, np.float32), r=np.array(0.75, np.float32), t=np.array(True))["y"]
    assert set(y) == {0, 4}
    assert abs((y == 0).mean() - 0.75) < MARGIN / 2


def test_only_a_seed_repeats_the_numbers(device):
    model = parse("""() => (float[64] a, float[64] b, float[64] seeded) {
        a = RandomNormal<shape=[64]>()
        b = RandomNormal<shape=[64]>()
        seeded = RandomNormal<shape=[64], seed=7.0>()
    }""")
    engine = build(model, device)
    first, second = engine.run({}), engine.run({})
    assert (first["a"] != second["a"]).all()
    assert (first["a"] != first["b"]).all()
    np.testing.assert_array_equal(first["seeded"], second["seeded"])
