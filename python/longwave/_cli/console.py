"""What the commands show a person."""

import sys
from collections.abc import Iterable, Sequence

from .. import _core
from .._request import Request, Result
from .._runner import Runner, load_engine, logger
from .._sampling import SamplingParams


def load_with_progress(source: str, options: _core.EngineOptions) -> _core.Engine:
    if not sys.stderr.isatty():
        return load_engine(source, options)

    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress

    console = Console(stderr=True)
    columns = ("Loading weights", BarColumn(), DownloadColumn())
    with Progress(*columns, console=console, transient=True) as progress:
        console.show_cursor()  # Ctrl-C ends the process with no chance to restore it.
        task = progress.add_task("", total=None)
        return load_engine(
            source, options, lambda done, total: progress.update(task, completed=done, total=total)
        )


def print_answer(runner: Runner, request: Request) -> Result:
    for text in runner.read(request):
        print(text, end="", flush=True)
    print(flush=True)
    return request.result()


def note_if_cut(result: Result, params: SamplingParams) -> None:
    if result.finish_reason == "length":
        tokens = len(result.token_ids)
        limit = "--max-new-tokens" if tokens == params.max_tokens else "the end of the context"
        logger.warning(f"the answer was cut after {tokens} tokens by {limit}")


def print_timing(result: Result, device_name: str) -> None:
    line = (
        f"{len(result.prompt_token_ids)} tokens in, {len(result.token_ids)} out on {device_name}: "
        f"first token in {result.ttft_ms:.0f} ms"
    )
    if result.tpot_ms:
        line += f", then {result.tpot_ms:.2f} ms each ({1000 / result.tpot_ms:.1f} tokens/s)"
    print(line, file=sys.stderr)


def print_row(cells: Iterable[object], widths: Sequence[int]) -> None:
    """One row of a right-aligned table, shown as soon as it is known."""
    row = (f"{cell:>{width}}" for cell, width in zip(cells, widths, strict=True))
    print("  ".join(row), flush=True)
