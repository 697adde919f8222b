"""Measures what an engine costs: its size, a build's and a load's memory, the time to its first result, and a refit.

    python bench/engine_costs.py MODEL.onnx... [--device cuda] [--precision fp16] [--weights compact]

Each step runs in a new process, after a tiny engine has started the device. The file cache is warm. Builds choose
kernels by heuristics, and loads and refits have no NVRTC. Dynamic dimensions are 1, unless --dim names them.
"""

import argparse
import ctypes
import multiprocessing
import os
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

import stoker

TINY = Path(__file__).resolve().parents[1] / "examples" / "digits" / "digits.onnx"
Figures = dict[str, float]


def host_bytes(field: str) -> int:
    return next(int(x.split()[1]) << 10 for x in Path("/proc/self/status").read_text().splitlines() if field in x)


def device_bytes(device: str) -> int:
    """What all processes use of the GPU."""
    if device == "cpu":
        return 0
    driver, context = ctypes.CDLL(os.environ.get("STOKER_CUDA_DRIVER", "libcuda.so.1")), ctypes.c_void_p()
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
    driver.cuCtxSetCurrent(context)
    driver.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total))
    return total.value - free.value


def run_once(engine: stoker.Engine, dims: dict[str, int]) -> None:
    inputs = {}
    for port in engine.inputs:
        shape = [size if isinstance(size, int) else dims.get(size, 1) for size in port.shape or ()]
        inputs[port.name] = np.ones(shape, port.dtype)
    engine.run(inputs)


def measured(
    options: argparse.Namespace, folder: Path, step: Callable[[], stoker.Engine]
) -> tuple[stoker.Engine, Figures]:
    started = stoker.load(folder / "tiny", options.device)
    run_once(started, {})
    host, device, done = host_bytes("VmRSS"), [device_bytes(options.device)], threading.Event()
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak

    def watch() -> None:
        while not done.wait(0.005):
            device.append(device_bytes(options.device))

    if options.gpu_memory:
        threading.Thread(target=watch, daemon=True).start()
    began, busy = time.perf_counter(), time.process_time()
    engine = step()
    seconds = time.perf_counter() - began
    done.set()
    return engine, {
        "ms": seconds * 1e3,
        "processor ms": (time.process_time() - busy) * 1e3,
        "host peak (MiB)": (host_bytes("VmHWM") - host) / 2**20,
        "host after (MiB)": (host_bytes("VmRSS") - host) / 2**20,
    } | ({"GPU peak (MiB)": (max(device) - device[0]) / 2**20} if options.gpu_memory else {})


def build(options: argparse.Namespace, model: Path, folder: Path) -> Figures:
    stoker.build(TINY, options.device, effort=0).save(folder / "tiny")
    settings = {"precision": options.precision, "weights": options.weights, "effort": 0}
    engine, figures = measured(options, folder, lambda: stoker.build(model, options.device, **settings))
    engine.save(folder / "engine")
    report = engine.inspect()
    return figures | {
        "model (MiB)": report["source"]["bytes"] / 2**20,
        "engine (MiB)": (folder / "engine").stat().st_size / 2**20,
        "plan's weights (MiB)": report["plans"][0]["weight_bytes"] / 2**20,
    }


def open_engine(options: argparse.Namespace, model: Path, folder: Path) -> stoker.Engine:
    os.environ["STOKER_NVRTC"] = "absent"
    supplier = model if options.weights == "none" else None
    return stoker.load(folder / "engine", options.device, weights_from=supplier, forbid_compiling=True)


def load(options: argparse.Namespace, model: Path, folder: Path) -> Figures:
    def first_result() -> stoker.Engine:
        engine = open_engine(options, model, folder)
        run_once(engine, {name: int(size) for name, size in (each.split("=") for each in options.dim)})
        return engine

    return measured(options, folder, first_result)[1]


def refit(options: argparse.Namespace, model: Path, folder: Path) -> Figures:
    engine = open_engine(options, model, folder)
    names = {weight.name for weight in engine.weights if weight.dtype.kind == "f"}
    arrays = {w.name: numpy_helper.to_array(w) for w in onnx.load(model).graph.initializer if w.name in names}
    halved = {name: array / array.dtype.type(2) if array.size > 64 else array for name, array in arrays.items()}

    def replace() -> stoker.Engine:
        engine.refit(halved)
        return engine

    return measured(options, folder, replace)[1]


def print_sizes(model: Path, targets: str) -> None:
    """INT8 is calibrated on noise, which changes no size."""
    ports, noise = stoker.Model(model).inputs, np.random.default_rng(0)
    shapes = {port.name: [size if isinstance(size, int) else 1 for size in port.shape or ()] for port in ports}
    samples = [{port.name: noise.random(shapes[port.name]).astype(port.dtype) for port in ports}]
    for weights, precision in (("exact", "fp16"), ("compact", "fp16"), ("compact", "int8"), ("none", "fp16")):
        calibration = samples if precision == "int8" else None
        engine = stoker.build(model, "cpu", precision, calibration=calibration, targets=targets, weights=weights)
        ratio = len(engine.serialize()) / engine.inspect()["source"]["bytes"]
        print(f"{model.stem} {weights} {precision}: {ratio:.3f} times the model", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--precision")
    parser.add_argument("--weights", default="exact")
    parser.add_argument("--dim", action="append", default=[], metavar="NAME=SIZE")
    parser.add_argument("--no-refit", action="store_true")
    parser.add_argument("--gpu-memory", action="store_true", help="poll the driver for the peak, which may cost time")
    parser.add_argument("--sizes", metavar="TARGETS", help="only compare the sizes of engines for these targets")
    options = parser.parse_args()
    for model in options.models:
        if options.sizes:
            print_sizes(model, options.sizes)
            continue
        with tempfile.TemporaryDirectory() as folder:
            for step in (build, load) if options.no_refit else (build, load, refit):
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                    figures = process.submit(step, options, model, Path(folder)).result()
                print(model.stem, step.__name__, ", ".join(f"{k} {v:.0f}" for k, v in figures.items()), flush=True)


if __name__ == "__main__":
    main()
