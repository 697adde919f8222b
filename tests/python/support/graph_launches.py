"""When runs become CUDA graphs, as the driver in stream_log.c sees it. It needs its own process."""

import ctypes
import time

import numpy as np

from memory import driver
from support import assert_close, build, parse, random, reference

graphs, kernels = (ctypes.c_int.in_dll(driver(), name) for name in ("graphs_launched", "kernels_launched"))


def launches(context, model, feeds):
    graphs.value = kernels.value = 0
    assert_close(context.run(feeds), reference(model, feeds))
    return graphs.value, kernels.value


model = parse("(float[N,8] x) => (float[N,8] y) { a = Softmax(x)  y = CumSum(a, axis) }", axis=1)
context = build(model, "cuda", effort=0, shapes={"x": (3, 8)}).context()
assert [launches(context, model, {"x": random(3, 8)}) for _ in range(2)] == [(0, 2), (0, 2)]
while launches(context, model, {"x": random(3, 8)}) != (1, 0):
    time.sleep(0.01)

model = parse(
    """(float[8] start, float[T,8] steps) => (float[8] last, float[T,8] all) {
        last, all = Scan<num_scan_inputs=1, body=turn(float[8] state, float[8] step) => (float[8] next, float[8] row) {
            sum = Add(state, step)  next = Softmax(sum)  row = Neg(next)
        }>(start, steps)
    }"""
)
context = build(model, "cuda", effort=0).context()
for turns in 70, 3:
    counts = [launches(context, model, {"start": random(8), "steps": random(turns, 8)}) for _ in range(4)]
    assert counts[0][1] >= 2 * turns and all(0 < graphs < 4 and loose < 3 for graphs, loose in counts[2:]), counts
assert_close(context.run({"start": np.ones(8, "f"), "steps": random(0, 8)})["last"], np.ones(8, "f"))
print("in graphs")
