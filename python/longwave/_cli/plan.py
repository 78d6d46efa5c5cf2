"""Show the tasks, signals and modelled traffic of a decode step. It needs no GPU."""

import argparse
import json
import sys
from pathlib import Path

from .. import _checks, _core
from .._files import check_writable, write_text
from .._options import engine_options
from .._source import read_config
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
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model = flags.add_model_name(parser)
    model.add_argument("--hf-overrides", help="a JSON object that amends the model's config.json")
    parser.add_argument("--target", default="mi350x", help="the card (default: %(default)s)")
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
    )


def run(arguments: argparse.Namespace) -> None:
    model = flags.model_of(arguments)
    context = _checks.integer("--context", arguments.context, 0)
    modes = [
        engine_options(mode | {"sync": arguments.sync, "hf_overrides": arguments.hf_overrides})
        for mode in flags.placements_of(arguments)
    ]
    if arguments.html:
        check_writable(arguments.html)
    config = read_config(model, arguments.revision)
    plans = [
        (batch, mode, _core.report_plan(config, mode, arguments.target, batch, context))
        for batch in (_checks.integer("--batch", size, 1) for size in arguments.batch)
        for mode in modes
    ]

    workers = plans[0][2].die_workers
    dies = f"{len(workers)} dies" if len(workers) > 1 else "one die"
    title = (
        f"{model} on {arguments.target}: {sum(workers)} workers on {dies}, {context} cached tokens"
    )
    if not arguments.json:
        print(f"{title}; reads are modelled", file=sys.stderr)
        print_row(_COLUMNS, list(_COLUMNS.values()))
    labelled = []
    for batch, mode, plan in plans:
        label = f"auto ({plan.placement})" if mode.placement == "auto" else mode.placement
        labelled.append((f"batch {batch}, {label}", plan))
        if arguments.json:
            setting = {"model": model, "target": arguments.target, "batch": batch}
            setting |= {"context": context, "placement": mode.placement, "chosen": plan.placement}
            setting |= {"window": mode.window, "sync": mode.sync}
            print(json.dumps(setting | {name: getattr(plan.traffic, name) for name in _FIGURES}))
        else:
            print_row(_cells(batch, label, plan.traffic), list(_COLUMNS.values()))
    if arguments.html:
        write_text(arguments.html, render(title, labelled))
