"""Measures the host time of `context.run(inputs, outputs=, stream=)` with PyTorch tensors, on a model of one tiny node.

On the CPU the figure includes the node itself. On a GPU it includes the driver's launch.
"""

import argparse
import time

import onnx.parser
import torch

import stoker

MODEL = """<ir_version: 10, opset_import: ["": 21]>
add (float[1,4] a, float[1,4] b) => (float[1,4] y) { y = Add(a, b) }"""
BURST = 200  # few enough that the driver's queue never fills


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    device = parser.parse_args().device

    context = stoker.build(onnx.parser.parse_model(MODEL), device).context()
    inputs = {name: torch.ones(1, 4, device=device) for name in "ab"}
    outputs = {"y": torch.empty(1, 4, device=device)}
    stream = 0 if device == "cpu" else torch.cuda.Stream().cuda_stream
    bursts = []
    for _ in range(101):
        start = time.perf_counter()
        for _ in range(BURST):
            context.run(inputs, outputs=outputs, stream=stream)
        bursts.append((time.perf_counter() - start) / BURST)
        context.wait()
    print(f"{sorted(bursts)[len(bursts) // 2] * 1e6:.2f} µs a call on {device} (median of {len(bursts)} bursts)")


if __name__ == "__main__":
    main()
