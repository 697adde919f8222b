"""Writes the fuzzers' first inputs: python seed.py FOLDER, with the stoker package importable."""

import io
import sys
from pathlib import Path

import numpy as np
import onnx

sys.path.append(str(Path(__file__).parents[1] / "python/support"))

from graph_generator import generate
from support import ROOT, build, parse

LARGEST = 4096


def with_constant_inputs(path):
    """The case with its sample inputs as initializers, but for the first: axes and sizes then reach the importer."""
    model = onnx.load(path)
    for index, port in reversed(list(enumerate(model.graph.input))[1:]):
        sample = path.parent / f"test_data_set_0/input_{index}.pb"
        if port.type.HasField("tensor_type") and sample.exists() and sample.stat().st_size < LARGEST / 8:
            model.graph.initializer.append(onnx.load_tensor(sample))
            model.graph.initializer[-1].name = port.name
            del model.graph.input[index]
    return model.SerializeToString()


def models():
    cases = sorted(Path(onnx.__file__).parent.glob("backend/test/data/*/*/*.onnx"))
    cases = [path for path in cases if path.stat().st_size <= LARGEST]
    generated = [generate(seed)[0].SerializeToString() for seed in range(150)]
    found = [*generated, *(path.read_bytes() for path in cases[::4]), *map(with_constant_inputs, cases)]
    return [model for model in dict.fromkeys(found) if len(model) <= LARGEST]


def engines():
    model = parse("(float[N,2] x) => (float[N,2] y) { s = Add(x, w)  y = Relu(s) }", w=np.float32([1, 2]))
    clipped = {"clips": {"x": (-1, 1)}, "node_precisions": {"*": "fp32"}}
    for options in [{}, {"shapes": {"x": (3, 2)}}, {"metadata": {"a": "b"}, "io_types": {"x": "float16"}}, clipped]:
        file = bytes(build(model, "cpu", **options).serialize())
        yield file
    yield b'\x07\0\0\0{"a":1}' + file
    yield from (path.read_bytes() for path in sorted((ROOT / "tests" / "fixtures").glob("*.engine")))


def arrays():
    for dtype in ["<f2", ">f4", "<f8", "?", "u1", ">i2", "<i8", "<u8"]:
        for array in [np.ones((), dtype), np.ones((2, 3), dtype, order="F"), np.ones((0, 4), dtype)]:
            file = io.BytesIO()
            np.save(file, array)
            yield file.getvalue()


def archives():
    for save in np.savez, np.savez_compressed:
        for members in [{}, {"x": np.ones(3, "f")}, {"ids": np.arange(4), "mask": np.ones((2, 2), "?", order="F")}]:
            file = io.BytesIO()
            save(file, **members)
            yield file.getvalue()


def calibration_caches():
    graph = onnx.load(ROOT / "examples/digits/digits.onnx").graph
    names = [graph.input[0].name, *(node.output[0] for node in graph.node)]
    yield "\n".join(["TRT-8601-EntropyCalibration2", *(f"{name}: 3c010a14" for name in names), ""]).encode()
    yield b"\xef\xbb\xbfTRT-7000-MinMaxCalibration\r\na:b: 7f800000\r\nc: 0\r\n"
    yield b"percentile:99.9"


SEEDS = {
    "onnx": models,
    "engine": engines,
    "refit": models,
    "calibration": calibration_caches,
    "npy": arrays,
    "npz": archives,
    "shapes": lambda: [b"picture=2x1x28x28", b"picture=1X1X28X28:(4,1,28,28):[9, 1, 28, 28]", b"a=scalar\nb=(3,)"],
    "labels": lambda: ["a\r\né".encode("utf-16"), b'["a", 1e3, ["\\ud83d"]]', b'{"id2label": {"0": "a"}}', b'{"a": 0}'],
    "timings": lambda: [b"stoker timings 1\n00000000000000ff 12\n1 -3\n", b"\xef\xbb\xbfstoker timings 1\r\n"],
}

for target, make in SEEDS.items():
    folder = Path(sys.argv[1], target)
    folder.mkdir(parents=True, exist_ok=True)
    for index, contents in enumerate(make()):
        (folder / f"seed-{index}").write_bytes(contents)
