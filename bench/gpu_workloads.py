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
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

import stoker
import torch_peers
import workloads
import zoo
from gpu import Row, time_runs

Tensors = tuple[torch.Tensor, ...]


class Turns:
    """A lock on the GPU, between processes."""

    def __init__(self, path: Path) -> None:
        self.file = path.open("a")

    def take(self) -> None:
        fcntl.flock(self.file, fcntl.LOCK_EX)

    def give(self) -> None:
        fcntl.flock(self.file, fcntl.LOCK_UN)

    def close(self) -> None:
        self.file.close()

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        self.take()
        try:
            yield
            torch.cuda.synchronize()
        finally:
            self.give()

    def follow_build(self, phase: str, *_: int) -> None:
        """A build needs the GPU to itself only while it times kernels, and loads its weights."""
        (self.take if phase.startswith(("timing", "packing")) else self.give)()


def relative_error(found: torch.Tensor, expected: torch.Tensor) -> float:
    return float((found.float() - expected).norm() / expected.norm())


def in_half_precision(x: torch.Tensor) -> torch.Tensor:
    layout = {4: torch.channels_last, 5: torch.channels_last_3d}.get(x.ndim, torch.preserve_format)
    return x.to(torch.float16, memory_format=layout) if x.is_floating_point() else x


def halved(model: torch.nn.Module, inputs: Tensors, expected: torch.Tensor) -> workloads.Workload:
    torch_peers.fold_batch_norms(folded := copy.deepcopy(model))
    model = folded if relative_error(folded(*inputs), expected) < 1e-3 else copy.deepcopy(model)
    for weight in model.half().parameters():
        weight.data = in_half_precision(weight.data)
    return model, tuple(map(in_half_precision, inputs))


def compile_peer(model: torch.nn.Module, inputs: Tensors, before_running: Callable[[], None]) -> Callable[[], object]:
    """The compiled code tunes itself as it first runs, so from `before_running` on, the GPU must be quiet."""
    from torch._inductor.compile_fx import compile_fx  # it starts CUDA, which must not happen before the fork

    def backend(graph: torch.fx.GraphModule, examples: list[torch.Tensor]) -> Callable[..., object]:
        compiled = compile_fx(graph, examples, config_patches={"freezing": True})
        before_running()
        return compiled

    compiled = torch.compile(model, dynamic=False, backend=backend)
    for _ in range(3):
        compiled(*inputs)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=torch.cuda.current_stream()):
        compiled(*inputs)
    return lambda _kept_alive=(compiled, inputs): graph.replay()


def measure_stoker(engine: stoker.Engine, inputs: Tensors, expected: torch.Tensor) -> Row:
    context, feeds = engine.context(), {f"x{i}": x for i, x in enumerate(inputs)}
    outputs = {"y": torch.full(expected.shape, torch.nan, device="cuda")}
    stream = torch.cuda.current_stream().cuda_stream
    ms, _ = time_runs(lambda: context.run(feeds, outputs=outputs, stream=stream))
    context.wait()
    kernels = context.profile(feeds)["kernels"]
    other = sum(k["seconds"] for k in kernels if not k["flops"]) / sum(k["seconds"] for k in kernels)
    return {"stoker": ms, "error": relative_error(outputs["y"], expected), "other": other, "kernels": kernels}


def build(path: Path, family: str, options: argparse.Namespace) -> stoker.Engine:
    os.environ["STOKER_CUDA_FAMILY"] = family
    effort = options.effort if family == options.families[0] else options.other_effort
    with contextlib.closing(Turns(options.lock)) as turns:
        return stoker.build(path, device="cuda", precision="fp16", effort=effort, progress=turns.follow_build)


@torch.no_grad()
def measure(name: str, options: argparse.Namespace) -> None:
    torch.set_num_threads(1)
    torch.backends.cudnn.allow_tf32 = False
    turns, (model, inputs) = Turns(options.lock), workloads.build(name)
    if not (path := options.models / f"{name}.onnx").exists():
        workloads.export(model, inputs, path)
    torch.cuda.set_stream(torch.cuda.Stream())
    model, inputs = model.cuda(), tuple(x.cuda() for x in inputs)
    expected = model(*inputs)
    peer = halved(model, inputs, expected)
    row: Row = {"name": name, "gpu": torch.cuda.get_device_name()}
    torch.backends.cudnn.benchmark = options.peer
    with ThreadPoolExecutor(1) as builder:
        engines = builder.map(lambda family: build(path, family, options), options.families)
        replay = compile_peer(*peer, turns.take) if options.peer else None
        with turns.held():
            row["torch_error"] = relative_error(peer[0](*peer[1]), expected)
            if replay:
                row["peer"] = time_runs(replay)[0]
        for family, engine in zip(options.families, engines, strict=True):
            with turns.held():
                own = row | {"family": family} | measure_stoker(engine, inputs, expected)
            kernels = own.pop("kernels")
            if options.profile:
                (options.profile / f"{name}-{family}.json").write_text(json.dumps({"kernels": kernels}))
            print(json.dumps({k: float(f"{v:.4g}") if isinstance(v, float) else v for k, v in own.items()}), flush=True)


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
    zoo.add_folder_option(parser)
    options = parser.parse_args()
    for folder in filter(None, (options.models, options.profile)):
        folder.mkdir(parents=True, exist_ok=True)
    with multiprocessing.get_context("fork").Pool(options.jobs, maxtasksperchild=1) as pool:
        pool.starmap(measure, [(name, options) for name in options.names], chunksize=1)


if __name__ == "__main__":
    main()
