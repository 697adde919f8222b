"""stoker.onnxruntime, beside the real one where that can tell what is right."""

import json
import queue
import subprocess
import sys
import threading

import ml_dtypes
import numpy as np
import onnx
import pytest

import stoker.onnxruntime as ort
from memory import Buffer, make_stream
from stoker.onnxruntime.capi import onnxruntime_pybind11_state as errors
from support import assert_close, onnxruntime, parse, random

CPU, CUDA, TENSORRT = "CPUExecutionProvider", "CUDAExecutionProvider", "TensorrtExecutionProvider"
W = random(4, 3, seed=1)
LAYER = parse("(float[batch,4] x) => (float[batch,3] y, float[batch,4] z) { y = MatMul(x, w)  z = Neg(x) }", w=W)
MIXED = parse(
    """(float[n,2] x, int64[?] k, float[2] w, seq(float[2]) q, optional(float[2]) o)
        => (float[m,2] y, int64[?] z, u, double[?,?] v, seq(float[2]) r) {
        y = Add(x, w)  z = Neg(k)  u = Neg(x)  v = Cast<to=11>(x)  r = Identity(q)
    }""",
    w=np.float32([1, 2]),
)
MIXED.graph.output[0].type.tensor_type.shape.dim[0].dim_param = "past + n"
MIXED.graph.output[3].type.tensor_type.shape.dim[0].dim_param = "?"
MIXED_FEED = {"x": np.ones((1, 2), np.float32), "k": [1, 2.5], "q": [np.float32([3, 4])]}


@pytest.fixture
def providers(device):
    return [(CUDA, {"use_tf32": False})] if device == "cuda" else [CPU]


@pytest.fixture
def real():
    return onnxruntime or pytest.skip("needs ONNX Runtime")


def open_session(model, providers=None, options=None):
    options = options or ort.SessionOptions()
    options.use_deterministic_compute = True  # so that nothing is tuned
    return ort.InferenceSession(model.SerializeToString(), options, providers)


def test_a_session_describes_and_runs_a_model_as_the_real_one_does(real, providers):
    model = onnx.ModelProto.FromString(MIXED.SerializeToString())
    model.producer_name, model.domain, model.doc_string, model.model_version = "maker", "a.b", "naïve", 300
    model.graph.doc_string = "about the graph"
    onnx.helper.set_model_props(model, {"labels": "a\nb"})
    ours, theirs = open_session(model, providers), real.InferenceSession(model.SerializeToString())
    for question in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        found, expected = ([(a.name, a.type, a.shape) for a in getattr(s, question)()] for s in (ours, theirs))
        assert found == expected
    for field, value in vars(ours.get_modelmeta()).items():
        assert value == getattr(theirs.get_modelmeta(), field)
    for names, feed in ((None, MIXED_FEED), (["z", "y"], MIXED_FEED | {"w": np.float32([5, 6])}), ([], MIXED_FEED)):
        assert_close(ours.run(names, feed), theirs.run(names, feed))


@pytest.mark.parametrize(
    ("names", "feed", "expected"),
    [
        (None, {}, ValueError),
        (["nothing"], {"x": random(1, 4)}, errors.InvalidArgument),
        (None, {"x": random(1, 4), "nothing": random(1)}, errors.InvalidArgument),
        (None, {"x": np.zeros((1, 4))}, errors.InvalidArgument),
        (None, {"x": random(4)}, errors.InvalidArgument),
    ],
)
def test_mistakes_in_a_run_raise_the_usual_classes(names, feed, expected):
    with pytest.raises(expected):
        open_session(LAYER).run(names, feed)


def test_mistakes_in_loading_raise_the_usual_classes(tmp_path):
    unknown = parse("(float[1] x) => (float[1] y) { y = my.Op(x) }", domains=["my"]).SerializeToString()
    for source, expected in (
        (tmp_path / "absent.onnx", errors.NoSuchFile),
        (b"no model", errors.InvalidProtobuf),
        (unknown, errors.NotImplemented),
        (3, TypeError),
    ):
        with pytest.raises(expected):
            ort.InferenceSession(source)


def test_a_fall_back_happens_only_if_listed_and_is_logged(device):
    absent = [(CUDA, {"device_id": 99}), "CoreMLExecutionProvider"]
    with pytest.raises(errors.EPFail, match="CoreML"):
        open_session(LAYER, absent)
    with pytest.warns(RuntimeWarning, match=f"falling back to {CPU}"):
        assert open_session(LAYER, [*absent, CPU]).get_providers() == [CPU]
    options = ort.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    with pytest.raises(errors.EPFail):
        open_session(LAYER, [*absent, CPU], options)
    assert ort.get_available_providers()[-1] == CPU
    assert device == "cpu" or (ort.get_device(), ort.get_available_providers()) == ("GPU", [TENSORRT, CUDA, CPU])


