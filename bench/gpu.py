"""Times Stoker on the GPU, as seen from Python, beside PyTorch.

    python bench/gpu.py                                   six models at batch 1 and 64 in FP16
    python bench/gpu.py resnet50:1 convnext_tiny --peers graph,compile --profile profiles

A time is milliseconds per batch with inputs and outputs on the device: the median of batches of back-to-back runs
between CUDA events. Error is against PyTorch in FP32, over every row. A figure marked * was not measured now: it is
from h100_fp16.csv (H100 80GB HBM3, PyTorch 2.11), as are the bar and the goal. Memory is the workspace over the
peak of live tensors. For int8 and fp8, Stoker calibrates on the samples; with --prequantized, it is given the Q/DQ
model that ONNX Runtime's quantizer writes instead.
"""

import argparse
import csv
import functools
import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import stoker
import torch_peers
import zoo
from worker import Worker, WorkerError

BATCHES = (1, 64)
CODES = ("int8", "fp8")
RUNS_PER_SAMPLE, SAMPLES, WARM_UP_SAMPLES = 20, 15, 3  # long enough for a power limit to set in
Row = dict[str, Any]


def time_runs(run: Callable[[], object], runs: int = RUNS_PER_SAMPLE, samples: int = SAMPLES) -> tuple[float, float]:
    """Milliseconds on the device, and microseconds on the host, for one run."""
    device, host = [], []
    for _ in range(WARM_UP_SAMPLES + samples):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        began = time.perf_counter()
        for _ in range(runs):
            run()
        host.append((time.perf_counter() - began) * 1e6 / runs)
        end.record()
        end.synchronize()
        device.append(start.elapsed_time(end) / runs)
    return statistics.median(device[WARM_UP_SAMPLES:]), statistics.median(host[WARM_UP_SAMPLES:])


def to_device(arrays: zoo.Arrays) -> dict[str, torch.Tensor]:
    return {name: torch.from_numpy(array).cuda() for name, array in arrays.items()}


def error_of(outputs: dict[str, torch.Tensor], expected: zoo.Arrays) -> float:
    return zoo.relative_error({name: x.float().cpu().numpy() for name, x in outputs.items()}, expected)


