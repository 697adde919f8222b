"""The Python package: what goes in, what comes out, and how failures arrive."""

import gc
import io
import logging
import os
import pickle
import signal
import weakref
from concurrent.futures import ThreadPoolExecutor, wait
from types import MappingProxyType

import ml_dtypes
import numpy as np
import onnx
import pytest

import stoker
from memory import Buffer, copy_to_host, make_stream
from support import assert_close, build, make_model, node, parse, random

DOUBLE = parse("(float[N,3] x) => (float[N,3] twice, float[N,3] negated) { twice = Add(x, x)  negated = Neg(x) }")
NONZERO = parse("(float[2,3] x) => (int64[2,K] at) { at = NonZero(x) }")
X = np.arange(6, dtype=np.float32).reshape(2, 3)


def doubled(x):
    x = np.asarray(x, np.float32)
    return {"twice": x + x, "negated": -x}


@pytest.fixture(scope="module")
def engine(device):
    return build(DOUBLE, device)


@pytest.fixture
def gpu(device):
    if device == "cpu":
        pytest.skip("about device memory")
    return device


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class OldDLPack(OnlyDLPack):
    def __init__(self, array):
        super().__init__(array)
        self.__dlpack__ = lambda stream=None: array.__dlpack__()


def misaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


def test_ports(engine, device):
    assert engine.inputs == (stoker.Port("x", np.dtype(np.float32), ("N", 3)),)
    assert [port.name for port in engine.outputs] == ["twice", "negated"]
    assert engine.device.startswith(device)


@pytest.mark.parametrize(
    "x",
    [
        np.asfortranarray(X),
        np.arange(24, dtype=np.float32).reshape(4, 6)[::2, 1::2],
        X[::-1, ::-1],
        np.broadcast_to(X[0], (4, 3)),
        X.astype(">f4"),
        misaligned(X),
        X.view(np.recarray),
        X[:0],
        memoryview(X),
    ],
    ids="fortran sliced reversed broadcast big-endian misaligned subclass empty buffer".split(),
)
def test_any_layout_of_input(engine, x):
    assert_close(engine.run({"x": x}), doubled(x), 0)


@pytest.mark.parametrize("wrap", [OnlyDLPack, OldDLPack])
def test_dlpack_in_and_out(engine, wrap):
    x, twice = np.asfortranarray(X), np.zeros_like(X)
    results = engine.context().run({"x": wrap(x)}, {"twice": wrap(twice)})
    assert_close({"twice": twice, "negated": results["negated"]}, doubled(X), 0)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.longlong, np.float16, ml_dtypes.bfloat16, ml_dtypes.int4])
def test_types_arrive_and_return(device, dtype):
    x = np.array([1, 0, 5]).astype(dtype)
    model = make_model([node("Identity", "x", "y")], {"x": x}, {"y": x})
    assert_close(build(model, device).run({"x": x})["y"], x, 0)


def test_scalars(device):
    model = parse("(float x, int64 n) => (float y, int64 m) { y = Neg(x)  m = Neg(n) }")
    results = build(model, device).run({"x": np.float32(2), "n": 3})
    assert_close(results, {"y": np.array(-2, np.float32), "m": np.array(-3)}, 0)


def test_sequences_are_lists(device):
    model = parse("(seq(float[N]) s, float[M] x) => (seq(float[K]) t) { t = SequenceInsert(s, x) }")
    engine, items = build(model, device), [random(2), random(3)]
    assert_close(engine.run({"s": items[:1], "x": items[1]})["t"], items, 0)
    assert_close(engine.run({"s": [], "x": items[1]})["t"], items[1:], 0)
    with pytest.raises(stoker.Error, match="'s' is a sequence"):
        engine.run({"s": items[0], "x": items[1]})


def test_empty_optionals_are_none(device):
    engine = build(parse("(optional(float[2,3]) x) => (optional(float[2,3]) y) { y = Identity(x) }"), device)
    assert_close(engine.run({"x": X}), {"y": X}, 0)
    assert engine.run({"x": None}) == engine.run({}) == {"y": None}


def test_results_outlive_later_runs_and_the_engine(device):
    context = build(DOUBLE, device).context()
    gc.collect()
    first = context.run(MappingProxyType({"x": X}))
    context.run({"x": X + 1})
    del context
    assert_close(first, doubled(X), 0)


def test_preallocated_outputs_last_for_one_run(engine):
    context, negated = engine.context(), np.zeros((3, 2), np.float32).T
    results = context.run({"x": X}, outputs={"negated": negated})
    assert results["negated"] is negated
    assert_close(results, doubled(X), 0)
    assert_close(context.run({"x": X + 1}), doubled(X + 1), 0)
    assert_close(negated, -X, 0)


