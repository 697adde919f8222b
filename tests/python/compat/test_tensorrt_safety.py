"""What a program's memory rests on, and that whatever it sets takes effect or fails."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import stoker
import stoker.tensorrt as trt
from memory import Buffer, make_stream
from support import SUPPORT, assert_close, parse, random, reference
from tensorrt_programs import Net, Recorder, built, parsed, run_by_name

RELU = parse("(float[N,4] x) => (float[N,4] y) { y = Relu(x) }")
ARG_MAX = parse("(float[2,3] x) => (int64[2] y) { y = ArgMax<axis = 1, keepdims = 0>(x) }")


def with_profile(builder, config, setter, *arguments):
    config.add_optimization_profile(profile := builder.create_optimization_profile())
    getattr(profile, setter)(*arguments)


def test_a_shape_beyond_the_profiles_max_is_refused(device):
    builder, network, config = parsed(RELU, logger := Recorder())
    for most in (8, 4):
        with_profile(builder, config, "set_shape", "x", (1, 4), (2, 4), (most, 4))
    context = builder.build_engine(network, config).create_execution_context()
    assert not context.set_input_shape("x", (9, 4)) and "beyond profile 0, whose max is (8, 4)" in logger.errors.pop()
    assert context.get_max_output_size("y") == 8 * 16
    assert context.set_input_shape("x", (6, 4)) and context.set_optimization_profile_async(1, 0)
    assert not context.execute_v2([Buffer(random(6, 4), device)] * 2) and "beyond profile 1" in logger.errors.pop()

    hinted = stoker.build(RELU, effort=0, shapes={"x": ((1, 4), (2, 4), (4, 4))}).serialize()
    assert (
        not trt.Runtime(logger).deserialize_cuda_engine(hinted).create_execution_context().set_input_shape("x", (5, 4))
    )
    assert built(RELU).create_execution_context().set_input_shape("x", (99, 4))


@pytest.mark.parametrize(("major", "expected"), [("", [-7] * 4), ("8", [2, 0, -7, -7]), ("10", [2, 0, 0, 0])])
def test_execute_v2_never_guesses_a_width(device, monkeypatch, major, expected):
    monkeypatch.setenv("STOKER_TENSORRT_MAJOR", major)
    engine, y = built(ARG_MAX), Buffer(np.full(4, -7, np.int32), device)
    assert engine.get_tensor_shape("y") == engine.get_binding_shape(1) and engine.get_tensor_dtype("x") == trt.float32
    assert engine.create_execution_context().execute_v2(
        [Buffer(np.float32([[0, 1, 2], [2, 1, 0]]), device), y]
    ) == bool(major)
    assert y.read().tolist() == expected
    assert major or "STOKER_TENSORRT_MAJOR" in str(trt.last_error())


def test_the_generation_reaches_child_processes():
    child = "import tensorrt; print(tensorrt.__version__)"
    Path("program.py").write_text(f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])")
    assert (
        subprocess.check_output([sys.executable, "-m", "stoker.tensorrt", "--major", "7", "program.py"]) == b"7.2.3\n"
    )


def test_execute_v2_reads_a_shape_input_from_the_host_each_time(device):
    builder, network, config = parsed(parse("(float[12] x, int64[2] s) => (float[A,B] y) { y = Reshape(x, s) }"))
    with_profile(builder, config, "set_shape_input", "s", (1, 1), (2, 6), (6, 6))
    engine = builder.build_engine(network, config)
    assert (engine.get_tensor_location("s"), engine.get_tensor_dtype("s")) == (trt.TensorLocation.HOST, trt.int64)
    context, x, y = engine.create_execution_context(), Buffer(random(12), device), Buffer(np.zeros(12, "f"), device)
    for sizes in map(np.array, ((2, 6), (3, 4))):
        assert context.execute_v2([x, sizes.ctypes.data, y]) and context.get_tensor_shape("y") == tuple(sizes)
    assert_close(y.read(), x.host, 0)
    sizes[:] = 12, 1
    assert not context.execute_v2([x, sizes.ctypes.data, y])


def test_int8_inputs_and_outputs_hold_scaled_codes(device):
    builder, network, config = parsed(RELU, logger := Recorder())
    x, y = network.get_input(0), network.get_output(0)
    x.dtype = y.dtype = trt.int8
    assert builder.build_engine(network, config) is None and "dynamic range" in logger.errors.pop()
    x.dynamic_range, y.dynamic_range = (-1, 1), (0, 0.5)
    results = run_by_name(builder.build_engine(network, config), device, {"x": np.int8([[-5, 10, 63, 127]])})
    assert results["y"].tolist() == [[0, 20, 126, 127]]


def stored(x, format):
    width = int("".join(filter(str.isdigit, format.name)) or 1)
    x = np.pad(x, [(0, 0), (0, -x.shape[1] % width), *[(0, 0)] * (x.ndim - 2)])
    return (
        np.moveaxis(x, 1, -1)
        if "HWC" in format.name
        else np.moveaxis(x.reshape(len(x), -1, width, *x.shape[2:]), 2, -1)
    )


@pytest.mark.parametrize("formats", ["HWC CHW4", "CHW2 HWC8", "DHWC8 CDHW32", "CDHW32 DHWC"])
def test_allowed_formats_lay_out_the_buffers(device, formats):
    formats, net = [trt.TensorFormat[name] for name in formats.split()], Net(device)
    v = random(2, 3, *[2] * ("D" in formats[0].name), 4, 5)
    x = net.input(v, (-1, *v.shape[1:]))
    y = net.softmax(x, axes=2)
    x.allowed_formats, y.allowed_formats = (1 << int(format) for format in formats)
    engine, expected = net.build(y), stored(np.exp(v) / np.exp(v).sum(1, keepdims=True), formats[1])
    context, buffers = (
        engine.create_execution_context(),
        [Buffer(stored(v, formats[0]), device), Buffer(-expected, device)],
    )
    assert [engine.get_tensor_format(name) for name in engine] == formats
    assert context.set_input_shape("x0", v.shape) and context.get_tensor_shape(y.name) == v.shape
    assert context.get_tensor_strides(y.name)[0] * engine.get_tensor_components_per_element(y.name) == expected[0].size
    assert context.execute_v2(buffers)
    assert_close(buffers[1].read(), expected)
    x.allowed_formats = 1 << int(trt.TensorFormat.DLA_HWC4)
    assert net.build() is None


def test_parsed_layers_have_their_classes_and_setters_take_effect(device):
    def model(stride=1, alpha=0.5, axis=1, last="Max"):
        body = f"""c = Conv<strides = [{stride}, 1]>(x, w)  a = LeakyRelu<alpha = {alpha}>(c)  p = MaxPool<kernel_shape = [1, 2]>(a)
            j = Concat<axis = {axis}>(p, p)  t = Transpose(j)  y = Reduce{last}<axes = [-1]>(t)"""
        return parse(f"(float[1,2,4,4] x) => (float[A,B,C,D] y) {{ {body} }}", opset=11, w=random(3, 2, 2, 2, seed=1))

    builder, network, config = parsed(model())
    conv, activation, pool, concat, shuffle, reduce = network
    assert isinstance(conv, trt.IConvolutionLayer) and (
        conv.kernel_size_nd,
        conv.num_output_maps,
        conv.kernel.size,
    ) == ((2, 2), 3, 24)
    assert (activation.type, pool.stride_nd, shuffle.first_transpose, reduce.axes) == (
        trt.ActivationType.LEAKY_RELU,
        (1, 1),
        (3, 2, 1, 0),
        8,
    )
    conv.stride_nd, activation.alpha, concat.axis, reduce.op = (2, 1), 0.25, 0, trt.ReduceOperation.SUM
    pool.padding_nd, shuffle.zero_is_placeholder = (0, 0), True
    assert network.get_output(0).shape == (2, 2, 3, 1)
    inputs = {"x": random(1, 2, 4, 4)}
    assert_close(
        run_by_name(builder.build_engine(network, config), device, inputs), reference(model(2, 0.25, 0, "Sum"), inputs)
    )


def test_a_setter_that_cannot_take_effect_fails_the_build():
    builder, network, config = parsed(
        parse("(float[2,3] x) => (float[2,3] y) { y = LogSoftmax(x) }"), logger := Recorder()
    )
    network[0].axes = 1
    assert builder.build_engine(network, config) is None
    assert len(logger.errors) == 2 and all("LogSoftmax" in error for error in logger.errors)


def test_layers_join_a_parsed_model_whose_bodies_read_its_tensors(device):
    body = "h = Neg(x)  y = If(c) <then_branch = a () => (float[4] p) { p = Abs(h) }, else_branch = b () => (float[4] q) { q = Relu(h) }>"
    builder, network, config = parsed(parse(f"(float[4] x, bool c) => (float[4] y) {{ {body} }}", opset=11))
    network.unmark_output(old := network.get_output(0))
    network[0].get_output(0).name = "renamed"
    network.mark_output(new := network.add_slice(old, (1,), (2,), (1,)).get_output(0))
    new.name = "y"
    results = run_by_name(
        builder.build_engine(network, config), device, {"x": np.float32([1, 2, -3, 4]), "c": np.array(False)}
    )
    assert results["y"].tolist() == [0, 3]


@pytest.mark.parametrize("is_parsed", [True, False])
def test_the_precision_of_an_unnamed_layer_takes_effect(device, is_parsed):
    w, net = random(16, 16), Net(device)
    if is_parsed:
        model = parse("(float[8,16] x) => (float[8,16] y) { h = Identity(x)  y = MatMul(h, w) }", w=w)
        assert trt.OnnxParser(net.network, net.logger).parse(model.SerializeToString())
    else:
        none = trt.MatrixOperation.NONE
        net.network.mark_output(net.matrix_multiply(net.identity(net.input(w)), none, net.const(w), none))
    net.config.set_flag(trt.BuilderFlag.FP16)
    net.config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
    for layer in net.network:
        layer.precision = trt.float32
    engine = net.build()
    assert f"?{layer.name}" in stoker.load(engine.serialize()).inspect()["options"]["node_precisions"]
    layers = json.loads(engine.create_engine_inspector().get_engine_information(trt.LayerInformationFormat.JSON))[
        "Layers"
    ]
    assert [each["Precision"] for each in layers if layer.name in each["Name"]] == ["fp32"]
    assert layers[-1]["Outputs"][0]["Name"] == layer.get_output(0).name and len(layers) == engine.num_layers


def test_external_data_is_found_beside_the_path_of_an_edited_model(device):
    model = parse("(float[512] x) => (float[512] y) { y = Add(x, w) }", w=(w := random(512)))
    onnx.save(model, "m.onnx", save_as_external_data=True, location="w.bin")
    model = onnx.load("m.onnx", load_external_data=False)
    model.graph.node[0].op_type = "Sub"
    net = Net(device)
    assert trt.OnnxParser(net.network, net.logger).parse(model.SerializeToString(), "m.onnx")
    net.network.get_output(0).name = "difference"
    assert_close(run_by_name(net.build(), device, {"x": 3 * w}), {"difference": 2 * w})


ON_TWO_GPUS = """
import ctypes, numpy as np
from memory import Buffer, driver
from support import parse
from tensorrt_programs import built

