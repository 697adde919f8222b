"""Checks that a folder of src/ includes only the layers above it, and that the front ends use stoker.h alone."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LAYERS = {"base": 0, "dim": 1, "graph": 2, "onnx": 3, "passes": 4, "plan": 5, "cpu": 6, "cuda": 6, "engine": 7}
FRONT_ENDS = ("cli", "python", "compat", "serving", "examples")
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def layer_of(path: Path) -> str | None:
    return path.relative_to(ROOT / "src").parts[0] if path.is_relative_to(ROOT / "src") else None


def included_layers(path: Path) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(path.read_text().splitlines(), 1):
        if match := INCLUDE.match(line):
            header = next((p for p in (path.parent / match[1], ROOT / "src" / match[1]) if p.is_file()), None)
            if header and (layer := layer_of(header.resolve())):
                yield number, layer


def violations() -> Iterator[str]:
    for folder in ("src", *FRONT_ENDS):
        for path in sorted(p for p in (ROOT / folder).rglob("*") if p.suffix in (".c", ".h", ".cuh", ".cpp")):
            own = layer_of(path)
            for number, layer in included_layers(path):
                if layer != own and (own is None or LAYERS[layer] >= LAYERS[own]):
                    yield f"{path.relative_to(ROOT)}:{number}: {own or folder} may not include {layer}"


if __name__ == "__main__":
    sys.exit("\n".join(violations()) or None)
