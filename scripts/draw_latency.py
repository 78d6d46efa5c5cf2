"""Draws the README's chart from the table beside vLLM in docs/performance.md.

python scripts/draw_latency.py
"""

from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

DOCS = Path(__file__).resolve().parent.parent / "docs"
# Each title, and the table's rows that are drawn.
PANELS = {
    "ms a step: lower is better": ["batch 1", "batch 8", "batch 64", "batch 256"],
    "output tokens a second: higher is better": [
        "512 requests of 128 + 128",
        "256 requests of 1,024 + 128",
    ],
}
COLOURS = {"vLLM": "#b0b4ba", "Longwave": "#1461b8"}
BAR_WIDTH = 0.42


def read_table() -> dict[str, dict[str, str]]:
    blocks = (DOCS / "performance.md").read_text().split("\n\n")
    table = next(block for block in blocks if block.startswith("| work"))
    names, _, *rows = (
        [cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()
    )
    return {cells[0]: dict(zip(names, cells, strict=True)) for cells in rows}


def draw() -> Figure:
    rows = read_table()
    figure = Figure(figsize=(8.4, 3), layout="constrained")
    panels = figure.subplots(1, len(PANELS), width_ratios=[3, 2])
    for axes, (title, cases) in zip(panels, PANELS.items(), strict=True):
        for side, (engine, colour) in enumerate(COLOURS.items()):
            labels = [rows[case][engine] for case in cases]
            places = [place + (side - 0.5) * BAR_WIDTH for place in range(len(cases))]
            heights = [float(label.replace(",", "")) for label in labels]
            axes.bar_label(axes.bar(places, heights, BAR_WIDTH, color=colour, label=engine), labels)
        axes.set_xticks(range(len(cases)), [case.replace(" of ", "\nof ") for case in cases])
        axes.set_title(title, fontsize=10)
        axes.set_yticks([])
        axes.margins(y=0.12)
        axes.spines[["top", "right", "left"]].set_visible(False)
    panels[0].legend(loc="upper left", frameon=False)
    figure.suptitle(
        "Qwen3-8B with 16-bit weights on an H100, measured in separate runs", fontsize=11
    )
    return figure


if __name__ == "__main__":
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "", "font.family": "sans-serif"}):
        draw().savefig(DOCS / "latency.svg", metadata={"Date": None, "Creator": None})