class Bench:
    """What runs in the worker process, which alone touches CUDA."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.build = functools.lru_cache(maxsize=1)(self.build_anew)

    def __call__(self, case: zoo.Case, runner: str) -> Row:
        inputs, expected = zoo.samples(self.options.models, case)
        with torch.cuda.stream(torch.cuda.Stream()):
            if runner == "stoker":
                return self.measure_stoker(case, to_device(inputs), expected)
            replay, outputs = torch_peers.capture(runner, case.model, self.options.precision, to_device(inputs))
            return {runner: time_runs(replay)[0], "torch_error": error_of(outputs, expected)}

    def build_anew(self, model: str, batches: tuple[int, int, int]) -> tuple[stoker.Engine, float]:
        inputs, _ = zoo.samples(self.options.models, zoo.Case(model, 1))
        shapes = {name: tuple((batch, *x.shape[1:]) for batch in batches) for name, x in inputs.items()}
        path = (zoo.quantized_path if self.options.prequantized else zoo.model_path)(self.options.models, model)
        calibrates = self.options.precision in CODES and not self.options.prequantized
        samples = [zoo.samples(self.options.models, zoo.Case(model, zoo.SAMPLES))[0]] if calibrates else None
        began = time.perf_counter()
        engine = stoker.build(
            path,
            device="cuda",
            precision=self.options.precision,
            calibration=samples,
            effort=self.options.effort,
            shapes=shapes,
        )
        return engine, time.perf_counter() - began

    def measure_stoker(self, case: zoo.Case, inputs: dict[str, torch.Tensor], expected: zoo.Arrays) -> Row:
        largest = max(case.batch, *BATCHES)
        batches = (1, largest, largest) if self.options.dynamic else (case.batch,) * 3
        engine, build_seconds = self.build(case.model, batches)
        context = engine.context()
        outputs = {name: torch.full(x.shape, torch.nan, device="cuda") for name, x in expected.items()}
        stream = torch.cuda.current_stream().cuda_stream
        ms, host_us = time_runs(lambda: context.run(inputs, outputs=outputs, stream=stream))
        row = {"stoker": ms, "host_us": host_us, "build_s": build_seconds, "error": error_of(outputs, expected)}
        schedules = engine.inspect()["plans"][0]["schedules"]
        row["memory"] = max(each["workspace_bytes"] / max(each["live_peak_bytes"], 1) for each in schedules)
        if self.options.profile:
            self.options.profile.mkdir(parents=True, exist_ok=True)
            path = self.options.profile / f"{case.model}-{case.batch}.json"
            path.write_text(json.dumps(context.profile(inputs)))
        return row | {"gpu": torch.cuda.get_device_name()}


COLUMNS = {
    "stoker": ".4f", "bar": ".3f", "goal": ".3f", "graph": ".3f", "compile": ".3f", "autotune": ".3f",
    "speedup": ".2f", "error": ".1e", "torch_error": ".1e", "host_us": ".1f", "build_s": ".1f", "memory": ".2f",
}  # fmt: skip


def recorded_figures(case: zoo.Case) -> Row:
    with Path(__file__).with_name("h100_fp16.csv").open() as file:
        for row in csv.DictReader(file):
            if (row.pop("model"), int(row.pop("batch"))) == case:
                return {column: float(text) for column, text in row.items() if text}
    return {}


def format_line(label: str, cells: dict[str, str]) -> str:
    return f"{label:<24}" + "".join(cells.get(column, "").rjust(max(len(column), 7) + 2) for column in COLUMNS)


def format_row(case: zoo.Case, measured: Row, recorded: Row) -> str:
    row = recorded | measured
    peers = [row[mode] for mode in torch_peers.MODES if mode in row]
    if peers and "stoker" in row:
        row["speedup"] = min(peers) / row["stoker"]
    quoted = recorded.keys() - measured.keys() - {"bar", "goal"}
    cells = {key: f"{row[key]:{spec}}{'*' * (key in quoted)}" for key, spec in COLUMNS.items() if key in row}
    return format_line(f"{case.model}:{case.batch}", cells)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=zoo.MODELS, metavar="MODEL[:BATCH]")
    parser.add_argument("--precision", default="fp16", choices=("fp32", "tf32", "fp16", "bf16", *CODES))
    parser.add_argument("--prequantized", action="store_true", help="with int8: run ONNX Runtime's Q/DQ model")
    parser.add_argument("--effort", type=int, choices=range(4))
    parser.add_argument("--dynamic", action="store_true", help="one engine a model, for batch 1 to 64")
    parser.add_argument("--peers", type=lambda text: text.split(","), default=[], help="of graph,compile,autotune")
    parser.add_argument("--profile", type=Path, metavar="DIR", help="write each engine's kernel profile there")
    parser.add_argument("--json", type=Path, metavar="FILE", help="append a line of JSON for each case")
    parser.add_argument("--timeout", type=float, default=300, metavar="SECONDS", help="for one measurement")
    zoo.add_folder_option(parser)
    options = parser.parse_args()
    if not set(options.peers) <= set(torch_peers.MODES):
        parser.error(f"--peers takes any of {','.join(torch_peers.MODES)}")
    if options.peers and options.precision in CODES:
        parser.error("the peers do not run in 8 bits")
    return options


def main() -> int:
    options = parse_options()
    cases = zoo.parse_cases(options.cases, BATCHES)
    worker = Worker(Bench(options), options.timeout)
    failures = 0
    print(format_line(f"{options.precision}{' dynamic' * options.dynamic}", {c: c for c in COLUMNS}), flush=True)
    try:
        for model in zoo.prepare(options.models, (case.model for case in cases)):
            for case in (case for case in cases if case.model == model):
                measured: Row = {}
                for runner in ("stoker", *options.peers):
                    try:
                        measured |= worker(case, runner)
                    except WorkerError as error:
                        failures += 1
                        print(f"{case.model}:{case.batch} failed in {runner}: {error}", flush=True)
                recorded = recorded_figures(case) if options.precision == "fp16" else {}
                print(format_row(case, measured, recorded), flush=True)
                if options.json:
                    setup = case._asdict() | {"precision": options.precision, "dynamic": options.dynamic}
                    with options.json.open("a") as file:
                        print(json.dumps(setup | measured), file=file)
    finally:
        worker.close()
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
