"""Prints the fingerprint of every kernel that is proposed for a fixed set of models: see docs/internals/testing.md."""

import itertools
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import onnx

from routine_models import MODELS
from support import BUILD, ROOT

TARGETS = ("sm_75", "sm_80", "sm_90")
PRECISIONS = ("fp32", "tf32", "fp16")


def fingerprints(folder: Path) -> list[str]:
    lines = []
    for make in MODELS:
        onnx.save(make(), folder / "model.onnx")
        for case in itertools.product(TARGETS, PRECISIONS):
            found = subprocess.check_output([BUILD / "fingerprint", folder / "model.onnx", *case], text=True)
            lines += [" ".join([make.__name__, *case, line]) for line in found.splitlines()]
    return lines


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        listing = "\n".join(fingerprints(Path(folder)))
    print(listing)
    routines = re.findall(r"^  X\(\w+, (\w+)\)", (ROOT / "src/cuda/codegen/routine.h").read_text(), re.MULTILINE)
    if missed := [name for name in routines if f" {name}: " not in listing]:
        sys.exit(f"No model reaches {', '.join(missed)}: add a layer to routine_models.py.")
