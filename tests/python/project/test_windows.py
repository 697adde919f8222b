"""What is particular to Windows. `make test-windows` runs this, and the command-line tests, under Wine."""

import subprocess

import numpy as np
import onnx
import pytest

import stoker
import tensorrt_models as models
from commands import DIGITS
from engine_files import from_another_build
from support import ROOT, assert_close, build, make_model, node, parse, random, reference

pytestmark = pytest.mark.skipif("not config.getoption('--windows')", reason="run by `make test-windows`")

CROSS = "x86_64-w64-mingw32-"
ODD = "Größe модель 模型"


def run_on_windows(shell, engine, inputs, *words):
    """The outputs, and the log."""
    files = [word for name, x in inputs.items() for word in ("-i", f"{name}={shell.save(f'{name} {ODD}.npy', x)}")]
    log = shell.call("run", engine, *files, "-o", f"out\\{ODD}", *words).stderr
    return {path.stem: np.load(path) for path in sorted((shell.folder / "out" / ODD).iterdir())}, log


def in_order(outputs):
    return dict(sorted(outputs.items()))


def digits():
    model = onnx.load(DIGITS)
    port = build(model, "cpu").inputs[0]
    return model, {port.name: random(*(size if isinstance(size, int) else 3 for size in port.shape))}


@pytest.mark.parametrize("case", [digits, lambda: (models.ENCODER, models.TOKENS)], ids=["digits", "encoder"])
def test_an_engine_saved_on_either_system_loads_on_the_other(shell, case):
    model, inputs = case()
    expected = reference(model, inputs)
    build(model, "cpu").save(shell.folder / f"linux {ODD}.engine")
    outputs, log = run_on_windows(shell, f"linux {ODD}.engine", inputs)
    assert_close(outputs, in_order(expected))
    assert "recompiling" not in log

    shell.call("build", shell.save(f"{ODD}.onnx", model), "-o", f"Z:{shell.folder}\\windows {ODD}.engine")
    engine = stoker.load(shell.folder / f"windows {ODD}.engine", "cpu", forbid_compiling=True)
    assert_close(engine.run(inputs), expected)


def test_the_cache_and_the_log_may_have_any_name(shell):
    model, inputs = digits()
    shell.save("old.engine", from_another_build(bytes(build(model, "cpu").serialize())))
    shell.environment |= {"STOKER_CACHE_DIR": f"{ODD}\\cache", "STOKER_LOG_FILE": f"{ODD}.log"}
    for _ in range(2):
        assert_close(run_on_windows(shell, "old.engine", inputs)[0], reference(model, inputs))
    assert len(list((shell.folder / ODD / "cache").iterdir())) == 1
    assert (shell.folder / f"{ODD}.log").read_text().count("recompiling") == 1


def test_external_data_beyond_max_path(shell):
    folder = shell.folder.joinpath(*[ODD * 4] * 5)
    folder.mkdir(parents=True)
    model, inputs = (
        parse("(float[2,64] x) => (float[2,8] y) { y = MatMul(x, w) }", w=random(64, 8)),
        {"x": random(2, 64)},
    )
    expected = reference(model, inputs)
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, location=f"{ODD}.data")
    shell.call("build", f"Z:{folder}/m.onnx", "-o", f"Z:{folder}/m.engine")
    assert_close(run_on_windows(shell, f"Z:{folder}/m.engine", inputs)[0], expected)


@pytest.mark.parametrize("isa", ["baseline", "avx2", "avx512"])
def test_vector_kernels_on_several_threads(shell, monkeypatch, isa):
    text = """(float[2,32,20,20] x) => (float[2,32,10,10] y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, full)  b = Gelu(a)  c = Conv<group = 32, pads = [1, 1, 1, 1]>(b, depthwise)
        d = LayerNormalization(c, scale)  e = MatMul(d, w)  f = Softmax(e)
        y = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(f) }"""
    weights = {"full": random(32, 32, 3, 3), "depthwise": random(32, 1, 3, 3), "scale": random(20), "w": random(20, 20)}
    model, inputs = parse(text, **weights), {"x": random(2, 32, 20, 20)}
    shell.environment["STOKER_CPU_ISA"] = isa
    monkeypatch.setenv("STOKER_CPU_ISA", isa)
    try:
        build(model, "cpu")
    except stoker.Error as error:
        pytest.skip(error.message)
    outputs, _ = run_on_windows(shell, shell.save("m.onnx", model), inputs, "--threads", 3)
    assert_close(outputs, reference(model, inputs))


def test_a_plugin_is_a_dll(shell):
    source = """#include <stoker.h>
        static const char *infer(const stoker_plugin_call *call, size_t output, stoker_type *type, int *rank, int64_t *shape) {
          *type = STOKER_FLOAT32, *rank = 1, *shape = 1;
          return NULL;
        }
        static const char *run(const stoker_plugin_call *call) {
          *(float *)call->outputs->data = 2 * *(float *)call->inputs->data;
          return NULL;
        }
        static const stoker_plugin twice = {sizeof twice, "Twice", .infer = infer, .run_cpu = run}, *all[] = {&twice, NULL};
        STOKER_PLUGIN_LIBRARY { return all; }"""
    command = [f"{CROSS}gcc", "-shared", f"-I{ROOT}/include", "-xc", "-", "-o", shell.folder / f"{ODD}.dll"]
    subprocess.run(command, input=source, text=True, check=True)
    x = random(1)
    shell.save("m.onnx", make_model([node("Twice", "x", "y", domain="acme")], {"x": x}, {"y": x}))
    assert_close(run_on_windows(shell, "m.onnx", {"x": x}, "--plugin", f"{ODD}.dll")[0], {"y": 2 * x}, 0)
    assert "absent.dll" in shell.refusal("build", "m.onnx", "-o", "m.engine", "--plugin", "absent.dll")


def test_a_tensorrt_program_builds_against_the_dll(shell):
    includes = [f"-I{ROOT}/include", f"-I{ROOT}/compat/include", "-include", "windows.h"]
    program, source = shell.folder / "convert.exe", ROOT / "examples/tensorrt/convert.cpp"
    link = ["-static", shell.build / "libstoker.dll.a"]
    subprocess.run([f"{CROSS}g++", "-Wall", "-Werror", *includes, source, "-o", program, *link], check=True)
    model, inputs = digits()
    environment = shell.environment | {"WINEPATH": str(shell.build)}
    subprocess.run(
        ["wine", program, shell.save("m.onnx", model), "m.engine"], cwd=shell.folder, env=environment, check=True
    )
    assert_close(stoker.load(shell.folder / "m.engine", "cpu").run(inputs), reference(model, inputs), 1e-2)


def test_the_dll_needs_only_windows_and_exports_only_the_header(shell):
    dump = subprocess.check_output([f"{CROSS}objdump", "-p", shell.build / "stoker.dll"], text=True)
    assert {line.split()[-1] for line in dump.splitlines() if "DLL Name:" in line} == {"KERNEL32.dll", "msvcrt.dll"}
    table = dump.split("[Ordinal/Name Pointer] Table\n")[1].split("\n\n")[0]
    names = [line.split()[-1] for line in table.splitlines()]
    header = "".join(
        (ROOT / name).read_text() for name in ("include/stoker.h", "compat/include/stoker_tensorrt/core.h")
    )
    assert "stoker_build" in names
    assert [name for name in names if f"{name}(" not in header] == []
