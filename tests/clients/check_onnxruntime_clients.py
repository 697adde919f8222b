"""Runs unmodified libraries on ONNX Runtime and on stoker.onnxruntime, and compares their results and times.

    python tests/clients/check_onnxruntime_clients.py [--models DIR] [--cuda] [CLIENT ...]

`make test-clients` installs them and runs this. Models are downloaded from Hugging Face and exported on first use. With
--cuda, Stoker's side of Optimum and Ultralytics runs on the GPU, through IOBinding.

Every session is given one thread, and times are the processor's. `call` is the best of five, with the library's own
work. `start` is what creating the sessions takes, and what the first call takes beyond that: for Stoker, with an empty
cache and in the next process.
"""

import argparse
import os
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from onnxruntime_clients import CLIENTS

QUIET = {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "0"}


class Outcome(NamedTuple):
    result: Any
    call: float
    start: float


def watch_sessions(seconds):
    """Has each new session use one thread, and adds the time that it took to `seconds`."""
    import onnxruntime

    create = onnxruntime.InferenceSession.__init__

    def timed_create(session, model, sess_options=None, *arguments, **keywords):
        sess_options = sess_options or onnxruntime.SessionOptions()
        sess_options.intra_op_num_threads = 1
        start = time.process_time()
        create(session, model, sess_options, *arguments, **keywords)
        seconds.append(time.process_time() - start)

    onnxruntime.InferenceSession.__init__ = timed_create


def measure(options):
    """In a child process, on whichever `onnxruntime` it has."""
    sessions = []
    watch_sessions(sessions)
    for name in options.clients:
        sessions.clear()
        run, times = CLIENTS[name](options), []
        for _ in range(6):
            start = time.process_time()
            result = run()
            times.append(time.process_time() - start)
        outcome = result, min(times[1:]), sum(sessions) + times[0] - min(times)
        (options.into / name).write_bytes(pickle.dumps(outcome))


def run_clients(options, launcher, cache, cuda):
    with tempfile.TemporaryDirectory() as folder:
        arguments = [__file__, *options.clients, "--models", options.models, "--into", folder, *["--cuda"] * cuda]
        environment = os.environ | QUIET | {"STOKER_CACHE_DIR": cache, "USE_TF": "0", "OMP_NUM_THREADS": "1"}
        subprocess.run([sys.executable, *launcher, *arguments], check=True, env=environment)
        return [Outcome(*pickle.loads(Path(folder, name).read_bytes())) for name in options.clients]


def is_same(found, expected):
    if not isinstance(expected, np.ndarray):
        return found == expected
    return found.shape == expected.shape and np.allclose(found, expected, 0, 1e-3 * np.abs(expected).max())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("clients", nargs="*", default=list(CLIENTS))
    parser.add_argument("--models", type=lambda path: Path(path).resolve(), default="build/clients")
    parser.add_argument("--cuda", action="store_true")
    parser.add_argument("--into", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.into:
        return measure(options)

    options.models.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as cache:
        peers = run_clients(options, [], cache, False)
        firsts, seconds = (run_clients(options, ["-m", "stoker.onnxruntime"], cache, options.cuda) for _ in range(2))
    failures = 0
    for name, peer, first, second in zip(options.clients, peers, firsts, seconds, strict=True):
        same = is_same(first.result, peer.result) and is_same(second.result, peer.result)
        failures += not same
        print(
            f"{name:<15}{'same' if same else 'DIFFERENT':<10}"
            f" call {peer.call * 1e3:7.1f} ms there, {min(first.call, second.call) * 1e3:7.1f} here;"
            f" start {peer.start:.3f} s there, {first.start:.3f} and then {second.start:.3f} here"
        )
    return failures


if __name__ == "__main__":
    sys.exit(main())
