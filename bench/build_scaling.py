"""Measures how the processor time and the peak memory of `stoker build` grow with the number of nodes.

    python bench/build_scaling.py residual transformer --nodes 4000 40000 --target cpu

Tensors are tiny, so that the compiler's own work is all that counts. Growth is per node: 1.0 is linear.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WIDTH = 8


class Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.numbers = np.random.default_rng(0)

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(kind, inputs, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def weight(self, *shape: int) -> str:
        values = self.numbers.standard_normal(shape, np.float32)
        self.weights.append(numpy_helper.from_array(values, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def linear(self, x: str) -> str:
        return self.op("Add", self.op("MatMul", x, self.weight(WIDTH, WIDTH)), self.weight(WIDTH))


def elementwise(g: Graph, count: int) -> str:
    x = "x"
    while len(g.nodes) < count:
        x = g.op("Add", g.op("Tanh", x), g.weight(WIDTH))
    return x


def residual(g: Graph, count: int) -> str:
    x = "x"
    while len(g.nodes) < count:
        inner = g.op("Relu", g.op("Conv", x, g.weight(WIDTH, WIDTH, 1, 1)))
        x = g.op("Add", x, g.op("Conv", inner, g.weight(WIDTH, WIDTH, 3, 3), pads=[1] * 4))
    return x


def transformer(g: Graph, count: int) -> str:
    x = "x"
    while len(g.nodes) < count:
        normal = g.op("LayerNormalization", x, g.weight(WIDTH), g.weight(WIDTH))
        q, k, v = (g.linear(normal) for _ in range(3))
        scores = g.op("Softmax", g.op("MatMul", q, g.op("Transpose", k, perm=[0, 1, 3, 2])))
        x = g.op("Add", x, g.linear(g.op("MatMul", scores, v)))
        x = g.op("Add", x, g.linear(g.op("Gelu", g.linear(x))))
    return x


def unrolled(g: Graph, count: int) -> str:
    """A recurrent network, whose states are all live until the end."""
    states, weights = ["x"], g.weight(WIDTH, WIDTH)
    while len(g.nodes) < count:
        states.append(g.op("Tanh", g.op("Add", g.op("MatMul", states[-1], weights), "x")))
    return g.op("Concat", *states, axis=1)


def ensemble(g: Graph, count: int) -> str:
    return g.op("Sum", *(g.op("Softmax", g.linear(g.op("Relu", g.linear("x")))) for _ in range(count // 6)))


def skips(g: Graph, count: int) -> str:
    """A U-Net's wiring: nested lifetimes."""
    down = ["x"]
    while len(g.nodes) < count // 2:
        down.append(g.op("Relu", g.linear(down[-1])))
    x = down.pop()
    for skipped in reversed(down):
        x = g.op("Mul", g.linear(x), skipped)
    return x


MODELS: dict[str, Callable[[Graph, int], str]] = {
    make.__name__: make for make in (elementwise, residual, transformer, unrolled, ensemble, skips)
}


def write_model(name: str, count: int, path: Path) -> None:
    g = Graph()
    y = helper.make_tensor_value_info(MODELS[name](g, count), TensorProto.FLOAT, None)
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["N", WIDTH, WIDTH, WIDTH])
    graph = helper.make_graph(g.nodes, name, [x], [y], g.weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10), path)


# A child's peak starts at its parent's, so a small process starts the command.
LAUNCHER = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)"""


def measure(command: list[str]) -> tuple[float, float]:
    """Seconds of processor time, and peak MiB."""
    seconds, peak = subprocess.check_output([sys.executable, "-S", "-c", LAUNCHER, *command]).split()
    return float(seconds), float(peak)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(MODELS), metavar="MODEL")
    parser.add_argument("--nodes", nargs="+", type=int, default=[4000, 40000])
    parser.add_argument("--target", default="cpu", help="such as sm_90, for which kernels come from the cache")
    parser.add_argument("--repeats", type=int, default=3, help="the least time counts")
    parser.add_argument("--command", default="build/stoker")
    options = parser.parse_args()
    flags = ["--device", "cpu", "--threads", "1"] if options.target == "cpu" else ["--target", options.target]
    print(f"{'model':<14}{'nodes':>7}{'seconds':>9}{'growth':>8}{'peak_mib':>10}{'growth':>8}")
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch, "model.onnx")
        command = [options.command, "build", str(model), "-o", f"{scratch}/model.engine", "--effort", "0", *flags]
        for name in options.names:
            first = None
            for count in options.nodes:
                write_model(name, count, model)
                seconds, peak = min(measure(command) for _ in range(options.repeats))
                first = first or (seconds / count, peak / count)
                time, memory = seconds / count / first[0], peak / count / first[1]
                print(f"{name:<14}{count:7}{seconds:9.2f}{time:8.2f}{peak:10.0f}{memory:8.2f}", flush=True)


if __name__ == "__main__":
    main()
