"""Plugins written in Python, and the stock plugins' creators."""

import ctypes

import numpy as np
import pytest

import stoker.tensorrt as trt
import tensorrt_models as models
from memory import Buffer, copy_from_host, copy_to_host, count_launches, driver, make_stream
from support import assert_close, parse, random
from tensorrt_programs import Net, parsed, run_by_name

REGISTRY = trt.get_plugin_registry()
NONE = trt.MatrixOperation.NONE


class OnHost:
    """Computes with NumPy, on either device."""

    def enqueue(self, input_desc, output_desc, inputs, outputs, workspace, stream):
        assert workspace
        arrays = [
            copy_to_host(address, d.dims, trt.nptype(d.type), stream, self.device)
            for address, d in zip(inputs, input_desc, strict=True)
        ]
        for address, d, result in zip(outputs, output_desc, self.compute(*arrays), strict=True):
            copy_from_host(address, np.ascontiguousarray(result, trt.nptype(d.type)), stream, self.device)

    def get_workspace_size(self, inputs, outputs):
        return 64


class Repeat(OnHost, trt.IPluginV2DynamicExt):
    plugin_type, alive = "Repeat", []

    def __init__(self, times):
        self.times = times

    def get_output_datatype(self, index, input_types):
        return input_types[0]

    def get_output_dimensions(self, output_index, inputs, builder):
        shape = trt.DimsExprs(inputs[0])
        assert shape[1].get_constant_value() == 3 and not shape[0].is_constant()
        shape[0] = builder.operation(trt.DimensionOperation.PROD, shape[0], builder.constant(self.times))
        return shape

    def supports_format_combination(self, pos, in_out, num_inputs):
        return in_out[pos].type == trt.float32

    def initialize(self):
        self.alive.append(self)

    def terminate(self):
        self.alive.remove(self)

    def serialize(self):
        return bytes([0, self.times])

    def compute(self, x):
        return [np.tile(x, (self.times, 1))]


class RepeatCreator(trt.IPluginCreator):
    name, field_names = "Repeat", trt.PluginFieldCollection([trt.PluginField("times", None, trt.PluginFieldType.INT32)])

    def create_plugin(self, name, fields):
        return Repeat(int(fields[0].data[0]))

    def deserialize_plugin(self, name, data):
        return Repeat(data[1])


class Above(OnHost, trt.IPluginV3, trt.IPluginV3OneCore, trt.IPluginV3OneBuild, trt.IPluginV3OneRuntime):
    """Gives the elements above a bound, and their count."""

    plugin_name, num_outputs = "Above", 2

    def __init__(self, bound):
        self.bound = bound

    def get_output_data_types(self, input_types):
        return [trt.float32, trt.int32]

    def get_output_shapes(self, inputs, shape_inputs, builder):
        return [trt.DimsExprs([builder.declare_size_tensor(1, inputs[0][0], inputs[0][0])]), trt.DimsExprs(0)]

    def supports_format_combination(self, pos, in_out, num_inputs):
        return in_out[pos].desc.format == trt.TensorFormat.LINEAR

    def get_valid_tactics(self):
        return [5]

    def set_tactic(self, tactic):
        self.tactic = tactic

    def get_fields_to_serialize(self):
        return trt.PluginFieldCollection(
            [trt.PluginField("bound", np.float32([self.bound]), trt.PluginFieldType.FLOAT32)]
        )

    def compute(self, x):
        assert self.tactic == 5
        return x[x > self.bound], (x > self.bound).sum()


class AboveCreator(trt.IPluginCreatorV3One):
    name = "Above"

    def create_plugin(self, name, fields, phase):
        assert phase == trt.TensorRTPhase.RUNTIME
        return Above(fields[0].data[0])


@pytest.fixture
def creators(device):
    OnHost.device, both = device, (RepeatCreator(), AboveCreator())
    assert all(map(REGISTRY.register_creator, both))
    yield both
    for creator in both:
        REGISTRY.deregister_creator(creator)


