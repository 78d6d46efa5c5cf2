"""Latency against batch size, beside the floor."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from .._files import check_writable

_FORMATS = (".png", ".svg", ".pdf")


def check_can_plot(path: Path) -> None:
    """Before the timing, so that none is wasted."""
    if path.suffix.lower() not in _FORMATS:
        raise ValueError(f"--plot is {path}; its name must end in {' or '.join(_FORMATS)}")
    check_writable(path)
    try:
        import matplotlib  # noqa: F401
    except ImportError:
        raise RuntimeError("--plot needs matplotlib; `pip install matplotlib` adds it") from None


def plot(path: Path, title: str, modes: Mapping[str, Sequence[Mapping[str, float]]]) -> None:
    """`modes` has each placement's rows of the table."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4.2), dpi=150, layout="constrained")
    axes = figure.subplots()
    ordered = {mode: sorted(rows, key=lambda row: row["batch"]) for mode, rows in modes.items()}
    first = next(iter(ordered.values()))
    batches = [row["batch"] for row in first]
    for (mode, rows), marker in zip(ordered.items(), "os^D", strict=False):
        axes.plot(batches, [row["tpot_ms"] for row in rows], marker=marker, label=mode)
    floors = [row["floor_ms"] for row in first]
    axes.plot(batches, floors, "k--_", linewidth=1, label="floor: weights and KV read once")
    axes.set_xscale("log", base=2)
    axes.set_xticks(batches, [f"{batch:g}" for batch in batches])
    axes.set(xlabel="batch size", ylabel="ms a token", ylim=(0, None))
    axes.set_title(title, fontsize=10, parse_math=False)
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path)
