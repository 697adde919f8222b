"""The `stoker` command, as people and scripts use it."""

import json
import re
import signal
import subprocess

import numpy as np
import onnx
import pytest

from commands import DIGITS, SEVEN
from support import COMMAND, assert_close, make_model, node, parse, random, reference

COMMANDS = ["build", "run", "bench", "inspect", "doctor"]
HOSTILE = 'a/../%n "\\\x1b[31m\u202e</script><img src=x>é'


@pytest.fixture
def dense(shell):
    model = parse(
        "(float[N,8] x, float[N,4] b) => (float[N,4] y) { h = MatMul(x, w)  s = Add(h, b)  y = Relu(s) }",
        w=random(8, 4),
    )
    inputs = {"x": random(3, 8), "b": random(3, 4)}
    shell.save("m.onnx", model)
    for name, values in inputs.items():
        shell.save(f"{name}.npy", values)
    return reference(model, inputs)["y"]


def test_the_demo_names_the_digit(shell, device):
    shell.call("build", DIGITS, "-o", "digits.engine", "--device", device, "--effort", 0)
    done = shell.call("run", "digits.engine", "-i", SEVEN, "--top", 1, "--device", device)
    assert re.search(r"class 7 +(0\.9|1)", done.stdout)
    assert f"on {device}" in done.stderr


@pytest.mark.parametrize("inputs", ["-i x.npy -i b.npy", "-i x.npy b.npy", "-i b=b.npy -i x=x.npy", "-i b.npy x=x.npy"])
def test_an_engine_runs_on_named_or_ordered_inputs(shell, dense, device, inputs):
    shell.call("build", "m.onnx", "-o", "m é.engine", "--device", device, "--precision", "fp32", "--effort=0")
    report = shell.report("run", "m é.engine", *inputs.split(), "-o", "a/b", "--device", device)
    assert_close(np.load(shell.folder / "a/b/y.npy"), dense)
    (output,) = report["outputs"]
    assert (output["name"], output["shape"], output["file"]) == ("y", [3, 4], "a/b/y.npy")
    np.testing.assert_allclose(output["first_values"], dense.flat[:10], atol=1e-5)


def test_sequences_go_in_and_out_as_several_files(shell):
    shell.save("s.onnx", parse("(seq(float[N]) s, float[N] x) => (seq(float[N]) t) { t = SequenceInsert(s, x) }"))
    items = [random(2), random(2), random(2)]
    names = [shell.save(f"{i}.npy", item) for i, item in enumerate(items)]
    shell.call("run", "s.onnx", "-i", f"s={names[0]}", f"s={names[1]}", names[2], "-o", ".")
    assert_close([np.load(shell.folder / f"t.{i}.npy") for i in range(3)], items)


@pytest.mark.parametrize("text", ["2x8", "2X8", "2,8", "(2, 8)", "[2,8]"])
def test_shapes_are_read_as_people_type_them(shell, dense, text):
    report = shell.report("inspect", "m.onnx", "--shape", f"x={text}")
    assert report["options"]["shapes"]["x"]["opt"] == [2, 8]


def test_build_options_reach_the_engine(shell, dense):
    shell.call(
        "build", "m.onnx", "-o", "m.engine", "--shape=x=1x8:2x8:4x8", "--io-type", "y=fp16", "--workspace", "1.5M",
        "--metadata", "note=a=b", "--effort", 0,
    )  # fmt: skip
    report = shell.report("inspect", "m.engine")
    assert report["options"]["shapes"]["x"] == {"min": [1, 8], "opt": [2, 8], "max": [4, 8]}
    assert report["options"]["workspace_limit"] == 1.5 * 2**20
    assert report["outputs"][0]["type"] == "float16"
    assert report["metadata"]["note"] == "a=b"
    text = shell.call("inspect", "m.engine", "--kernels").stdout
    for expected in ("N x 8", "x = 1x8:2x8:4x8", "note = a=b", "plan for cpu", "MatMul"):
        assert expected in text