def last(name):
    return ctypes.c_ssize_t.in_dll(driver(), name).value

for current in (101, 200, 203):  # as after cudaSetDevice(1), and after PyCUDA's make_context() on each GPU
    driver().cuCtxPushCurrent_v2(ctypes.c_ssize_t(current))
    context = built(parse("(float[4] x) => (int64[1] y) { y = ArgMax(x) }")).create_execution_context()
    buffers, event = [Buffer(np.float32([0, 1, 5, 2]), "cuda"), Buffer(np.int32([0]), "cuda")], ctypes.c_void_p()
    assert driver().cuEventCreate(ctypes.byref(event), 0) == 0
    assert context.execute_async_v2(buffers, 0, event.value) and buffers[1].read() == 2
    assert (last("launch_context"), last("recorded_event")) == (current, event.value)
"""


def test_engines_and_conversions_use_the_current_context_and_record_the_event(simulator):
    real = simulator["STOKER_CUDA_DRIVER"]
    subprocess.run(
        ["cc", "-shared", "-fPIC", SUPPORT / "two_gpus.c", "-o", "two.so", "-Wl,--no-as-needed", real], check=True
    )
    changes = {"STOKER_CUDA_DRIVER": str(Path("two.so").absolute()), "STOKER_DEVICE": "auto"}
    subprocess.run([sys.executable, "-c", ON_TWO_GPUS], env=os.environ | simulator | changes, check=True)


def test_asynchronous_runs_reach_the_profiler_and_the_listener(device):
    net, heard = Net(device), []
    inner = net.activation(net.input(random(3)), trt.ActivationType.SOFTPLUS, name="smooth", beta=2)
    inner.name = "inner"
    assert net.network.mark_debug(inner)
    engine = net.build(net.unary(inner, trt.UnaryOperation.NEG, name="turn"))
    context, listener, buffers = (
        engine.create_execution_context(),
        trt.IDebugListener(),
        [Buffer(random(3), device) for _ in range(2)],
    )
    context.profiler = trt.Profiler()
    context.profiler.report_layer_time = lambda name, ms: heard.append(name) if ms > 0 else None
    listener.process_debug_tensor = lambda address, location, dtype, shape, name, stream: heard.append((name, shape))
    assert context.set_debug_listener(listener) and context.execute_async_v2(buffers, make_stream(device))
    assert heard == [("inner", (3,)), "smooth + turn"]
    context.enqueue_emits_profile = False
    assert context.set_tensor_debug_state("inner", False) and context.execute_async_v2(buffers, 0) and len(heard) == 2
    assert context.report_to_profiler() and heard[2:] == ["smooth + turn"]


def test_a_progress_monitor_hears_whole_phases_and_can_cancel():
    class Monitor(trt.IProgressMonitor):
        phases, steps, go_on = [], 0, True

        def phase_start(self, phase_name, parent_phase, num_steps):
            assert parent_phase == (self.phases[-1] if self.phases else None)
            self.phases.append(phase_name)

        def step_complete(self, phase_name, step):
            self.steps += 1
            return self.go_on

        def phase_finish(self, phase_name):
            assert self.phases.pop() == phase_name

    builder, network, config = parsed(RELU, logger := Recorder())
    config.progress_monitor = monitor = Monitor()
    assert builder.build_engine(network, config) and monitor.steps > 2 and not monitor.phases
    monitor.go_on = False
    assert builder.build_engine(network, config) is None and "cancel" in logger.errors[0] and not monitor.phases
