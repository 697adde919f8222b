"""Times a saved engine from `load` to its first result, in a new process with no NVRTC.

    python bench/load_time.py [MODEL] [--device cuda] [--precision fp16]

The file cache is warm, and the device has been started by a smaller engine beforehand.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
from pathlib import Path

import stoker
import zoo


def first_result_ms(path: Path, device: str, inputs: zoo.Arrays) -> float:
    began = time.perf_counter()
    stoker.load(path, device=device).run(inputs)
    return (time.perf_counter() - began) * 1e3


def measure(engines: dict[str, Path], device: str, models: Path) -> None:
    os.environ["STOKER_NVRTC"] = "absent"
    times = {
        name: first_result_ms(path, device, zoo.samples(models, zoo.Case(name, 1))[0]) for name, path in engines.items()
    }
    name = list(times)[-1]
    print(f"{name} on {device}: first result after {times[name]:.0f} ms, from {engines[name].stat().st_size >> 20} MiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", nargs="?", default="resnet50")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--precision", default="fp16")
    zoo.add_folder_option(parser)
    options = parser.parse_args()
    list(zoo.prepare(options.models, ["mnist", options.model]))
    with tempfile.TemporaryDirectory() as folder:
        engines = {name: Path(folder, name) for name in ("mnist", options.model)}
        for name, path in engines.items():
            stoker.build(zoo.model_path(options.models, name), options.device, options.precision, effort=0).save(path)
        process = multiprocessing.get_context("spawn").Process(
            target=measure, args=(engines, options.device, options.models)
        )
        process.start()
        process.join()


if __name__ == "__main__":
    main()
