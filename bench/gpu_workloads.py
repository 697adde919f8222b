"""Times Stoker in FP16 on the ten workloads of workloads.py.

    python bench/gpu_workloads.py --peer                        beside PyTorch, in one run
    python bench/gpu_workloads.py vae_decoder --families hopper,tma,portable --profile profiles

Workloads are exported and compiled side by side, and take turns on the GPU. Times are milliseconds, by the method of
gpu.py. Errors are against PyTorch in FP32. The peer is torch.compile, replayed as a CUDA graph on FP16 channels-last
inputs. "Other" is the share of Stoker's time that goes to kernels with no matrix product.
"""

import argparse
import contextlib
import copy
import fcntl
import json
import multiprocessing
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import torch

import stoker
import torch_peers
import workloads
from gpu import Row, time_runs


class Turns:
    """A lock on the GPU, between processes."""

    def __init__(self, path: Path) -> None:
        self.file = path.open("a")
        self.waited = 0.0

    def take(self) -> None:
        began = time.perf_counter()
        fcntl.flock(self.file, fcntl.LOCK_EX)
        self.waited += time.perf_counter() - began

    def give(self) -> None:
        fcntl.flock(self.file, fcntl.LOCK_UN)

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        self.take()
        try:
            yield
            torch.cuda.synchronize()
        finally:
            self.give()

    def follow_build(self, phase: str, *_: int) -> None:
        """A build needs the GPU to itself only while it times kernels."""
        (self.take if phase.startswith("timing") else self.give)()


def relative_error(found: torch.Tensor, expected: torch.Tensor) -> float:
    return float((found.float() - expected).norm() / expected.norm())


def in_half_precision(x: torch.Tensor) -> torch.Tensor:
    layout = {4: torch.channels_last, 5: torch.channels_last_3d}.get(x.ndim, torch.preserve_format)
    return x.to(torch.float16, memory_format=layout) if x.is_floating_point() else x


def measure_pytorch(workload: workloads.Workload, expected: torch.Tensor, timed: bool) -> Row:
    model = copy.deepcopy(workload[0])
    if timed:
        torch_peers.fold_batch_norms(folded := copy.deepcopy(model))
        model = folded if relative_error(folded(*workload[1]), expected) < 1e-3 else model
    for weight in model.half().parameters():
        weight.data = in_half_precision(weight.data)
    inputs = [in_half_precision(x) for x in workload[1]]
    torch.backends.cudnn.benchmark = timed
    row = {"torch_error": relative_error(model(*inputs), expected)}
    if not timed:
        return row
    compiled = torch.compile(model, dynamic=False, options={"freezing": True})
    for _ in range(3):
        compiled(*inputs)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=torch.cuda.current_stream()):
        compiled(*inputs)
    return row | {"peer": time_runs(graph.replay)[0]}


def measure_stoker(engine: stoker.Engine, inputs: list[torch.Tensor], expected: torch.Tensor) -> Row:
    context, feeds = engine.context(), {f"x{i}": x for i, x in enumerate(inputs)}
    outputs = {"y": torch.full(expected.shape, torch.nan, device="cuda")}
    stream = torch.cuda.current_stream().cuda_stream
    ms, _ = time_runs(lambda: context.run(feeds, outputs=outputs, stream=stream))
    context.wait()
    kernels = context.profile(feeds)["kernels"]
    other = sum(k["seconds"] for k in kernels if not k["flops"]) / sum(k["seconds"] for k in kernels)
    return {"stoker": ms, "error": relative_error(outputs["y"], expected), "other": other, "kernels": kernels}


@torch.no_grad()
def measure(name: str, options: argparse.Namespace) -> None:
    torch.set_num_threads(1)
    torch.backends.cudnn.allow_tf32 = False
    turns, (model, inputs) = Turns(options.lock), workloads.build(name)
    with tempfile.TemporaryDirectory() as folder:
        workloads.export(model, inputs, path := Path(folder) / "model.onnx")
        torch.cuda.set_stream(torch.cuda.Stream())
        with turns.held():
            on_gpu = model.cuda(), tuple(x.cuda() for x in inputs)
            expected = model(*on_gpu[1])
            common = {"name": name, "gpu": torch.cuda.get_device_name()} | measure_pytorch(
                on_gpu, expected, options.peer
            )
        for family in options.families:
            os.environ["STOKER_CUDA_FAMILY"] = family
            effort = options.effort if family == options.families[0] else options.other_effort
            began, turns.waited = time.perf_counter(), 0.0
            engine = stoker.build(path, device="cuda", precision="fp16", effort=effort, progress=turns.follow_build)
            row = common | {"family": family, "build_s": time.perf_counter() - began - turns.waited}
            with turns.held():
                row |= measure_stoker(engine, list(on_gpu[1]), expected)
            kernels = row.pop("kernels")
            if options.profile:
                options.profile.mkdir(parents=True, exist_ok=True)
                (options.profile / f"{name}-{family}.json").write_text(json.dumps({"kernels": kernels}))
            print(json.dumps({k: float(f"{v:.4g}") if isinstance(v, float) else v for k, v in row.items()}), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(workloads.WORKLOADS), metavar="WORKLOAD")
    parser.add_argument("--peer", action="store_true", help="also compile and time PyTorch")
    parser.add_argument("--families", type=lambda text: text.split(","), default=["hopper"], help="of kernels")
    parser.add_argument("--effort", type=int, choices=range(4), help="for the first family")
    parser.add_argument("--other-effort", type=int, choices=range(4), help="for the others")
    parser.add_argument("--jobs", type=int, default=4, help="workloads at a time")
    parser.add_argument("--lock", type=Path, default=Path(tempfile.gettempdir()) / "stoker-bench.lock", metavar="FILE")
    parser.add_argument("--profile", type=Path, metavar="DIR", help="write each engine's kernel profile there")
    options = parser.parse_args()
    with multiprocessing.get_context("fork").Pool(options.jobs, maxtasksperchild=1) as pool:
        pool.starmap(measure, [(name, options) for name in options.names], chunksize=1)


if __name__ == "__main__":
    main()
