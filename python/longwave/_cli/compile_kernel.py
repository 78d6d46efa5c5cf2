"""Schedule and compile wave kernels to an AMD code object, to PTX, or for this CPU."""

import argparse
import json
from pathlib import Path
from typing import Any

from .._compiler import compile_file


def _setting(text: str) -> tuple[str, str]:
    symbol, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"'{text}' is not SYMBOL=N")
    return symbol.removeprefix("@"), value


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="K.mlir", type=Path, help="kernels in the wave dialect")
    add("-o", "--output", required=True, metavar="FILE", type=Path)
    add("--target", required=True, help="h100, mi300x or another card, a gfx name, sm_90 or cpu")
    add(
        "--schedule",
        help="none, modulo, prefetch, four_stage, prefetch_attention or manual; by default, what "
        "--transform sets or the tile model chooses",
    )
    add("--transform", metavar="S.mlir", type=Path, help="a @wave_schedule sequence to run first")
    add(
        "--set",
        action="append",
        default=[],
        type=_setting,
        metavar="SYMBOL=N",
        help="fix a size or a tile size; may repeat",
    )
    add("--draw", action="store_true", help="show each loop's schedule")
    add("--json", action="store_true", help="print one object for each kernel")


def _describe(launch: dict[str, Any]) -> str:
    grid = [f"ceil({axis['dim']} / {axis['tile']})" if axis else "1" for axis in launch["grid"]]
    shared = "dynamic shared" if launch["dynamic_shared_bytes"] else "shared"
    facts = {
        "sizes": ", ".join(launch["sizes"]) + ", as int32 after its own arguments",
        "grid": ", ".join(grid),
        "block": f"{launch['threads']} threads, {launch['shared_bytes']} bytes of {shared} memory",
        "symbols": " ".join(f"{name}={value}" for name, value in launch["symbols"].items()),
    }
    lines = [f"  {name:<9}{text}" for name, text in facts.items() if launch.get(name, True)]
    return "\n".join([launch["kernel"], *lines])


def run(arguments: argparse.Namespace) -> None:
    for launch in compile_file(
        arguments.source,
        arguments.output,
        arguments.target,
        arguments.schedule,
        arguments.transform,
        dict(arguments.set),
    ):
        print(json.dumps(launch) if arguments.json else _describe(launch))
        if arguments.draw and not arguments.json:
            print(f"\n{launch['drawing']}", end="")
