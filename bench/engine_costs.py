"""Measures what an engine costs: its size, a build's and a load's memory, the time to its first result, and a refit.

    python bench/engine_costs.py MODEL.onnx... [--device cuda] [--precision fp16] [--steps build,load,refit]
    python bench/engine_costs.py MODEL.onnx... --sizes sm_75,sm_90,cpu

Each step runs in a new process, after a tiny engine has started the device. The file cache is warm. Loads and refits
have no NVRTC. Dynamic dimensions are 1, unless --dim names them.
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
from typing import Any

import numpy as np

import stoker

TINY = Path(__file__).resolve().parents[1] / "examples" / "digits" / "digits.onnx"
MIB = 2**20
Figures = dict[str, float]


# ---- Memory ----


def host_bytes(field: str) -> int:
    return next(int(x.split()[1]) << 10 for x in Path("/proc/self/status").read_text().splitlines() if field in x)


class ProcessInfo(ctypes.Structure):
    _fields_ = [("pid", ctypes.c_uint), ("bytes", ctypes.c_ulonglong), ("instances", ctypes.c_uint * 2)]


class GpuWatcher(threading.Thread):
    """Polls what this process has of the first GPU's memory, code and driver included."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.nvml, self.gpu, self.done = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.c_void_p(), threading.Event()
        self.nvml.nvmlInit_v2()
        self.nvml.nvmlDeviceGetHandleByIndex_v2(0, ctypes.byref(self.gpu))
        self.first = self.peak = self.used()
        self.start()

    def used(self) -> int:
        count, processes = ctypes.c_uint(256), (ProcessInfo * 256)()
        self.nvml.nvmlDeviceGetComputeRunningProcesses_v3(self.gpu, ctypes.byref(count), processes)
        return int(next(each.bytes for each in processes[: count.value] if each.pid == os.getpid()))

    def run(self) -> None:
        while not self.done.wait(0.0005):
            self.peak = max(self.peak, self.used())

    def finish(self) -> Figures:
        self.done.set()
        self.join()
        last = self.used()
        return {
            "GPU peak (MiB)": (max(self.peak, last) - self.first) / MIB,
            "GPU after (MiB)": (last - self.first) / MIB,
        }


# ---- Steps ----