def test_preallocated_output_is_a_capacity_where_size_depends_on_data(device):
    context, room = build(NONZERO, device).context(), np.zeros((2, 6), np.int64)
    assert context.output_shapes({"x": X}) == {"at": (2, -1)}
    found = context.run({"x": X}, {"at": room})["at"]
    assert np.shares_memory(found, room)
    assert_close(found, np.array(np.nonzero(X)))
    with pytest.raises(stoker.Error, match="at"):
        context.run({"x": X}, {"at": np.zeros((2, 2), np.int64)})


def test_a_finished_run_holds_no_array(engine):
    x = X.copy()
    watched = weakref.ref(x)
    engine.run({"x": x})
    del x
    assert watched() is None


@pytest.mark.parametrize(
    ("inputs", "outputs", "cause"),
    [
        ({"y": X}, None, "no input 'y'; it has 'x'"),
        ({}, None, "input 'x' is missing"),
        (X, None, "not a dict"),
        ({"x": X.astype(np.float64)}, None, "float64"),
        ({"x": X.astype(np.complex64)}, None, "complex64"),
        ({"x": X.T}, None, "x"),
        ({"x": "text"}, None, "'x' has the type"),
        ({"x": [[1], [1, 2]]}, None, "'x' is not an array"),
        ({"x": X}, {"thrice": X}, "no output 'thrice'"),
        ({"x": X}, {"twice": np.zeros((1, 3), np.float32)}, "twice"),
        ({"x": X}, {"twice": np.broadcast_to(X, X.shape)}, "read-only"),
        ({"x": X}, {"twice": X.copy()[::-1]}, "reversed"),
        ({"x": X}, {"twice": [0.0]}, "was given a list"),
    ],
)
def test_bad_arguments_are_explained_and_harmless(engine, inputs, outputs, cause):
    context = engine.context()
    context.run({"x": X})
    with pytest.raises(stoker.Error, match=cause) as failure:
        context.run(inputs, outputs)
    assert failure.value.code == stoker.ErrorCode.INVALID_ARGUMENT
    assert failure.value.hint and failure.value.hint in str(failure.value)
    assert_close(context.run({"x": X}), doubled(X), 0)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"precision": "half"}, "half"),
        ({"threads": -1}, "threads"),
        ({"effort": 9}, "effort"),
        ({"device": "tpu"}, "tpu"),
        ({"shapes": {"x": ((1, 3), (2, 3))}}, "shape of 'x'"),
        ({"shapes": {"x": ((1, 3), (2,), (4, 3))}}, "shape of 'x'"),
        ({"shapes": (1, 3)}, "shapes cannot be"),
        ({"metadata": {"classes": 10}}, "classes"),
        ({"shapes": {"z": (1, 3)}}, "z"),
        ({"io_types": {"x": "text"}}, "text"),
    ],
)
def test_bad_options_are_refused(options, cause):
    with pytest.raises(stoker.Error, match=cause):
        stoker.build(DOUBLE, **{"device": "cpu", **options})


def test_errors_keep_their_parts_through_pickle(tmp_path):
    with pytest.raises(stoker.Error, match="absent.onnx") as failure:
        stoker.build(tmp_path / "absent.onnx")
    copy = pickle.loads(pickle.dumps(failure.value))
    assert (copy.code, copy.message, copy.hint) == (stoker.ErrorCode.IO_ERROR, *failure.value.args[:2])


def test_every_source_of_a_model_and_an_engine(device, tmp_path):
    engine = build(io.BytesIO(DOUBLE.SerializeToString()), device, metadata={"labels": "größe"})
    engine.save(path := tmp_path / "my größe.engine")
    sources = [path, str(path), engine.serialize(), bytearray(path.read_bytes())]
    for copy in [*(stoker.load(source, device) for source in sources), pickle.loads(pickle.dumps(engine))]:
        assert copy.metadata["labels"] == "größe"
        assert_close(copy.run({"x": X}), doubled(X), 0)
    assert build(engine, device).metadata == engine.metadata
    assert onnx.printer.to_text(onnx.load_from_string(stoker.Model(path).serialize())) == onnx.printer.to_text(DOUBLE)


def test_a_model_can_be_cut(device):
    model = stoker.Model(parse("(float[2,3] x) => (float[2,3] y) { a = Exp(x)  b = Neg(a)  y = Relu(b) }"))
    assert [(node.op_type, node.outputs) for node in model.nodes] == [
        ("Exp", ("a",)),
        ("Neg", ("b",)),
        ("Relu", ("y",)),
    ]
    model.set_input("a", np.float32, (-1, 3))
    model.set_outputs(["b"])
    assert_close(build(model, device).run({"a": X}), {"b": -X}, 0)


