"""Queued runs, as the driver in stream_log.c sees them. It needs its own process."""

import ctypes
import weakref
from types import SimpleNamespace

import numpy as np

from memory import Buffer, driver
from support import build, parse

A, B, C = 0xA0, 0xB0, 0xC0
engine = build(parse("(float[4] a, float[4] b) => (float[4] y) { y = Add(a, b) }"), "cuda")
memory = Buffer(np.zeros(4, np.float32), "cuda")
calls, is_busy = (ctypes.c_char * 2**16).in_dll(driver(), "calls"), ctypes.c_int.in_dll(driver(), "is_busy")


def on(stream):
    return SimpleNamespace(__cuda_array_interface__=memory.__cuda_array_interface__ | {"stream": stream})


def calls_of(call, *arguments):
    calls.value = b""
    call(*arguments)
    return calls.value.decode().split()


# Every producer's stream is followed, whether or not the caller names one.
y, context = Buffer(np.zeros(4, np.float32), "cuda"), engine.context()
assert calls_of(context.run, {"a": on(A), "b": on(B)}, {"y": y}) == ["record:b0", "hold:a0", "wait:a0"]
assert calls_of(context.run, {"a": on(A), "b": on(B)}, {"y": y}, C) == ["record:a0", "hold:c0", "record:b0", "hold:c0"]

# The same arrays again cost nothing. A change of stream keeps the runs in order, and only the first stalls the host.
context, same = engine.context(), ({"a": memory, "b": memory}, {"y": y})
assert calls_of(context.run, *same, A) == calls_of(context.run, *same, A) == []
assert calls_of(context.run, *same, B) == ["drain:0", "record:b0"]
assert calls_of(context.run, *same, A) == ["hold:a0", "record:a0"]

# Arrays live until the device has passed their run, and no longer.
context, is_busy.value, batches = engine.context(), 1, []
for turn in range(8):
    is_busy.value = turn < 7
    assert all(batch() is not None for batch in batches)
    batch = np.ones(4, np.float32)
    batches.append(weakref.ref(batch))
    assert not any(call.startswith("wait") for call in calls_of(context.run, {"a": batch, "b": batch}, {"y": y}, A))
del batch
assert [batch() is not None for batch in batches] == [False] * 7 + [True]
context.wait()
assert batches[-1]() is None
print("in order")
