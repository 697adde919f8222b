"""Times one engine with no shape hints beside an engine built for each shape, on the GPU in FP16.

    python bench/changing_shapes.py                     all three models
    python bench/changing_shapes.py bert_base:8x384     a model at one batch and length, or batch and side

Times are milliseconds on the device, with inputs and outputs there. A "sight" is how often the context has met a shape:
its cost is the wall time of a run, as the mean over 200 requests whose shapes keep changing.
"""

import argparse
import json
import random
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import torch

import stoker
import zoo
from gpu import Row

Size = tuple[int, int]
Feeds = dict[str, torch.Tensor]
SIZES: dict[str, list[Size]] = {
    "bert_base": [(1, 16), (1, 128), (3, 200), (64, 16), (5, 290), (8, 384), (64, 512)],
    "resnet50": [(1, 320), (1, 640)],
    "yolov4_tiny": [(1, 256), (1, 416), (1, 1024)],
}
SIGHTS, REQUESTS = 7, 200


def with_free_axes(path: Path) -> bytes:
    """The zoo's model, with its length or its image's size left open too."""
    model = onnx.load(path)
    for port in model.graph.input:
        dims = port.type.tensor_type.shape.dim
        for axis, name in ({1: "length"} if len(dims) == 2 else {2: "height", 3: "width"}).items():
            dims[axis].dim_param = name
    for port in model.graph.output:
        port.type.tensor_type.ClearField("shape")
    return bytes(model.SerializeToString())


def shapes_at(name: str, size: Size) -> dict[str, tuple[int, ...]]:
    if name == "bert_base":
        return {"input_ids": size, "attention_mask": size}
    return {"input": (size[0], 3, size[1], size[1])}


def feeds_at(name: str, size: Size) -> Feeds:
    if name == "bert_base":
        ids = torch.randint(1000, 30000, size, device="cuda")
        return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    return {"input": torch.randn(shapes_at(name, size)["input"], device="cuda")}


def device_ms(context: stoker.Context, feeds: Feeds) -> float:
    repeats = int(np.clip(0.01 / context.time(feeds, repeats=2), 2, 40))
    return statistics.median(context.time(feeds, repeats=repeats) for _ in range(5)) * 1e3


def wall_ms(context: stoker.Context, feeds: Feeds) -> float:
    began = time.perf_counter()
    context.run(feeds)
    torch.cuda.synchronize()
    return (time.perf_counter() - began) * 1e3


def sights(name: str, engine: stoker.Engine) -> Row:
    """Memory grows in a first run at the largest size, which is left out."""
    batches, sides = ((1, 2, 4, 8, 16), range(8, 385)) if name == "bert_base" else ((1, 2, 4, 8), range(128, 641, 8))
    sizes = [(batch, side) for batch in batches for side in sides if name != "yolov4_tiny" or side % 32 == 0]
    traffic = [feeds_at(name, size) for size in random.Random(1).sample(sizes[:-1], min(REQUESTS, len(sizes) - 1))]
    context = engine.context()
    wall_ms(context, feeds_at(name, sizes[-1]))
    return {"sights": [round(statistics.mean(wall_ms(context, feeds) for feeds in traffic), 4) for _ in range(SIGHTS)]}


def measure(name: str, model: bytes, sizes: list[Size], effort: int | None) -> Iterator[Row]:
    began = time.perf_counter()
    engine = stoker.build(model, device="cuda", precision="fp16", effort=effort)
    yield {"model": name, "build_s": round(time.perf_counter() - began, 1)} | sights(name, engine)
    free = engine.context()
    for size in sizes:
        fixed = stoker.build(model, device="cuda", precision="fp16", effort=effort, shapes=shapes_at(name, size))
        one, own = (device_ms(context, feeds_at(name, size)) for context in (free, fixed.context()))
        yield {"model": name, "size": size, "free": round(one, 4), "fixed": round(own, 4), "ratio": round(one / own, 2)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=list(SIZES), metavar="MODEL[:BATCHxSIZE]")
    parser.add_argument("--effort", type=int, choices=range(4))
    zoo.add_folder_option(parser)
    options = parser.parse_args()
    wanted: dict[str, list[Size]] = {}
    for name, _, size in (case.partition(":") for case in options.cases):
        batch, _, side = size.partition("x")
        wanted.setdefault(name, []).extend([(int(batch), int(side))] if size else SIZES[name])
    for name in list(zoo.prepare(options.models, wanted)):
        for row in measure(name, with_free_axes(zoo.model_path(options.models, name)), wanted[name], options.effort):
            print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
