"""One self-contained page that shows which die reads which weights."""

from collections.abc import Sequence
from html import escape

from .. import _core

# Okabe and Ito's colours, which readers with any kind of colour vision can tell apart.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#777777")
_WIDTH, _HEIGHT, _GAP, _LABEL = 176, 64, 14, 64
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #222; max-width: 1020px; margin: 2em auto }
h1 { font-size: 20px } h2 { font-size: 16px; margin: 1.6em 0 0 } p { margin: .3em 0 }
.die { white-space: nowrap; margin-right: 1em } svg { width: 100% }
.die i { display: inline-block; width: .9em; height: .9em; margin-right: .3em }
"""


def _colour(die: int) -> str:
    return _COLOURS[die % len(_COLOURS)]


def _patch(patch: _core.WeightPatch, matrix: _core.MatrixReaders, left: int, top: int) -> str:
    across, down = _WIDTH / matrix.rows, _HEIGHT / matrix.cols
    last = patch.first_row + patch.rows - 1
    return (
        f'<rect x="{left + patch.first_row * across:.2f}" y="{top + patch.first_col * down:.2f}" '
        f'width="{patch.rows * across:.2f}" height="{patch.cols * down:.2f}" '
        f'fill="{_colour(patch.die)}"><title>die {patch.die}, worker {patch.worker}: '
        f"outputs {patch.first_row}-{last}</title></rect>"
    )


def _picture(plan: _core.PlanReport) -> str:
    """A column for each matrix, and a band for each tile of the step's rows."""
    last_tile = max(patch.row_tile for matrix in plan.matrices for patch in matrix.patches)
    tops = [22 + band * (_HEIGHT + 6) for band in range(max(last_tile, 0) + 1)]
    labels, patches = [], []
    for band, top in enumerate(tops):
        name = "all rows" if last_tile < 0 else f"row tile {band}"
        labels.append(f'<text x="0" y="{top + _HEIGHT // 2 + 4}">{name}</text>')
    for column, matrix in enumerate(plan.matrices):
        left = _LABEL + column * (_WIDTH + _GAP)
        labels.append(
            f'<text x="{left}" y="15">{matrix.name}, {matrix.rows} &#215; {matrix.cols}</text>'
        )
        patches += [_patch(p, matrix, left, tops[max(p.row_tile, 0)]) for p in matrix.patches]
    width = _LABEL + len(plan.matrices) * (_WIDTH + _GAP)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {tops[-1] + _HEIGHT}" '
        f'font-size="12" role="img">{"".join(labels)}'
        f'<g stroke="white" stroke-width="0.15">{"".join(patches)}</g></svg>'
    )


def _section(label: str, plan: _core.PlanReport) -> str:
    traffic = plan.traffic
    return (
        f"<h2>{escape(label)}</h2><p>{traffic.cross_die_signals:,} cross-die signals. Modelled: "
        f"{traffic.hbm_read_bytes / 1e9:.2f} GB from HBM, "
        f"{traffic.hbm_read_bytes / traffic.compulsory_bytes:.2f} times the least; "
        f"{traffic.l2_hit_rate:.0%} of L2 reads hit.</p>{_picture(plan)}"
    )


def render(title: str, plans: Sequence[tuple[str, _core.PlanReport]]) -> str:
    dies = range(len(plans[0][1].die_workers))
    legend = " ".join(
        f'<span class="die"><i style="background:{_colour(die)}"></i>die {die}</span>'
        for die in dies
    )
    sections = "\n".join(_section(label, plan) for label, plan in plans)
    return (
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{escape(title)}</title>'
        f"<style>{_STYLE}</style><h1>{escape(title)}</h1>"
        "<p>Each rectangle is one worker's weights in the first layer or the head, with outputs "
        "across and inputs down. Where one place has several colours, several dies fetch the same "
        f"weights.</p><p>{legend}</p>\n{sections}</html>\n"
    )
