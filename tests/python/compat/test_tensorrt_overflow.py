"""How a TensorRT program hears of an overflow of FP16 in a run that it did not wait for."""

import gc
import threading

import pytest

import stoker.tensorrt as trt
from memory import Buffer, capture, make_stream
from support import assert_close, parse, random, reference
from tensorrt_programs import Recorder, parsed, run_by_name

MODEL = parse(
    "(float[4,64] x) => (float[4,64] y) { [first] a = MatMul(x, w)  b = Relu(a)  c = MatMul(b, v)  y = Tanh(c) }",
    w=random(64, 64),
    v=random(64, 64) / 1e5,
)
LARGE = random(4, 64) * 1e4


class Errors(trt.IErrorRecorder):
    def __init__(self):
        self.codes, self.heard = [], threading.Event()

    def report_error(self, val, desc):
        self.codes.append(val)
        self.heard.set()


class Program:
    def __init__(self, device, loaded):
        builder, network, config = parsed(MODEL, logger := Recorder())
        config.set_flag(trt.BuilderFlag.FP16)
        self.engine, self.logger, self.errors = builder.build_engine(network, config), logger, Errors()
        if loaded:
            self.engine = trt.Runtime(logger).deserialize_cuda_engine(self.engine.serialize())
        self.context, self.stream = self.engine.create_execution_context(), make_stream(device)
        self.context.error_recorder = self.errors
        self.x, self.y = Buffer(LARGE, device), Buffer(LARGE, device)
        assert self.context.set_tensor_address("x", int(self.x)) and self.context.set_tensor_address("y", int(self.y))

    def enqueue(self):
        assert self.context.execute_async_v3(self.stream)

    def check_report(self):
        (text,) = self.logger.errors
        assert "queued run are wrong" in text and "'first'" in text
        assert self.errors.codes == [trt.ErrorCodeTRT.FAILED_COMPUTATION]

    def check_result(self):
        assert_close({"y": self.y.read(self.stream)}, reference(MODEL, {"x": LARGE}), 5e-3)


@pytest.fixture
def program(device, request):
    if device != "cuda":
        pytest.skip("needs a GPU or the simulator")
    made = Program(device, getattr(request, "param", False))
    gc.collect()
    return made


@pytest.mark.parametrize("program", [False, True], indirect=True)
def test_the_next_enqueue_reports_and_recovers(program, device):
    for _ in range(3):
        program.enqueue()
        program.y.read(program.stream)
    program.check_report()
    program.check_result()
    saved = trt.Runtime(program.logger).deserialize_cuda_engine(program.engine.serialize())
    assert_close(run_by_name(saved, device, {"x": LARGE}), reference(MODEL, {"x": LARGE}), 5e-3)


def test_a_run_that_waits_recovers_after_one_that_did_not(program):
    program.enqueue()
    assert program.context.execute_v2([program.x, program.y])
    program.check_report()
    program.check_result()


def test_the_last_run_is_reported_by_the_time_that_its_context_goes(program):
    program.enqueue()
    del program.context
    program.check_report()


def test_a_replay_is_reported_with_no_further_call(program):
    program.x.write(LARGE / 1e4)
    program.enqueue()
    replay = capture(program.stream, program.enqueue)
    assert replay() == 0 and program.y.read(program.stream).any() and not program.logger.errors
    program.x.write(LARGE)
    assert replay() == 0 and program.errors.heard.wait(60)
    program.check_report()