def test_the_parser_finds_a_plugin_and_a_load_names_it(device, creators):
    model = parse(
        "(float16[N,3] x) => (float16[M,3] y) { h = acme.Repeat<times = 2>(x)  y = Neg(h) }", domains=["acme"]
    )
    builder, network, config = parsed(model)
    assert network[0].plugin.times == 2 and REGISTRY.get_plugin_creator("Repeat", "1") is creators[0]
    plan = builder.build_serialized_network(network, config)
    engine = trt.Runtime(builder.logger).deserialize_cuda_engine(plan)
    assert not REGISTRY.register_creator(RepeatCreator())
    assert REGISTRY.deregister_creator(creators[0])  # which only the load needed
    for x in (random(2, 3, dtype=np.float16), random(5, 3, dtype=np.float16)):
        assert_close(run_by_name(engine, device, {"x": x}), {"y": -np.tile(x, (2, 1))}, 0)
    assert not Repeat.alive and trt.Runtime(builder.logger).deserialize_cuda_engine(plan) is None
    assert "the plugin 'Repeat', version 1" in str(trt.last_error())


def test_a_plugin_with_no_creator_runs_in_the_engine_that_was_built(device):
    OnHost.device, net, x = device, Net(device), random(2, 3)
    net.network.mark_output(net.plugin_v2([net.input(x, (-1, 3))], Repeat(3)))
    assert_close(net.run(engine=net.builder.build_engine(net.network, net.config))[0], np.tile(x, (3, 1)), 0)
    assert net.foretold == [(6, 3)]


def test_a_size_that_depends_on_data(device, creators):
    net = Net(device)
    kept = net.plugin_v3([net.input(np.float32([3, -1, 2, 0.5]), (-1,))], [], Above(1))
    assert kept.shape == (-1,)
    engine = net.build(negated := net.unary(kept, trt.UnaryOperation.NEG))
    assert net.run(engine=engine)[0].tolist() == [-3, -2]
    context = engine.create_execution_context()
    assert context.set_input_shape("x0", (9,)) and context.get_max_output_size(negated.name) == 36


def test_a_plugins_exception_fails_the_run_with_its_words(device, creators, monkeypatch):
    net = Net(device)
    monkeypatch.setattr(Above, "compute", lambda self, x: 1 / 0)
    with pytest.raises(AssertionError, match=r"'Above' says: ZeroDivisionError"):
        net.run(net.plugin_v3([net.input(random(2))], [], Above(1)))


class Copy(trt.IPluginV3, trt.IPluginV3OneCore, trt.IPluginV3OneBuild, trt.IPluginV3OneRuntime):
    """Takes one type and format, copies so many bytes, and notes what it is shown."""

    plugin_name = "Copy"

    def __init__(self, device, size, dtype=trt.float32, layout=trt.TensorFormat.LINEAR):
        self.device, self.size, self.wanted, self.calls = device, size, (dtype, layout), []

    def get_output_data_types(self, input_types):
        return input_types

    def get_output_shapes(self, inputs, shape_inputs, builder):
        return inputs

    def supports_format_combination(self, pos, in_out, num_inputs):
        return (in_out[pos].desc.type, in_out[pos].desc.format) == self.wanted

    def attach_to_context(self, resources):
        memory = resources.gpu_allocator.allocate(16, 256, 0)
        assert memory and resources.gpu_allocator.deallocate(memory)
        return self.clone()

    def enqueue(self, input_desc, output_desc, inputs, outputs, workspace, stream):
        self.calls.append((input_desc[0], inputs[0]))
        if self.device == "cpu":
            ctypes.memmove(outputs[0], inputs[0], self.size)
        else:
            assert not driver().cuMemcpyDtoDAsync_v2(*map(ctypes.c_void_p, (outputs[0], inputs[0], self.size, stream)))


def in_vectors(x, width):
    return np.pad(x, [(0, 0), (0, -x.shape[1] % width), (0, 0), (0, 0)]).reshape(len(x), -1, width, *x.shape[2:])


