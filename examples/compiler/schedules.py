"""Manual schedules for gemm.mlir. `python schedules.py NAME` prints one as a transform sequence."""

import sys

from longwave import schedule as ws


def operand_ops():
    """The global reads, shared writes and shared reads of both operands."""
    tags = {"read_a", "read_b"}
    reads = ws.get_node_by_tag_and_type(tags, ws.Read)
    fetch, load = ws.partition_by_address_space(reads, ws.GLOBAL_ADDRESS_SPACE)
    return fetch, ws.get_node_by_tag_and_type(tags, ws.Write), load


@ws.wave_schedule()
def three_stages():
    """Tiles are fetched two iterations before they are multiplied."""
    fetch, store, load = operand_ops()
    with ws.pipeline(ws.get_node_by_tag("k_loop")) as loop:
        loop.set_stage([(fetch,)])
        loop.set_stage([(store,)])
        loop.set_stage([(load, ws.get_node_by_tag("mma"))])


@ws.wave_schedule()
def unrolled():
    """Two tiles an iteration, each fetched while the other is multiplied."""
    k_loop = ws.get_node_by_tag("k_loop")
    ws.unroll(k_loop, 2)
    fetch, mma = [], []
    for copy in range(2):
        reads = ws.get_node_by_tag_and_iteration({"read_a", "read_b"}, copy, ws.Read)
        fetch.append(ws.partition_by_address_space(reads, ws.GLOBAL_ADDRESS_SPACE)[0])
        mma.append(ws.get_node_by_tag_and_iteration("mma", copy))
    with ws.pipeline(k_loop) as loop:
        loop.set_stage([(fetch[0],), (fetch[1],)])
        loop.set_stage([(mma[0],), (mma[1],)])


@ws.wave_schedule()
def ping_pong():
    """Half of the waves multiply, at a high priority, while the others move tiles."""
    k_loop = ws.get_node_by_tag("k_loop")
    fetch, store, load = operand_ops()
    loads = ws.partition_by_dim(load, "K", 2)
    mmas = ws.partition_by_dim(ws.get_node_by_tag("mma"), "K", 2)
    with ws.pipeline(k_loop) as loop:
        loop.set_stage([(fetch,), (store,)])
        loop.set_stage([loads, mmas])

    def steady(ops):
        return ws.filter_nodes(ops, loop.KERNEL)

    def alone(ops):
        meet = [ws.SharedMemoryBarrier(), ws.SchedulingBarrier(0)]
        return ws.cluster([meet, ws.SetWavePrio(1), steady(ops), ws.SetWavePrio(0), meet])

    first_half = [steady(loads[0]), steady(fetch), steady(loads[1]), alone(mmas[0])]
    second_half = [steady(store), alone(mmas[1])]
    ws.reorder_graph(loop.KERNEL, [first_half, second_half])
    ws.stagger(k_loop)


SCHEDULES = {"three_stages": three_stages, "unrolled": unrolled, "ping_pong": ping_pong}

if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1] not in SCHEDULES:
        sys.exit(f"usage: schedules.py {'|'.join(SCHEDULES)}")
    print(SCHEDULES[sys.argv[1]])