def test_threads_share_an_engine(engine):
    batches = [random(size % 5 + 1, 3) for size in range(40)]
    with ThreadPoolExecutor(4) as pool:
        for x, results in zip(batches, pool.map(lambda x: engine.run({"x": x}), batches), strict=True):
            assert_close(results, doubled(x), 0)


def test_another_thread_can_cancel_a_run_but_not_enter_it(device):
    endless = parse("""(bool go, float[1] x) => (float[1] y) {
        y = Loop<body = turn (int64 i, bool c, float[1] a) => (bool d, float[1] b) { d = Identity(c)  b = Neg(a) }>
            ("", go, x) }""")
    context, x = build(endless, device).context(), np.ones(1, np.float32)

    def run_for_ever():
        while True:
            with pytest.raises(stoker.Error) as failure:
                context.run({"go": True, "x": x})
            if "already running" not in failure.value.message:
                return failure.value.code

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(run_for_ever)
        with pytest.raises(stoker.Error, match="already running"):
            while not wait([running], 0.01).done:
                context.wait()
        while not wait([running], 0.01).done:
            context.cancel()
    assert running.result() == stoker.ErrorCode.CANCELLED


def test_ctrl_c_stops_a_build(device, request):
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    with pytest.raises(KeyboardInterrupt):
        build(DOUBLE, device, progress=lambda *step: os.kill(os.getpid(), signal.SIGINT))


def test_progress_can_cancel_a_build(device):
    with pytest.raises(stoker.Error) as failure:
        build(DOUBLE, device, progress=lambda *step: False)
    assert failure.value.code == stoker.ErrorCode.CANCELLED


def test_a_second_plan_is_a_warning_on_the_callers_line(device, caplog):
    engine = build(DOUBLE, device, shapes={"x": (1, 3)})
    with pytest.warns(RuntimeWarning) as caught:
        assert_close(engine.run({"x": X}), doubled(X), 0)
    assert caught[0].filename == __file__
    assert ("stoker", logging.WARNING, str(caught[0].message)) in caplog.record_tuples


def test_reports(engine):
    context = engine.context()
    assert engine.inspect()["inputs"][0]["shape"] == ["N", 3]
    kernels = context.profile({"x": X})["kernels"]
    assert {node["op_type"] for kernel in kernels for node in kernel["nodes"]} == {"Add", "Neg"}
    assert context.time({"x": X}, repeats=2) > 0


def test_queued_run_on_the_callers_memory(engine, gpu):
    context, stream = engine.context(), make_stream(gpu)
    for x in (X, X + 1):
        outputs = {name: Buffer(np.zeros_like(x), gpu) for name in ("twice", "negated")}
        assert context.run({"x": Buffer(x, gpu)}, outputs=outputs, stream=stream) == outputs
        assert_close({name: buffer.read(stream) for name, buffer in outputs.items()}, doubled(x), 0)


def test_device_arrays_in_give_device_arrays_out(engine, gpu):
    first = engine.run({"x": Buffer(X, gpu)})["twice"]
    second = engine.run({"x": first})["twice"]
    engine.run({"x": Buffer(X + 1, gpu)})
    for result, expected in ((first, 2 * X), (second, 4 * X)):
        address, _ = result.__cuda_array_interface__["data"]
        assert_close(copy_to_host(address, result.shape, result.dtype), expected, 0)


def test_pytorch_tensors(engine, device):
    torch = pytest.importorskip("torch")
    if device != "cpu" and not torch.cuda.is_available():
        pytest.skip("PyTorch sees no GPU")
    context = engine.context()
    x, twice = torch.nn.Parameter(torch.tensor(X.T, device=device)).T, torch.zeros(2, 3, device=device)
    negated = torch.from_dlpack(context.run({"x": x}, {"twice": twice})["negated"])
    assert negated.device == x.device
    assert_close({"twice": twice.cpu().numpy(), "negated": negated.cpu().numpy()}, doubled(X), 0)

    # The same objects, in new memory and of a new shape.
    x = x.detach()
    context.run({"x": x}, {"twice": twice}, stream=0)
    context.wait()
    context.run(
        {"x": x.set_(torch.ones(5, 3, device=device))},
        {"twice": twice.set_(torch.zeros(5, 3, device=device))},
        stream=0,
    )
    assert twice.tolist() == [[2, 2, 2]] * 5
