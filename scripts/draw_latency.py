"""Draws the README's chart from the first table of docs/performance.md.

python scripts/draw_latency.py
"""

from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

DOCS = Path(__file__).resolve().parent.parent / "docs"
CASES = [("Qwen3-8B", "1"), ("Qwen3-8B", "8"), ("Qwen3-8B", "32"), ("Llama-3.2-1B", "1")]
# The table's column, the legend's name and the colour.
BARS = [
    ("peer", "PyTorch, compiled, one CUDA graph", "#b0b4ba"),
    ("bf16", "Longwave, bf16", "#8db8e8"),
    ("packed", "Longwave, packed losslessly", "#1461b8"),
]


def read_table() -> dict[tuple[str, str], dict[str, str]]:
    """The first row for each model and batch."""
    blocks = (DOCS / "performance.md").read_text().split("\n\n")
    table = next(block for block in blocks if block.startswith("| model"))
    names, _, *lines = (
        [cell.strip(" *") for cell in line.split("|")[1:-1]] for line in table.splitlines()
    )
    rows: dict[tuple[str, str], dict[str, str]] = {}
    model = ""
    for cells in lines:
        model = cells[0] or model
        rows.setdefault((model, cells[1]), dict(zip(names, cells, strict=True)))
    return rows


def draw() -> Figure:
    rows = read_table()
    figure = Figure(figsize=(8.4, 3), layout="constrained")
    for axes, (model, batch) in zip(figure.subplots(1, len(CASES)), CASES, strict=True):
        row = rows[model, batch]
        for place, (column, name, colour) in enumerate(BARS):
            bar = axes.bar(place, float(row[column]), color=colour, label=name)
            ink = "white" if column == "packed" else "black"
            axes.bar_label(bar, [row[column]], label_type="center", color=ink)
        floor = "the floor: reading the bf16 weights and the cache once"
        axes.axhline(float(row["floor"]), color="#c2410c", linestyle="--", lw=1.2, label=floor)
        axes.set(xticks=[], yticks=[], xlabel=f"{model}, batch {batch}")
        axes.margins(y=0.03)
        axes.spines[["top", "right", "left"]].set_visible(False)
    handles, names = figure.axes[0].get_legend_handles_labels()
    order = [*range(1, len(handles)), 0]
    figure.legend(
        [handles[i] for i in order],
        [names[i] for i in order],
        loc="outside lower center",
        ncols=2,
        frameon=False,
    )
    figure.suptitle("Milliseconds a step on one H100, measured; lower is better", fontsize=11)
    return figure


if __name__ == "__main__":
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "", "font.family": "sans-serif"}):
        draw().savefig(DOCS / "latency.svg", metadata={"Date": None, "Creator": None})
