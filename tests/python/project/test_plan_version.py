"""Saved plans serve every build with their plan version, so the code that defines them may not change without it.

After a change, raise PLAN_VERSION unless old plans still mean the same, and run this file to record the new digest.
"""

import hashlib
import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
RECORD = ROOT / "tests" / "fixtures" / "plan_version.txt"
LAYOUTS = [
    "format/archive_attributes.c",
    "format/archive_plan.c",
    "format/archive_program.c",
    "format/archive_shared.c",
    "format/archive_signature.c",
    "cuda/launch.h",
    "graph/op.h",
    "graph/function.h",
    "cuda/recipes/recipe_job.cuh",
    "base/compress.c",
]


def code_of(path):
    return re.sub(r"//.*|/\*[\s\S]*?\*/|#include.*", "", path.read_text())


def packers():
    """The functions that a saved recipe calls, and their settings. A CPU's plan is for one build, so its own do not count."""
    for path in sorted((ROOT / "src").rglob("*.c")):
        code = code_of(path)
        if "pack_job" in code and "cpu" not in path.relative_to(ROOT).parts:
            yield from re.findall(
                r"^\w[^;{}]*pack_job \*[^;{}]*\{\n.*?^\}|^typedef struct \w+_settings \{.*?^\}", code, re.M | re.S
            )


def current():
    version = re.search(r'#define PLAN_VERSION "(.*)"', (ROOT / "src/format/signature.h").read_text())[1]
    text = "".join([*(code_of(ROOT / "src" / name) for name in LAYOUTS), *sorted(packers())])
    return f"{version}: {hashlib.sha256(re.sub(r'[^!-~]', '', text).encode()).hexdigest()[:16]}\n"


def test_the_format_of_plans_changes_only_with_their_version():
    assert current() == RECORD.read_text(), __doc__


if __name__ == "__main__":
    RECORD.write_text(current())
