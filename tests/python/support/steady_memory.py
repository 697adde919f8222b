"""Checks that a process does not grow over runs with changing shapes, nor over builds: steady_memory.py DEVICE"""

import ctypes
import gc
import os
import sys

import numpy as np

from memory import driver
from support import build, parse

DEVICE, SIMULATED = sys.argv[1], "STOKER_SIMULATOR" in os.environ
RUNS, BUILDS, SHAPES = 10_000 if SIMULATED else 100_000, 200, 250
# The C library's allocator and the driver keep some slack. Any leak on each run is more.
SLACK = 256 << 10


class HeapFacts(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in "arena a b c mapped d e in_use f g".split()]  # noqa: SIM905


def memory_in_use():
    """Bytes of the heap; and of the GPU, or the number of the simulator's blocks."""
    gc.collect()
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = HeapFacts
    heap, free, total = mallinfo(), ctypes.c_size_t(), ctypes.c_size_t()
    if SIMULATED:
        total.value = ctypes.c_int.in_dll(driver(), "simulator_live_allocations").value
    elif DEVICE != "cpu":
        assert driver().cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total)) == 0
    return heap.in_use + heap.mapped, total.value - free.value


def assert_flat(what, action, warm_up, count):
    for index in range(warm_up):
        action(index)
    for _ in range(3):  # another process may take some of the GPU meanwhile, but a leak shows every time
        before = memory_in_use()
        for index in range(count):
            action(index)
        host, device = (now - then for now, then in zip(memory_in_use(), before, strict=True))
        print(f"{count} {what}: the heap grew by {host} bytes, the device by {device}", file=sys.stderr)
        if host <= SLACK and device <= 0:
            return
    sys.exit(1)


model = parse("(float[N,1] x) => (float[N,1] y) { s = Softmax<axis=0>(x)  y = CumSum(s, axis) }", axis=1)
rows = np.ones((SHAPES, 1), np.float32)
context = build(model, DEVICE).context()
# A shape has its CUDA graph by its sixth run.
assert_flat("runs", lambda index: context.run({"x": rows[: 1 + index % SHAPES]}), 6 * SHAPES, RUNS)
assert_flat("builds", lambda index: build(model, DEVICE).run({"x": rows[:3]}), 10, BUILDS)
print("flat")
