"""Run an AMD kernel on the CPU, check it against the hardware's rules, and count what it does."""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._emulate import MAX_EXTENT, emulate
from .arguments import integers

if TYPE_CHECKING:
    import numpy.typing as npt


def _extent(text: str) -> list[int]:
    sizes = integers(text)
    if not 1 <= len(sizes) <= 3 or not all(1 <= size <= MAX_EXTENT for size in sizes):
        raise argparse.ArgumentTypeError(f"'{text}' is not X[,Y[,Z]], each from 1 to {MAX_EXTENT}")
    return [*sizes, 1, 1][:3]


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**31:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number below 2^31")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("code_object", metavar="K.hsaco", type=Path, help="a linked code object")
    add("values", metavar="ARG", nargs="+", help="FILE.npy, a number such as int32:64, or null")
    add("--target", required=True, help="mi210, mi300x, mi300a, mi350x, mi355x, or a gfx name")
    add("--kernel", required=True, metavar="NAME")
    add("--grid", required=True, type=_extent, metavar="X[,Y[,Z]]", help="in workgroups")
    add("--block", required=True, type=_extent, metavar="X[,Y[,Z]]", help="in threads")
    add("--lds-bytes", type=_count, default=0, metavar="N", help="dynamic shared memory")
    add("--seed", type=_count, default=0, help="of the order in which waves run")
    add("--in-turn", action="store_true", help="run waves in order, for steady traffic counts")
    add("--allow-lds-races", action="store_true", help="for waves that signal by flags in LDS")
    add("--strict-releases", action="store_true", help="a release covers only its own wave")
    add("--out", type=Path, metavar="FOLDER", help="save each array that the kernel changed here")
    add("--json", action="store_true", help="print one object")


def _load(text: str) -> npt.NDArray[Any]:
    import numpy as np

    if text == "null":
        return np.zeros(0)
    type_name, colon, number = text.partition(":")
    try:
        if text.endswith(".npy"):
            return np.ascontiguousarray(np.load(text))
        if colon and np.dtype(type_name).kind in "iuf":
            return np.array([number], dtype=type_name)
    except (ValueError, TypeError, OverflowError, EOFError) as error:
        raise ValueError(f"the argument {text} cannot be read: {error}") from None
    raise ValueError(f"the argument {text} is neither FILE.npy nor a number such as int32:64")


def run(arguments: argparse.Namespace) -> None:
    import numpy as np

    arrays = [_load(text) for text in arguments.values]
    before = [array.tobytes() for array in arrays]
    counts = emulate(
        arguments.code_object,
        *arrays,
        grid=arguments.grid,
        block=arguments.block,
        target=arguments.target,
        name=arguments.kernel,
        lds_bytes=arguments.lds_bytes,
        seed=arguments.seed,
        in_turn=arguments.in_turn,
        allow_lds_races=arguments.allow_lds_races,
        strict_releases=arguments.strict_releases,
    )
    changed = {
        Path(text).name: array
        for text, array, old in zip(arguments.values, arrays, before, strict=True)
        if array.tobytes() != old
    }
    if arguments.out:
        arguments.out.mkdir(parents=True, exist_ok=True)
        for name, array in changed.items():
            np.save(arguments.out / name, array)
    if arguments.json:
        print(json.dumps({"target": arguments.target, "changed": list(changed), **counts}))
        return
    print(f"{arguments.kernel}, emulated on {arguments.target}: no fault")
    for name, count in counts.items():
        print(f"  {name.replace('_', ' '):<28}{count:>14,}")
    for name, array in changed.items():
        print(f"{name} became {np.array2string(array, threshold=16)}")
