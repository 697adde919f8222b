"""Plugins that are written as functions, with tensorrt.plugin."""

import numpy as np
import numpy.typing as npt
import pytest

import stoker.tensorrt as trt
import stoker.tensorrt.plugin as trtp
from memory import copy_from_host, copy_to_host
from support import assert_close, parse, random
from tensorrt_programs import Net, built, run_by_name

SEEN = {}


@pytest.fixture(autouse=True)
def on_device(device):
    SEEN["device"] = device


def read(tensor, stream):
    flat = copy_to_host(tensor.data_ptr, tensor.numel(), trt.nptype(tensor.dtype), stream, SEEN["device"])
    return np.lib.stride_tricks.as_strided(flat, tensor.shape, tensor.__cuda_array_interface__["strides"])


def write(tensor, array, stream):
    copy_from_host(tensor.data_ptr, np.ascontiguousarray(array, trt.nptype(tensor.dtype)), stream, SEEN["device"])


@trtp.register("tests::wrap")
def describe_wrap(x: trtp.TensorDesc, pads: npt.NDArray[np.int32], mode: str, gain: float) -> trtp.TensorDesc:
    result = x.like()
    result.shape_expr[x.ndim - 1] += int(pads.sum())
    return result


@trtp.autotune("tests::wrap")
def tune_wrap(x, outputs):
    assert outputs[0].shape[0] == x.shape[0]
    return [trtp.AutoTuneCombination("FP32|FP16, FP32|FP16", "HWC, LINEAR", [7, 8])]


@trtp.impl("tests::wrap")
def wrap(x, pads, mode, gain, outputs, stream, tactic):
    assert tactic == 7 and x.format == trt.TensorFormat.HWC
    write(outputs[0], gain * np.pad(read(x, stream), [(0, 0), (0, 0), pads], mode), stream)


@trtp.register("tests::bump")
def describe_bump(x: trtp.TensorDesc, by: int) -> trtp.TensorDesc:
    return x.aliased()


@trtp.impl("tests::bump")
def bump(x, by, outputs, stream):
    assert outputs[0].get_aliased() is x
    write(x, read(x, stream) + by, stream)


@trtp.register("tests::where")
def describe_where(x: trtp.TensorDesc) -> tuple[trtp.TensorDesc, trtp.TensorDesc]:
    count = trtp.size_tensor(trtp.cdiv(x.shape_expr.numel(), 2), x.shape_expr.numel())
    return trtp.from_shape_expr((count.expr(), x.ndim), trt.int32), count


@trtp.impl("tests::where")
def where(x, outputs, stream):
    found = np.argwhere(read(x, stream))
    assert outputs[0].is_data_dependent
    write(outputs[0].aliased(found.shape), found, stream)
    write(outputs[1], len(found), stream)


def test_the_parser_passes_attributes(device):
    node = 'y = acme.wrap<pads = [1, 2], mode = "wrap", gain = 0.5, plugin_namespace = "tests">(x)'
    plan = built(parse(f"(float[2,3,N] x) => (float[2,3,M] y) {{ {node} }}", domains=["acme"])).serialize()
    x = random(2, 3, 4)
    found = run_by_name(trt.Runtime(trt.Logger()).deserialize_cuda_engine(plan), device, {"x": x})
    assert_close(found, {"y": np.pad(x, [(0, 0), (0, 0), (1, 2)], "wrap") / 2}, 0)


def test_work_in_place_spares_the_inputs_other_readers(device):
    net, x = Net(device), random(2, 3)
    once = net.plugin(trtp.op.tests.bump(net.input(x), by=2))
    twice = net.plugin(trtp.op.tests.bump(once, by=4))
    assert np.array_equal(net.run(once, twice), [x + 2, x + 2 + 4])


def test_a_size_that_depends_on_data(device):
    net, x = Net(device), np.float32([[0, 1, 0], [2, 0, 3]])
    found = net.plugin(trtp.op.tests.where(net.input(x)))
    engine = net.build(found)
    assert np.array_equal(net.run(engine=engine)[0], np.argwhere(x))
    assert engine.create_execution_context().get_max_output_size(found.name) == 6 * 2 * 4


def test_mistakes_are_named(device):
    with pytest.raises(ValueError, match=r"takes the tensors \['x'\], and by name \['by'\]"):
        trtp.op.tests.bump(Net(device).input(random(2)))
    with pytest.raises(ValueError, match="registered already"):
        trtp.register("tests::bump")(describe_bump)
    with pytest.raises(ValueError, match="annotate the parameter 'x'"):
        trtp.register("tests::bare")(lambda x: x)
    with pytest.raises(ValueError, match="with @register first"):
        trtp.impl("tests::absent")
    with pytest.raises(ValueError, match="FP33"):
        trtp.AutoTuneCombination("FP33, FP32")
