"""Memory that a TensorRT program provides, and how much it is told to."""

import gc
import io

import numpy as np
import pytest

import stoker.tensorrt as trt
from memory import Buffer, make_stream
from support import assert_close, parse, random, reference
from tensorrt_programs import Net, Recorder, built, parsed, run_by_name

MODEL = parse(
    "(float[N,8] x) => (float[N,4] y) { a = MatMul(x, w)  b = Softmax<axis = 0>(a)  y = MatMul(b, v) }",
    w=random(8, 64),
    v=random(64, 4),
)


class GpuAllocator(trt.IGpuAllocator):
    def __init__(self, room=1000):
        self.room, self.held = room, {}

    def allocate(self, size, alignment, flags):
        if len(self.held) == self.room:
            return None
        buffer = Buffer(np.zeros(size + alignment, np.uint8), "cuda")
        self.held[address := -(-int(buffer) // alignment) * alignment] = buffer
        return address

    def deallocate(self, memory):
        del self.held[memory]
        return True


@pytest.fixture
def engine(device):
    builder, network, config = parsed(MODEL, Recorder())
    for most in (8, 32):
        profile = builder.create_optimization_profile()
        profile.set_shape("x", (1, 8), (8, 8), (most, 8))
        config.add_optimization_profile(profile)
    return builder.build_engine(network, config)


def check_run(context, device, rows):
    x, stream = random(rows, 8), make_stream(device)
    buffers = Buffer(x, device), Buffer(np.zeros((rows, 4), np.float32), device)
    assert context.set_input_shape("x", x.shape)
    assert all(map(context.set_tensor_address, "xy", map(int, buffers))) and context.execute_async_v3(stream)
    assert_close({"y": buffers[1].read(stream)}, reference(MODEL, {"x": x}))


def test_contexts_work_in_the_memory_that_they_are_given(engine, device):
    small, large = map(engine.get_device_memory_size_for_profile_v2, (0, 1))
    assert 8 * 64 * 4 <= small < large == engine.device_memory_size == engine.device_memory_size_v2
    contexts = [engine.create_execution_context(trt.ExecutionContextAllocationStrategy.USER_MANAGED) for _ in range(2)]
    for _ in range(3):  # it moves, also after a graph has been made
        for context in contexts:
            memory = Buffer(np.zeros(small + 64, np.uint8), device)
            context.device_memory = int(memory)
            for _ in range(3):
                check_run(context, device, 8)
            assert memory.read()[:small].any() and not memory.read()[small:].any()


def test_an_output_has_a_profiles_shapes_too(engine):
    assert engine.get_tensor_profile_shape("y", 1) == [(1, 4), (8, 4), (32, 4)]
    assert engine.get_tensor_profile_shape("y", 2) is None and "no profile 2" in engine.logger.errors[0]


def test_memory_for_the_present_shapes_is_never_overrun(engine, device):
    context = engine.create_execution_context_without_device_memory()
    assert context.update_device_memory_size_for_shapes() == 0 and "'x' is not set" in engine.logger.errors[0]
    assert context.set_input_shape("x", (2, 8))
    size = context.update_device_memory_size_for_shapes()
    assert 0 < size < engine.get_device_memory_size_for_profile(0)
    for state_size in (False, True):
        memory = Buffer(np.zeros(engine.device_memory_size, np.uint8), device)
        context.set_device_memory(int(memory), size if state_size else -1)
        check_run(context, device, 8)
        assert not memory.read().any()
        check_run(context, device, 2)
        assert memory.read()[:size].any() and not memory.read()[size:].any()


def test_allocators_give_all_of_the_gpus_memory(engine, device):
    if device == "cpu":
        pytest.skip("needs a GPU or the simulator")
    runtime = trt.Runtime(Recorder())
    runtime.gpu_allocator, temporary = GpuAllocator(), GpuAllocator()
    loaded = runtime.deserialize_cuda_engine(engine.serialize())
    first, second = loaded.create_execution_context(), loaded.create_execution_context()
    weights = len(runtime.gpu_allocator.held)
    second.temporary_allocator = temporary
    check_run(second, device, 8)
    assert temporary.held and len(runtime.gpu_allocator.held) == weights > 0
    check_run(first, device, 8)
    assert len(runtime.gpu_allocator.held) > weights
    del loaded, first, second
    gc.collect()
    assert not runtime.gpu_allocator.held and not temporary.held

    runtime.gpu_allocator = GpuAllocator(room=0)
    assert runtime.deserialize_cuda_engine(engine.serialize()) is None
    assert "allocator did not give" in runtime.logger.errors[0]


def test_a_build_uses_the_builders_allocator(device):
    builder, network, config = parsed(MODEL)
    builder.gpu_allocator, x = GpuAllocator(), random(3, 8)
    engine = builder.build_engine(network, config)
    assert_close(run_by_name(engine, device, {"x": x}), reference(MODEL, {"x": x}))
    assert bool(builder.gpu_allocator.held) == (device != "cpu")


@pytest.mark.parametrize("base", [trt.IStreamReader, trt.IStreamReaderV2])
def test_a_reader_is_asked_for_one_engine_and_no_more(engine, device, base):
    class Reader(base):
        def __init__(self, contents):
            self.file = io.BytesIO(contents)

        def read(self, size, *stream):
            return self.file.read(min(size, 1000))

    plan, runtime = bytes(engine.serialize()), trt.Runtime(Recorder())
    reader = Reader(plan + b"labels")
    check_run(runtime.deserialize_cuda_engine(reader).create_execution_context(), device, 2)
    assert reader.file.read() == b"labels"
    reader.file.close()
    for wrong in (reader, Reader(plan[:-1]), Reader(b""), Reader(bytes(100))):
        assert runtime.deserialize_cuda_engine(wrong) is None
    assert len(runtime.logger.errors) == 4 and "closed file" in runtime.logger.errors[0]


def test_sizes_that_depend_on_data_have_bounds(device):
    net = Net(device)
    found = net.non_zero(net.input(random(3, 5), (-1, 5)))
    profile = net.builder.create_optimization_profile()
    profile.set_shape("x0", (1, 5), (2, 5), (7, 5))
    net.config.add_optimization_profile(profile)
    context = net.build(found).create_execution_context()
    assert context.get_max_output_size(found.name) == 2 * 35 * 4
    assert context.set_input_shape("x0", (3, 5)) and context.get_max_output_size(found.name) == 2 * 15 * 4

    boxes = parse(
        "(float[1,6,4] b, float[1,2,6] s) => (int64[K,3] y) { y = NonMaxSuppression(b, s, most, iou, least) }",
        most=np.int64([6]),
        iou=np.float32([0.5]),
        least=np.float32([0.1]),
    )
    assert built(boxes).create_execution_context().get_max_output_size("y") == 2 * 6 * 3 * 8
    free = built(parse("(float n) => (float[K] y) { y = Range(zero, n, one) }", zero=np.float32(0), one=np.float32(1)))
    assert free.create_execution_context().get_max_output_size("y") == -1
    assert "no bound is known" in str(trt.last_error())
