"""Measures the peak memory of `stoker build`, saving included, against the size of a model's weights.

    python bench/build_memory.py large bert_base resnet50 --targets cpu sm_90

`large` is the model of large_model.py, which takes 7 GiB of temporary files; a path to an ONNX file works too. The peak
is the process's highest resident size.
"""

import argparse
import os
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx

import large_model
import zoo


def find_model(name: str, models: Path, scratch: Path) -> tuple[Path, int]:
    """The model's path, and the bytes of its files."""
    if name == "large":
        path = large_model.write(scratch, np.zeros(1, np.int64))[0]
    elif name in zoo.MODELS:
        list(zoo.prepare(models, [name]))
        path = zoo.model_path(models, name)
    else:
        path = Path(name)
    tensors = onnx.load(path, load_external_data=False).graph.initializer
    files = {entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"}
    return path, sum(path.with_name(file).stat().st_size for file in {path.name, *files})


def peak_bytes(command: list[str]) -> int:
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        raise subprocess.CalledProcessError(child.returncode, command)
    return usage.ru_maxrss * 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=["large", "bert_base"], metavar="MODEL")
    parser.add_argument("--targets", nargs="+", default=["cpu", "sm_90"], help="`cuda` also tunes on the GPU")
    parser.add_argument("--precision", default="fp16", help="for a GPU")
    parser.add_argument("--command", default="build/stoker")
    zoo.add_folder_option(parser)
    options = parser.parse_args()
    print(f"{'model':<16}{'target':<8}{'weights_mib':>12}{'peak_mib':>10}{'ratio':>7}{'seconds':>9}")
    for name in options.names:
        with tempfile.TemporaryDirectory() as scratch:
            # In another process, since a child's peak starts at its parent's.
            with ProcessPoolExecutor(1) as pool:
                path, weights = pool.submit(find_model, name, options.models, Path(scratch)).result()
            for target in options.targets:
                engine = Path(scratch, "model.engine")
                flags = ["--target" if target.startswith("sm_") else "--device", target]
                flags += ["--precision", "fp32" if target == "cpu" else options.precision]
                began = time.perf_counter()
                peak = peak_bytes([options.command, "build", str(path), "-o", str(engine), *flags])
                figures = f"{weights >> 20:12}{peak >> 20:10}{peak / weights:7.2f}{time.perf_counter() - began:9.1f}"
                print(f"{name[-15:]:<16}{target:<8}{figures}", flush=True)
                engine.unlink()


if __name__ == "__main__":
    main()
