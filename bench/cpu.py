"""Times Stoker on the CPU, beside ONNX Runtime and, if it is installed, OpenVINO.

    python bench/cpu.py resnet50 bert_base:4 --threads 2

Each runtime has a process of its own, and they take turns, so that a busy spell on the machine hits them alike. A
time is the median of all turns, in milliseconds per batch; `ratio` is that time over ONNX Runtime's. Error is against
PyTorch. Peak memory is the process's highest resident size, loading included.

With --precision bf16, OpenVINO and Stoker may use BF16, and ONNX Runtime, which cannot, stays in FP32. So does the
runtime `stoker_fp32` at any precision, if it is named.

With --precision int8, the others run the Q/DQ model that ONNX Runtime's quantizer writes, with UINT8 activations, which
are its fastest on x86-64. Stoker calibrates the FP32 model on the same samples, or with --prequantized runs theirs.

With --precision dynamic, all run the model that ONNX Runtime's `quantize_dynamic` writes.
"""

import argparse
import importlib.util
import os
import resource
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import zoo
from worker import Worker, WorkerError

TURN_SECONDS = 0.25
# Thread pools spin for a while after a run; the next turn waits that out.
PAUSE_SECONDS = 0.1

Run = Callable[[], Mapping[str, Any]]

QUANTIZERS: dict[str, Callable[[Path, str], Path]] = {
    "int8": partial(zoo.quantized_path, signed=False),
    "dynamic": zoo.dynamically_quantized_path,
}


def load_stoker(path: Path, inputs: zoo.Arrays, threads: int, **options: Any) -> Run:
    import stoker

    shapes = {name: x.shape for name, x in inputs.items()}
    context = stoker.build(path, device="cpu", threads=threads, shapes=shapes, **options).context()
    return lambda: context.run(inputs)


def load_onnxruntime(path: Path, inputs: zoo.Arrays, threads: int) -> Run:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_free_dimension_override_by_name("batch", len(next(iter(inputs.values()))))
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda: dict(zip(names, session.run(names, inputs), strict=True))


def load_openvino(path: Path, inputs: zoo.Arrays, threads: int, precision: str = "f32") -> Run:
    # Without its telemetry package, OpenVINO falls back on a stub that sends nothing.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    model.reshape({name: list(x.shape) for name, x in inputs.items()})
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": precision}
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda: {port.any_name: x for port, x in request.infer(inputs, share_inputs=True).items()}


RUNTIMES: dict[str, Callable[..., Run]] = {
    "onnxruntime": load_onnxruntime,
    "openvino": load_openvino,
    "stoker_fp32": load_stoker,
    "stoker": load_stoker,
}


class Contestant:
    """One runtime with one model, in a worker process. Each call is a turn, and the first also loads."""

    def __init__(self, runtime: str, case: zoo.Case, options: argparse.Namespace) -> None:
        self.runtime, self.case, self.options = runtime, case, options
        self.run: Run | None = None
        self.figures: dict[str, float] = {}
        self.times: list[float] = []

    def load(self) -> Run:
        inputs, expected = zoo.samples(self.options.models, self.case)
        folder, model = self.options.models, self.case.model
        path = zoo.model_path(folder, model)
        precision = "fp32" if self.runtime == "stoker_fp32" else self.options.precision
        extra: dict[str, Any] = {}
        if precision == "int8" and self.runtime == "stoker" and not self.options.prequantized:
            extra = {"precision": "int8", "calibration": [zoo.samples(folder, zoo.Case(model, zoo.SAMPLES))[0]]}
        elif precision in QUANTIZERS:
            path = QUANTIZERS[precision](folder, model)
        elif precision == "bf16" and self.runtime != "onnxruntime":
            extra = {"precision": "bf16"}
        began = time.perf_counter()
        run = RUNTIMES[self.runtime](path, inputs, self.options.threads, **extra)
        self.figures["load_s"] = time.perf_counter() - began
        self.figures["error"] = zoo.relative_error(run(), expected)
        return run

    def __call__(self) -> dict[str, float]:
        self.run = self.run or self.load()
        self.run()
        deadline = time.perf_counter() + TURN_SECONDS
        while (began := time.perf_counter()) < deadline:
            self.run()
            self.times.append((time.perf_counter() - began) * 1e3)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        return self.figures | {"ms": statistics.median(self.times), "best_ms": min(self.times), "peak_mib": peak}


COLUMNS = {"ms": ".3f", "best_ms": ".3f", "ratio": ".2f", "error": ".1e", "load_s": ".2f", "peak_mib": ".0f"}


def compare(case: zoo.Case, options: argparse.Namespace) -> bool:
    """Prints a line for each runtime, and returns whether all of them ran."""
    label = f"{case.model}:{case.batch}"
    workers = {name: Worker(Contestant(name, case, options), timeout=600) for name in options.runtimes}
    rows = {}
    try:
        for _ in range(options.turns):
            for name, worker in list(workers.items()):
                try:
                    rows[name] = worker()
                except WorkerError as error:
                    print(f"{label:<24}{name:<12} failed: {error}", flush=True)
                    del workers[name]
                time.sleep(PAUSE_SECONDS)
    finally:
        for worker in workers.values():
            worker.close()
    for name in workers:
        row = rows[name] | ({"ratio": rows[name]["ms"] / rows["onnxruntime"]["ms"]} if "onnxruntime" in workers else {})
        cells = (f"{row[column]:10{spec}}" if column in row else " " * 10 for column, spec in COLUMNS.items())
        print(f"{label:<24}{name:<12}{''.join(cells)}", flush=True)
    return len(workers) == len(options.runtimes)


def main() -> int:
    installed = ["onnxruntime", *(["openvino"] if importlib.util.find_spec("openvino") else []), "stoker"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=zoo.MODELS, metavar="MODEL[:BATCH]")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--precision", default="fp32", choices=("fp32", "bf16", *QUANTIZERS))
    parser.add_argument("--prequantized", action="store_true", help="with int8: Stoker runs ONNX Runtime's Q/DQ model")
    parser.add_argument("--batch", type=int, nargs="+", default=[1], help="for a MODEL that names none")
    parser.add_argument("--turns", type=int, default=7)
    parser.add_argument("--runtimes", nargs="+", choices=RUNTIMES, default=installed)
    zoo.add_folder_option(parser)
    options = parser.parse_args()
    cases = zoo.parse_cases(options.cases, options.batch)
    for model in list(zoo.prepare(options.models, (case.model for case in cases))):
        if options.precision in QUANTIZERS:  # in a process of its own, whose memory then counts against no runtime
            quantizer = Worker(QUANTIZERS[options.precision], timeout=600)
            quantizer(options.models, model)
            quantizer.close()
    print(
        f"{f'{options.precision}, threads: {options.threads}':<36}" + "".join(column.rjust(10) for column in COLUMNS),
        flush=True,
    )
    ran = [compare(case, options) for case in cases]
    return 0 if all(ran) else 1


if __name__ == "__main__":
    sys.exit(main())