def test_an_engine_is_rebuilt_in_place_and_gives_its_model_back(shell, dense):
    shell.call("build", "m.onnx", "-o", "m.engine", "--metadata", "kept=yes")
    report = shell.report("build", "m.engine", "-o", "m.engine", "--target", "cpu", "--shape", "x=3x8")
    assert report["metadata"]["kept"] == "yes"
    assert report["options"]["shapes"]["x"]["opt"] == [3, 8]
    shell.call("inspect", "m.engine", "--extract", "again.onnx")
    again, first = (onnx.load(shell.folder / name).graph for name in ("again.onnx", "m.onnx"))
    assert [(n.op_type, n.input, n.output) for n in again.node] == [(n.op_type, n.input, n.output) for n in first.node]
    assert [(w.name, w.raw_data) for w in again.initializer] == [(w.name, w.raw_data) for w in first.initializer]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("build absent.onnx -o m.engine", "absent.onnx"),
        ("build x.npy -o m.engine", "x.npy"),
        ("build strange.onnx -o m.engine", "Frobnicate"),
        ("build m.onnx -o absent/m.engine", "absent/m.engine"),
        ("build m.onnx -o ./m.onnx", "would destroy an input"),
        ("build m.onnx -o m.engine --device cuda:99", "(?i)cuda|GPU"),
        ("run m.onnx -i z=x.npy -o out/deep", "no input named 'z'.*\n.*'x', 'b'"),
        ("run m.onnx -i x.npy -o out", "input 'b' .* has no file"),
        ("run m.onnx -i x.npy b.npy b.npy", "none is left"),
        ("run m.onnx -i b.npy b.npy -o out", "'x'"),
        ("run m.onnx -i integers.npy b.npy -o out", "takes float32, but 'integers.npy' holds int32"),
        ("run m.onnx -i x=absent.npy", "cannot read 'absent.npy'"),
        ("run m.onnx -i m.onnx", "not a .npy or .npz file, nor a picture"),
        ("run m.onnx -i x.npy b.npy -o x.npy", "cannot create the folder"),
        ("bench m.onnx --html m.onnx", "would destroy an input"),
        ("bench m.onnx --html page.html --trace absent/trace.json", "absent/trace.json"),
    ],
)
def test_a_failure_gives_cause_and_remedy_and_leaves_nothing(shell, dense, words, expected):
    port = (np.float32, [1])
    shell.save("strange.onnx", make_model([node("Frobnicate", "x", "y")], {"x": port}, {"y": port}))
    shell.save("integers.npy", random(3, 8, dtype=np.int32))
    assert re.search(expected, shell.refusal(*words.split()))


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("biuld", "Did you mean 'stoker build'?"),
        ("--verison", "Did you mean 'stoker --version'?"),
        ("build m.onnx -o e --precison fp16", "Did you mean --precision?"),
        ("build m.onnx -o e -shape x=1", "Did you mean --shape?"),
        ("run m.onnx --label f", "Did you mean --labels?"),
        ("build m.onnx", "Add -o"),
        ("build -o e", "needs a MODEL"),
        ("build a b -o e", "unexpected argument 'b'"),
        ("build m.onnx -o", "needs a value"),
        ("build m.onnx -o e -o f", "Give it once"),
        ("build m.onnx -o e --precision half", "fp32, tf32, fp16"),
        ("build m.onnx -o e --effort 4", "from 0 to 3"),
        ("build m.onnx -o e --shape 1x8", "NAME=SHAPE"),
        ("build m.onnx -o e --shape x=1x", "such as 1x3x224x224"),
        ("build m.onnx -o e --shape x=1x8:2x8", "MIN:OPT:MAX"),
        ("build m.onnx -o e --workspace 3parsecs", "such as 256M"),
        ("run m.onnx --std 0", "other than 0"),
        ("run m.onnx --crop 224", "no input is one"),
        ("bench m.onnx --profile=yes", "takes no value"),
    ],
)
def test_wrong_usage_gives_status_2(shell, words, expected):
    assert expected in shell.refusal(*words.split(), status=2)


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example_and_a_typo_gets_a_guess(shell, command):
    assert "Did you mean --verbose?" in shell.refusal(command, "--verbsoe", status=2)
    assert f"Examples:\n  stoker {command}" in shell.call(command, "--help").stdout
    assert f"\n  {command} " in shell.call("--help").stdout


