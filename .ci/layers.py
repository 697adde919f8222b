"""Checks the includes: a folder of src/ uses only the layers before it, the front ends use stoker.h and json/ alone,
and no headers or subfolders form a cycle."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SRC = ROOT / "src"
# Folders that share a layer know nothing of each other.
LAYERS = (
    "base, dim, graph, onnx stage, passes, plan, cpu cuda tune, format, engine, context, generate verify, calibrate, "
    "api"
)
RANKS = {folder: rank for rank, layer in enumerate(LAYERS.split(", ")) for folder in layer.split()}
FRONT_ENDS = ("json", "cli", "python", "compat", "serving", "examples")
# It is linked into the library, and uses its errors, arenas and CUDA driver, but none of the compiler.
TENSORRT_CORE = ROOT / "compat/core"
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')
# A kernel's header is included by its name alone.
KERNELS = {path.name: path for path in SRC.rglob("*.cuh")}


def includes() -> Iterator[tuple[Path, int, Path]]:
    """Each file, line and included header of the project."""
    for folder in ("src", *FRONT_ENDS):
        for path in sorted(p for p in (ROOT / folder).rglob("*") if p.suffix in (".c", ".h", ".cuh", ".cpp")):
            for number, line in enumerate(path.read_text().splitlines(), 1):
                if match := INCLUDE.match(line):
                    places = (path.parent / match[1], SRC / match[1], ROOT / match[1], KERNELS.get(match[1]))
                    if header := next((p for p in places if p and p.is_file()), None):
                        yield path, number, header.resolve()


def layer_of(path: Path) -> str | None:
    return path.relative_to(SRC).parts[0] if path.is_relative_to(SRC) else None


def part_of(path: Path) -> str:
    """A subfolder of a layer, or else the file itself."""
    return "/".join(path.relative_to(ROOT).parts[:3])


def cycles(uses: dict[str, set[str]]) -> Iterator[str]:
    try:
        TopologicalSorter(uses).prepare()
    except CycleError as error:
        yield "a cycle of includes: " + " -> ".join(reversed(error.args[1]))


def violations() -> Iterator[str]:
    for folder in sorted({path.name for path in SRC.iterdir() if path.is_dir()} - RANKS.keys()):
        yield f"src/{folder} has no place in LAYERS"
    if len(KERNELS) != len(list(SRC.rglob("*.cuh"))):
        yield "two .cuh files have one name"
    files: dict[str, set[str]] = defaultdict(set)
    parts: dict[str, set[str]] = defaultdict(set)
    for path, number, header in includes():
        own, used = layer_of(path), layer_of(header)
        if path.is_relative_to(TENSORRT_CORE) and (used == "base" or header == SRC / "cuda/runtime/driver.h"):
            pass
        elif used and used != own and (own is None or RANKS.get(used, 0) >= RANKS.get(own, len(RANKS))):
            yield f"{path.relative_to(ROOT)}:{number}: {own or 'a front end'} may not include {used}"
        files[str(path.relative_to(ROOT))].add(str(header.relative_to(ROOT)))
        if own and part_of(path) != part_of(header):
            parts[part_of(path)].add(part_of(header))
    for path in sorted((ROOT / "tests").rglob("*.py")):
        if re.search(r"^\s*(from|import) test_", path.read_text(), re.MULTILINE):
            yield f"{path.relative_to(ROOT)} imports a test file: move what they share to tests/python/support"
    yield from cycles(files)
    yield from cycles(parts)


if __name__ == "__main__":
    sys.exit("\n".join(violations()) or None)
