"""Fails each allocation of the simulated GPU in turn, across a build, a load, runs and a refit. It needs its own process."""

import ctypes
import itertools
import os

import stoker
from support import assert_close, build, parse, random

driver = ctypes.CDLL(os.environ["STOKER_CUDA_DRIVER"])
made, live, doomed = (
    ctypes.c_int.in_dll(driver, f"simulator_{name}")
    for name in ("allocations", "live_allocations", "doomed_allocation")
)
os.environ["STOKER_RECIPES"] = "device"
weights = random(4, 4)
model = parse("(float[N,4] x) => (float[N,4] y) { p = MatMul(x, w)  y = MatMul(p, w) }", w=weights)


def run_despite_a_failure(context, x):
    try:
        return context.run({"x": x})["y"]
    except stoker.Error as error:
        assert "GPU memory" in error.hint, error
        return context.run({"x": x})["y"]


def refit_despite_a_failure(engine, context, x):
    try:
        engine.refit({"w": weights * 2})
    except stoker.Error as error:
        assert "GPU memory" in error.hint, error
        assert_close(context.run({"x": x})["y"], x @ weights @ weights)
        engine.refit({"w": weights * 2})
    assert_close(context.run({"x": x})["y"], x @ weights @ weights * 4)


def use_everything():
    engine = stoker.load(build(model, "cuda").serialize(), "cuda")
    context = engine.context()
    for x in (random(2, 4), random(300, 4)):
        assert_close(run_despite_a_failure(context, x), x @ weights @ weights)
    refit_despite_a_failure(engine, context, random(2, 4))


use_everything()
baseline = live.value
for n in itertools.count(1):
    doomed.value = made.value + n
    try:
        use_everything()
    except stoker.Error as error:
        assert "GPU memory" in error.hint, error
    assert live.value == baseline, f"a leak after failing allocation {n}"
    if made.value < doomed.value:
        print(n - 1)
        break
