"""Refitting, and engines that are saved without their weights."""

import numpy as np
import onnx.parser
import pytest
from onnx.numpy_helper import from_array

import stoker.tensorrt as trt
from memory import Buffer
from tensorrt_programs import Net, Recorder, parsed, run_by_name

X = np.arange(64, dtype=np.float32).reshape(1, 64, 1, 1) / 64


def kernel(seed):
    return np.random.default_rng(seed).normal(size=(96, 64, 1, 1)).astype(np.float32)


def check(found, weights, bias=0):
    np.testing.assert_allclose(found.ravel(), weights.reshape(96, 64) @ X.ravel() + bias, atol=1e-4)


def by_layers(device, flag):
    net, weights = Net(device), kernel(0)
    y = net.convolution_nd(net.input(X), 96, (1, 1), weights, np.zeros(96, np.float32), name="conv")
    assert net.network.set_weights_name(weights, "w")
    net.config.set_flag(flag)
    return net, net.build(net.shuffle(y, reshape_dims=(8, 12)))


def test_by_role_and_by_name(device):
    net, engine = by_layers(device, trt.BuilderFlag.REFIT)
    refitter = trt.Refitter(engine, net.logger)
    assert engine.refittable and sorted(refitter.get_all_weights()) == ["conv BIAS", "w"]
    assert refitter.get_all() == (["conv"] * 2, [trt.WeightsRole.KERNEL, trt.WeightsRole.BIAS])
    assert refitter.get_missing() == ([], []) and refitter.get_weights_prototype("w").size == 96 * 64
    assert refitter.set_weights("conv", trt.WeightsRole.BIAS, np.ones(96, np.float32)) and refitter.refit_cuda_engine()
    check(net.run(engine=engine)[0], kernel(0), 1)

    held = Buffer(kernel(1), device)
    location = trt.TensorLocation.HOST if device == "cpu" else trt.TensorLocation.DEVICE
    assert refitter.set_named_weights("w", trt.Weights(trt.float32, int(held), 96 * 64), location)
    assert refitter.get_weights_location("w") == location and refitter.refit_cuda_engine()
    check(net.run(engine=trt.Runtime(net.logger).deserialize_cuda_engine(engine.serialize()))[0], kernel(1), 1)


@pytest.mark.parametrize(
    ("name", "weights", "reason"),
    [("v", kernel(1), "no weights called"), ("w", X, "given 64"), ("w", kernel(1).astype(np.float16), "float16")],
)
def test_weights_that_do_not_fit(device, name, weights, reason):
    net, engine = by_layers(device, trt.BuilderFlag.REFIT)
    assert not trt.Refitter(engine, net.logger).set_named_weights(name, weights)
    assert reason in net.logger.errors[0]


def test_stripped_engine_needs_all_weights(device):
    net, engine = by_layers(device, trt.BuilderFlag.STRIP_PLAN)
    refitter = trt.Refitter(engine, Recorder())
    assert refitter.set_named_weights("w", kernel(2))
    assert refitter.get_missing_weights() == ["conv BIAS"] and not refitter.refit_cuda_engine()
    assert refitter.set_named_weights("conv BIAS", np.ones(96, np.float32)) and refitter.refit_cuda_engine()
    check(net.run(engine=engine)[0], kernel(2), 1)


def convolution(seed):
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
        g (float[1, 64, 1, 1] x) => (float[1, 96, 1, 1] y) { y = Conv(x, w) }""")
    model.graph.node[0].name = "conv"
    model.graph.initializer.append(from_array(kernel(seed), "w"))
    return model


def test_stripped_engine_takes_a_model(device):
    logger = Recorder()
    builder, network, config = parsed(convolution(0), logger)
    config.set_flag(trt.BuilderFlag.STRIP_PLAN)
    plan, runtime = builder.build_serialized_network(network, config), trt.Runtime(logger)
    engine = runtime.deserialize_cuda_engine(plan)
    refitter = trt.Refitter(engine, logger)
    assert refitter.get_missing() == (["conv"], [trt.WeightsRole.KERNEL])
    parser = trt.OnnxParserRefitter(refitter, logger)
    assert not parser.refit_from_bytes(b"no model") and parser.get_error(0).code() == trt.ErrorCode.REFIT_FAILED
    assert parser.refit_from_bytes(convolution(3).SerializeToString()) and not refitter.get_missing_weights()
    assert refitter.refit_cuda_engine()
    check(run_by_name(engine, device, {"x": X})["y"], kernel(3))

    saving = engine.create_serialization_config()
    saving.clear_flag(trt.SerializationFlag.EXCLUDE_WEIGHTS)
    whole = engine.serialize_with_config(saving)
    assert whole.nbytes > plan.nbytes + kernel(3).nbytes // 2
    check(run_by_name(runtime.deserialize_cuda_engine(whole), device, {"x": X})["y"], kernel(3))
