"""Runs unmodified libraries on ONNX Runtime and on stoker.onnxruntime, and compares their results and times.

    python tests/clients/check_onnxruntime_clients.py [--models DIR] [--cuda] [CLIENT ...]

`make test-clients` installs them and runs this. Models are downloaded from Hugging Face and exported on first use. With
--cuda, Stoker's side of Optimum and Ultralytics runs on the GPU, through IOBinding.

Stoker's side runs twice, the second time from its cache. Every session is given one thread, and a time is the
processor's, for the best call with the library's own work.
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
    seconds: float


def give_sessions_one_thread():
    import onnxruntime

    create = onnxruntime.InferenceSession.__init__

    def create_with_one_thread(session, model, sess_options=None, *arguments, **keywords):
        sess_options = sess_options or onnxruntime.SessionOptions()
        sess_options.intra_op_num_threads = 1
        create(session, model, sess_options, *arguments, **keywords)

    onnxruntime.InferenceSession.__init__ = create_with_one_thread


def measure(options):
    """In a child process, on whichever `onnxruntime` it has."""
    give_sessions_one_thread()
    for name in options.clients:
        run, times = CLIENTS[name](options), []
        for _ in range(6):
            start = time.process_time()
            result = run()
            times.append(time.process_time() - start)
        (options.into / name).write_bytes(pickle.dumps((result, min(times[1:]))))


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
        theirs, ours = peer.seconds * 1e3, min(first.seconds, second.seconds) * 1e3
        print(f"{name:<15}{'same' if same else 'DIFFERENT':<10} ONNX Runtime {theirs:7.1f} ms   Stoker {ours:7.1f} ms")
    return failures


if __name__ == "__main__":
    sys.exit(main())
