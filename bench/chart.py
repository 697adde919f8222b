"""Draws the README's chart."""

BAR, ROW, LEFT, PANEL, SCALE = 13, 36, 120, 330, 70
COLOURS = {"Stoker": "#d9480f", "torch.compile": "#868e96"}


def label(x: float, y: float, words: str, anchor: str = "start", weight: str = "normal") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" font-weight="{weight}">{words}</text>'


def bar(x: float, y: float, width: float, runtime: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{BAR}" fill="{COLOURS[runtime]}"/>'


def draw(table: list[list[str]]) -> str:
    """The table is that of bench/results/gpu.csv."""
    records = [dict(zip(table[0], row, strict=True)) for row in table[1:]]
    ours, peers = (
        {(record["Model"], int(record["Batch"])): float(record[f"{runtime} (ms)"]) for record in records}
        for runtime in COLOURS
    )
    models = list(dict.fromkeys(model for model, _ in peers))
    parts = [label(10, 20, "Throughput on an H200 in FP16 (longer is faster)", weight="bold")]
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
    start = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12" fill="#212529">'
    return "\n".join([start, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])
