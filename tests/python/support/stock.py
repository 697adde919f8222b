"""What the tests of TensorRT's stock plugins share."""

import re

import numpy as np
import pytest

from support import build, make_model, node, random


def run_plugin(op, device, inputs, output_count, domain="", reads_back=False, precision="fp32", **attributes):
    """Runs with a dynamic batch, and returns the outputs in order."""
    feed = {f"x{i}": value for i, value in enumerate(inputs)}
    declared = {
        name: (value.dtype, ("batch", *value.shape[1:]) if value.ndim > 2 and len(value) > 1 else value.shape)
        for name, value in feed.items()
    }
    outputs = [f"y{i}" for i in range(output_count)]
    model = make_model([node(op, list(feed), outputs, domain=domain, **attributes)], declared, outputs)
    log = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STOKER_DUMP", "stages")
        engine = build(model, device, precision=precision, log=lambda _, line: log.append(line))
    assert reads_back or re.findall(r"segment \d+", "\n".join(log)) == ["segment 0"], (
        "nothing may be read back in mid-run"
    )
    return list(engine.run(feed).values())


def fractions(*shape):
    return (random(*shape, dtype=np.int32, low=0, high=1 << 20) / (1 << 20)).astype(np.float32)


def around(centre, size):
    return np.concatenate([centre - size / 2, centre + size / 2], -1)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))
