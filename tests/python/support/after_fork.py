"""Uses a GPU, forks, and tries to use it in the child. It needs its own process."""

import gc
import os
import sys

import numpy as np
import pytest

import stoker
from support import build, parse

model, x = parse("(float[2] x) => (float[2] y) { y = Neg(x) }"), np.float32([1, -2])
engine = build(model, sys.argv[1])
context, saved = engine.context(), engine.serialize()
context.run({"x": x})

if not os.fork():
    for attempt in (
        lambda: context.run({"x": x}),
        lambda: engine.context().run({"x": x}),
        lambda: build(model, "cuda"),
        lambda: stoker.load(saved, "cuda"),
    ):
        with pytest.raises(stoker.Error, match="spawning"):
            attempt()
    engine = context = None
    gc.collect()
    for device in "cpu", "auto":
        assert (build(model, device).run({"x": x})["y"] == -x).all()
    print("child", flush=True)
    os._exit(0)

assert os.wait()[1] == 0
assert (context.run({"x": x})["y"] == -x).all()
print("parent")
