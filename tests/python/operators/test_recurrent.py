import numpy as np
import pytest

from support import assert_close, build, check, make_model, node, random

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
INPUTS, HIDDEN = 3, 5


def recurrent(op, time="T", extras="", outputs=None, **attributes):
    """A model with the optional inputs named in `extras`, and a function that makes inputs for it."""
    ways = 2 if attributes.get("direction") == "bidirectional" else 1
    width = GATES[op] * HIDDEN
    weights = {"w": random(ways, width, INPUTS), "r": random(ways, width, HIDDEN) / 3}
    weights |= {k: v for k, v in (("b", random(ways, 2 * width)), ("p", random(ways, 3 * HIDDEN))) if k in extras}
    states = [name for name in "hc" if name in extras]
    inputs = {"x": (np.float32, [time, "B", INPUTS])} | dict.fromkeys(states, (np.float32, [ways, "B", HIDDEN]))
    if "n" in extras:
        inputs["n"] = (np.int32, ["B"])
    names = ["x", "w", "r", *(name if name in extras else "" for name in ("bnhcp" if op == "LSTM" else "bnh"))]
    outputs = outputs or ["y", "y_h", "y_c"][: 3 if op == "LSTM" else 2]
    layer = node(op, names, outputs, hidden_size=HIDDEN, **attributes)

    def feed(steps, batch):
        arrays = {"x": random(steps, batch, INPUTS)} | {name: random(ways, batch, HIDDEN) for name in states}
        return arrays | ({"n": np.int32([steps, 0, 2, 1][:batch])} if "n" in extras else {})

    return make_model([layer], inputs, [name for name in outputs if name], weights), feed


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("op", "extras"), [("RNN", "bnh"), ("GRU", "bnh"), ("GRU", ""), ("LSTM", "bnhcp"), ("LSTM", "b")]
)
def test_directions_lengths_and_states(device, op, extras, direction):
    model, feed = recurrent(op, extras=extras, direction=direction)
    check(model, device, feed(6, 4), feed(1, 1))


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("GRU", {"linear_before_reset": 1}),
        ("GRU", {"clip": 0.7}),
        ("LSTM", {"clip": 0.7, "input_forget": 1}),
        ("RNN", {"activations": ["Relu"]}),
        (
            "LSTM",
            {
                "activations": ["HardSigmoid", "Softsign", "ScaledTanh"],
                "activation_alpha": [0.3, 0.9],
                "activation_beta": [0.4, 0.8],
            },
        ),
    ],
)
def test_variants_at_a_fixed_length(device, op, attributes):
    model, feed = recurrent(op, time=3, extras="b", **attributes)
    check(model, device, feed(3, 2))


def test_only_the_last_state(device):
    model, feed = recurrent("LSTM", outputs=["", "y_h"])
    check(model, device, feed(20, 2))


def test_the_batch_may_come_first(device):
    model, feed = recurrent("LSTM", extras="bhc", direction="bidirectional")
    inputs = feed(4, 3)
    expected = check(model, device, inputs).run(inputs)
    swapped = {name: np.ascontiguousarray(x.swapaxes(0, 1)) for name, x in inputs.items()}
    layer = model.graph.node[0]
    layer.attribute.extend(node("LSTM", "", "", layout=1).attribute)
    other = make_model([layer], swapped, list(expected))
    other.graph.initializer.extend(model.graph.initializer)
    found = build(other, device).run(swapped)
    assert_close(found, {name: np.moveaxis(y, -2, 0) for name, y in expected.items()})
