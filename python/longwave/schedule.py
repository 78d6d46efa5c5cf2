"""Writes a manual schedule as a transform sequence, in the words of iree-org's Wave.

    @wave_schedule()
    def two_stages():
        loop, mma = get_node_by_tag("k_loop"), get_node_by_tag("mma")
        ...

    print(two_stages)  # for `longwave compile --transform`

Each function adds ops to the sequence. The compiler, not this module, judges them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeAlias, TypeVar

from ._sequence import MODULE, Nodes, Verbatim, emit, merge, record

Read, Write, MMA, Iterate = "wave.read", "wave.write", "wave.mma", "wave.iterate"
GLOBAL_ADDRESS_SPACE, SHARED_ADDRESS_SPACE = 1, 2

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Subgraph:
    """The prologue, kernel or epilogue of a pipelined loop."""

    loop: Nodes
    stage: str


@dataclass(frozen=True)
class Primitive:
    """A barrier, a wait or a hint, which is made wherever it is put."""

    op: str
    attributes: dict[str, object] = field(default_factory=dict)


_Member: TypeAlias = "Nodes | Primitive | Sequence[_Member]"


def wave_schedule() -> Callable[[Callable[[], None]], str]:
    """Replaces a function by the text of the sequence that it describes."""
    return record


def _select(tag: str | Iterable[str], **filters: object) -> Nodes:
    tags = [tag] if isinstance(tag, str) else sorted(tag)
    return merge([emit("get_by_tag", [MODULE], 1, tag=each, **filters)[0] for each in tags])


def get_node_by_tag(tag: str | Iterable[str]) -> Nodes:
    return _select(tag)


def get_node_by_tag_and_type(tag: str | Iterable[str], node_type: str) -> Nodes:
    return _select(tag, op_type=node_type)


def get_node_by_tag_and_iteration(
    tag: str | Iterable[str], iteration: int, node_type: str | None = None
) -> Nodes:
    """The ops of one copy of an unrolled loop's body."""
    return _select(tag, iteration=iteration, op_type=node_type)


def filter_nodes(
    nodes: Nodes, subgraph: Subgraph | None = None, node_type: str | None = None
) -> Nodes:
    stage = subgraph.stage if subgraph else None
    return emit("filter_by_stage", [nodes], 1, stage=stage, op_type=node_type)[0]


def partition_by_address_space(nodes: Nodes, address_space: int) -> tuple[Nodes, ...]:
    """The accesses to that space, and the other ops."""
    return emit("filter_by_address_space", [nodes], 2, address_space=address_space)


def partition_by_dim(nodes: Nodes, dim: str, num_partitions: int) -> tuple[Nodes, ...]:
    return emit("partition_by_dim", [nodes], num_partitions, dim=dim)


def getitem(items: Sequence[_Item], index: int) -> _Item:
    return items[index]


def unroll(loop: Nodes, factor: int) -> None:
    emit("unroll", [loop], 0, factor=factor)


def stagger(loop: Nodes | Subgraph) -> None:
    emit("stagger", [loop.loop if isinstance(loop, Subgraph) else loop], 0)


class Pipeline:
    def __init__(self, loop: Nodes) -> None:
        self.PROLOGUE = Subgraph(loop, "prologue")
        self.KERNEL = Subgraph(loop, "kernel")
        self.EPILOGUE = Subgraph(loop, "epilogue")
        self.stages: list[Sequence[Sequence[Nodes]]] = []

    def set_stage(self, clusters: Sequence[Sequence[Nodes]]) -> None:
        """Adds the next stage. Each cluster is the ops of one cycle, and may be empty."""
        self.stages.append(clusters)


@contextmanager
def pipeline(loop: Nodes) -> Iterator[Pipeline]:
    """The initiation interval is the longest stage's number of clusters."""
    building = Pipeline(loop)
    yield building
    interval = max(map(len, building.stages), default=1)
    for stage, clusters in enumerate(building.stages):
        for index, members in enumerate(clusters):
            if members:
                when = {"stage": stage, "cluster": index, "initiation_interval": interval}
                emit("set_pipeline_stage", [loop, merge(members)], 0, **when)


def _flatten(member: _Member) -> list[Nodes | Primitive]:
    if isinstance(member, Nodes | Primitive):
        return [member]
    if not isinstance(member, list | tuple):
        raise ValueError(f"{member!r} is neither ops, a barrier nor a list of those")
    return [leaf for each in member for leaf in _flatten(each)]


