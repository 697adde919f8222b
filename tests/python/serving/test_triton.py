import base64
import ctypes
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.grpc as triton
import tritonclient.http
from tritonclient.utils import InferenceServerException

import stoker
from memory import Buffer, driver
from servers import LOOPBACK, wait_until
from support import BUILD, ROOT, assert_close, build, make_model, node, parse, random
from triton_server import Triton, triton_inputs

DIGITS = ROOT / "examples/digits/digits.onnx"
TABLE = random(10, 3, seed=1)
LOOKUP = parse(
    "(int64[N,L] ids) => (float[N,L,3] rows, int64[N] top) { rows = Gather(table, ids)  top = ReduceMax<keepdims=0>(ids, one) }",
    table=TABLE,
    one=[1],
)
NEGATE = parse("(float[N,4] x) => (float[N,4] y) { y = Neg(x) }")
ABSOLUTE = parse("(float[N,4] x) => (float[N,4] y) { y = Abs(x) }")
ROWS_IN = 'input { name: "x" data_type: TYPE_FP32 dims: 4 }'
ROWS_OUT = 'output { name: "y" data_type: TYPE_FP32 dims: 4 }'
KINDS = {"cpu": "KIND_CPU", "cuda": "KIND_GPU"}


def gathering(rows):
    """A configuration under which nothing runs until that many rows have come."""
    return f"max_batch_size: {rows} dynamic_batching {{ max_queue_delay_microseconds: 60000000 }}"


def ids(rows, length):
    return {"ids": random(rows, length, dtype=np.int64, low=0, high=10)}


def parameters(**values):
    return " ".join(f'parameters {{ key: "{k}" value {{ string_value: "{v}" }} }}' for k, v in values.items())


def ports(entries):
    return [(entry["name"], entry["data_type"], [int(size) for size in entry["dims"]]) for entry in entries]


