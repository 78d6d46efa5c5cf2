"""Write each worker's timeline of one decode step, for ui.perfetto.dev."""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .. import _checks, _core
from .._files import check_writable, write_text
from .._source import locate_model
from . import arguments as flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--batch", type=int, default=1, metavar="N", help="sequences (default: 1)")
    flags.add_context_argument(parser, 64)
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default="trace.json",
        metavar="FILE",
        help="(default: trace.json)",
    )
    flags.add_model_arguments(parser)


def _events(tasks: list[_core.TraceEvent]) -> Iterator[dict[str, Any]]:
    """In the Trace Event format, with a process for each die and a thread for each worker."""
    # Perfetto takes process 0 and thread 0 for the kernel's idle task.
    for die in sorted({task.die for task in tasks}):
        yield {"ph": "M", "name": "process_name", "pid": die + 1, "args": {"name": f"die {die}"}}
    for die, worker in sorted({(task.die, task.worker) for task in tasks}):
        label = {"name": f"worker {worker}"}
        yield {"ph": "M", "name": "thread_name", "pid": die + 1, "tid": worker + 1, "args": label}
    for task in tasks:
        place = {
            "ph": "X",
            "pid": task.die + 1,
            "tid": task.worker + 1,
            "args": {"task": task.task},
        }
        for name, start, end in (
            ("wait", task.reached_ns, task.started_ns),
            (task.kind, task.started_ns, task.finished_ns),
        ):
            yield place | {"name": name, "ts": start / 1000, "dur": (end - start) / 1000}


def run(arguments: argparse.Namespace) -> None:
    options = flags.options_of(arguments)
    batch = _checks.integer("--batch", arguments.batch, 1)
    context = _checks.integer("--context", arguments.context, 0)
    check_writable(arguments.output)
    source = locate_model(flags.model_of(arguments), arguments.revision, options)
    trace = _core.trace_step(source, options, batch, context)
    tasks = trace.events
    emulated = trace.device.startswith("emu:")
    about = {"device": trace.device_name, "clock": "emulator turns" if emulated else "measured"}
    events = {"traceEvents": list(_events(tasks)), "displayTimeUnit": "ns", "otherData": about}
    write_text(arguments.output, json.dumps(events))

    waited = sum(task.started_ns - task.reached_ns for task in tasks)
    total = sum(task.finished_ns - task.reached_ns for task in tasks)
    length = (
        "emulated, so it shows order and not time"
        if emulated
        else f"{max(task.finished_ns for task in tasks) / 1e6:.3f} ms, "
        f"of which workers waited {waited / total:.0%}"
    )
    print(f"{len(tasks)} tasks on {trace.device_name}: {length}", file=sys.stderr)
    print(arguments.output)
