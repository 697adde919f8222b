"""Times every operator alone, at a usual size and at ten times that, beside its peer.

    python bench/operators.py [NAME...] [--device cuda] [--threads N] [--precision fp32]

The peer is ONNX Runtime on the CPU, where the two take turns and a time is the best of them, and eager PyTorch on the
GPU, by the method of gpu.py with inputs and outputs on the device. Times are microseconds a call from Python. Results
are checked against ONNX Runtime's on both. A case is marked as slow if it takes 20 µs or more, and over 1.25 times
the peer's time on the CPU or 1.5 times on the GPU.
"""

import argparse
import importlib
import os
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

import stoker
from operator_cases import CASES, Array, Constant, Layer

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

SCALES = (1, 10)
SHORTEST_JUDGED = 20e-6
MOST_RATIO = {"cpu": 1.25, "cuda": 1.5}
TURNS, TURN_SECONDS = 8, 0.01
# Where opset 24 lacks the operator, or ONNX Runtime lacks that version of it.
OPSETS = {
    "MaxRoiPool": 21,
    "RoiAlign": 21,
    "GlobalLpPool": 21,
    "Upsample": 9,
}
OPSETS |= {"BitCast": 26, "CumProd": 26, "CausalConvWithState": 27}
OPSETS |= dict.fromkeys(["Affine", "Crop", "ImageScaler", "ParametricSoftplus", "Scale", "ScaledTanh"], 8)
RANDOM = {"RandomUniformLike", "RandomNormalLike", "Bernoulli", "Multinomial"}
OPSETS |= dict.fromkeys(RANDOM, 21)
# Their results are not compared. ONNX Runtime rounds the LSTM's state to 8 bits, and Stoker does not.
UNCHECKED = {*RANDOM, "DynamicQuantizeLSTM"}
# Likewise on a GPU.
UNCHECKED_ON_GPU = {"ms.MatMulNBits/int8"}


def make_model(layer: Layer) -> tuple[bytes, dict[str, Array]]:
    attributes = dict(layer.attributes)
    results = [f"y{i}" for i in range(attributes.pop("outputs", 1))]
    names = ["" if x is None else f"x{i}" for i, x in enumerate(layer.inputs)]
    given = dict(zip(names, layer.inputs, strict=True))
    inputs = {name: x for name, x in given.items() if isinstance(x, np.ndarray)}
    graph = helper.make_graph(
        [helper.make_node(layer.op, names, results, domain=layer.domain, **attributes)],
        layer.op,
        [
            helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for k, x in inputs.items()
        ],
        [onnx.ValueInfoProto(name=name) for name in results],
        [numpy_helper.from_array(x.value, name) for name, x in given.items() if isinstance(x, Constant)],
    )
    opsets = [helper.make_opsetid("", OPSETS.get(layer.op, 24)), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, ir_version=10, opset_imports=opsets)
    return onnx.shape_inference.infer_shapes(model).SerializeToString(), inputs


def open_session(model: bytes, threads: int) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def best_times(threads: int, *calls: Callable[[], object]) -> list[float]:
    """One thread is timed by its own processor time, which other work on the machine disturbs less."""
    clock = time.thread_time if threads == 1 else time.perf_counter
    best = [float("inf")] * len(calls)
    for _ in range(TURNS):
        for i, call in enumerate(calls):
            deadline = clock() + TURN_SECONDS
            while (began := clock()) < deadline:
                call()
                best[i] = min(best[i], clock() - began or best[i])  # a coarse clock may not have moved
    return best


def gpu_calls(
    context: stoker.Context, layer: Layer, inputs: dict[str, Array], results: Sequence[Array]
) -> list[Callable[[], object]]:
    """Stoker's and PyTorch's, on the current stream."""
    import torch

    stream = torch.cuda.current_stream().cuda_stream
    given = {name: torch.from_numpy(x).cuda() for name, x in inputs.items()}
    outputs = {f"y{i}": torch.from_numpy(x).cuda() for i, x in enumerate(results)}
    arrays = (x.value if isinstance(x, Constant) else x for x in layer.inputs if x is not None)
    arguments = [torch.from_numpy(x).cuda() for x in arrays]
    return [lambda: context.run(given, outputs=outputs, stream=stream), partial(layer.peer, torch, *arguments)]


def time_on_gpu(
    context: stoker.Context, layer: Layer, inputs: dict[str, Array], results: Sequence[Array], precision: str
) -> list[float]:
    import torch

    time_runs = importlib.import_module("gpu").time_runs
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    with torch.cuda.stream(torch.cuda.Stream()), torch.no_grad():
        return [time_runs(call)[0] / 1e3 for call in gpu_calls(context, layer, inputs, results)]


def agrees(found: Array, expected: Array) -> bool:
    """A code may differ by one, where a value lies between two."""
    tolerance = (
        2e-3 * np.abs(expected).max(initial=0)
        if expected.dtype.kind == "f"
        else int(expected.dtype in (np.uint8, np.int8))
    )
    return found.shape == expected.shape and bool((np.abs(found.astype(float) - expected) <= tolerance).all())


def measure(name: str, scale: int, options: argparse.Namespace) -> tuple[str, bool]:
    """A row's cells for one scale, and whether all is well."""
    layer = CASES[name](scale)
    model, inputs = make_model(layer)
    try:
        session = open_session(model, options.threads)
    except Exception:  # ONNX Runtime's errors have no common class
        return f"{'not in this ONNX Runtime':>33}", True
    precision = "fp32" if options.device == "cpu" else options.precision
    context = stoker.build(
        model, device=options.device, threads=options.threads, precision=precision, effort=0
    ).context()
    expected = session.run(None, inputs)
    unchecked = layer.op in UNCHECKED or (options.device != "cpu" and name in UNCHECKED_ON_GPU)
    right = unchecked or all(map(agrees, context.run(inputs).values(), expected))
    if options.device == "cpu":
        ours, theirs = best_times(options.threads, lambda: context.run(inputs), lambda: session.run(None, inputs))
    else:
        ours, theirs = time_on_gpu(context, layer, inputs, expected, precision)
    slow = ours >= SHORTEST_JUDGED and ours > MOST_RATIO[options.device] * theirs
    verdict = "wrong" if not right else "slow" if slow else ""
    return f"{ours * 1e6:10.1f}{theirs * 1e6:10.1f}{ours / theirs:7.2f} {verdict:<5}", not verdict


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help="an operator, or one case such as Pad/reflect")
    parser.add_argument("--device", choices=MOST_RATIO, default="cpu")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument(
        "--precision", choices=["tf32", "fp32"], default="tf32", help="of both sides' products on a GPU"
    )
    options = parser.parse_args()
    if unknown := set(options.names) - {*CASES, *(name.partition("/")[0] for name in CASES)}:
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    names = [name for name in CASES if not options.names or {name, name.partition("/")[0]} & set(options.names)]
    print(f"{'':<36}" + "".join(f"{f'stoker x{scale}':>10}{'peer':>10}{'ratio':>7}{'':6}" for scale in SCALES))
    marked = []
    for name in names:
        cells, verdicts = zip(*(measure(name, scale, options) for scale in SCALES), strict=True)
        print(f"{name:<36}{''.join(cells)}".rstrip(), flush=True)
        marked += [] if all(verdicts) else [name]
    print(f"{len(names) - len(marked)} of {len(names)} cases are right and fast enough")
    return 1 if marked else 0


if __name__ == "__main__":
    sys.exit(main())
