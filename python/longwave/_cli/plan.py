"""Show the tasks, signals and modelled traffic of a decode step. It needs no GPU."""

import argparse
import json
import sys
from pathlib import Path

from .. import _checks, _core
from .._files import check_writable, write_text
from .._notes import note
from .._options import engine_options
from .._source import locate_config
from . import arguments as flags
from .console import print_row
from .plan_page import render

_FIGURES = (
    "tasks",
    "cross_die_signals",
    "per_tile_signals",
    "hbm_read_bytes",
    "compulsory_bytes",
    "l2_hit_rate",
    "busiest_die",
)
_COLUMNS = {
    "batch": 5,
    "placement": 13,
    "tasks": 7,
    "cross-die signals": 17,
    "one a tile": 10,
    "HBM reads": 9,
    "of compulsory": 13,
    "L2 hits": 7,
    "busiest die": 11,
}
_RANK_FIGURES = (
    "algorithm",
    "all_reduces",
    "message_bytes",
    "mesh_us",
    "ring_us",
    "mesh_step_ms",
    "ring_step_ms",
)
_RANK_COLUMNS = {
    "batch": 5,
    "placement": 13,
    "all-reduces": 14,
    "algorithm": 9,
    "each": 8,
    "by a ring": 9,
    "step": 8,
    "with a ring": 11,
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model = flags.add_model_name(parser)
    model.add_argument("--hf-overrides", help="a JSON object that amends the model's config.json")
    model.add_argument("--quantization", "-q", help="as if rounded to fp8, int8, int4 or nvfp4")
    parser.add_argument("--target", default="mi350x", help="the card (default: %(default)s)")
    parser.add_argument(
        "--tensor-parallel",
        "--tensor-parallel-size",
        "-tp",
        type=int,
        metavar="N",
        help="model a step on N cards, with the mesh's all-reduce and with a ring",
    )
    parser.add_argument(
        "--batch", type=flags.integers, default="1", metavar="N", help="batch sizes, as in 1,64"
    )
    flags.add_context_argument(parser, 576)
    parser.add_argument(
        "--placement", default="all", help="auto, m-tile, m-split, flat, or all (the default)"
    )
    parser.add_argument(
        "--window", type=int, metavar="N", help="row tiles that m-tile takes at once"
    )
    parser.add_argument("--sync", help="hierarchical (the default) or flat")
    parser.add_argument("--json", action="store_true", help="print one object for each plan")
    parser.add_argument("--html", type=Path, metavar="FILE", help="draw which die reads what")


def _cells(batch: int, label: str, traffic: _core.Traffic) -> tuple[object, ...]:
    return (
        batch,
        label,
        f"{traffic.tasks:,}",
        f"{traffic.cross_die_signals:,}",
        f"{traffic.per_tile_signals:,}",
        f"{traffic.hbm_read_bytes / 1e9:.2f} GB",
        f"{traffic.hbm_read_bytes / traffic.compulsory_bytes:.3f}",
        f"{traffic.l2_hit_rate:.1%}",
        f"{traffic.busiest_die:.2f}",
    )


def _rank_cells(batch: int, label: str, ranks: _core.RanksReport) -> tuple[object, ...]:
    return (
        batch,
        label,
        f"{ranks.all_reduces} x {ranks.message_bytes / 1024:.4g} KiB",
        ranks.algorithm,
        f"{ranks.mesh_us:.1f} us",
        f"{ranks.ring_us:.1f} us",
        f"{ranks.mesh_step_ms:.2f} ms",
        f"{ranks.ring_step_ms:.2f} ms",
    )


def run(arguments: argparse.Namespace) -> None:
    model = flags.model_of(arguments)
    context = _checks.integer("--context", arguments.context, 0)
    names = ("sync", "hf_overrides", "tensor_parallel", "quantization")
    shared = {name: getattr(arguments, name) for name in names}
    modes = [engine_options(mode | shared) for mode in flags.placements_of(arguments)]
    cards = modes[0].tensor_parallel
    if arguments.html:
        check_writable(arguments.html)
    config = locate_config(model, arguments.revision)
    plans = [
        (batch, mode, _core.report_plan(config, mode, arguments.target, batch, context))
        for batch in (_checks.integer("--batch", size, 1) for size in arguments.batch)
        for mode in modes
    ]

    workers = plans[0][2].die_workers
    dies = f"{len(workers)} dies" if len(workers) > 1 else "one die"
    card = f"each of {cards} {arguments.target}" if cards > 1 else arguments.target
    title = f"{model} on {card}: {sum(workers)} workers on {dies}, {context} cached tokens"
    weight_bytes, card_bytes = plans[0][2].weight_bytes, plans[0][2].card_bytes
    if weight_bytes > card_bytes:
        note(
            f"the weights do not fit: they take {weight_bytes / 1e9:.1f} GB on {card}, which has "
            f"{card_bytes / 1e9:.1f}; try --quantization, or more cards with --tensor-parallel"
        )
    if plans[0][2].distinct_experts:
        note("in this model of a step, each row chooses its experts at random")
    if not arguments.json:
        print(f"{title}; reads are modelled", file=sys.stderr)
        print_row(_COLUMNS, list(_COLUMNS.values()))
    labelled, rank_rows = [], []
    for batch, mode, plan in plans:
        label = f"auto ({plan.placement})" if mode.placement == "auto" else mode.placement
        labelled.append((f"batch {batch}, {label}", plan))
        if arguments.json:
            setting = {"model": model, "target": arguments.target, "batch": batch}
            setting |= {"context": context, "placement": mode.placement, "chosen": plan.placement}
            setting |= {"window": mode.window, "sync": mode.sync, "weight_bytes": weight_bytes}
            if plan.distinct_experts:
                setting |= {"distinct_experts": plan.distinct_experts}
            if plan.ranks:
                setting |= {"tensor_parallel": cards}
                setting |= {name: getattr(plan.ranks, name) for name in _RANK_FIGURES}
            print(json.dumps(setting | {name: getattr(plan.traffic, name) for name in _FIGURES}))
        else:
            print_row(_cells(batch, label, plan.traffic), list(_COLUMNS.values()))
            if plan.ranks:
                rank_rows.append(_rank_cells(batch, label, plan.ranks))
    if rank_rows:
        print(flush=True)
        print("times are modelled; nothing has run on two real GPUs", file=sys.stderr)
        for row in [_RANK_COLUMNS, *rank_rows]:
            print_row(row, list(_RANK_COLUMNS.values()))
    if arguments.html:
        write_text(arguments.html, render(title, labelled))
