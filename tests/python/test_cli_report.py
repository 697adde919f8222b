"""The HTML report, as a browser draws it."""

import html
import re
import shutil
import subprocess

import numpy as np
import pytest

from support import make_model, node

BROWSER = shutil.which("chromium") or shutil.which("chromium-browser")
MARKUP = "</script><img src=x><!--"


@pytest.mark.skipif(not BROWSER, reason="needs Chromium")
@pytest.mark.parametrize(
    ("words", "headings"),
    [
        (["inspect"], ["Inputs and outputs", "Targets", "Kernels for cpu"]),
        (["bench", "--duration", 0], ["Inputs and outputs", "Where the time goes", "Memory over the run", "Kernels"]),
    ],
)
def test_the_page_draws_itself_and_shows_names_as_text(shell, words, headings):
    port = (np.float32, [64, 64])
    nodes = [node("MatMul", "x x", "h", name=MARKUP), node("MatMul", "h x", "y", name="second")]
    shell.call(*words, shell.save("m.onnx", make_model(nodes, {"x": port}, {"y": port})), "--html", "page.html")
    flags = ["--headless", "--no-sandbox", "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    page = subprocess.run(
        [BROWSER, *flags, "--user-data-dir=profile", "--dump-dom", (shell.folder / "page.html").as_uri()],
        cwd=shell.folder, capture_output=True, text=True, check=True, timeout=120,
    ).stdout  # fmt: skip
    assert set(headings) <= set(re.findall("<h2>(.*?)</h2>", page))
    assert f"{html.escape(MARKUP)} (MatMul)</td>" in page
    assert not re.search(r"<td[^>]*>[^<]*(undefined|NaN)", page)
