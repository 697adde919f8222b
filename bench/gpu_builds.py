"""Times building the workloads of workloads.py for the GPU in FP16, from empty caches and then from warm ones.

A time runs from the ONNX file to an engine with its weights on the GPU. Prints rows of CSV.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import stoker
import zoo


def seconds_to_build(path: Path) -> float:
    began = time.perf_counter()
    stoker.build(path, device="cuda", precision="fp16").context()
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="+", metavar="WORKLOAD", help="as gpu_workloads.py has exported it")
    zoo.add_folder_option(parser)
    options = parser.parse_args()
    print("Workload,Cold (s),Warm (s)")
    for name in options.names:
        with tempfile.TemporaryDirectory() as cache:
            os.environ["STOKER_CACHE_DIR"] = cache
            cold, warm = (seconds_to_build(zoo.model_path(options.models, name)) for _ in range(2))
        print(f"{name},{cold:.1f},{warm:.1f}", flush=True)


if __name__ == "__main__":
    main()
