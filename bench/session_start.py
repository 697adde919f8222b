"""Times a program's start on stoker.onnxruntime, beside ONNX Runtime, on the CPU.

    python bench/session_start.py MODEL.onnx ...

Each start is a new process that creates a session. Stoker's first start has an empty cache, and its later ones have
what the first left. A time is the best of three, from before the package's import to after the session, by the clock
and in processor time.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

PROGRAM = """
import importlib, numpy, sys, time
start = time.perf_counter(), time.process_time()
ort = importlib.import_module(sys.argv[1])
options = ort.SessionOptions()
options.intra_op_num_threads = int(sys.argv[3])
session = ort.InferenceSession(sys.argv[2], options, ["CPUExecutionProvider"])
print(time.perf_counter() - start[0], time.process_time() - start[1])
"""


def start(package: str, model: Path, threads: int, cache: str, repeats: int) -> str:
    environment = os.environ | {"STOKER_CACHE_DIR": cache, "ORT_DISABLE_TELEMETRY": "1"}
    command = [sys.executable, "-c", PROGRAM, package, str(model), str(threads)]
    runs = [map(float, subprocess.check_output(command, env=environment).split()) for _ in range(repeats)]
    clock, processor = map(min, zip(*runs, strict=True))
    return f"{clock:.3f} s ({processor:.3f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--threads", type=int, default=0)
    options = parser.parse_args()
    for model in options.models:
        with tempfile.TemporaryDirectory() as cache:
            peer = start("onnxruntime", model, options.threads, cache, 3)
            first, later = (start("stoker.onnxruntime", model, options.threads, cache, n) for n in (1, 3))
        print(f"{model}: ONNX Runtime {peer}, Stoker at first {first}, and later {later}", flush=True)


if __name__ == "__main__":
    main()
