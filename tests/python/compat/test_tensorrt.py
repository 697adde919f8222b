"""Programs written for TensorRT, run on stoker.tensorrt. The first five end in a null engine there."""

import json
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import onnx
import pytest

import stoker
import stoker.tensorrt as trt
import tensorrt_models as models
from memory import Buffer
from support import assert_close, parse, random, reference
from tensorrt_programs import Recorder, built, parsed, run_by_name

EXPLICIT_BATCH = 1 << int(trt.NetworkDefinitionCreationFlag.EXPLICIT_BATCH)

LOADER = """
import sys
import numpy as np
import tensorrt as trt
from memory import Buffer, make_stream

device, feeds = sys.argv[1], np.load("inputs.npz")
with open("model.engine", "rb") as file, trt.Runtime(trt.Logger(trt.Logger.WARNING)) as runtime:
    engine = runtime.deserialize_cuda_engine(file.read())
with engine.create_execution_context() as context:
    buffers, stream = {}, make_stream(device)
    for binding in engine:
        dtype = trt.nptype(engine.get_binding_dtype(binding))
        if engine.binding_is_input(binding):
            context.set_binding_shape(engine[binding], feeds[binding].shape)
            buffers[binding] = Buffer(feeds[binding].astype(dtype), device)
        else:
            buffers[binding] = Buffer(np.zeros(context.get_binding_shape(engine[binding]), dtype), device)
    assert context.execute_async_v2(bindings=[int(buffer) for buffer in buffers.values()], stream_handle=stream)
np.savez("outputs.npz", **{name: buffers[name].read(stream) for name in engine if not engine.binding_is_input(name)})
"""


def run_program(text, *arguments):
    Path("program.py").write_text(textwrap.dedent(text))
    command = [sys.executable, "-m", "stoker.tensorrt", "program.py", *arguments]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result


def test_the_modules_other_names():
    run_program("""
        import tensorrt, tensorrt.plugin, tensorrt_dispatch, tensorrt_lean
        assert tensorrt.tensorrt is tensorrt_dispatch is tensorrt_lean is tensorrt
        assert tensorrt.plugin.__name__ == "stoker.tensorrt.plugin"
    """)


def load_and_run_in_new_process(device, inputs):
    np.savez("inputs.npz", **inputs)
    run_program(LOADER, device)
    return dict(np.load("outputs.npz"))


# ---- The five situations. TF32 is on by default, which sets the tolerance. ----

TF32 = 2e-3


def test_engine_loads_without_initialising_plugins(device):
    onnx.save(model := models.instance_normalization(), "model.onnx")
    with trt.Builder(trt.Logger()) as builder, builder.create_network(EXPLICIT_BATCH) as network:
        with trt.OnnxParser(network, trt.Logger()) as parser:
            builder.max_workspace_size = 1 << 28
            builder.max_batch_size = 1
            assert parser.parse(Path("model.onnx").read_bytes())
        Path("model.engine").write_bytes(builder.build_cuda_engine(network).serialize())
    inputs = {"x": random(1, 2, 4, 4)}
    assert_close(load_and_run_in_new_process(device, inputs), reference(model, inputs))


def test_efficientnet_builds_with_the_parse_result_ignored(device):
    onnx.save(model := models.efficientnet(), "model.onnx")
    builder = trt.Builder(trt.Logger())
    network = builder.create_network()
    parser = trt.OnnxParser(network, trt.Logger())
    parser.parse(Path("model.onnx").read_bytes())
    parser.parse_from_file("model.onnx")
    network.mark_output(network.get_layer(network.num_layers - 1).get_output(0))
    Path("model.engine").write_bytes(builder.build_cuda_engine(network).serialize())
    inputs = {"x": random(1, 4, 9, 9)}
    assert_close(load_and_run_in_new_process(device, inputs), reference(model, inputs), TF32)


def test_tf2onnx_export_builds_with_no_profile_and_no_console(device, monkeypatch):
    model = models.tf2onnx_export()
    with monkeypatch.context() as windowed:
        windowed.setattr(sys, "stderr", None)
        builder = trt.Builder(trt.Logger(trt.Logger.VERBOSE))
        network, config = builder.create_network(EXPLICIT_BATCH), builder.create_builder_config()
        config.max_workspace_size = 1 << 20
        assert trt.OnnxParser(network, builder.logger).parse(model.SerializeToString())
        Path("model.engine").write_bytes(builder.build_engine(network, config).serialize())
    inputs = {"input:0": random(3, 5, 5, 3)}
    assert_close(load_and_run_in_new_process(device, inputs), reference(model, inputs), TF32)


