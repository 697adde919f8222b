"""Names from a model stay text. That none is a format string, `make lint` proves; test_cli.py has the command."""

import itertools
import json
import logging
import os
import re

import numpy as np
import onnx
import pytest

import stoker
from graph_generator import generate
from support import build, make_model, node, random

MARK = "Zq9"
AWKWARD = f'{MARK} */ "; %n%s \\\n#error \x1b[2J\x9b\u202e</script>é'
OBEYED = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]")


def rename(graph, numbers):
    def marked(name):
        return name and AWKWARD + name

    graph.name = graph.doc_string = AWKWARD
    for named in *graph.input, *graph.output, *graph.initializer:
        named.name = marked(named.name)
    for port in graph.input:
        for size in port.type.tensor_type.shape.dim:
            if size.dim_param:
                size.dim_param = marked(size.dim_param)
    for each in graph.node:
        each.name = marked(str(next(numbers)))
        each.input[:], each.output[:] = map(marked, list(each.input)), map(marked, list(each.output))
        for attribute in each.attribute:
            if attribute.HasField("g"):
                rename(attribute.g, numbers)


def sources(model, folder, monkeypatch, **options):
    """The kernels that a build would hand to NVRTC."""
    folder.mkdir()
    monkeypatch.setenv("STOKER_DUMP_KERNELS", str(folder))
    build(model, "cpu", **options)
    return sorted(path.read_text() for path in folder.iterdir())


@pytest.mark.usefixtures("simulator")
@pytest.mark.parametrize(("seed", "target"), [(5, "sm_90"), (8, "sm_80")])
def test_names_never_reach_a_kernel(seed, target, tmp_path, monkeypatch):
    model = max((generate(seed + i)[0] for i in range(3)), key=lambda model: len(model.graph.node))
    plain = sources(model, tmp_path / "plain", monkeypatch, targets=target, precision="fp16")
    rename(model.graph, itertools.count())
    assert len(plain) > 2
    assert sources(model, tmp_path / "renamed", monkeypatch, targets=target, precision="fp16") == plain


@pytest.fixture
def awkward():
    port = (np.float32, [AWKWARD, 2])
    return make_model([node("Relu", [AWKWARD], ["y"], name=AWKWARD)], {AWKWARD: port}, {"y": port})


def assert_spelled_out(message):
    assert r"%n%s" in message
    assert r"\x1b[2J\u009b\u202e</script>é" in message
    assert not OBEYED.search(message)


def test_reports_give_names_back_unchanged(awkward, device):
    engine, inputs = build(awkward, device), {AWKWARD: random(3, 2)}
    assert engine.inspect()["inputs"][0]["name"] == engine.inputs[0].name == AWKWARD
    assert engine.verify(inputs)["ok"]
    assert engine.context().profile(inputs)["kernels"][0]["nodes"][0]["name"] == AWKWARD
    assert not OBEYED.search(repr(engine))


def test_errors_are_safe_to_print(awkward, device):
    with pytest.raises(stoker.Error) as failure:
        build(awkward, device).run({AWKWARD: random(3, 5)})
    assert_spelled_out(str(failure.value))
    awkward.graph.node[0].op_type = awkward.graph.node[0].domain = AWKWARD
    with pytest.raises(stoker.Error) as failure:
        build(awkward, device)
    assert_spelled_out(str(failure.value))


def test_messages_are_safe_to_print(awkward, device, caplog, tmp_path, monkeypatch):
    monkeypatch.setenv("STOKER_LOG_FILE", str(tmp_path / "log"))
    with caplog.at_level(logging.DEBUG, "stoker"):
        build(awkward, device)
    assert_spelled_out("\n".join(caplog.messages))
    assert_spelled_out((tmp_path / "log").read_text())


def test_trtexec_prints_and_exports_names_as_text(awkward, shell):
    onnx.save(awkward, shell.folder / "m.onnx")
    exports = ["--exportProfile=profile.json", "--exportOutput=output.json", "--exportLayerInfo=layers.json"]
    done = shell.trtexec("--onnx=m.onnx", "--duration=0", "--warmUp=0", "--verbose", "--dumpProfile", *exports)
    assert_spelled_out(done.stdout + done.stderr)
    assert sorted(os.listdir(shell.folder)) == ["layers.json", "m.onnx", "output.json", "profile.json"]
    assert json.dumps(AWKWARD)[1:-1] in json.dumps(json.loads((shell.folder / "profile.json").read_text()))
    for name in "output.json", "layers.json":
        json.loads((shell.folder / name).read_text())
