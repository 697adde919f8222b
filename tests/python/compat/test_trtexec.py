"""`stoker-trtexec`, as scripts written for trtexec use it."""

import json
import re

import numpy as np
import pytest

from support import make_model, node, random

QUICK = ("--warmUp=0", "--duration=0", "--iterations=4", "--builderOptimizationLevel=0")
NUMBER = r"[\d.e+-]+"


@pytest.fixture(autouse=True)
def model(shell):
    nodes = [node("Gather", "table ids", "rows", name="lookup"), node("Add", ["rows", "input:0"], "y", name="sum")]
    inputs = {"input:0": (np.float32, ["n", 3]), "ids": (np.int64, ["n"])}
    table = np.arange(12, dtype=np.float32).reshape(4, 3)
    shell.save("m.onnx", make_model(nodes, inputs, {"y": (np.float32, ["n", 3])}, {"table": table}))
    return table


def exported(shell, name):
    return json.loads((shell.folder / name).read_text())


def test_the_lines_that_scripts_look_for(shell, device):
    shell.environment["STOKER_DEVICE"] = device
    done = shell.trtexec("--onnx=m.onnx", *QUICK, "--percentile=50,99.5", "--exportTimes=times.json")
    first, *lines, last = done.stdout.splitlines()
    assert re.match(r"&&&& RUNNING TensorRT.trtexec \[TensorRT v10\d+\] \[b\d+\] # .* --onnx=m.onnx", first)
    assert last == first.replace("RUNNING", "PASSED")
    assert all(re.match(r"\[\d\d/\d\d/\d{4}-\d\d:\d\d:\d\d\] \[I\] ", line) for line in lines)
    assert re.search(r"\[W\] input 'ids' is dynamic .* using 1\n", done.stderr)
    for pattern in ("Engine built in # sec.", "=== Performance summary ===", "Throughput: # qps", "Walltime: # s"):
        assert re.search(pattern.replace("#", NUMBER), done.stdout)
    figures = r"min = # ms, max = # ms, mean = (#) ms, median = (#) ms, percentile\(50%\) = \2 ms, percentile\(99.5%\)"
    means = {
        title: float(re.search(rf"\] {title}: {figures}".replace("#", NUMBER), done.stdout)[1])
        for title in ("Latency", "Enqueue Time", "H2D Latency", "GPU Compute Time", "D2H Latency")
    }
    assert "] Latency:" in next(line for line in lines if "Latency:" in line)

    runs = exported(shell, "times.json")
    assert len(runs) == 4
    assert np.mean([run["latencyMs"] for run in runs]) == pytest.approx(means["Latency"], rel=1e-4)
    for run in runs:
        assert run["latencyMs"] == pytest.approx(run["h2dMs"] + run["computeMs"] + run["d2hMs"])
        assert run["startEnqMs"] <= run["endH2dMs"] <= run["startComputeMs"] < run["endComputeMs"] <= run["endD2hMs"]


@pytest.mark.parametrize("id_type", [np.int64, np.int32])
def test_build_save_load_and_export(shell, model, device, id_type):
    shell.environment["STOKER_DEVICE"] = device
    shell.trtexec(
        "--onnx=m.onnx", "--saveEngine=m.plan", "--skipInference", "--noTF32", "--builderOptimizationLevel=0",
        "--minShapes='input:0':1x3,ids:1", "--optShapes=input:0:4x3,ids:4", "--maxShapes=inp*:8x3,ids:8",
        "--memPoolSize=workspace:0.5",
    )  # fmt: skip
    options = shell.report("inspect", "m.plan")["options"]
    assert options["shapes"]["input:0"] == {"min": [1, 3], "opt": [4, 3], "max": [8, 3]}
    assert (options["workspace_limit"], options["precision"]) == (2**19, "fp32")
    assert "ids with dimensions 4 " in shell.trtexec("--loadEngine=m.plan", *QUICK).stdout

    x, ids = random(2, 3), np.array([3, 0], id_type)
    done = shell.trtexec(
        "--loadEngine=m.plan", *QUICK, "--shapes=input:0:2x3,ids:2", "--dumpOutput", "--dumpProfile",
        f"--loadInputs='input:0':{shell.save('x.bin', x.tobytes())},ids:{shell.save('ids.bin', ids.tobytes())}",
        "--exportOutput=output.json", "--exportProfile=profile.json", "--exportLayerInfo=layers.json",
    )  # fmt: skip
    assert "y: (2x3)" in done.stdout
    (output,) = exported(shell, "output.json")
    assert (output["name"], output["dimensions"]) == ("y", "2x3")
    np.testing.assert_array_equal(np.float32(output["values"]), (model[ids] + x).ravel())
    count, *layers = exported(shell, "profile.json")
    assert sum(layer["percentage"] for layer in layers) == pytest.approx(100)
    assert all(layer["timeMs"] == pytest.approx(layer["averageMs"] * count["count"]) for layer in layers)
    assert any("lookup" in layer["Name"] for layer in exported(shell, "layers.json")["Layers"])


