"""Runs the manual's examples, page by page, in a folder that holds the files they speak of."""

import os
import re
import subprocess
from pathlib import Path

import onnx
import pytest
from PIL import Image

import stoker
from manual import PAGES, examples, run_example
from support import BUILD, COMMAND, ROOT, parse, random

# These need a download, a server or an installed library: see test_tutorial.py, serving/ and test_packaging.py.
ELSEWHERE = {"tutorial.md", "serving.md", "plugins.md", "language-models.md", "pytorch.md"}


@pytest.fixture
def model(device, tmp_path, monkeypatch):
    """Also goes to a folder that has it as model.onnx."""
    model = parse(
        "(float[N,3,224,224] x) => (float[N,8,1,1] y) { features = Conv(x, w)  y = GlobalAveragePool(features) }",
        w=random(8, 3, 1, 1),
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STOKER_DEVICE", device)
    monkeypatch.setenv("PATH", str(Path(COMMAND).parent), prepend=os.pathsep)
    onnx.save(model, "model.onnx")
    Path("examples").symlink_to(ROOT / "examples")
    return model


@pytest.mark.parametrize("page", [p for p in PAGES if examples(p) and p.name not in ELSEWHERE], ids=lambda p: p.name)
def test_examples_run(page, model, device, request):
    Path("samples").mkdir()
    for picture in "photo.jpg", "samples/photo.jpg":
        Image.open("examples/digits/seven.png").convert("RGB").save(picture)
    subprocess.run([COMMAND, "build", "model.onnx", "-o", "old.engine", "--effort", "0"], check=True)

    array = random(1, 3, 224, 224)
    names = {"stoker": stoker, "model": model, "array": array, "batches": [array]}
    left_out = 0
    for language, code in examples(page):
        if "sm_" in code:
            request.getfixturevalue("simulator")  # skips where there is no NVRTC
        if re.search(r"\.jpg|\.png|--calibrate", code):
            request.getfixturevalue("pictures")
        if "torch." in code:
            if device != "cuda" or "STOKER_SIMULATOR" in os.environ:
                left_out += 1
                continue
            names["torch"] = pytest.importorskip("torch")
        run_example(language, code.replace('"CUDA"', f'"{device.upper()}"'), names)
    if left_out:
        pytest.skip(f"needs a real GPU for {left_out} of the examples in {page.name}; the others passed")


@pytest.mark.usefixtures("model")
@pytest.mark.parametrize(("index", "check"), [(0, "scores[0] == 0"), (1, "y->shape[1] == 8 && model")])
def test_the_c_examples_run(index, check):
    _, code = examples("reference/c-api.md", "c")[index]
    source = f"""
        #include <stdio.h>
        #include <stoker.h>
        float pixels[3 * 224 * 224], scores[8] = {{1}};
        int main(void) {{ {code} return error || !({check}); }}"""
    compile_c(source, "-o", "example", f"-L{BUILD}", f"-Wl,-rpath,{BUILD}", "-lstoker")
    subprocess.run(["./example"], check=True)


def test_the_walk_through_suits_the_sources():
    (_, operator), (_, fusion) = examples("internals/architecture.md", "c")
    assert operator in (ROOT / "src/onnx/ops/activation.c").read_text()
    source = f'#include "passes/match.h"\n{fusion}rewrite_rule *rule = merge_sums;'
    compile_c(source, f"-I{ROOT}/src", "-fsyntax-only")


def compile_c(source, *flags):
    subprocess.run(
        ["cc", "-Wall", "-Werror", f"-I{ROOT}/include", "-xc", "-", *flags], input=source.encode(), check=True
    )