def test_model_text_stays_text(shell):
    port = (np.float32, [HOSTILE])
    model = make_model([node("Relu", [HOSTILE + "="], [HOSTILE], name=HOSTILE)], {HOSTILE + "=": port}, {HOSTILE: port})
    model.metadata_props.add(key=HOSTILE, value=HOSTILE)
    shell.save("m.onnx", model)
    shell.save("x.npy", random(4))
    for words in (
        ["build", "m.onnx", "-o", "m.engine"],
        ["inspect", "m.engine", "--kernels"],
        ["run", "m.engine", "-i", f"{HOSTILE}==x.npy", "-o", "out"],
        ["bench", "m.engine", "--duration", 0, "--profile", "--html", "page.html"],
    ):
        done = shell.call(*words)
        assert r"%n" in done.stdout
        assert not re.search("[\x1b\u202e]", done.stdout + done.stderr)
    assert "\x1b" not in shell.call("run", "m.engine", status=1).stderr
    assert shell.report("inspect", "m.engine")["metadata"][HOSTILE] == HOSTILE
    (written,) = (shell.folder / "out").iterdir()
    assert re.fullmatch(r"a%2F%2E%2E%2F%25n[\w%]+%C3%A9\.npy", written.name)
    assert "<img" not in (shell.folder / "page.html").read_text()


def test_bench_measures_and_profiles(shell, dense, device):
    shell.call("build", "m.onnx", "-o", "m.engine", "--device", device, "--effort", 0)
    report = shell.report(
        "bench", "m.engine", "--device", device, "--shape", "x=5x8", "--shape", "b=5x4", "--duration", 0,
        "--trace", "trace.json", "--forbid-compiling",
    )  # fmt: skip
    assert [entry["shape"] for entry in report["inputs"]] == [[5, 8], [5, 4]]
    for times in (report["back_to_back"], report["one_at_a_time"]):
        assert 0 < times["min"] <= times["median"] <= times["p99"] <= times["max"]
    kernels = report["profile"]["kernels"]
    assert {"MatMul", "Relu"} <= {entry["op_type"] for kernel in kernels for entry in kernel["nodes"]}
    schedule = shell.report("inspect", "m.engine", "--device", device)["plans"][0]["schedules"][0]
    assert max(kernel["live_bytes"] for kernel in schedule["kernels"]) == schedule["live_peak_bytes"]
    slices = [e for e in json.loads((shell.folder / "trace.json").read_text())["traceEvents"] if e["ph"] == "X"]
    assert [s["dur"] for s in slices] == pytest.approx([k["seconds"] * 1e6 for k in kernels], abs=2e-3)


@pytest.mark.parametrize("words", [["bench", "--duration", 0], ["verify"]])
def test_made_up_inputs_have_the_sizes_that_were_tuned_for(shell, device, words):
    pool = node("MaxPool", "x", "y", kernel_shape=[3, 3])
    shell.save("m.onnx", make_model([pool], {"x": (np.float32, ["N", 1, None, "W"])}, "y"))
    [made_up] = shell.report(*words, "m.onnx", "--device", device, "--effort", 0)["inputs"]
    assert made_up["shape"] == [1, 1, 224, 224]


def test_an_output_that_is_a_link_stays_one(shell, dense):
    (link := shell.folder / "link.html").symlink_to(shell.save("page.html", b"old"))
    shell.call("inspect", "m.onnx", "--html", "link.html")
    assert link.is_symlink()
    assert (shell.folder / "page.html").read_text().startswith("<!doctype html>")


def test_doctor_passes_its_self_test(shell):
    report = shell.report("doctor")
    assert report["ok"]
    text = shell.call("doctor").stdout
    assert all(check["name"] in text and (check["remedy"] or "") in text for check in report["checks"])


def test_ctrl_c_stops_a_runaway_loop_and_leaves_nothing(shell):
    text = """(float[1] x) => (float[1] y) {
        y = Loop("", forever, x) <body = step (int64 i, bool go, float[1] a) => (bool again, float[1] b) {
            again = Identity(go)  b = Neg(a) }> }"""
    shell.save("loop.onnx", parse(text, forever=True))
    shell.save("x.npy", np.ones(1))
    before = shell.snapshot()
    words = [COMMAND, "run", "loop.onnx", "-i", "x.npy", "-o", "out"]
    with subprocess.Popen(
        words, cwd=shell.folder, env=shell.environment, stderr=subprocess.PIPE, text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:  # fmt: skip
        try:
            assert any("converted" in line for line in process.stderr)  # the last note before the run
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == -signal.SIGINT
        finally:
            process.kill()
    assert shell.snapshot() == before
