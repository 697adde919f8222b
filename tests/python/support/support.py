"""Small ONNX models for tests, and the comparison of Stoker with ONNX Runtime.

model = parse("(float[N,8] x) => (float[N,4] y) { h = MatMul(x, w)  y = Relu(h) }", w=random(8, 4))
check(model, device, {"x": random(3, 8)})

check_node("Conv", device, random(1, 3, 8, 8), constant(random(4, 3, 3, 3)), pads=[1, 1, 1, 1])
"""

import os
import shutil
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from onnx import helper, numpy_helper

import stoker

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime  # noqa: E402

ROOT = Path(__file__).resolve().parents[3]
SUPPORT = Path(__file__).resolve().parent
BUILD = Path(os.environ.get("STOKER_BUILD_DIR") or Path(stoker.__file__).resolve().parents[2])
COMMAND = str(BUILD / "stoker") if (BUILD / "stoker").is_file() else shutil.which("stoker")

OPSET = 21
IR_VERSION = 10
THREADS = {"threads": 3}  # an odd count leaves uneven shares


def find_nvrtc_wheel():
    """An installed package finds NVRTC's wheel next to itself; one in a build folder has to be told."""
    nvidia = find_spec("nvidia")
    for folder in nvidia.submodule_search_locations if nvidia else ():
        for library in sorted(Path(folder).glob("*/lib/libnvrtc.so.*"), key=lambda path: path.name):
            os.environ.setdefault("STOKER_NVRTC", str(library))


def simulator_environment(gpu):
    """The variables under which a new process finds a simulated GPU, such as "sm_75", as its device "cuda"."""
    shim = str(BUILD / "simulator/libsimulated_nvrtc.so")
    real = os.environ.get("STOKER_NVRTC", shim)
    return {
        "STOKER_SIMULATOR": gpu,
        "STOKER_CUDA_DRIVER": str(BUILD / "simulator/libsimulated_cuda.so"),
        "STOKER_NVRTC": shim,
        **({} if real == shim else {"STOKER_SIMULATOR_NVRTC": real}),
    }


def random(*shape, dtype=np.float32, low=-8, high=8, seed=None):
    """Normal floats, or integers in [low, high). They depend only on the arguments and the calls so far in a test."""
    generator = _generator() if seed is None else np.random.default_rng(seed)
    kind = np.dtype(dtype).kind
    if kind == "b":
        return np.asarray(generator.random(shape) < 0.5)
    if kind in "iu":
        return np.asarray(generator.integers(max(low, 0) if kind == "u" else low, high, shape)).astype(dtype)
    return np.asarray(generator.standard_normal(shape)).astype(dtype)


_generators = {}


def _generator():
    return _generators.setdefault(os.environ.get("PYTEST_CURRENT_TEST"), np.random.default_rng(0))


def parse(text, opset=OPSET, domains=(), **initializers):
    """A model from a graph in ONNX's text syntax, without the graph's name."""
    imports = ", ".join([f'"": {opset}', *(f'"{domain}": 1' for domain in domains)])
    model = onnx.parser.parse_model(f"<ir_version: {IR_VERSION}, opset_import: [{imports}]> test {text}")
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(v), name) for name, v in initializers.items())
    return model


def node(op, inputs, outputs, **attributes):
    """A node whose inputs and outputs are lists, or names separated by spaces."""
    inputs, outputs = (names.split() if isinstance(names, str) else names for names in (inputs, outputs))
    return helper.make_node(op, inputs, outputs, **attributes)


def make_model(nodes, inputs, outputs, initializers=None, opset=OPSET):
    """`inputs` maps names to arrays or to (dtype, shape), with strings for dynamic sizes. `outputs` may be names."""

    def declare(name, like):
        dtype, shape = like if isinstance(like, tuple) else (like.dtype, like.shape)
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)

    if isinstance(outputs, dict):
        results = [declare(*output) for output in outputs.items()]
    else:
        results = [
            onnx.ValueInfoProto(name=name) for name in (outputs.split() if isinstance(outputs, str) else outputs)
        ]
    weights = [numpy_helper.from_array(np.asarray(value), name) for name, value in (initializers or {}).items()]
    graph = helper.make_graph(nodes, "test", [declare(*item) for item in inputs.items()], results, weights)
    imports = [
        helper.make_opsetid(domain, 1 if domain else opset) for domain in sorted({"", *(n.domain for n in nodes)})
    ]
    model = helper.make_model(graph, opset_imports=imports, ir_version=IR_VERSION)
    return model if isinstance(outputs, dict) else onnx.shape_inference.infer_shapes(model)


def build(model, device, **options):
    """An engine in true FP32 and with no tuning, unless the options say otherwise."""
    return stoker.build(model, device=device, **{"precision": "fp32", "effort": 0, **options})


def kernel_names(engine):
    return [kernel["name"] for kernel in engine.inspect()["plans"][0]["schedules"][0]["kernels"]]


def reference_for(model):
    """A function from inputs to outputs by name, by ONNX Runtime."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    names = [output.name for output in model.graph.output]
    return lambda inputs: dict(zip(names, session.run(None, inputs), strict=True))


def reference(model, inputs):
    return reference_for(model)(inputs)


def assert_close(found, expected, tolerance=1e-4, name="result"):
    """Compares arrays, or dicts or lists of them. Floats may differ by `tolerance` times the largest expected value."""
    if isinstance(expected, dict):
        assert list(found) == list(expected)
        for key in expected:
            assert_close(found[key], expected[key], tolerance, key)
    elif isinstance(expected, list):
        assert len(found) == len(expected), name
        for index, pair in enumerate(zip(found, expected, strict=True)):
            assert_close(*pair, tolerance, f"{name}[{index}]")
    elif expected is None:
        assert found is None, name
    else:
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape), name
        if "float" in expected.dtype.name:
            found, expected = found.astype(np.float64), expected.astype(np.float64)
            scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
            np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * scale, err_msg=name)
        else:
            np.testing.assert_array_equal(found, expected, err_msg=name)


def check(model, device, *feeds, tolerance=1e-4, **options):
    """Builds once, compares with the reference on each dict of inputs, and returns the engine."""
    assert feeds, "nothing to run"
    engine = build(model, device, **options)
    for inputs in feeds:
        assert_close(engine.run(inputs), reference(model, inputs), tolerance)
    return engine


class constant:
    """Marks an argument of check_node as an initializer."""

    def __init__(self, value, dtype=None):
        self.value = np.asarray(value, dtype)


def check_node(op, device, *arguments, outputs=1, opset=OPSET, tolerance=1e-4, options=None, **attributes):
    """Checks one operator. Each argument is an array, a `constant`, or None for an input left out."""
    names = ["" if argument is None else f"x{i}" for i, argument in enumerate(arguments)]
    given = {name: argument for name, argument in zip(names, arguments, strict=True) if name}
    weights = {name: argument.value for name, argument in given.items() if isinstance(argument, constant)}
    inputs = {name: np.asarray(argument) for name, argument in given.items() if name not in weights}
    results = [f"y{i}" for i in range(outputs)]
    model = make_model([node(op, names, results, **attributes)], inputs, results, weights, opset)
    return check(model, device, inputs, tolerance=tolerance, **(options or {}))
