"""The engines in tests/fixtures, which every release must load. Run this file to write those of a new format."""

import struct
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from onnx import numpy_helper

import stoker


def pattern(*shape):
    """Numbers between -1 and 1 that depend on no generator."""
    return (np.arange(np.prod(shape)) * 37 % 101 / 50 - 1).astype(np.float32).reshape(shape)


WEIGHTS = {"w": pattern(32, 32), "b": pattern(32), "v": pattern(32, 4)}
X = pattern(3, 32)
FEATURES = np.maximum(X @ WEIGHTS["w"] + WEIGHTS["b"], 0)
Y = FEATURES @ WEIGHTS["v"]


def model():
    whole = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["": 17]> fixture (float[n,32] x) => (float[n,4] y) {
             h = MatMul(x, w)  sum = Add(h, b)  features = Relu(sum)  y = MatMul(features, v) }"""
    )
    whole.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in WEIGHTS.items())
    return whole


def engines(folder):
    yield "calibrated", stoker.build(model(), "cpu", "int8", calibration=[{"x": X}], metadata={"made": "for a test"})
    onnx.save(model(), folder / "model.onnx", save_as_external_data=True, location="model.data", size_threshold=0)
    yield "external", stoker.build(folder / "model.onnx", "cpu")
    cut = stoker.Model(model())
    cut.set_input("h", np.float32, [-1, 32])
    cut.set_outputs(["features"])
    yield "cut", stoker.build(cut, "cpu")
    if hasattr(stoker.Engine, "refit"):
        yield "compact", stoker.build(model(), "cpu", "int8", calibration=[{"x": X}], weights="compact")
        yield "weightless", stoker.build(model(), "cpu", weights="none")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for kind, engine in engines(Path(scratch)):
            saved = engine.serialize()
            Path(sys.argv[1], f"format{struct.unpack_from('<I', saved, 8)[0]}-{kind}.engine").write_bytes(saved)
