"""Arrays, streams, forks and signals: what lies around a run."""

import ctypes
import os
import signal
import subprocess
import sys
import threading
import warnings

import numpy as np
import pytest

import stoker
from memory import Buffer
from support import SUPPORT, build, parse

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def identity(kind, device="cpu"):
    return build(parse(f"({kind}[N] x) => ({kind}[N] y) {{ y = Identity(x) }}"), device)


# ---- Streams ----


@pytest.mark.skipif(sys.platform != "linux", reason="interposes on the driver")
@pytest.mark.parametrize(("script", "verdict"), [("stream_order", "in order"), ("graph_launches", "in graphs")])
def test_what_the_driver_sees_of_runs(simulator, tmp_path, script, verdict):
    shim, real = tmp_path / "libstream_log.so", simulator["STOKER_CUDA_DRIVER"]
    subprocess.run(
        ["cc", "-shared", "-fPIC", SUPPORT / "stream_log.c", "-Wl,--no-as-needed", real, "-o", shim], check=True
    )
    environment = os.environ | simulator | {"STOKER_CUDA_DRIVER": str(shim)}
    printed = subprocess.check_output(
        [sys.executable, SUPPORT / f"{script}.py"], env=environment, text=True, timeout=120
    )
    assert printed.strip() == verdict


@pytest.fixture
def torch(device):
    if device != "cuda" or "STOKER_SIMULATOR" in os.environ:
        pytest.skip("needs a real GPU")
    return pytest.importorskip("torch")


def test_pinned_batches_are_not_reused_before_they_are_read(torch):
    context, stream = identity("float", "cuda").context(), torch.cuda.Stream()
    results = torch.zeros(48, 1 << 16, device="cuda")
    context.run({"x": results[0].cpu()}, {"y": results[0]})
    with torch.cuda.stream(stream):
        torch.cuda._sleep(10**9)
    for number, row in enumerate(results):
        context.run({"x": torch.full((1 << 16,), float(number)).pin_memory()}, {"y": row}, stream)
    context.wait()
    assert (results == torch.arange(48, device="cuda")[:, None]).all()


def test_a_tensor_is_read_after_the_stream_that_writes_it(torch):
    context, x, y = identity("float", "cuda").context(), torch.zeros(8, device="cuda"), torch.zeros(8, device="cuda")
    context.run({"x": x}, {"y": y})
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**9)
        context.run({"x": x.add_(1)}, {"y": y}, torch.cuda.Stream())
    context.wait()
    assert y.tolist() == [1] * 8


# ---- Arrays ----


@pytest.mark.parametrize("obeys", [True, False])
def test_an_output_that_dlpack_would_copy_is_refused(obeys):
    class Copies:
        def __dlpack_device__(self):
            return 1, 0

        def __dlpack__(self, *, copy=None, **options):
            if copy is False and obeys:
                raise BufferError("it can only be copied")
            return np.ones(4, np.float32).__dlpack__(copy=True, **options)

    context = identity("float").context()
    assert context.run({"x": Copies()})["y"].tolist() == [1] * 4
    with pytest.raises(stoker.Error, match="cop"):
        context.run({"x": np.ones(4, np.float32)}, {"y": Copies()})


def test_managed_memory_suits_any_gpu(device):
    if device != "cuda":
        pytest.skip("needs a GPU or the simulator")
    x, y = Buffer(np.float32([1, 2]), "cuda"), Buffer(np.float32([0, 0]), "cuda")

    class Managed:
        """NumPy's capsule, with another address, and the number of a GPU that is not the engine's."""

        def __dlpack_device__(self):
            return 13, 5

        def __dlpack__(self, **options):
            capsule = x.host.__dlpack__()
            get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
            tensor = get_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
            ctypes.c_void_p.from_address(tensor).value = int(x)
            (ctypes.c_int32 * 2).from_address(tensor + 8)[:] = self.__dlpack_device__()
            return capsule

    identity("float", "cuda").context().run({"x": Managed()}, {"y": y})
    assert y.read().tolist() == [1, 2]


@pytest.mark.parametrize(
    ("kind", "given"),
    [("float", [1, 2.5]), ("float16", (1, 2)), ("int32", range(3)), ("uint8", [1.0, 255]), ("bool", [1, 0])],
)
def test_a_list_takes_the_inputs_type(kind, given):
    engine = identity(kind)
    found = engine.run({"x": given})["y"]
    assert found.dtype == engine.inputs[0].dtype and found.tolist() == list(given)


@pytest.mark.parametrize(
    ("kind", "given"), [("int64", [1.5]), ("uint8", [256]), ("uint64", [-1]), ("float16", [1e6]), ("bool", [2])]
)
def test_a_list_that_the_type_cannot_hold_is_refused(kind, given):
    with pytest.raises(stoker.Error, match="cannot hold"):
        identity(kind).run({"x": given})


# ---- Forks and signals ----


def in_child(work):
    """The bytes that `work` returns in a forked child, or none if it fails or hangs."""
    reader, writer = os.pipe()
    with warnings.catch_warnings(action="ignore"):  # about forking with threads
        child = os.fork()
    if not child:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(60)
            os.write(writer, work())
        finally:
            os._exit(0)
    os.close(writer)
    os.waitpid(child, 0)
    with open(reader, "rb") as pipe:
        return pipe.read()


@needs_fork
def test_forked_workers_draw_their_own_random_numbers():
    engine = build(parse("(float[4] x) => (float[4] y) { y = RandomNormalLike(x) }"), "cpu", threads=1)

    def draw():
        return engine.run({"x": [0] * 4})["y"].tobytes()

    assert len({draw(), in_child(draw), in_child(draw), draw()} - {b""}) == 4


@needs_fork
def test_a_child_forked_during_a_compile_can_compile():
    parent, compiling, forked = os.getpid(), threading.Event(), threading.Event()

    def log(level, text):
        if "first use" in text and os.getpid() == parent:
            compiling.set()
            forked.wait(60)

    engine = build(parse("(float[N] x) => (float[N] y) { y = Neg(x) }"), "cpu", shapes={"x": (1,)}, log=log)
    compiler = threading.Thread(target=engine.run, args=({"x": [1, 2]},))
    compiler.start()
    assert compiling.wait(60)
    found = in_child(lambda: engine.run({"x": [1, 2, 3]})["y"].tobytes())
    forked.set()
    compiler.join()
    assert found == np.float32([-1, -2, -3]).tobytes()


def test_ctrl_c_stops_verify():
    endless = parse(
        """(float[1] x) => (float[1] y) { y = Loop("", yes, x) <body =
        body (int64 i, bool go, float[1] v) => (bool more, float[1] next) { next = Neg(v)  more = Identity(go) }> }""",
        yes=True,
    )
    engine, earlier = build(endless, "cpu", threads=1), signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.3, signal.raise_signal, (signal.SIGINT,)).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            engine.verify()
    finally:
        signal.signal(signal.SIGINT, earlier)
    for worker in (thread for thread in threading.enumerate() if thread.name == "stoker.verify"):
        worker.join(60)
        assert not worker.is_alive()
