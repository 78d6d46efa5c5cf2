"""Rank the tiles for C[M, N] = A[M, K] B[N, K] by modelled time, with the reasons."""

import argparse
import json
from typing import Any

from .. import _core
from .._checks import integer
from .._tiles import checked_sizes, checked_tiles
from .console import print_row


def _tile(text: str) -> list[int]:
    sides = text.split("x")
    if len(sides) != 3 or not all(side.isdecimal() for side in sides):
        raise argparse.ArgumentTypeError(f"'{text}' is not a tile such as 128x128x64")
    return [int(side) for side in sides]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    for name in "MNK":
        add(name, type=int)
    add("--target", default="mi300x", help="a card or a gfx name (default: mi300x)")
    add("--dtype", default="bf16", help="bf16 (the default), f16, f32, fp8 or i8")
    add("--tile", action="append", type=_tile, metavar="MxNxK", help="a candidate; may repeat")
    add("--top", type=int, default=10, metavar="N", help="how many to show (default: 10)")
    add("--schedule", help="draw this schedule in place of the best tile's")
    add("--json", action="store_true", help="print one object for each")


def _cells(estimate: dict[str, Any]) -> dict[str, str]:
    return {
        "tile": "x".join(map(str, estimate["tile"])),
        "instruction": estimate["instruction"].split("_")[1],
        "waves": "x".join(map(str, estimate["waves"])),
        "stages": str(estimate["stages"]),
        "split": str(estimate["split_k"]),
        "us": f"{estimate['modelled_us']:.1f}",
        "shared": f"{estimate['shared_bytes'] / 1024:g}K",
        "regs": str(estimate["registers"]),
        "per CU": str(estimate["occupancy"]),
        "rounds": str(estimate["rounds"]),
        "L2": f"{estimate['l2_hit_rate']:.0%}",
        "bound": estimate["bound"],
    }


def run(arguments: argparse.Namespace) -> None:
    m, n, k = checked_sizes(arguments.M, arguments.N, arguments.K)
    target, dtype = arguments.target, arguments.dtype
    ranked = _core.rank_tilings(m, n, k, target, dtype, checked_tiles(arguments.tile))
    ranked = ranked[: integer("--top", arguments.top, 1)]
    schedule = arguments.schedule or ranked[0]["schedule"]
    drawing = _core.draw_gemm_schedule(target, schedule)
    if arguments.json:
        for estimate in ranked:
            print(json.dumps(estimate))
        return
    rows = [_cells(estimate) for estimate in ranked]
    widths = [max(len(title), *(len(row[title]) for row in rows)) for title in rows[0]]
    print(f"{m} x {n} x {k} in {dtype}, modelled for {target}")
    print_row(rows[0], widths)
    for row in rows:
        print_row(row.values(), widths)
    print(f"\n{schedule.lower()}: {drawing}", end="")
