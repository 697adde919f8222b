"""The steps that programs written for TensorRT share."""

import numpy as np

import stoker.tensorrt as trt
from memory import Buffer, make_stream


def parsed(model, logger=None):
    builder = trt.Builder(logger or trt.Logger())
    network, config = builder.create_network(), builder.create_builder_config()
    config.clear_flag(trt.BuilderFlag.TF32)
    config.builder_optimization_level = 0
    assert trt.OnnxParser(network, builder.logger).parse(model.SerializeToString())
    return builder, network, config


def built(model):
    builder, network, config = parsed(model)
    return builder.build_engine(network, config)


def run_by_name(engine, device, inputs):
    context, stream, buffers = engine.create_execution_context(), make_stream(device), {}
    for name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
        if engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT:
            assert context.set_input_shape(name, inputs[name].shape)
        zeros = np.zeros(context.get_tensor_shape(name), trt.nptype(engine.get_tensor_dtype(name)))
        buffers[name] = Buffer(inputs.get(name, zeros), device)
        assert context.set_tensor_address(name, int(buffers[name]))
    assert context.execute_async_v3(stream_handle=stream)
    return {name: buffer.read(stream) for name, buffer in buffers.items() if name not in inputs}


class Recorder(trt.ILogger):
    def __init__(self):
        trt.ILogger.__init__(self)
        self.errors, self.warnings = [], []

    def log(self, severity, msg):
        if severity <= trt.ILogger.Severity.ERROR:
            self.errors.append(msg)
        elif severity == trt.ILogger.Severity.WARNING:
            self.warnings.append(msg)


class Allocator(trt.IOutputAllocator):
    def __init__(self, device):
        self.device = device

    def reallocate_output(self, tensor_name, memory, size, alignment):
        self.buffer = Buffer(np.zeros(size, np.uint8), self.device)
        return int(self.buffer)

    def notify_shape(self, tensor_name, shape):
        self.shape = shape

    def read(self, dtype, stream):
        size = trt.volume(self.shape) * np.dtype(dtype).itemsize
        return self.buffer.read(stream)[:size].view(dtype).reshape(self.shape)


TYPES = {np.dtype(trt.nptype(dtype)): dtype for dtype in trt.DataType if dtype.itemsize >= 1}


class Net:
    """A network made layer by layer. `net.relu(x)` is `add_relu(x)`, with keywords set as properties; it gives the
    layer's first output. An array among the arguments of `net.input` is what a run then feeds."""

    def __init__(self, device, flags=1):
        self.device, self.logger, self.feeds = device, Recorder(), {}
        self.builder = trt.Builder(self.logger)
        self.network, self.config = self.builder.create_network(flags), self.builder.create_builder_config()
        self.config.clear_flag(trt.BuilderFlag.TF32)
        self.config.builder_optimization_level = 0

    def input(self, array, shape=None):
        self.feeds[name := f"x{len(self.feeds)}"] = array
        return self.network.add_input(name, TYPES[array.dtype], array.shape if shape is None else shape)

    def const(self, value, dtype=None):
        array = np.array(value, dtype)
        return self.constant(array.shape, array)

    def __getattr__(self, name):
        def add(*arguments, inputs=(), **properties):
            self.layer = getattr(self.network, f"add_{name}")(*arguments)
            assert self.layer, self.logger.errors
            for key, value in properties.items():
                assert hasattr(type(self.layer), key)
                setattr(self.layer, key, value)
            for index, tensor in dict(inputs).items():
                self.layer.set_input(index, tensor)
            return self.layer.get_output(0) if self.layer.num_outputs else None

        return add

    def build(self, *outputs):
        for output in outputs:
            self.network.mark_output(output)
        plan = self.builder.build_serialized_network(self.network, self.config)
        return plan and trt.Runtime(self.logger).deserialize_cuda_engine(plan)

    def run(self, *outputs, engine=None):
        """Also checks the shapes that the network and the context foretold."""
        engine = engine or self.build(*outputs)
        assert engine, self.logger.errors
        context, stream, held = engine.create_execution_context(), make_stream(self.device), []
        for name, array in self.feeds.items():
            held.append(Buffer(array, "cpu" if engine.is_shape_inference_io(name) else self.device))
            assert context.set_input_shape(name, array.shape) and context.set_tensor_address(name, int(held[-1]))
        allocators = {name: Allocator(self.device) for name in engine if name not in self.feeds}
        self.foretold = [context.get_tensor_shape(name) for name in allocators]
        assert all(context.set_output_allocator(*pair) for pair in allocators.items())
        assert context.execute_async_v3(stream), self.logger.errors
        results = [each.read(trt.nptype(engine.get_tensor_dtype(name)), stream) for name, each in allocators.items()]
        for shapes in (self.foretold, [output.shape for output in outputs]):
            for shape, result in zip(shapes, results, strict=False):
                assert all(size in (-1, found) for size, found in zip(shape, result.shape, strict=True))
        assert not self.logger.errors
        return results
