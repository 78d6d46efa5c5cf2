"""Prints a transform sequence, op by op, for `longwave.schedule`."""

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass

_HANDLE = "!transform.any_op"
_lines: ContextVar[list[str]] = ContextVar("lines")


@dataclass(frozen=True)
class Nodes:
    """A handle to some of a kernel's ops."""

    name: str


MODULE = Nodes("%module")


class Verbatim(str):
    """An attribute that is MLIR already."""


def _attribute(value: object) -> str:
    if isinstance(value, Verbatim | int):
        return str(value)
    if isinstance(value, str):
        return '"' + value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
    if isinstance(value, Mapping):
        given = [f"{name} = {_attribute(each)}" for name, each in value.items() if each is not None]
        return "{" + ", ".join(given) + "}"
    if isinstance(value, Sequence):
        return "[" + ", ".join(map(_attribute, value)) + "]"
    raise ValueError(f"{value!r} cannot be part of a schedule")


def _add(op: str, operands: Sequence[Nodes], count: int, rest: str) -> tuple[Nodes, ...]:
    lines = _lines.get(None)
    if lines is None:
        raise RuntimeError("a schedule's steps belong in a function marked @wave_schedule()")
    for operand in operands:
        if not isinstance(operand, Nodes):
            raise ValueError(f"{op} needs ops, such as get_node_by_tag gives, not {operand!r}")
    results = tuple(Nodes(f"%ops{len(lines)}_{index}") for index in range(count))
    names = ", ".join(result.name for result in results) + " = " if results else ""
    lines.append(f"    {names}{op} {', '.join(operand.name for operand in operands)} {rest}")
    return results


def emit(op: str, operands: Sequence[Nodes], count: int, /, **given: object) -> tuple[Nodes, ...]:
    """Adds a wave.transform op with `count` results. An attribute of None is left out."""
    takes, gives = (", ".join([_HANDLE] * number) for number in (len(operands), count))
    rest = f"{_attribute(given)}\n        : ({takes}) -> ({gives})"
    return _add(f"wave.transform.{op}", operands, count, rest)


def merge(handles: Sequence[Nodes]) -> Nodes:
    if not handles:
        raise ValueError("a selection needs at least one tag")
    if len(handles) == 1:
        return handles[0]
    return _add("transform.merge_handles", handles, 1, f": {_HANDLE}")[0]


def record(describe: Callable[[], None]) -> str:
    lines = [
        "module attributes {transform.with_named_sequence} {",
        f"  transform.named_sequence @wave_schedule({MODULE.name}: {_HANDLE}) {{",
    ]
    token = _lines.set(lines)
    try:
        describe()
    finally:
        _lines.reset(token)
    return "\n".join([*lines, "    transform.yield", "  }", "}"])