class Case:
    def __init__(self, options: argparse.Namespace, model: Path, folder: Path) -> None:
        self.options, self.model = options, model
        self.tiny = folder / f"tiny-{options.device}.engine"
        self.engine = folder / f"{model.stem}-{options.device}-{options.precision}-{options.weights}.engine"

    def shape_for(self, port: stoker.Port) -> tuple[int, ...]:
        dims = {name: int(size) for name, size in (each.split("=") for each in self.options.dim)}
        return tuple(size if isinstance(size, int) else dims.get(size, 1) for size in port.shape or ())

    def run_once(self, engine: stoker.Engine) -> stoker.Engine:
        engine.run({port.name: np.ones(self.shape_for(port), port.dtype) for port in engine.inputs})
        return engine

    def measure(self, step: Callable[[], object]) -> tuple[Any, Figures]:
        started = self.run_once(stoker.load(self.tiny, self.options.device))
        watcher = GpuWatcher() if self.options.gpu_memory else None
        host = host_bytes("VmRSS")
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        began, busy = time.perf_counter(), time.process_time()
        result = step()
        figures = {
            "ms": (time.perf_counter() - began) * 1e3,
            "processor ms": (time.process_time() - busy) * 1e3,
            "host peak (MiB)": (host_bytes("VmHWM") - host) / MIB,
            "host after (MiB)": (host_bytes("VmRSS") - host) / MIB,
        } | (watcher.finish() if watcher else {})
        del started
        return result, figures

    def save(self, engine: stoker.Engine) -> Figures:
        engine.save(self.engine)
        report = engine.inspect()
        plan = report["plans"][0]
        return {
            "model (MiB)": report["source"]["bytes"] / MIB,
            "engine (MiB)": self.engine.stat().st_size / MIB,
            "plan's weights (MiB)": plan["weight_bytes"] / MIB,
            "workspace (MiB)": max(schedule["workspace_bytes"] for schedule in plan["schedules"]) / MIB,
        }

    def build(self) -> Figures:
        options = self.options
        settings = {"precision": options.precision, "weights": options.weights, "effort": options.effort}
        if options.static:
            settings["shapes"] = {port.name: self.shape_for(port) for port in stoker.Model(self.model).inputs}
        if options.target:
            stoker.build(TINY, "cpu", targets=options.target).save(self.tiny)
            return self.save(stoker.build(self.model, "cpu", targets=options.target, **settings))
        stoker.build(TINY, options.device, effort=0).save(self.tiny)
        engine, figures = self.measure(lambda: stoker.build(self.model, options.device, **settings))
        return figures | self.save(engine)

    def open(self) -> stoker.Engine:
        os.environ["STOKER_NVRTC"] = "absent"
        supplier = self.model if self.options.weights == "none" else None
        return stoker.load(self.engine, self.options.device, weights_from=supplier, forbid_compiling=True)

    def load(self) -> Figures:
        return self.measure(lambda: self.run_once(self.open()))[1]

    def refit(self) -> Figures:
        """All weights are given, from the host and then from the GPU. Each time includes a run."""
        import onnx

        stored = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in onnx.load(self.model).graph.initializer}
        arrays = {name: array for name, array in stored.items() if array.dtype.kind == "f"}
        flipped = {name: np.flip(array).copy() if array.size > 64 else array for name, array in arrays.items()}
        engine = self.run_once(self.open())
        figures = self.measure(lambda: (engine.refit(flipped), self.run_once(engine)))[1]
        if self.options.device != "cpu":
            import cupy

            there = {name: cupy.asarray(array) for name, array in arrays.items()}
            figures["ms from the GPU"] = self.measure(lambda: (engine.refit(there), self.run_once(engine)))[1]["ms"]
        return figures


def print_sizes(model: Path, targets: str) -> None:
    """INT8 is calibrated on noise, which changes no size."""
    ports, noise = stoker.Model(model).inputs, np.random.default_rng(0)
    shapes = {port.name: [size if isinstance(size, int) else 1 for size in port.shape or ()] for port in ports}
    samples = [{port.name: noise.random(shapes[port.name]).astype(port.dtype) for port in ports}]
    for weights, precision in (("exact", "fp16"), ("compact", "fp16"), ("compact", "int8"), ("none", "fp16")):
        calibration = samples if precision == "int8" else None
        engine = stoker.build(model, "cpu", precision, calibration=calibration, targets=targets, weights=weights)
        size, whole = len(engine.serialize()), engine.inspect()["source"]["bytes"]
        print(
            f"{model.stem} {weights} {precision}: {size / 1e6:.1f} MB, {size / whole:.3f} times the model", flush=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--precision")
    parser.add_argument("--weights", default="exact")
    parser.add_argument("--effort", type=int, default=0)
    parser.add_argument("--dim", action="append", default=[], metavar="NAME=SIZE")
    parser.add_argument("--static", action="store_true", help="build for those sizes alone")
    parser.add_argument("--steps", default="build,load,refit", help="a step may be repeated")
    parser.add_argument("--folder", type=Path, help="where engines stay, so that a later call need not build them")
    parser.add_argument("--target", help="build for this architecture without the device, and measure only sizes")
    parser.add_argument("--gpu-memory", action="store_true", help="poll the driver for the peak, which costs time")
    parser.add_argument("--sizes", metavar="TARGETS", help="only compare the sizes of engines for these targets")
    options = parser.parse_args()
    for model in options.models:
        if options.sizes:
            print_sizes(model, options.sizes)
            continue
        with tempfile.TemporaryDirectory() as temporary:
            case = Case(options, model, options.folder or Path(temporary))
            for step in options.steps.split(","):
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                    figures = process.submit(getattr(case, step)).result()
                print(model.stem, step, ", ".join(f"{k} {v:.0f}" for k, v in figures.items()), flush=True)


if __name__ == "__main__":
    main()
