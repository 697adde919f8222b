"""A tuned 8-bit engine keeps to floating point wherever that is faster.

Times come from a timing cache that the tests edit, so each outcome can be had on any GPU.
"""

import re

import numpy as np
import pytest

import stoker
from engine_files import from_another_build
from support import assert_close, build, parse, random

pytestmark = pytest.mark.filterwarnings("ignore:.*recompiling the engine")

WEIGHTS = {"u": random(16, 16, seed=1) / 4, "v": random(16, 16, seed=2) / 4}
MODEL = parse(
    "(float[N,16] x) => (float[N,16] y) { [first] h = MatMul(x, u)  r = Relu(h)  [second] y = MatMul(r, v) }", **WEIGHTS
)
SMALL, LARGE = {"x": random(32, 16, seed=3)}, {"x": random(64, 16, seed=4)}


class Race:
    """Builds for two sizes. `whole` lists the cache's lines for whole plans: 8 bits, large and small; then floats."""

    def __init__(self, device, cache):
        self.device, self.cache = device, cache
        self.options = {"precision": "int8", "calibration": [LARGE], "shapes": {"x": ((32, 16), (64, 16), (64, 16))}}
        phases = []

        def note_lines(phase, *_):
            if phase == "timing plans":
                phases.append(len(cache.read_text().splitlines()))

        self.build(progress=note_lines)
        self.whole = phases[:4]

    def build(self, **options):
        return build(MODEL, self.device, effort=1, timing_cache=self.cache, **self.options, **options)

    def with_times(self, *times):
        lines = self.cache.read_text().splitlines()
        for index, time in zip(self.whole, times, strict=True):
            lines[index] = re.sub(r" \d+", f" {time}", lines[index])
        self.cache.write_text("\n".join(lines) + "\n")
        return self.build()


def precisions(engine):
    return [plan["precision"] for plan in engine.inspect()["plans"] if plan["active"]]


def test_the_faster_plan_serves_each_size_and_lasts(device, tmp_path):
    if device != "cuda":
        pytest.skip("needs a GPU or the simulator")
    race = Race(device, tmp_path / "timings")
    coded, floats = (build(MODEL, device, **race.options | {"precision": kind}) for kind in ("int8", "fp16"))

    def serves(engine, inputs):
        found = engine.run(inputs)["y"]
        return min((coded, floats), key=lambda each: np.abs(each.run(inputs)["y"] - found).max())

    assert precisions(race.with_times(1, 1, 9, 9)) == ["int8"]
    assert precisions(race.with_times(9, 1, 5, 5)) == ["fp16"]
    engine = race.with_times(1, 9, 5, 5)
    assert engine.serialize() == race.build().serialize()
    refitted = stoker.load(engine.serialize(), device, forbid_compiling=True)
    refitted.refit({"u": WEIGHTS["u"] / 2})
    refitted.refit({"u": WEIGHTS["u"]})
    for each in (engine, refitted, stoker.load(from_another_build(engine.serialize()), device)):
        assert precisions(each) == ["int8", "fp16"]
        assert [serves(each, inputs) for inputs in (SMALL, LARGE, SMALL)] == [floats, coded, floats]
        assert_close(each.run(LARGE), engine.run(LARGE), 2e-3)
    assert precisions(stoker.load(engine.serialize(), "cpu")) == ["int8"]
    assert precisions(build(engine, device, precision="int8")) == ["int8"]