@pytest.mark.parametrize(
    "given",
    [{"trt_dla_enable": True}, {"trt_int8_enable": 1, "trt_int8_calibration_table_name": "a.flatbuffers"}, {"new": 1}],
)
def test_an_option_that_cannot_be_honoured_is_refused(given):
    with pytest.raises(errors.NotImplemented):
        open_session(LAYER, [(TENSORRT, given), CPU])


def test_tensorrt_options_reach_the_build(device):
    if device != "cuda":
        pytest.skip("needs a GPU or the simulator")
    shapes = {f"trt_profile_{point}_shapes": f"x:{n}x4" for point, n in (("min", 1), ("opt", 2), ("max", 8))}
    session = open_session(LAYER, [(TENSORRT, {"trt_fp16_enable": True, "trt_engine_cache_enable": True, **shapes})])
    options = session._stoker_engine.inspect()["options"]
    assert options["precision"] == "fp16" and options["shapes"]["x"] == {"min": [1, 4], "opt": [2, 4], "max": [8, 4]}
    session.set_providers([CPU])
    assert session.get_providers() == [CPU]


def test_session_options_that_have_an_effect(tmp_path):
    options = ort.SessionOptions()
    options.add_free_dimension_override_by_name("batch", 2)
    options.add_initializer("w", ort.OrtValue.ortvalue_from_numpy(2 * W))
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "trace")
    options.optimized_model_filepath = str(tmp_path / "copy.onnx")
    session, x = open_session(LAYER, None, options), random(2, 4)
    assert session.get_inputs()[0].shape == [2, 4]
    assert_close(session.run(["y"], {"x": x}), [x @ (2 * W)])
    with open(session.end_profiling()) as trace:
        assert [event["name"] for event in json.load(trace)] == ["model_run"]
    assert_close(ort.InferenceSession(tmp_path / "copy.onnx").run(["z"], {"x": x}), [-x])


@pytest.mark.parametrize("way", ["folder", "initializers", "files"])
@pytest.mark.parametrize("as_bytes", [False, True])
def test_external_weights_that_the_program_places_or_supplies(tmp_path, way, as_bytes):
    model, path, data = onnx.ModelProto.FromString(LAYER.SerializeToString()), tmp_path / "m.onnx", tmp_path / "w.bin"
    onnx.save(model, path, save_as_external_data=True, location=data.name, size_threshold=0)
    options, x, weights = ort.SessionOptions(), random(2, 4), W if way == "folder" else 3 * W
    if way == "folder":
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(tmp_path))
    else:
        data.unlink()
    if way == "initializers":
        options.add_external_initializers(["w"], [ort.OrtValue.ortvalue_from_numpy(weights)])
    if way == "files":
        options.add_external_initializers_from_files_in_memory([data.name], [weights.tobytes()], [weights.nbytes])
    session = ort.InferenceSession(path.read_bytes() if as_bytes else path, options)
    assert_close(session.run(["y"], {"x": x}), [x @ weights])


def test_providers_chosen_by_device(device):
    name = CUDA if device == "cuda" else CPU
    by_device, by_policy, policies = ort.SessionOptions(), ort.SessionOptions(), ort.OrtExecutionProviderDevicePolicy
    by_device.add_provider_for_devices([each for each in ort.get_ep_devices() if each.ep_name == name][:1], {})
    by_policy.set_provider_selection_policy(policies.MAX_PERFORMANCE if device == "cuda" else policies.PREFER_CPU)
    for options in (by_device, by_policy):
        session = open_session(LAYER, None, options)
        assert options.has_providers() and session.get_providers() == list(session._provider_options) == [name]


def test_a_subclass_runs_asynchronously(providers):
    class Named(ort.InferenceSession):
        def __init__(self, model, **options):
            super().__init__(model, **options)
            self.model_path = "its own"

    session, answers, x = Named(LAYER.SerializeToString(), providers=providers), queue.Queue(), random(2, 4)
    session.run_async(["y"], {"x": x}, lambda *answer: answers.put(answer), "first")
    results, label, error = answers.get(timeout=60)
    assert (label, error) == ("first", "")
    assert_close(results, [x @ W])
    session.run_async(["y"], {"x": x[0]}, lambda *answer: answers.put(answer), None)
    assert "shape" in answers.get(timeout=60)[2]


def test_terminate_ends_a_run():
    endless = parse(
        """(float[1] x) => (float[1] y) { y = Loop("", yes, x) <body =
        body (int64 i, bool go, float[1] v) => (bool more, float[1] next) { next = Neg(v)  more = Identity(go) }> }""",
        yes=True,
    )
    session, options = open_session(endless), ort.RunOptions()
    threading.Timer(0.2, setattr, (options, "terminate", True)).start()
    for _ in range(2):
        with pytest.raises(errors.Fail, match="cancelled"):
            session.run(None, {"x": random(1)}, options)