def test_formats_and_precision_reach_the_engine(shell):
    flags = ["--fp16", "--inputIOFormats=fp16:chw,int32:chw", "--outputIOFormats=fp16:chw", "--workspace=2GiB"]
    shell.trtexec("--onnx=m.onnx", "--saveEngine=m.plan", "--buildOnly", *flags)
    report = shell.report("inspect", "m.plan")
    assert [port["type"] for port in report["inputs"] + report["outputs"]] == ["float16", "int32", "float16"]
    assert (report["options"]["precision"], report["options"]["workspace_limit"]) == ("fp16", 2**31)


def test_flags_with_no_meaning_warn(shell):
    flags = ["--explicitBatch", "--useCudaGraph", "--tacticSources=-CUDNN", "--useDLACore=0", "--allowGPUFallback"]
    warnings = shell.trtexec("--onnx=m.onnx", "--skipInference", *flags).stderr
    assert all(f"[W] {flag.partition('=')[0]} has no meaning" in warnings for flag in flags)


@pytest.mark.parametrize(
    ("flag", "expected"),
    [
        ("--saveengine=x", "Did you mean --saveEngine?"),
        ("--sparsity=force", "would change the result"),
        ("--useDLACore=0", "would change the result"),
        ("--batch=8", "would change the result"),
        ("--inputIOFormats=fp16:hwc8", "layout hwc8"),
        ("--outputIOFormats=int8:chw", "no scale is known"),
        ("--safe", "would change the result"),
        ("--profile=1", "there is no profile 0"),
        ("--markDebug=absent", "absent"),
        ("--staticPlugins=absent.so", "absent.so"),
        ("--shapes=image:1x3", "'image', which is not an input"),
        ("--loadInputs=ids:m.onnx", "needs 8"),
        ("--percentile=101", "from 0 to 100"),
        ("--loadEngine=absent", "absent"),
        ("--saveEngine=m.onnx", "would destroy an input"),
    ],
)
def test_any_failure_gives_status_1(shell, flag, expected):
    before = shell.snapshot()
    done = shell.trtexec("--onnx=m.onnx", "--exportLayerInfo=layers.json", *QUICK, flag, status=1)
    assert expected in done.stderr
    assert done.stdout.splitlines()[-1].startswith("&&&& FAILED")
    assert shell.snapshot() == before


def test_help_succeeds(shell):
    assert "--minShapes=" in shell.trtexec("--help").stdout


def test_profiles_are_spanned_and_one_is_run(shell):
    done = shell.trtexec(
        "--onnx=m.onnx", *QUICK, "--useProfile=1", "--dumpOptimizationProfile", "--idleTime=1",
        "--profile=0", "--minShapes=input:0:2x3,ids:2", "--optShapes=input:0:3x3,ids:3", "--maxShapes=input:0:4x3,ids:4",
        "--profile=1", "--minShapes=input:0:5x3,ids:5", "--optShapes=input:0:6x3,ids:6", "--maxShapes=input:0:9x3,ids:9",
    )  # fmt: skip
    assert "input:0 (profile 0): min=2x3, opt=6x3, max=9x3" in done.stdout
    assert "ids with dimensions 6 " in done.stdout


def test_raw_bindings_and_debug_tensors(shell, model):
    shell.trtexec(
        "--onnx=m.onnx", *QUICK, "--dumpRawBindingsToFile", "--markDebug=rows", "--saveDebugTensors=rows:r.raw"
    )
    x, y, rows = (
        np.fromfile(shell.folder / name, np.float32)
        for name in ("input_0.input.1.3.fp32.raw", "y.output.1.3.fp32.raw", "r.raw")
    )
    np.testing.assert_array_equal(rows, model[1])
    np.testing.assert_array_equal(y, rows + x)


def test_an_engine_without_weights_takes_them_from_a_model(shell):
    for name, weights in ("old.onnx", random(64, 64)), ("new.onnx", np.ones((64, 64), np.float32)):
        ports = {"x": (np.float32, [1, 64])}, {"y": (np.float32, [1, 64])}
        shell.save(name, make_model([node("MatMul", "x w", "y")], *ports, {"w": weights}))
    shell.trtexec("--onnx=old.onnx", "--stripWeights", "--refit", "--saveEngine=m.plan", "--skipInference")
    assert "weights" in shell.trtexec("--loadEngine=m.plan", *QUICK, status=1).stderr
    done = shell.trtexec(
        "--loadEngine=m.plan", "--onnx=new.onnx", "--refit", "--dumpRefit", *QUICK, "--exportOutput=y.json",
        f"--loadInputs=x:{shell.save('x.bin', np.ones(64, np.float32).tobytes())}",
    )  # fmt: skip
    assert "[I] w\n" in done.stdout
    assert exported(shell, "y.json")[0]["values"] == [64] * 64