def _insert(target: Nodes | Subgraph, position: str, op: Nodes | Primitive) -> Nodes:
    anchor, stage = (target.loop, target.stage) if isinstance(target, Subgraph) else (target, None)
    if isinstance(op, Primitive):
        given = {"barrier": op.op, "position": position, "with": op.attributes or None}
        return emit("insert_barrier", [anchor], 1, stage=stage, **given)[0]
    name = f"insert_{position}" if position in ("before", "after") else f"insert_at_{position}"
    emit(name, [anchor, op], 0, stage=stage)
    return op


def _materialize(members: _Member) -> list[Nodes]:
    """Makes each primitive beside its neighbour."""
    leaves = _flatten(members)
    first = next((leaf for leaf in leaves if isinstance(leaf, Nodes)), None)
    if first is None:
        raise ValueError("a cluster needs an op of the kernel, for its barriers to stand by")
    made: list[Nodes] = []
    for leaf in leaves:
        if isinstance(leaf, Nodes):
            made.append(leaf)
        elif first in made:
            made.append(_insert(made[-1], "after", leaf))
        else:
            made.append(_insert(first, "before", leaf))
    return made


def cluster(ops: Sequence[_Member]) -> Nodes:
    return emit("cluster", _materialize(ops), 1)[0]


def reorder_graph(subgraph: Subgraph, clusters: Sequence[_Member]) -> None:
    emit("reorder", [subgraph.loop, *_materialize(clusters)], 0, stage=subgraph.stage)


def interleave_ops(
    base_ops: Nodes,
    interleaved_ops: Sequence[Nodes],
    intervals: Sequence[int],
    start_offsets: Sequence[int] | None = None,
    start_after_groups: Sequence[Sequence[int]] | None = None,
) -> Nodes:
    """The ops in their new order, for `cluster` or `reorder_graph`."""

    def array(numbers: Sequence[int]) -> Verbatim:
        return Verbatim(f"array<i64: {', '.join(map(str, numbers))}>")

    return emit(
        "interleave",
        [base_ops, *interleaved_ops],
        1,
        intervals=array(intervals),
        start_offsets=array(start_offsets) if start_offsets else None,
        start_after_groups=start_after_groups,
    )[0]


def insert_before(target: Nodes, op: Nodes | Primitive) -> Nodes:
    return _insert(target, "before", op)


def insert_after(target: Nodes, op: Nodes | Primitive) -> Nodes:
    return _insert(target, "after", op)


def insert_at_start(subgraph: Nodes | Subgraph, op: Nodes | Primitive) -> Nodes:
    return _insert(subgraph, "start", op)


def insert_at_end(subgraph: Nodes | Subgraph, op: Nodes | Primitive) -> Nodes:
    return _insert(subgraph, "end", op)


class _WaveId:
    """`wave_id >= n` and `wave_id < n` are the conditions of a barrier."""

    def __ge__(self, first: int) -> Primitive:
        return Primitive("shared_memory_barrier", {"from_wave": first})

    def __lt__(self, end: int) -> Primitive:
        return Primitive("shared_memory_barrier", {"below_wave": end})


wave_id = _WaveId()


def insert_cond_barrier_before(condition: Primitive, target: Nodes) -> Nodes:
    return _insert(target, "before", condition)


def insert_cond_barrier_after(condition: Primitive, target: Nodes) -> Nodes:
    return _insert(target, "after", condition)


class SharedMemoryBarrier(Primitive):
    def __init__(self) -> None:
        super().__init__("shared_memory_barrier")


class SharedMemoryBarrierSignal(Primitive):
    """Every target has one workgroup barrier, so `count` changes nothing."""

    def __init__(self, count: int = -1, ds_wait: bool = False) -> None:
        waits: dict[str, object] = {"ds_wait": Verbatim("unit")} if ds_wait else {}
        super().__init__("shared_memory_barrier_signal", waits)


class SharedMemoryBarrierWait(Primitive):
    def __init__(self, count: int = -1) -> None:
        super().__init__("shared_memory_barrier_wait")


class TensorCounterWait(Primitive):
    def __init__(self, count: int) -> None:
        super().__init__("counter_wait", {"count": count})


class SchedulingBarrier(Primitive):
    def __init__(self, mask: int = 0) -> None:
        super().__init__("scheduling_barrier", {"mask": mask})


class SetWavePrio(Primitive):
    def __init__(self, priority: int) -> None:
        super().__init__("set_wave_prio", {"priority": priority})
