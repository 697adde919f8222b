"""Counts, at the CUDA driver, how often a run comes back to the host."""

import ctypes
import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import stoker
from memory import Buffer, driver

LARGEST_SHAPE_BYTES = 12 * 8


def count_reads(engine, feeds, folder):
    """How many sizes or conditions each feed's run reads. Any other copy to the host, or any other wait, is an error.

    The runs take place in a new process that cannot compile, with their inputs and outputs on the device.
    """
    driver()
    real = os.environ.get("STOKER_CUDA_DRIVER") or next(
        line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines() if "/libcuda.so" in line
    )
    counter, source = folder / "libround_trips.so", Path(__file__).with_suffix(".c")
    subprocess.run(["cc", "-shared", "-fPIC", source, "-Wl,--no-as-needed", real, "-o", counter], check=True)
    engine.save(folder / "counted.engine")
    printed = subprocess.check_output(
        [sys.executable, __file__, folder / "counted.engine"],
        input=pickle.dumps(feeds),
        env=os.environ | {"STOKER_CUDA_DRIVER": str(counter), "STOKER_NVRTC": "absent"},
    )
    (folder / "counted.engine").unlink()
    runs = json.loads(printed)
    for run in runs:
        assert run["largest_copy"] <= LARGEST_SHAPE_BYTES, runs
        assert run["waits"] == run["copies"], runs
    return [run["copies"] for run in runs]


def main():
    counters = {name: ctypes.c_size_t.in_dll(driver(), name) for name in ("waits", "copies", "largest_copy")}
    context = stoker.load(sys.argv[1], "cuda", forbid_compiling=True).context()
    runs = []
    for feed in pickle.load(sys.stdin.buffer):
        inputs = {name: Buffer(array, "cuda") for name, array in feed.items()}
        for counter in counters.values():
            counter.value = 0
        context.run(inputs, stream=0)
        runs.append({name: counter.value for name, counter in counters.items()})
        context.wait()
    print(json.dumps(runs))


if __name__ == "__main__":
    main()