@pytest.mark.parametrize(
    ("dtype", "layout", "arrange"),
    [
        (trt.float32, "HWC", lambda x: x.transpose(0, 2, 3, 1)),
        (trt.float16, "HWC8", lambda x: in_vectors(x, 8).transpose(0, 3, 4, 1, 2)),
        (trt.float16, "CHW2", lambda x: in_vectors(x, 2).transpose(0, 1, 3, 4, 2)),
        (trt.int8, "CHW4", lambda x: in_vectors(2 * x, 4).transpose(0, 1, 3, 4, 2)),
    ],
)
def test_a_plugin_gets_the_format_that_it_insists_on(device, dtype, layout, arrange, monkeypatch):
    net, x = Net(device), np.arange(-18, 18, dtype=np.float32).reshape(2, 3, 2, 3)
    stored, seen, copy = arrange(x).astype(trt.nptype(dtype)), [], Copy.enqueue

    def look(self, input_desc, output_desc, inputs, outputs, workspace, stream):
        seen.append(copy_to_host(inputs[0], stored.shape, stored.dtype, stream, device))
        copy(self, input_desc, output_desc, inputs, outputs, workspace, stream)

    monkeypatch.setattr(Copy, "enqueue", look)
    plugin = Copy(device, stored.nbytes, dtype, trt.TensorFormat[layout])
    y = net.plugin_v3([given := net.input(x, (-1, 3, 2, 3))], [], plugin)
    given.dynamic_range = y.dynamic_range = (-63.5, 63.5)
    net.network.mark_output(y)
    assert np.array_equal(net.run(engine=net.builder.build_engine(net.network, net.config))[0], x)
    shown = plugin.calls[0][0]
    assert np.array_equal(seen[0], stored) and shown.dims == x.shape and (shown.type, shown.format) == plugin.wanted
    assert shown.scale == (0.5 if dtype == trt.int8 else 1)


@pytest.mark.parametrize("declared", [False, True])
def test_a_plugin_is_called_in_every_run_unless_it_may_be_captured(device, declared, monkeypatch):
    monkeypatch.setenv("STOKER_TENSORRT_CAPTURE", "Other,Copy" if declared else "Copy2")
    net, plugin, stream = Net(device), Copy(device, 24), make_stream(device)
    copied = net.plugin_v3([net.unary(net.input(random(2, 3)), trt.UnaryOperation.NEG)], [], plugin, name="copier")
    net.network.mark_output(net.unary(copied, trt.UnaryOperation.ABS))
    engine = net.builder.build_engine(net.network, net.config)
    context, x, y = engine.create_execution_context(), Buffer(random(2, 3), device), Buffer(random(2, 3), device)
    for turn in range(4):
        x.write(values := random(2, 3) + turn)
        with count_launches() as launches:
            assert context.execute_async_v2([x, y], stream)
        assert np.array_equal(y.read(stream), abs(values))
    joins = declared and device != "cpu"
    assert len(plugin.calls) == (2 if joins else 4) and launches in ([], [1 if joins else 3])

    names = []
    context.profiler = trt.Profiler()
    context.profiler.report_layer_time = lambda name, ms: names.append(name)
    assert context.execute_async_v2([x, y], stream) and names[1] == "copier" and len(names) == 3
    assert "copier" in engine.create_engine_inspector().get_layer_information(1, trt.LayerInformationFormat.JSON)


def test_calibration_gives_a_plugin_the_memory_that_it_expects(device):
    class Calibrator(trt.IInt8MinMaxCalibrator):
        def get_batch(self, names):
            return batches and [batches.pop()]

        def write_calibration_cache(self, cache):
            self.lines = dict(line.rsplit(": ", 1) for line in bytes(cache).decode().splitlines()[1:])

    OnHost.device, net, x = device, Net(device), np.float32([[1, -254, 3]])
    batches = [int(held := Buffer(x, device))]
    repeated = net.plugin_v2([net.input(x, (-1, 3))], Repeat(2))
    repeated.name = "repeated"
    net.network.mark_output(net.matrix_multiply(repeated, NONE, net.const(np.eye(3), np.float32), NONE))
    net.config.set_flag(trt.BuilderFlag.INT8)
    net.config.int8_calibrator = Calibrator()
    assert_close(net.run(engine=net.builder.build_engine(net.network, net.config))[0], np.tile(x, (2, 1)), 1e-2)
    assert held and net.config.int8_calibrator.lines["repeated"] == np.array(2, ">f4").tobytes().hex()


def test_a_stock_plugin_comes_from_its_creator(device):
    node = models.detector().graph.node[0]
    fields = [trt.PluginField(a.name, np.float32([a.f]) if a.f else np.int32([a.i])) for a in node.attribute]
    plugin, net = (
        REGISTRY.get_plugin_creator(node.op_type, "1").create_plugin("nms", trt.PluginFieldCollection(fields)),
        Net(device),
    )
    net.plugin_v2(list(map(net.input, models.CANDIDATES.values())), plugin)
    models.check_detections(dict(zip(node.output, net.run(*map(net.layer.get_output, range(4))), strict=True)))
    parser = trt.OnnxParser(net.network, net.logger)
    assert all(parser.supports_operator(creator.name) for creator in REGISTRY.plugin_creator_list)
