"""Draws the README's chart from a GPU benchmark.

python bench/gpu.py --dynamic --json results.jsonl
python bench/chart.py results.jsonl > docs/speed.svg
"""

import csv
import json
import sys
from pathlib import Path

BAR, ROW, LEFT, PANEL, SCALE = 13, 36, 120, 330, 70
COLOURS = {"Stoker": "#d9480f", "torch.compile": "#868e96"}


def label(x: float, y: float, words: str, anchor: str = "start", weight: str = "normal") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" font-weight="{weight}">{words}</text>'


def bar(x: float, y: float, width: float, runtime: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{BAR}" fill="{COLOURS[runtime]}"/>'


def best_compiled_times() -> dict[tuple[str, int], float]:
    with Path(__file__).with_name("h100_fp16.csv").open() as file:
        return {
            (row["model"], int(row["batch"])): min(float(row[mode]) for mode in ("compile", "autotune") if row[mode])
            for row in csv.DictReader(file)
        }


def main() -> None:
    peers = best_compiled_times()
    ours = {
        (row["model"], row["batch"]): row["stoker"]
        for row in map(json.loads, Path(sys.argv[1]).read_text().splitlines())
    }
    models = list(dict.fromkeys(model for model, _ in peers))
    parts = [label(10, 20, "Throughput on an H100 in FP16 (longer is faster)", weight="bold")]
    for index, runtime in enumerate(COLOURS):
        parts += [bar(470 + 90 * index, 9, BAR, runtime), label(488 + 90 * index, 20, runtime)]
    for column, batch in enumerate((1, 64)):
        x = LEFT + column * PANEL
        parts.append(label(x, 48, f"Batch {batch}", weight="bold"))
        for row, model in enumerate(models):
            y, ms, peer_ms = 58 + row * ROW, ours[model, batch], peers[model, batch]
            width = SCALE * peer_ms / ms
            parts += [bar(x, y, width, "Stoker"), label(x + width + 5, y + 11, f"{ms:.3g} ms, {peer_ms / ms:.1f}x")]
            parts += [
                bar(x, y + BAR + 1, SCALE, "torch.compile"),
                label(x + SCALE + 5, y + BAR + 12, f"{peer_ms:.3g} ms"),
            ]
            parts += [] if column else [label(x - 10, y + 18, model, "end")]
    size = f'width="{LEFT + 2 * PANEL - 20}" height="{64 + len(models) * ROW}"'
    print(f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12" fill="#212529">')
    print(f'<rect {size} fill="white"/>', *parts, "</svg>", sep="\n")


if __name__ == "__main__":
    main()
