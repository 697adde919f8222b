"""ONNX's own test cases, unmodified, through stoker.backend."""

import re

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import stoker
import stoker.backend
from onnx_cases import CASES, REFUSED

# Here the case is at odds with PyTorch and ONNX Runtime, which Stoker follows: see test_as_exported.py.
DISPUTED = r"resize_downsample_scales_(linear|cubic)_align_corners|maxunpool_export_with_output_shape"

RANDOM = r"bernoulli|training_dropout(?!_zero_ratio)"


def read_value(path, declared):
    message, convert = {
        "tensor_type": (onnx.TensorProto, numpy_helper.to_array),
        "sequence_type": (onnx.SequenceProto, numpy_helper.to_list),
        "optional_type": (onnx.OptionalProto, numpy_helper.to_optional),
    }[declared.type.WhichOneof("value")]
    return convert(message.FromString(path.read_bytes()))


def read_values(case, role, ports):
    return [read_value(case / "test_data_set_0" / f"{role}_{i}.pb", port) for i, port in enumerate(ports)]


def assert_conforms(found, expected, atol):
    if expected is None:
        assert found is None
    elif isinstance(expected, list):
        assert isinstance(found, list)
        for pair in zip(found, expected, strict=True):
            assert_conforms(*pair, atol)
    else:
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        if "float" not in expected.dtype.name:
            np.testing.assert_array_equal(found, expected)
            return
        two_steps = 2 * float(ml_dtypes.finfo(expected.dtype).eps)
        rtol = two_steps if expected.dtype.itemsize == 2 else 1e-3
        np.testing.assert_allclose(found.astype(np.float64), expected.astype(np.float64), rtol=rtol, atol=atol)


def assert_plausible(name, inputs, found, expected):
    """One draw from a random operator. test_random.py checks the distributions."""
    assert [(y.dtype, y.shape) for y in found] == [(y.dtype, y.shape) for y in expected]
    if "bernoulli" in name:
        assert set(np.unique(found[0])) <= {0, 1}
    else:
        kept = found[1] if len(found) > 1 else found[0] != 0
        np.testing.assert_allclose(found[0], kept * inputs[0] / (1 - inputs[1]), rtol=1e-3)
        assert 0 < kept.sum() < kept.size


def mark(name):
    reasons = [reason for pattern, reason in REFUSED.items() if re.search(pattern, name)]
    marks = [pytest.mark.xfail(reason=reason, raises=stoker.Error, strict=True) for reason in reasons]
    if re.search(DISPUTED, name):
        marks.append(pytest.mark.xfail(reason="ONNX Runtime fails it too", raises=AssertionError, strict=True))
    return pytest.param(name, marks=marks)


def test_all_the_cases_are_there():
    assert sum(name.startswith("node/") for name in CASES) == 1765, "install onnx 1.22.0, or set STOKER_ONNX_CASES"


@pytest.mark.filterwarnings("ignore:compiling a plan on first use")
@pytest.mark.parametrize("name", [mark(name) for name in CASES])
def test_case(name, device):
    case = CASES[name]
    model = onnx.ModelProto.FromString((case / "model.onnx").read_bytes())
    prepared = stoker.backend.prepare(model, device.upper(), precision="fp32", effort=0)
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = read_values(case, "input", [port for port in model.graph.input if port.name not in weights])
    expected = read_values(case, "output", model.graph.output)
    found = prepared.run(inputs)
    if re.search(RANDOM, name):
        assert_plausible(name, inputs, found, expected)
    else:
        assert_conforms(list(found), expected, atol=1e-4 if re.search("dft|stft", name) else 1e-7)
