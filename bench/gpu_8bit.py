"""Times INT8 and FP8 engines beside FP16 ones on the GPU, and prints the rows of results/gpu-8bit.csv.

    python bench/gpu_8bit.py                                    all the cases below
    python bench/gpu_8bit.py mobilenetv3_large_100:int8:1 swin_tiny:fp8 --profile profiles

A case is MODEL:PRECISION[:BATCH], with a model of zoo.py or workloads.py. Times are milliseconds, by the method of
gpu.py. Inputs are random, and the weights seeded, so the error, which is against the FP16 engine, only shows that the
results are right.

Seeded weights have no outliers, so a transformer with them keeps fixed scales. MODEL+outliers gives each norm one large
gain and makes each MLP's hidden layer sparse, as training does, so that tokens get their own scales.
"""

import argparse
import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch

import stoker
import zoo
from gpu import time_runs, to_device

CASES = (
    "resnet50:int8:256", "bert_base:int8:64", "bert_base+outliers:int8:64", "efficientnet_b2:int8:64",
    "efficientnet_b2:int8:1", "bert_base:int8:1", "llama_prefill:fp8", "diffusion_unet:fp8:2",
)  # fmt: skip
HEADING = "Model,Batch,Precision,FP16 (ms),8 bits (ms),Speed-up,Items a second,Error"


class Case(NamedTuple):
    model: str
    precision: str
    batch: int = 1


def parse_case(text: str) -> Case:
    model, precision, *batch = text.split(":")
    return Case(model, precision, *map(int, batch))


def exported(folder: Path, model: str) -> Path:
    path = zoo.model_path(folder, model)
    if not path.exists():
        import workloads

        folder.mkdir(parents=True, exist_ok=True)
        if model in workloads.WORKLOADS:
            workloads.export(*workloads.build(model), path)
        else:
            list(zoo.prepare(folder, [model]))
    return path


def with_outliers(path: Path) -> Path:
    """A copy of a BERT beside the original, whose external data it shares."""
    model = onnx.load(path, load_external_data=False)
    for weight in model.graph.initializer:
        if weight.name.endswith(("LayerNorm.weight", "intermediate.dense.bias")):
            usual, outlier = (-1.5, 60) if weight.name.endswith("bias") else (1, 12)
            values = np.full(weight.dims, usual, np.float32)
            values[5] = outlier
            weight.CopyFrom(onnx.numpy_helper.from_array(values, weight.name))
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        file.write(model.SerializeToString())
    return Path(file.name).replace(path.with_name(f"{path.stem}+outliers.onnx"))


def model_of(case: Case, folder: Path) -> Path:
    name, _, variant = case.model.partition("+")
    return with_outliers(exported(folder, name)) if variant else exported(folder, name)


def random_inputs(path: Path, batch: int) -> zoo.Arrays:
    generator, inputs = np.random.default_rng(batch), {}
    for port in onnx.load(path, load_external_data=False).graph.input:
        shape = [size.dim_value or batch for size in port.type.tensor_type.shape.dim]
        if port.type.tensor_type.elem_type == onnx.TensorProto.FLOAT:
            inputs[port.name] = generator.standard_normal(shape, np.float32)
        else:
            inputs[port.name] = generator.integers(*((1, 2) if "mask" in port.name else (100, 900)), shape)
    return inputs


def calibration_cache(path: Path) -> Path:
    """Kept beside the model, since a large one takes a while on the CPU."""
    cache = path.with_suffix(".calibration")
    if not cache.exists():
        engine = stoker.build(path, "cpu", targets="cpu", calibration=[random_inputs(path, 2)])
        cache.write_bytes(engine.calibration_cache())
    return cache


def build(path: Path, precision: str, inputs: zoo.Arrays, **options: Any) -> stoker.Engine:
    cache = None if precision == "fp16" else calibration_cache(path)
    shapes = {name: x.shape for name, x in inputs.items()}
    return stoker.build(path, "cuda", precision, shapes=shapes, calibration_cache=cache, **options)


def milliseconds(context: stoker.Context, inputs: zoo.Arrays, outputs: zoo.Arrays) -> float:
    with torch.cuda.stream(torch.cuda.Stream()):
        operands, results, stream = to_device(inputs), to_device(outputs), torch.cuda.current_stream().cuda_stream
        return time_runs(lambda: context.run(operands, outputs=results, stream=stream))[0]


def measure(case: Case, path: Path, report: Callable[[str, dict[str, Any]], object], **options: Any) -> str:
    """The case's row. `report` gets each engine's precision and profile."""
    inputs, times, outputs = random_inputs(path, case.batch), [], []
    for precision in (case.precision, "fp16"):
        context = build(path, precision, inputs, **options).context()
        outputs.append(context.run(inputs))
        times.append(milliseconds(context, inputs, outputs[-1]))
        report(precision, context.profile(inputs))
    batch, (coded, floats) = len(next(iter(inputs.values()))), times
    figures = f"{floats:.3f},{coded:.3f},{floats / coded:.2f},{batch / coded * 1e3:.0f}"
    return f"{case.model},{batch},{case.precision.upper()},{figures},{zoo.relative_error(*outputs):.1e}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=list(map(parse_case, CASES)), type=parse_case, metavar="CASE")
    parser.add_argument("--effort", type=int, choices=range(4))
    parser.add_argument("--profile", type=Path, metavar="DIR", help="write each engine's kernel profile there")
    zoo.add_folder_option(parser)
    options = parser.parse_args()
    print(HEADING)
    for case in options.cases:

        def report(precision: str, profile: dict[str, Any], case: Case = case) -> None:
            if options.profile:
                options.profile.mkdir(parents=True, exist_ok=True)
                (options.profile / f"{case.model}-{case.batch}-{precision}.json").write_text(json.dumps(profile))

        print(measure(case, model_of(case, options.models), report, effort=options.effort), flush=True)


if __name__ == "__main__":
    main()
