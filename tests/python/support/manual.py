"""The examples in the README and docs/."""

import re
import subprocess

from support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def examples(page, languages="python|sh"):
    """Each fenced block's language and code. The page is a path, or relative to docs/."""
    return re.findall(rf"^```({languages})\n(.*?)^```$", (ROOT / "docs" / page).read_text(), re.MULTILINE | re.DOTALL)


def run_example(language, code, names=None):
    """In the current folder. Python examples share `names`."""
    if language == "sh":
        subprocess.run(["sh", "-ec", code], check=True)
    else:
        exec(code, names)