def test_detector_with_nms_plugin_built_for_another_machine(device):
    engine = built(models.detector())
    if device != "cpu":
        engine = stoker.build(engine.serialize(), "cpu")
    Path("model.engine").write_bytes(engine.serialize())

    models.check_detections(load_and_run_in_new_process(device, models.CANDIDATES))


def test_program_with_its_own_file_code(device, capsys):
    model = parse("(float[2] x) => (float[2] y) { y = Relu(x) }")
    builder, network, config = parsed(model)
    with builder.build_serialized_network(network, config) as plan, open("model.engine", "wb") as file:
        assert file.write(plan) == plan.nbytes
    inputs = {"x": random(2)}
    assert_close(load_and_run_in_new_process(device, inputs), reference(model, inputs))

    assert trt.Runtime(trt.Logger()).deserialize_cuda_engine(plan[:-100]) is None
    assert "truncated" in capsys.readouterr().err
    assert trt.last_error().code == stoker.ErrorCode.INVALID_ENGINE


# ---- Failures ----


def test_build_after_failed_parse_repeats_the_errors():
    logger = Recorder()
    builder = trt.Builder(logger)
    network = builder.create_network()
    parser = trt.OnnxParser(network, logger)
    model = parse("(float[2] x) => (float[2] y) { h = acme.Frob(x)  y = acme.Twiddle(h) }", domains=["acme"])
    assert not parser.parse(model.SerializeToString())
    assert parser.get_error(parser.num_errors - 1).code() == trt.ErrorCode.UNSUPPORTED_NODE
    assert builder.build_serialized_network(network, builder.create_builder_config()) is None
    assert len(logger.errors) == 2
    assert all("Frob" in text and "Twiddle" in text for text in [*logger.errors, str(parser.get_error(0))])


DYNAMIC = parse("(float[N,3] x) => (float[N,3] y) { h = Neg(x)  y = Relu(h) }")


def test_unset_shapes_and_addresses_are_named(device):
    builder, network, config = parsed(DYNAMIC, logger := Recorder())
    context, buffer = builder.build_engine(network, config).create_execution_context(), Buffer(random(1, 3), device)
    assert not context.all_binding_shapes_specified
    assert not context.execute_v2([int(buffer)] * 2)
    assert "input 'x' has the shape (-1, 3)" in logger.errors.pop()
    assert not context.set_input_shape("x", (1, 4))
    assert "(1, 4)" in logger.errors.pop()
    assert context.set_input_shape("x", (1, 3)) and context.set_tensor_address("x", int(buffer))
    assert not context.execute_async_v3(0)
    assert "'y' has no address" in logger.errors.pop()


def test_host_pointers_are_announced(device, capsys):
    built(DYNAMIC).create_execution_context()
    assert ("host pointer" in capsys.readouterr().err) == (device == "cpu")


# ---- INT64 ----


def check_both_families(model, device):
    """The first answer on a tensor stands."""
    inputs, expected = models.TOKENS, reference(model, models.TOKENS)
    assert_close(run_by_name(built(model), device, inputs), expected)
    for first, integer in [("get_binding_dtype", np.int32), ("get_tensor_dtype", np.int64)]:
        engine = built(model)
        for ask in (getattr(engine, first), engine.get_tensor_dtype, engine.get_binding_dtype):
            assert [trt.nptype(ask(name)) for name in engine] == [integer, integer, np.float32, integer]
        context = engine.create_execution_context()
        assert context.set_binding_shape(0, (2, 3)) and context.set_input_shape("attention_mask", (2, 3))
        results = [expected["hidden"], expected["best"].astype(integer)]
        arrays = [*(x.astype(integer) for x in inputs.values()), *map(np.zeros_like, results)]
        buffers = [Buffer(array, device) for array in arrays]
        assert context.execute_v2([int(buffer) for buffer in buffers])
        assert_close([buffer.read() for buffer in buffers[2:]], results)


def test_int64_has_the_width_that_the_program_was_told(device):
    check_both_families(models.ENCODER, device)


