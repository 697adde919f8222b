"""Keeps the benchmark models in a folder, exporting those that it lacks in parallel.

    python bench/zoo.py [--models DIR] [MODEL ...]

For each model there is MODEL.onnx, and MODEL.npz with a few inputs and PyTorch's FP32 outputs for them. A MODEL is
one of the six below or any name in timm. Only exporting needs torch, onnx, torchvision, timm and transformers.
"""

import argparse
import multiprocessing
import multiprocessing.connection
import os
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

# Every benchmark imports this module before ONNX Runtime.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

MODELS = ("mnist", "resnet50", "efficientnet_b2", "yolov4_tiny", "bert_base", "vit_b16")
# A batch cycles through this many samples, so every row has a reference. No tile size is a multiple of it.
SAMPLES = 5

Arrays = dict[str, NDArray[Any]]


class Case(NamedTuple):
    model: str
    batch: int


def parse_cases(words: Iterable[str], batches: Iterable[int]) -> list[Case]:
    """MODEL:BATCH is one case, and a bare MODEL is one for each of `batches`."""
    cases: list[Case] = []
    for word in words:
        model, _, batch = word.partition(":")
        cases += [Case(model, size) for size in ([int(batch)] if batch else batches)]
    return cases


def add_folder_option(parser: argparse.ArgumentParser) -> None:
    default = Path(__file__).resolve().parents[1] / "build" / "models"
    parser.add_argument("--models", type=Path, default=default, metavar="DIR", help="where exported models are kept")


def model_path(folder: Path, model: str) -> Path:
    return folder / f"{model}.onnx"


def samples_path(folder: Path, model: str) -> Path:
    return folder / f"{model}.npz"


def is_exported(folder: Path, model: str) -> bool:
    return model_path(folder, model).exists() and samples_path(folder, model).exists()


def export(folder: Path, model: str, threads: int) -> None:
    import torch

    import networks

    warnings.simplefilter("ignore")
    torch.set_num_threads(threads)
    network = networks.build(model)
    partial = folder / f"{model}.{os.getpid()}.partial"
    if not model_path(folder, model).exists():
        networks.export(model, network, partial)
        partial.replace(model_path(folder, model))
    inputs = networks.inputs(model, SAMPLES)
    with torch.no_grad():
        outputs = networks.named_outputs(model, network(*inputs.values()))
    arrays = {f"in/{name}": x.numpy() for name, x in inputs.items()}
    arrays |= {f"out/{name}": x.numpy() for name, x in outputs.items()}
    with partial.open("wb") as file:
        np.savez(file, **arrays)
    partial.replace(samples_path(folder, model))


def prepare(folder: Path, models: Iterable[str]) -> Iterator[str]:
    """Yields each model as soon as its export has ended, well or not; the others go on in forked processes."""
    folder.mkdir(parents=True, exist_ok=True)
    wanted = list(dict.fromkeys(models))
    missing = [model for model in wanted if not is_exported(folder, model)]
    threads = max(1, len(os.sched_getaffinity(0)) // max(1, len(missing)))
    exporting = {}
    for model in missing:
        process = multiprocessing.get_context("fork").Process(target=export, args=(folder, model, threads), daemon=True)
        process.start()
        exporting[process.sentinel] = model, process
    yield from (model for model in wanted if model not in missing)
    while exporting:
        sentinel = multiprocessing.connection.wait(list(exporting))[0]
        assert isinstance(sentinel, int)
        model, process = exporting.pop(sentinel)
        process.join()
        yield model


def samples(folder: Path, case: Case) -> tuple[Arrays, Arrays]:
    """A batch of inputs, and the outputs to expect."""
    rows = np.arange(case.batch) % SAMPLES
    with np.load(samples_path(folder, case.model)) as file:
        inputs, outputs = (
            {key.removeprefix(side): file[key][rows] for key in file if key.startswith(side)}
            for side in ("in/", "out/")
        )
    return inputs, outputs


def quantized_path(folder: Path, model: str, signed: bool = True) -> Path:
    """The model as ONNX Runtime's static quantizer writes it from the samples: Q/DQ, with per-channel INT8 weights."""
    path = folder / f"{model}.{'int8' if signed else 'uint8'}.onnx"
    if not path.exists():
        import onnx
        from onnxruntime.quantization import QuantType, quantize_static

        batches = iter([samples(folder, Case(model, SAMPLES))[0]])
        reader = SimpleNamespace(get_next=lambda: next(batches, None))
        partial = folder / f"{model}.{os.getpid()}.partial.onnx"
        # OpenVINO cannot compile a transformer whose additions are quantized.
        is_transformer = any(node.op_type == "Softmax" for node in onnx.load(model_path(folder, model)).graph.node)
        layers = ["Conv", "Gemm", "MatMul", "Relu", "MaxPool", *([] if is_transformer else ["Add"])]
        quantize_static(
            model_path(folder, model),
            partial,
            reader,
            per_channel=True,
            op_types_to_quantize=layers,
            activation_type=QuantType.QInt8 if signed else QuantType.QUInt8,
        )
        partial.replace(path)
    return path


def dynamically_quantized_path(folder: Path, model: str) -> Path:
    """The model as ONNX Runtime's dynamic quantizer writes it, for a transformer's matmuls or else for every layer."""
    path = folder / f"{model}.dynamic.onnx"
    if not path.exists():
        import onnx
        from onnxruntime.quantization import QuantType, quantize_dynamic

        partial = folder / f"{model}.{os.getpid()}.partial.onnx"
        network = onnx.load(model_path(folder, model))
        if any(node.op_type == "Softmax" for node in network.graph.node):
            quantize_dynamic(network, partial, op_types_to_quantize=["Gather", "MatMul"])
        else:
            quantize_dynamic(network, partial, weight_type=QuantType.QUInt8)
        partial.replace(path)
    return path


def relative_error(actual: Mapping[str, Any], expected: Arrays) -> float:
    """The largest ‖actual - expected‖ / ‖expected‖ of any output; NaN if any is."""
    return float(np.max([np.linalg.norm(actual[name] - x) / np.linalg.norm(x) for name, x in expected.items()]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=MODELS, metavar="MODEL", help=f"default: {' '.join(MODELS)}")
    add_folder_option(parser)
    options = parser.parse_args()
    failed = [model for model in prepare(options.models, options.names) if not is_exported(options.models, model)]
    if failed:
        print("could not export", *failed, file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