def test_values_on_either_device(device):
    x = random(2, 3)
    value = ort.OrtValue.ortvalue_from_numpy(x.T, device, 0)
    assert (value.device_name(), value.shape(), value.data_type()) == (device, [3, 2], "tensor(float)")
    assert_close(value.numpy(), x.T)
    value.update_inplace(2 * x.T)
    assert_close(np.asarray(value), 2 * x.T)
    with pytest.raises(errors.InvalidArgument):
        value.update_inplace(random(7))
    assert ort.OrtValue.ortvalue_from_numpy(x).data_ptr() == x.ctypes.data
    assert np.shares_memory(np.from_dlpack(ort.OrtValue.from_dlpack(x)), x)
    assert (
        ort.OrtValue.ortvalue_from_shape_and_type([2], onnx.TensorProto.BFLOAT16, device).numpy().dtype
        == ml_dtypes.bfloat16
    )


@pytest.mark.smoke("sm_80")
@pytest.mark.parametrize("only_queues", [False, True])
def test_io_binding(device, only_queues):
    stream = {"user_compute_stream": make_stream(device), "use_tf32": 0}
    session = open_session(LAYER, [(CUDA, stream)] if device == "cuda" else None)
    options = ort.RunOptions()
    options.add_run_config_entry("disable_synchronize_execution_providers", str(int(only_queues)))
    x, binding = random(2, 4), session.io_binding()
    given, y = Buffer(x, device), Buffer(np.zeros((2, 3), np.float32), device)
    binding.bind_input("x", device, 0, np.float32, x.shape, int(given))
    binding.bind_output("z", device)
    binding.bind_output("y", device, 0, onnx.TensorProto.FLOAT, [2, 3], int(y))
    binding.synchronize_inputs()
    session.run_with_iobinding(binding, options)
    binding.synchronize_outputs()
    assert_close(y.read(), x @ W)
    assert_close(binding.copy_outputs_to_cpu(), [-x, x @ W])
    z = binding.get_outputs()[0]
    assert z.device_name() == device

    binding.clear_binding_outputs()
    binding.bind_ortvalue_input("x", z)
    binding.bind_output("z")
    session.run_with_iobinding(binding, options)
    assert binding.get_outputs()[0].device_name() == "cpu"
    assert_close(binding.copy_outputs_to_cpu(), [x])
    binding.bind_cpu_input("x", x[:1])
    session.run_with_iobinding(binding)
    assert_close(binding.copy_outputs_to_cpu(), [-x[:1]])
    assert_close(session.run_with_ort_values(["z"], {"x": z})[0].numpy(), x)


PROGRAM = """
import importlib.metadata, multiprocessing, subprocess, sys

def check():
    [version] = {importlib.metadata.version(name) for name in ("onnxruntime", "onnxruntime-gpu")}
    import onnxruntime.capi._pybind_state, stoker.onnxruntime
    from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
    from onnxruntime.transformers.io_binding_helper import TypeHelper
    assert onnxruntime is stoker.onnxruntime and version == onnxruntime.__version__
    assert InvalidArgument is stoker.onnxruntime._errors.InvalidArgument is onnxruntime.capi._pybind_state.InvalidArgument
    assert "libonnxruntime" not in open("/proc/self/maps").read() and not {"torch", "ml_dtypes"} & set(sys.modules)
    print(TypeHelper.ort_type_to_numpy_type("tensor(double)").__name__, flush=True)

if __name__ == "__main__":
    check()
    if sys.argv[1:] == ["parent"]:
        subprocess.run([sys.executable, __file__], check=True)
        child = multiprocessing.get_context("spawn").Process(target=check)
        child.start()
        child.join()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_an_unedited_program_and_its_children_get_the_stand_in(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "stoker.onnxruntime", tmp_path / "program.py", "parent"]
    assert subprocess.check_output(command, text=True).split() == ["float64"] * 3


def test_a_second_start_takes_its_plans_from_the_cache(providers, tmp_path, monkeypatch, caplog):
    """The second input's value decides an axis, so each value needs a plan of its own."""
    monkeypatch.setenv("STOKER_CACHE_DIR", str(tmp_path))
    caplog.set_level("INFO", "stoker")
    x = random(2, 4)

    def start(weights):
        caplog.clear()
        model = parse(
            "(float[2,4] x, int64[1] a) => (float[?] y) { h = MatMul(x, w)  y = ReduceSum<keepdims=0>(h, a) }",
            w=weights,
        )
        session = open_session(model, providers)
        for axis in (0, 1):
            assert_close(session.run(None, {"x": x, "a": [axis]}), [(x @ weights).sum(axis)])
        return caplog.text

    with pytest.warns(RuntimeWarning, match="first use"):
        for weights in (W, 2 * W):
            assert "compiling" in start(weights)
            assert "cached" in (again := start(weights)) and "compiling" not in again
