"""Measures the host time of `context.run(inputs, outputs=, stream=)` with PyTorch tensors, on models of tiny nodes.

On the CPU the figures include the nodes themselves. On a GPU they include the driver's launch.
"""

import argparse
import itertools
import statistics
import time

import onnx.parser
import torch

import stoker

ONE_NODE = "(float[1,4] a, float[1,4] b) => (float[1,4] y) { y = Add(a, b) }"
LAYERS = 50
PRODUCTS = " ".join(f"h{i + 1} = MatMul(h{i}, b)" for i in range(LAYERS))
DEEP = f"(float[N,4] a, float[4,4] b) => (float[N,4] y) {{ h0 = Neg(a) {PRODUCTS} y = Neg(h{LAYERS}) }}"
BURSTS, BURST = 301, 28  # few enough calls in a burst that none waits for the GPU


def open_context(graph: str, device: str) -> stoker.Context:
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> bench {graph}')
    return stoker.build(model, device, threads=1, effort=0).context()


def microseconds(context: stoker.Context, device: str, rows: list[int], b: torch.Tensor) -> float:
    """For a call, while the first input takes these numbers of rows in turn: the median over the bursts."""
    calls = [
        ({"a": torch.ones(n, 4, device=device), "b": b.to(device)}, {"y": torch.empty(n, 4, device=device)})
        for n in rows
    ]
    burst = list(itertools.islice(itertools.cycle(calls), BURST))
    stream = 0 if device == "cpu" else torch.cuda.Stream().cuda_stream
    seconds = []
    for _ in range(BURSTS):
        start = time.perf_counter()
        for inputs, outputs in burst:
            context.run(inputs, outputs=outputs, stream=stream)
        seconds.append(time.perf_counter() - start)
        context.wait()
    return statistics.median(seconds) / BURST * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    device = parser.parse_args().device

    print(f"{microseconds(open_context(ONE_NODE, device), device, [1], torch.ones(1, 4)):.2f} µs a call on {device}")
    context, rows = open_context(DEEP, device), [1, 2, 3, 4]
    steady = statistics.mean(microseconds(context, device, [n], torch.eye(4)) for n in rows)
    changing = microseconds(context, device, rows, torch.eye(4))
    print(f"{LAYERS} layers: {steady:.2f} µs at one shape, {changing:.2f} µs with another known shape on each call")


if __name__ == "__main__":
    main()
