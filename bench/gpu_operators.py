"""Times single operators that work along one long axis, at detectors' sizes, beside PyTorch on the GPU.

    python bench/gpu_operators.py [NAME...] [--kernels]

A time is microseconds a call from Python, with inputs and outputs on the device, by the method of gpu.py. Stoker's
engines have dynamic sizes. PyTorch runs eagerly, and its scatters are not deterministic.
"""

import argparse
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

import onnx.parser
import torch

import stoker
from gpu import time_runs


class Layer(NamedTuple):
    graph: str  # in ONNX's text syntax, with one output
    inputs: dict[str, torch.Tensor]
    peer: Callable[..., torch.Tensor]


def suppression(count: int, classes: int, passing: float) -> Layer:
    """Boxes of 20 to 120 pixels on a picture of 640, of whose scores the fraction `passing` are considered."""
    corners = torch.rand(1, count, 2) * 640
    boxes = torch.cat([corners, corners + 20 + 100 * torch.rand(1, count, 2)], 2)
    scores = torch.randperm(classes * count).reshape(1, classes, count) / (classes * count)

    def peer(boxes: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        found = (scores[0] > 1 - passing).nonzero()
        category, box = found.unbind(1)
        return found[
            import_module("torchvision.ops").batched_nms(boxes[0, box], scores[0, category, box], category, 0.5)
        ]

    graph = f"""(float[1,N,4] boxes, float[1,{classes},N] scores) => (int64[?,3] y)
        <int64[1] most = {{{count}}}, float[1] overlap = {{0.5}}, float[1] least = {{{1 - passing}}}>
        {{ y = NonMaxSuppression(boxes, scores, most, overlap, least) }}"""
    return Layer(graph, {"boxes": boxes, "scores": scores}, peer)


def top_k(length: int, k: int) -> Layer:
    graph = f"(float[1,N] x) => (float[?,?] y) <int64[1] k = {{{k}}}> {{ y, places = TopK(x, k) }}"
    return Layer(graph, {"x": torch.randn(1, length)}, lambda x: x.topk(k).values)


def scatter_add(updates: int, targets: int, width: int) -> Layer:
    graph = f"""(float[{targets},{width}] x, int64[N,1] at, float[N,{width}] u) => (float[?,?] y)
        {{ y = ScatterND<reduction="add">(x, at, u) }}"""
    inputs = {
        "x": torch.randn(targets, width),
        "at": torch.randint(targets, (updates, 1)),
        "u": torch.randn(updates, width),
    }
    return Layer(graph, inputs, lambda x, at, u: x.index_add(0, at[:, 0], u))


def on_a_row(body: str, length: int, peer: Callable[[torch.Tensor], torch.Tensor]) -> Layer:
    graph = f"(float[1,N] x) => (float[?,?] y) <int64 axis = {{1}}> {{ y = {body} }}"
    return Layer(graph, {"x": torch.rand(1, length)}, peer)


LAYERS: dict[str, Callable[[], Layer]] = {
    "nms_yolov8": lambda: suppression(8400, 80, 0.005),
    "nms_proposals": lambda: suppression(4800, 1, 1),
    "top_k_anchors": lambda: top_k(201600, 1000),
    "sort": lambda: top_k(1 << 20, 1 << 20),
    "non_zero": lambda: Layer(
        "(bool[H,W] x) => (int64[2,?] y) { y = NonZero(x) }",
        {"x": torch.rand(800, 1344) < 0.1},
        lambda x: x.nonzero().T,
    ),
    "sum": lambda: on_a_row("ReduceSum(x)", 1 << 24, lambda x: x.sum(1, keepdim=True)),
    "cumulative_sum": lambda: on_a_row("CumSum(x, axis)", 1 << 22, lambda x: x.cumsum(1)),
    "scatter_rois": lambda: scatter_add(1000, 1000, 256 * 7 * 7),
    "scatter_points": lambda: scatter_add(120000, 12000, 64),
    "scatter_line": lambda: scatter_add(1 << 20, 1 << 16, 1),
}


def agrees(found: torch.Tensor, expected: torch.Tensor) -> bool:
    if found.shape[1] == 3:  # kept boxes: the peer gives class and box, in another order
        return sorted(found[:, 1:].tolist()) == sorted(expected.tolist())
    return found.shape == expected.shape and torch.allclose(
        found, expected, rtol=1e-4 * found.is_floating_point(), atol=1e-4
    )


def measure(name: str, show_kernels: bool) -> bool:
    layer = LAYERS[name]()
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> layer {layer.graph}')
    context = stoker.build(model, device="cuda", precision="fp32", effort=0).context()
    inputs = {key: x.cuda() for key, x in layer.inputs.items()}
    stream = torch.cuda.current_stream().cuda_stream
    found = torch.from_dlpack(context.run(inputs, stream=stream)["y"]).clone()
    outputs = {"y": torch.empty_like(found)}
    ours = time_runs(lambda: context.run(inputs, outputs=outputs, stream=stream))[0]
    try:
        same = agrees(found, layer.peer(*inputs.values()))
        theirs = f"{time_runs(lambda: layer.peer(*inputs.values()))[0] * 1e3:.1f}"
    except ImportError:
        same, theirs = True, "absent"
    print(f"{name:<16}{ours * 1e3:>10.1f}{theirs:>10}{'' if same else '  results differ'}", flush=True)
    kernels: list[dict[str, Any]] = context.profile(inputs)["kernels"] if show_kernels else []
    for kernel in kernels:
        print(f"{'':<16}{kernel['seconds'] * 1e6:>10.1f}  {kernel['name']}")
    return same


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(LAYERS)}")
    parser.add_argument("--kernels", action="store_true", help="also give each kernel's time")
    options = parser.parse_args()
    if unknown := set(options.names) - set(LAYERS):
        parser.error(f"no such layer: {', '.join(sorted(unknown))}")
    torch.manual_seed(0)
    print(f"{'':<16}{'stoker':>10}{'pytorch':>10}")
    with torch.cuda.stream(torch.cuda.Stream()):
        results = [measure(name, options.kernels) for name in options.names or LAYERS]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