@pytest.mark.models
def test_int64_on_bert(device):
    import torch
    from transformers import BertConfig, BertModel

    class Bert(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.bert = BertModel(BertConfig(num_hidden_layers=2, vocab_size=512, attn_implementation="eager"))

        def forward(self, input_ids, attention_mask):
            hidden = self.bert(input_ids, attention_mask).last_hidden_state
            return hidden, hidden.argmax(2)

    torch.manual_seed(0)
    names, ones = ["input_ids", "attention_mask"], torch.ones(2, 5, dtype=torch.int64)
    axes = {name: {0: "batch", 1: "sequence"} for name in names}
    settings = {"input_names": names, "output_names": ["hidden", "best"], "dynamic_axes": axes, "dynamo": False}
    torch.onnx.export(Bert().eval(), (ones, ones.tril(3)), "bert.onnx", **settings)
    check_both_families(onnx.load("bert.onnx"), device)


# ---- Profiles, edits and the rest ----


def test_profiles_survive_serialization_as_blocks_of_bindings(device):
    builder, network, config = parsed(DYNAMIC)
    for low, high in ((1, 2), (3, 8)):
        profile = builder.create_optimization_profile()
        profile.set_shape("x", min=(low, 3), opt=(high, 3), max=(high, 3))
        config.add_optimization_profile(profile)
    with pytest.raises(RuntimeError, match="min <= opt"):
        profile.set_shape("x", (4, 3), (2, 3), (8, 3))
    engine = trt.Runtime(trt.Logger()).deserialize_cuda_engine(builder.build_serialized_network(network, config))
    assert list(engine) == ["x", "y", "x [profile 1]", "y [profile 1]"]
    assert (engine.get_binding_index("y [profile 1]"), engine.get_binding_index("z")) == (3, -1)
    assert engine.get_profile_shape(1, 2) == engine.get_tensor_profile_shape("x", 1) == [(3, 3), (8, 3), (8, 3)]
    assert engine.get_binding_shape(1) == (-1, 3)

    context, x = engine.create_execution_context(), random(5, 3)
    buffers = Buffer(x, device), Buffer(x, device)
    assert context.set_optimization_profile_async(1, 0) and context.set_binding_shape(2, x.shape)
    assert context.execute_v2([0, 0, *map(int, buffers)])
    assert_close(buffers[1].read(), np.maximum(-x, 0))


def test_a_fixed_profile_gives_fixed_shapes():
    builder, network, config = parsed(DYNAMIC)
    profile = builder.create_optimization_profile()
    profile.set_shape("x", *[trt.Dims2(4, 3)] * 3)
    config.add_optimization_profile(profile)
    engine = builder.build_engine(network, config)
    assert [trt.volume(engine.get_binding_shape(name)) for name in engine] == [12, 12]


def test_implicit_batch_size(device):
    context = built(DYNAMIC).create_execution_context()
    for x in (random(2, 3), random(4, 3)):
        buffers = Buffer(x, device), Buffer(x, device)
        assert context.execute(batch_size=len(x), bindings=list(map(int, buffers)))
        assert_close(buffers[1].read(), np.maximum(-x, 0))


def test_a_batch_size_that_cannot_apply_is_a_warning(device, capsys):
    context = built(parse("(float[1,3] x) => (float[1,3] y) { y = Neg(x) }")).create_execution_context()
    assert context.execute(4, [Buffer(random(4, 3), device), Buffer(random(4, 3), device)])
    assert "batch_size=4 has no effect" in capsys.readouterr().err


def test_the_environment_overrides_the_optimization_level(monkeypatch):
    builder, network, config = parsed(parse("(float[2] x) => (float[2] y) { y = Neg(x) }"))
    config.builder_optimization_level = 5
    monkeypatch.setenv("STOKER_TENSORRT_LEVEL", "0")
    assert stoker.load(bytes(builder.build_serialized_network(network, config))).inspect()["options"]["effort"] == 0
    monkeypatch.setenv("STOKER_TENSORRT_LEVEL", "fast")
    assert not builder.build_serialized_network(network, config) and "'fast'" in str(trt.last_error())


def test_layer_precision_and_profiler(device):
    model = parse("(float[8,16] x) => (float[8,16] y) { y = MatMul(x, w) }", w=random(16, 16))
    model.graph.node[0].name = "head"
    builder, network, config = parsed(model)
    config.flags = 1 << int(trt.BuilderFlag.FP16) | 1 << int(trt.BuilderFlag.OBEY_PRECISION_CONSTRAINTS)
    network[0].precision = trt.float32
    engine, inputs, timed = builder.build_engine(network, config), {"x": random(8, 16)}, []
    assert_close(run_by_name(engine, device, inputs), reference(model, inputs), 1e-5)

    context = engine.create_execution_context()
    context.profiler = trt.Profiler()
    context.profiler.report_layer_time = lambda name, ms: timed.append(name)
    assert context.execute_v2([Buffer(inputs["x"], device), Buffer(inputs["x"], device)])
    assert "head" in timed


def test_edits_to_the_network(device):
    builder, network, config = parsed(DYNAMIC)
    source, inner = network.get_input(0), network.get_layer(0).get_output(0)
    source.shape, source.dtype, source.name, inner.name = (2, 3), trt.float16, "images", "negated"
    network.unmark_output(network.get_output(0))
    network.mark_output(inner)
    engine, x = builder.build_engine(network, config), random(2, 3, dtype=np.float16)
    assert engine.get_tensor_shape("images") == [2, 3]
    assert_close(run_by_name(engine, device, {"images": x}), {"negated": -x.astype(np.float32)})


def test_output_allocator_learns_a_size_that_depends_on_data(device):
    class Allocator(trt.IOutputAllocator):
        def reallocate_output(self, tensor_name, memory, size, alignment):
            self.buffer = Buffer(np.zeros(size, np.uint8), device)
            return int(self.buffer)

        def notify_shape(self, tensor_name, shape):
            self.shape = shape

    context = built(parse("(float[4] x) => (int64[1,K] at) { at = NonZero(x) }")).create_execution_context()
    x, allocator = Buffer(np.array([0, 1, 0, 1], np.float32), device), Allocator()
    assert context.get_tensor_shape("at") == (1, -1)
    assert context.set_tensor_address("x", int(x)) and context.set_output_allocator("at", allocator)
    assert context.execute_async_v3(0)
    assert allocator.shape == context.get_tensor_shape("at") == (1, 2)
    assert allocator.buffer.read().view(np.int64).tolist() == [1, 3]


def test_shape_input(device):
    builder, network, config = parsed(parse("(float[6] x, int64[2] shape) => (float[A,B] y) { y = Reshape(x, shape) }"))
    profile = builder.create_optimization_profile()
    profile.set_shape_input("shape", (1, 1), (2, 3), (6, 6))
    config.add_optimization_profile(profile)
    engine, x = builder.build_engine(network, config), random(6)
    context, shape, buffers = (
        engine.create_execution_context(),
        np.array([3, 2]),
        (Buffer(x, device), Buffer(-x, device)),
    )
    assert engine.is_shape_inference_io("shape")
    for name, address in zip(("x", "y", "shape"), (*buffers, shape.ctypes.data), strict=True):
        assert context.set_tensor_address(name, int(address))
    assert context.execute_async_v3(0)
    assert context.get_tensor_shape("y") == (3, 2)
    assert_close(buffers[1].read(), x, 0)


def test_axes_as_an_input(device):
    engine = built(parse("(float[2,3] x, int64[1] axes) => (float[A] y) { y = ReduceSum<keepdims = 0>(x, axes) }"))
    x = random(2, 3)
    buffers = [Buffer(array, device) for array in (x, np.array([1]), np.zeros(2, np.float32))]
    assert engine.get_tensor_dtype("axes") == trt.int64
    assert engine.create_execution_context().execute_v2(list(map(int, buffers)))
    assert_close(buffers[2].read(), x.sum(1))


def test_engine_behind_a_json_header():
    header = json.dumps({"task": "detect"}).encode()
    plan = len(header).to_bytes(4, "little") + header + built(DYNAMIC).serialize()
    assert list(trt.Runtime(trt.Logger()).deserialize_cuda_engine(plan)) == ["x", "y"]


def test_runner_passes_arguments_and_reports_version_10():
    result = run_program("import sys, tensorrt; print(__name__, sys.argv[1:], tensorrt.__version__)", "-m", "a b")
    assert result.stdout == "__main__ ['-m', 'a b'] 10.8.0\n"
