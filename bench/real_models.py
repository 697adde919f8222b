"""Times the exports that `make test-models` leaves, on the CPU, beside ONNX Runtime.

    python bench/real_models.py build/models/*-real build/models/unet-dynamo-seeded

Each folder holds model.onnx and inputs-N.npz. Neither runtime is told the shapes beforehand. They take turns, and a
time is the best of all turns, in milliseconds.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime

import stoker


def milliseconds(run: Callable[[], object]) -> float:
    began = time.perf_counter()
    run()
    return (time.perf_counter() - began) * 1e3


def best_times(runs: list[Callable[[], object]], seconds: float) -> list[float]:
    turns: list[list[float]] = []
    deadline = time.perf_counter() + seconds
    while len(turns) < 2 or time.perf_counter() < deadline:
        turns.append([milliseconds(run) for run in runs])
    return [min(times) for times in zip(*turns, strict=True)]


def compare(folder: Path, threads: int, seconds: float) -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(folder / "model.onnx", options, providers=["CPUExecutionProvider"])
    context = stoker.build(folder / "model.onnx", device="cpu", threads=threads).context()
    for path in sorted(folder.glob("inputs-*.npz")):
        feed = dict(np.load(path))
        sizes = (pair for port in session.get_inputs() for pair in zip(port.shape, feed[port.name].shape, strict=True))
        if any(isinstance(declared, int) and declared != size for declared, size in sizes):
            continue  # the exporter fixed a size that it was asked to leave open
        theirs, ours = best_times([partial(session.run, None, feed), partial(context.run, feed)], seconds)
        shape = "x".join(map(str, next(iter(feed.values())).shape))
        print(f"{folder.name:<36}{shape:<16}{theirs:12.2f}{ours:10.2f}{ours / theirs:8.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=1, help="for each set of inputs")
    options = parser.parse_args()
    onnxruntime.disable_telemetry_events()
    print(f"{'model':<36}{'first input':<16}{'onnxruntime':>12}{'stoker':>10}{'ratio':>8}")
    for folder in options.folders:
        compare(folder, options.threads, options.seconds)


if __name__ == "__main__":
    main()
