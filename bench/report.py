"""Writes docs/benchmarks.md and the README's chart from the results in bench/results: python bench/report.py

A result is a CSV file named GROUP.csv or GROUP-NAME.csv, which starts with a comment:

    # title: Loading an engine
    # hardware: two cores of an AMD EPYC (Zen 3, AVX2)
    # command: python bench/engine_costs.py
    #
    # The method, and whatever else a reader must know, in Markdown.
    Model,Load (ms)
    resnet50,20

`command` may be repeated. Cells reach the page as they are written.
"""

import csv
import textwrap
from dataclasses import dataclass
from pathlib import Path

import chart

ROOT = Path(__file__).resolve().parent.parent
GROUPS = {
    "gpu": "Speed on the GPU",
    "llm": "Language models",
    "cpu": "Speed on the CPU",
    "accuracy": "Accuracy",
    "build": "Building and loading",
    "serving": "Calls and serving",
    "coverage": "Coverage",
}
INTRODUCTION = """# Benchmarks

Every measured figure, with its hardware, its method and its command. `python bench/report.py` writes this page from the
files in [bench/results](../bench/results). The commands run in the repository's root with `PYTHONPATH=build/python`,
and `make bench` installs what they need. Compare only figures from one table. TensorRT was not measured."""


@dataclass
class Result:
    title: str
    hardware: str
    commands: list[str]
    method: str
    rows: list[list[str]]

    def markdown(self) -> str:
        heading, *body = self.rows
        table = ["| " + " | ".join(row) + " |" for row in [heading, ["---"] * len(heading), *body]]
        parts = [
            f"### {self.title}",
            "\n".join(table),
            textwrap.fill(f"Hardware: {self.hardware}.", 120),
            self.method,
            "\n".join(f"    {command}" for command in self.commands),
        ]
        return "\n\n".join(filter(None, parts))


def read_result(path: Path) -> Result:
    lines = path.read_text(encoding="utf-8").splitlines()
    comment = "\n".join(line[2:] for line in lines if line.startswith("#"))
    head, _, method = comment.partition("\n\n")
    fields = [line.partition(": ") for line in head.splitlines()]
    rows = [row for row in csv.reader(line for line in lines if not line.startswith("#")) if row]

    def values(key: str) -> list[str]:
        found = [value for name, _, value in fields if name == key]
        if not found:
            raise ValueError(f"{path} lacks a line '# {key}: ...'")
        return found

    if len(rows) < 2 or any(len(row) != len(rows[0]) for row in rows):
        raise ValueError(f"{path} needs a heading, and rows with as many cells as it has")
    return Result(values("title")[0], values("hardware")[0], values("command"), method.strip(), rows)


def generated_files() -> dict[Path, str]:
    results = {path.stem: read_result(path) for path in (ROOT / "bench" / "results").glob("*.csv")}
    sections: dict[str, list[str]] = {group: [] for group in GROUPS}
    for name in sorted(results):
        group = name.partition("-")[0]
        if group not in GROUPS:
            raise ValueError(f"the name of {name}.csv must start with one of: {', '.join(GROUPS)}")
        sections[group].append(results[name].markdown())
    parts = [part for group, tables in sections.items() if tables for part in [f"## {GROUPS[group]}", *tables]]
    return {
        ROOT / "docs" / "benchmarks.md": "\n\n".join([INTRODUCTION, *parts]) + "\n",
        ROOT / "docs" / "speed.svg": chart.draw(results["gpu"].rows),
    }


if __name__ == "__main__":
    for path, text in generated_files().items():
        path.write_text(text, encoding="utf-8")
