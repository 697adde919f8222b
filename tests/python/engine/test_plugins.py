"""Users' plugins, through the example in examples/plugin."""

import os
import subprocess

import numpy as np
import pytest

import engine_files as files
import stoker
from memory import Buffer, count_launches
from support import ROOT, assert_close, build, parse, random


def compile_plugin(library, old="", new=""):
    source = (ROOT / "examples/plugin/repeat.c").read_text()
    assert old in source
    command = [os.environ.get("CC", "cc"), "-shared", "-fPIC", f"-I{ROOT}/include", "-xc", "-", "-ldl", "-o", library]
    subprocess.run(command, input=source.replace(old, new), text=True, check=True)
    return str(library)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return compile_plugin(tmp_path_factory.mktemp("plugin") / "librepeat.so")


def repeating(times):
    body = f"a = Neg(x)  b = example.Repeat<times = {times}>(a)  y = Relu(b)"
    return parse(f"(float[N,M] x) => (float[K,M] y) {{ {body} }}", domains=["example"])


def expected(x):
    return {"y": np.tile(np.maximum(-x, 0), (3, 1))}


def test_a_plugin_runs_at_any_shape_and_in_another_process(library, device, tmp_path):
    engine = build(repeating(3), device, plugins=library)
    assert engine.inspect()["outputs"][0]["shape"][1] == "M"
    for x in (random(2, 5), random(7, 1), random(0, 3)):
        assert_close(engine.run({"x": x}), expected(x))
    engine.save(tmp_path / "m.engine")
    x = random(2, 3)
    assert_close(files.run_elsewhere(tmp_path / "m.engine", {"x": x}, device=device, plugins=library)[0], expected(x))


def test_a_plugin_that_can_be_captured_joins_one_graph(library, device):
    context = build(repeating(3), device, plugins=library).context()
    for rows in (2, 4, 2):  # new sizes, and then new addresses
        x, y = Buffer(random(rows, 5), device), Buffer(random(3 * rows, 5), device)
        for turn in range(3):
            x.write(values := random(rows, 5) + turn)
            with count_launches() as launches:
                context.run({"x": x.array()}, outputs={"y": y.array()}, stream=0)
            assert_close({"y": y.read()}, expected(values))
            assert launches in ([], [1 if turn else 5])
    rows = context.profile({"x": values})["kernels"]
    assert [row["op"] for row in rows] == ["map", "plugin", "map"] and rows[1]["seconds"] > 0


def test_a_plugin_that_breaks_its_promise_is_refused(device, tmp_path):
    if device == "cpu":
        pytest.skip("needs a GPU or the simulator")
    waits = '((int (*)(void *))dlsym(driver, "cuStreamSynchronize"))(stream); dlclose(driver);'
    context = build(
        repeating(3), device, plugins=compile_plugin(tmp_path / "w.so", "dlclose(driver);", waits)
    ).context()
    x = random(2, 5)
    assert_close(context.run({"x": x}), expected(x))
    with pytest.raises(stoker.Error, match="declared fit for a CUDA graph waits"):
        context.run({"x": x})


def test_a_plugin_for_the_cpu_alone_runs_on_any_device(device, tmp_path):
    cpu_only = compile_plugin(tmp_path / "libcpu.so", ".run_cuda = run_cuda", ".run_cuda = NULL")
    x = random(2, 5)
    assert_close(build(repeating(3), device, plugins=cpu_only).run({"x": x}), expected(x))


def test_calibration_sees_what_a_plugin_gives(library, device):
    engine = build(repeating(3), device, plugins=library, calibration=[{"x": np.float32([[1, -2]])}])
    assert engine.inspect()["ranges"]["b"] == [-1, 2]
    with pytest.raises(stoker.Error, match="needs the plugin 'Repeat'"):
        stoker.load(engine.serialize(), device)


def test_a_load_names_the_plugin_that_it_lacks(library, device, tmp_path):
    file = build(repeating(3), device, plugins=library).serialize()
    with pytest.raises(stoker.Error, match=r"the plugin 'Repeat', version 1, from the library 'librepeat\.so'"):
        stoker.load(file, device)
    newer = compile_plugin(tmp_path / "libnewer.so", '.version = "1"', '.version = "2"')
    with pytest.raises(stoker.Error, match="but was given version 2"):
        stoker.load(file, device, plugins=newer)


def test_there_is_no_global_registry(library, device):
    build(repeating(3), device, plugins=library)
    with pytest.raises(stoker.Error, match="Repeat"):
        build(repeating(3), device)


def test_an_unused_plugin_is_not_recorded(library, device):
    file = build(parse("(float[2] x) => (float[2] y) { y = Neg(x) }"), device, plugins=library).serialize()
    assert stoker.load(file, device).inspect()["plugins"] == []


def test_failures_carry_the_plugins_words(library, device, tmp_path):
    with pytest.raises(stoker.Error, match="the plugin 'Repeat' says: `times` must be"):
        build(repeating(0), device, plugins=library)
    with pytest.raises(stoker.Error, match="cannot load the plugin library"):
        build(repeating(3), device, plugins=tmp_path / "absent.so")
    other = compile_plugin(tmp_path / "libother.so", "STOKER_PLUGIN_LIBRARY {", "const void *other(void) {")
    with pytest.raises(stoker.Error, match="not a Stoker plugin library"):
        build(repeating(3), device, plugins=other)


def test_a_plan_with_a_plugin_is_cached(library, tmp_path, monkeypatch):
    monkeypatch.setenv("STOKER_CACHE_DIR", str(tmp_path))
    saved, log = stoker.build(repeating(3), "cpu", plugins=[library], cache_plans=True).serialize(), []
    again = stoker.build(repeating(3), "cpu", plugins=[library], cache_plans=True, log=lambda _, x: log.append(x))
    assert again.serialize() == saved and any("cached plan" in line for line in log)
