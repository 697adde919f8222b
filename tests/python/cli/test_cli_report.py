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


pytestmark = pytest.mark.skipif(not BROWSER, reason="needs Chromium")


def draw(shell, words, script=""):
    """The page of a model with two kernels, once it has drawn itself and the script has run."""
    port = (np.float32, [64, 64])
    nodes = [node("MatMul", "x x", "h", name=MARKUP), node("MatMul", "h x", "y", name="second")]
    shell.call(*words, shell.save("m.onnx", make_model(nodes, {"x": port}, {"y": port})), "--html", "page.html")
    with (shell.folder / "page.html").open("a") as page:
        page.write(f"<script>{script}</script>")
    flags = ["--headless", "--no-sandbox", "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    return subprocess.run(
        [BROWSER, *flags, "--user-data-dir=profile", "--dump-dom", (shell.folder / "page.html").as_uri()],
        cwd=shell.folder, env=shell.environment, capture_output=True, text=True, check=True, timeout=120,
    ).stdout  # fmt: skip


@pytest.mark.parametrize(
    ("words", "headings"),
    [
        (["inspect"], ["Inputs and outputs", "Targets", "Kernels for cpu", "Memory over the run"]),
        (["bench", "--duration", 0], ["Inputs and outputs", "Where the time goes", "Memory over the run", "Kernels"]),
    ],
)
def test_the_page_draws_itself_and_shows_names_as_text(shell, words, headings):
    page = draw(shell, words)
    assert set(headings) <= set(re.findall("<h2>(.*?)</h2>", page))
    assert f"{html.escape(MARKUP)} (MatMul)</td>" in page
    assert not re.search(r"<td[^>]*>[^<]*(undefined|NaN)", page)


def test_a_click_sorts_the_kernels_and_bars_lead_to_their_rows(shell):
    page = draw(shell, ["inspect"], '[...document.querySelectorAll("button")].find(b => b.textContent == "#").click()')
    assert re.findall('<tr id="(.*?)"', page) == ["plan1-2", "plan1-1"]
    assert re.findall('<a href="#(.*?)"', page) == ["plan1-1", "plan1-2"]