@pytest.fixture(scope="module")
def server(tmp_path_factory, device):
    """Instances go to the GPU by default, if Triton sees one."""
    environment = {"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {}
    with Triton(tmp_path_factory.mktemp("triton"), environment=environment) as started:
        yield started


@pytest.fixture
def name(request):
    return "".join(c if c.isalnum() else "_" for c in request.node.name)[:100]


def test_the_configuration_is_completed(server, device):
    config = server.load("digits", DIGITS.read_bytes(), parameters(precision="fp32", effort=0))
    assert config["instance_group"][0]["kind"] == KINDS[device]
    assert config["max_batch_size"] == 4 and "dynamic_batching" in config
    assert ports(config["input"]) == [("picture", "TYPE_FP32", [1, 28, 28])]
    assert ports(config["output"]) == [("probabilities", "TYPE_FP32", [10])]
    inputs = {"picture": random(3, 1, 28, 28)}
    expected = build(DIGITS, "cpu").run(inputs)
    assert_close(server.infer("digits", inputs), expected)
    with tritonclient.http.InferenceServerClient(f"{LOOPBACK}:{server.http_port}") as client:
        result = client.infer("digits", triton_inputs(inputs, tritonclient.http))
    assert_close(result.as_numpy("probabilities"), expected["probabilities"])


def test_rows_that_would_affect_each_other_are_not_batched(server, name):
    config = server.load(name, parse("(float[N,4] x) => (float[N,4] y) { y = Softmax<axis=0>(x) }"), "")
    assert not config.get("max_batch_size") and "dynamic_batching" not in config


@pytest.mark.parametrize("file, config", [("model.engine", ""), ("other", 'default_model_filename: "other"')])
def test_an_engine_is_served_without_compiling(server, device, name, file, config):
    engine = build(NEGATE, device, io_types={"y": np.float16})
    server.load(name, engine.serialize(), config + parameters(forbid_compiling="true", threads=1), file)
    inputs = {"x": random(2, 4)}
    assert_close(server.infer(name, inputs), engine.run(inputs))


def test_a_name_can_stand_for_the_configuration(server):
    server.load("negate.stoker", build(NEGATE, "cpu").serialize(), config=None, file="model.engine")
    x = random(2, 4)
    assert_close(server.infer("negate.stoker", {"x": x}), {"y": -x})


def test_requests_of_one_shape_run_together(server, name):
    config = server.load(name, LOOKUP, gathering(9))
    assert ports(config["output"]) == [("rows", "TYPE_FP32", [-1, 3]), ("top", "TYPE_INT64", [1])]
    check_lookups(server, name, [ids(1, 5), ids(3, 5), ids(2, 5), ids(3, 5)])
    assert wait_until(lambda: server.runs(name), "the statistics") == 1


def test_a_ragged_batch_runs_once_for_each_shape(server, name):
    server.load(
        name, LOOKUP, gathering(6) + 'input { name: "ids" data_type: TYPE_INT64 dims: -1 allow_ragged_batch: true }'
    )
    check_lookups(server, name, [ids(1, 5), ids(2, 2), ids(2, 5), ids(1, 2)])
    wait_until(lambda: server.runs(name) == 2, "two runs", seconds=10)


def check_lookups(server, name, requests):
    for request, answer in zip(requests, server.infer_at_once(name, requests), strict=True):
        assert_close(answer["rows"], TABLE[request["ids"]])
        assert_close(answer["top"], request["ids"].max(axis=1, keepdims=True))


def test_a_bad_request_fails_alone_with_stokers_message(server, device, name):
    server.load(name, LOOKUP, gathering(3))
    requests = [ids(1, 2), {"ids": np.array([[1, 99]])}, ids(1, 2)]
    with pytest.raises(stoker.Error) as direct:
        build(LOOKUP, device).run(requests[1])
    first, bad, last = server.infer_at_once(name, requests)
    assert str(direct.value) in bad.message() and "INVALID_ARGUMENT" in bad.status()
    assert_close([first["rows"], last["rows"]], [TABLE[requests[0]["ids"]], TABLE[requests[2]["ids"]]])


def test_several_instances_answer_many_clients(server, device, name):
    server.load(name, LOOKUP, f"max_batch_size: 4 instance_group {{ kind: {KINDS[device]} count: 3 }}")
    for length in range(1, 9):
        check_lookups(server, name, [ids(1 + client % 3, length + client % 2) for client in range(16)])


def test_an_ensemble_hands_tensors_from_model_to_model(server, name):
    server.load(f"{name}_first", NEGATE)
    server.load(f"{name}_second", ABSOLUTE)
    steps = " ".join(
        f'step {{ model_name: "{name}_{step}" model_version: -1 '
        f'input_map {{ key: "x" value: "{source}" }} output_map {{ key: "y" value: "{result}" }} }}'
        for step, source, result in [("first", "x", "negated"), ("second", "negated", "y")]
    )
    server.load(
        name, b"", f"max_batch_size: 4 {ROWS_IN} {ROWS_OUT} ensemble_scheduling {{ {steps} }}", platform="ensemble"
    )
    requests = [{"x": random(1 + client % 3, 4)} for client in range(8)]
    assert_close(server.infer_at_once(name, requests), [{"y": abs(request["x"])} for request in requests])


@pytest.mark.parametrize("kind", KINDS.values())
@pytest.mark.parametrize("rows", [[4], [1, 2, 1]], ids=["alone", "together"])
def test_cuda_shared_memory(server, device, name, kind, rows):
    """Each request has its own rows of one region, in which the inputs come first and the outputs after them."""
    if device != "cuda":
        pytest.skip("needs a real GPU")
    server.load(name, NEGATE, f"{gathering(4)} instance_group {{ kind: {kind} }}")
    x = random(4, 4)
    region, handle = Buffer(np.stack([x, np.zeros_like(x)]), device), ctypes.create_string_buffer(64)
    assert driver().cuIpcGetMemHandle(handle, region.address) == 0
    server.client.register_cuda_shared_memory(name, base64.b64encode(handle.raw), 0, region.host.nbytes)

    def infer(first, count):
        size, offset = x[:count].nbytes, x[:first].nbytes
        given, wanted = triton.InferInput("x", [count, 4], "FP32"), triton.InferRequestedOutput("y")
        given.set_shared_memory(name, size, offset)
        wanted.set_shared_memory(name, size, x.nbytes + offset)
        server.client.infer(name, [given], outputs=[wanted], client_timeout=120)

    with ThreadPoolExecutor(len(rows)) as pool:
        list(pool.map(infer, np.cumsum([0, *rows]).tolist(), rows))
    assert_close(region.read(), np.stack([x, -x]), tolerance=0)
    assert wait_until(lambda: server.runs(name), "the statistics") == 1
    server.client.unregister_cuda_shared_memory(name)


def test_only_the_outputs_asked_for_are_sent(server, name):
    server.load(name, LOOKUP)
    assert list(server.infer(name, ids(1, 2), outputs=[triton.InferRequestedOutput("top")])) == ["top"]


def test_scalars_and_sizes_that_depend_on_data(server, name):
    model = parse(
        "(float[N] x, float limit) => (int64[1,K] at, float sum) { over = Greater(x, limit)  at = NonZero(over)  sum = ReduceSum<keepdims=0>(x) }"
    )
    assert "max_batch_size" not in server.load(name, model)
    for limit, at in (1.5, [[1, 2]]), (9, [[]]):
        found = server.infer(name, {"x": np.float32([1, 2, 3]), "limit": np.float32([limit])})
        assert_close([found["at"], found["sum"]], [np.int64(at), np.float32([6])])


def test_unnamed_dimensions_are_not_taken_for_a_batch(server, name):
    model = parse("(float[?] x) => (float[?] y) { y = Unique(x) }")
    assert "max_batch_size" not in server.load(name, model)


def test_rows_are_not_guessed_where_a_model_changes_their_number(server, name):
    server.load(name, parse("(float[N,4] x) => (float[M,4] y) { y = Concat<axis=0>(x, x) }"), "max_batch_size: 4")
    with pytest.raises(InferenceServerException, match="one row for each"):
        server.infer(name, {"x": random(1, 4)})


def test_an_optional_input_may_be_left_out(server, name):
    server.load(
        name,
        parse(
            "(float[2] x, optional(float[2]) o) => (bool has, float[2] y) { has = OptionalHasElement(o)  y = Neg(x) }"
        ),
    )
    x = random(2)
    assert [server.infer(name, given)["has"][0] for given in ({"x": x, "o": x}, {"x": x})] == [True, False]


@pytest.mark.parametrize(
    "dtype", "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 float32 float64".split()
)
def test_every_type_and_any_name(server, name, dtype):
    odd, value = 'a "b"\\\té', random(2, 3, dtype=dtype)
    server.load(name, make_model([node("Identity", [odd], ["y"])], {odd: value}, {"y": value}))
    assert_close(server.infer(name, {odd: value}), {"y": value}, tolerance=0)


def test_a_reloaded_model_is_the_new_one(server, name):
    server.load(name, NEGATE)
    inputs = {"x": random(1, 4)}
    server.client.unload_model(name)
    wait_until(lambda: not server.client.is_model_ready(name), "the model to unload")
    (server.repository / name / "1/model.onnx").write_bytes(ABSOLUTE.SerializeToString())
    server.client.load_model(name)
    assert_close(server.infer(name, inputs), {"y": abs(inputs["x"])})


def test_plugins(server, name, tmp_path):
    library = tmp_path / "librepeat.so"
    subprocess.run(
        ["cc", "-shared", "-fPIC", f"-I{ROOT}/include", ROOT / "examples/plugin/repeat.c", "-o", library], check=True
    )
    model = parse("(float[2,3] x) => (float[?,?] y) { y = example.Repeat<times=2>(x) }", domains=["example"])
    server.load(name, model, parameters(plugins=library))
    inputs = {"x": random(2, 3)}
    assert_close(server.infer(name, inputs), build(model, "cpu", plugins=library).run(inputs))


REFUSALS = {
    "junk": (b"<html></html>", "", "HTML"),
    "file": (NEGATE, 'default_model_filename: "gone"', "has no gone"),
    "name": (NEGATE, 'input { name: "z" data_type: TYPE_FP32 dims: [-1, 4] }', 'input "z", which the model lacks'),
    "type": (NEGATE, 'input { name: "x" data_type: TYPE_FP16 dims: [-1, 4] }', "must be TYPE_FP32"),
    "dims": (NEGATE, 'output { name: "y" data_type: TYPE_FP32 dims: [4] }', r"dims \[4\], but must be \[-1,4\]"),
    "static": (parse("(float[2] x) => (float[2] y) { y = Neg(x) }"), "max_batch_size: 2", "dynamic dimension"),
    "sequence": (parse("(float[2] x) => (seq(float[2]) y) { y = SequenceConstruct(x) }"), "", "is a sequence"),
    "float8": (parse("(float[2] x) => (float8e5m2[2] y) { y = Cast<to=19>(x) }"), "", "which Triton lacks"),
    "stateful": (NEGATE, "sequence_batching { max_sequence_idle_microseconds: 1 }", "sequence_batching"),
    "parameter": (NEGATE, parameters(precison="fp16"), 'no parameter "precison"'),
    "precision": (NEGATE, parameters(precision="half"), '"precision" cannot be "half"'),
    "count": (NEGATE, parameters(threads="2x"), '"threads" cannot be "2x"'),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_what_cannot_be_served_is_refused_with_a_remedy(server, name, case):
    model, config, cause = REFUSALS[case]
    with pytest.raises(InferenceServerException, match=f"(?s){cause}.*hint: "):
        server.load(name, model, config)


def test_a_server_that_forbids_completion(tmp_path):
    with Triton(tmp_path, "--disable-auto-complete-config") as server:
        assert "dynamic_batching" not in server.load("whole", NEGATE, f"max_batch_size: 2 {ROWS_IN} {ROWS_OUT}")
        with pytest.raises(InferenceServerException, match="lacks the input 'x'"):
            server.load("part", NEGATE, f"max_batch_size: 2 {ROWS_OUT}")


@pytest.mark.parametrize("buffers", ["host", "gpu"])
def test_on_a_simulated_gpu(tmp_path, simulator, buffers):
    environment = {**simulator, "STOKER_DEVICE": "cuda", "CUDA_VISIBLE_DEVICES": ""}
    if buffers == "gpu":
        environment["LD_PRELOAD"] = str(BUILD / "serving/libgpu_buffers.so")
    with Triton(tmp_path, environment=environment) as server:
        for kind in "KIND_MODEL", "KIND_CPU":
            server.load(kind, LOOKUP, f"{gathering(4)} instance_group {{ kind: {kind} }} {parameters(effort=0)}")
            for requests in [ids(4, 3)], [ids(1, 3), ids(2, 3), ids(1, 3)], [ids(2, 7), ids(2, 7)]:
                check_lookups(server, kind, requests)
        log = server.log.read_text()
    assert "sm_90: built a plan" in log
    assert ("moved a buffer to the GPU" in log) == (buffers == "gpu")
