"""Writes a model of 2.1 GiB with external data, whose weights give a build all its kinds of work.

An embedding table is used as it is. Each block has three layers on one input, which are merged; one whose weights are
transposed and scaled, which is folded; and one that is only packed.
"""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
from numpy.typing import NDArray

WIDTH, WORDS, BLOCKS = 2048, 32768, 24
LAYERS = "abcde"

BLOCK = """
    p{i} = MatMul(x{i}, a{i})  q{i} = MatMul(x{i}, b{i})  r{i} = MatMul(x{i}, c{i})
    gate{i} = Sigmoid(p{i})  gated{i} = Mul(gate{i}, q{i})  mixed{i} = Add(gated{i}, r{i})
    turned{i} = Transpose(d{i})  s{i} = MatMul(mixed{i}, turned{i})  scaled{i} = Mul(s{i}, half)
    t{i} = Tanh(scaled{i})  u{i} = MatMul(t{i}, e{i})  x{after} = Add(x{i}, u{i})
"""


def write(folder: Path, words: NDArray[np.int64]) -> tuple[Path, NDArray[Any]]:
    """Returns the model's path, and what it should make of the input `words`."""
    body = "".join(BLOCK.format(i=i, after=i + 1) for i in range(BLOCKS))
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 21]>
        large (int64[length] words) => (float[length, {WIDTH}] y) <float half = {{0.5}}> {{
            x0 = Gather(table, words) {body} y = Identity(x{BLOCKS})
        }}""")
    random = np.random.default_rng(0)
    with open(folder / "weights", "wb") as file:

        def add_weights(name: str, rows: int) -> NDArray[np.float32]:
            weights = random.random((rows, WIDTH), np.float32)
            weights -= 0.5
            weights *= 2 / WIDTH**0.5
            tensor = model.graph.initializer.add(name=name, data_type=onnx.TensorProto.FLOAT, dims=weights.shape)
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, value in {"location": "weights", "offset": file.tell(), "length": weights.nbytes}.items():
                tensor.external_data.add(key=key, value=str(value))
            file.write(weights.data)
            return weights

        x = add_weights("table", WORDS)[words]
        for i in range(BLOCKS):
            a, b, c, d, e = (add_weights(f"{layer}{i}", WIDTH) for layer in LAYERS)
            x = x + np.tanh((x @ b / (1 + np.exp(-x @ a)) + x @ c) @ d.T / 2) @ e
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx", x
