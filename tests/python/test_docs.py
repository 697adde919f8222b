"""Runs the manual's examples, page by page, in a folder that holds the files they speak of."""

import os
import re
import subprocess
from pathlib import Path

import onnx
import pytest

import stoker
from support import COMMAND, ROOT, parse, random

# These need a server or an installed library, and have tests of their own.
ELSEWHERE = {"serving.md", "plugins.md"}


def examples(page):
    return re.findall(r"^```(python|sh)\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)


PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if examples(page)]


@pytest.mark.parametrize("page", [page for page in PAGES if page.name not in ELSEWHERE], ids=lambda page: page.name)
def test_examples_run(page, device, tmp_path, monkeypatch, request):
    model = parse(
        "(float[N,3,224,224] x) => (float[N,4,1,1] y) { features = Conv(x, w)  y = GlobalAveragePool(features) }",
        w=random(4, 3, 1, 1),
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STOKER_DEVICE", device)
    monkeypatch.setenv("PATH", str(Path(COMMAND).parent), prepend=os.pathsep)
    onnx.save(model, "model.onnx")
    Path("examples").symlink_to(ROOT / "examples")
    subprocess.run([COMMAND, "build", "model.onnx", "-o", "old.engine", "--effort", "0"], check=True)

    array = random(1, 3, 224, 224)
    names = {"stoker": stoker, "model": model, "array": array, "batches": [array]}
    for language, code in examples(page):
        if "sm_" in code:
            request.getfixturevalue("simulator")  # skips where there is no NVRTC
        if "torch." in code:
            if device != "cuda" or "STOKER_SIMULATOR" in os.environ:
                continue
            names["torch"] = pytest.importorskip("torch")
        if language == "sh":
            subprocess.run(["sh", "-ec", code], check=True)
        else:
            exec(code.replace('"CUDA"', f'"{device.upper()}"'), names)
