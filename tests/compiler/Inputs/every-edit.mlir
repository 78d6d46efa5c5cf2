// Each op of a schedule, on gemm.mlir. ../transform-ops.mlir says what comes of it.
!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @wave_schedule(%root: !op) {
    %loop = wave.transform.get_by_tag %root {tag = "k_loop"} : (!op) -> !op
    wave.transform.unroll %loop {factor = 2} : (!op) -> ()
    %a = wave.transform.get_by_tag %root {tag = "read_a", op_type = "wave.read", iteration = 0} : (!op) -> !op
    %b = wave.transform.get_by_tag %root {tag = "read_b", op_type = "wave.read", iteration = 0} : (!op) -> !op
    %mma = wave.transform.get_by_tag %root {tag = "mma", iteration = 0} : (!op) -> !op
    %fetch_a, %load_a = wave.transform.filter_by_address_space %a {address_space = 1} : (!op) -> (!op, !op)
    %fetch_b, %load_b = wave.transform.filter_by_address_space %b {address_space = 1} : (!op) -> (!op, !op)
    %first, %second = wave.transform.partition_by_dim %mma {dim = @K} : (!op) -> (!op, !op)
    wave.transform.set_pipeline_stage %loop, %mma {stage = 1, initiation_interval = 1} : (!op, !op) -> ()

    %k_a = wave.transform.filter_by_stage %fetch_a {stage = "kernel"} : (!op) -> !op
    %k_b = wave.transform.filter_by_stage %fetch_b {stage = "kernel"} : (!op) -> !op
    %k_first = wave.transform.filter_by_stage %first {stage = "kernel"} : (!op) -> !op
    %k_second = wave.transform.filter_by_stage %second {stage = "kernel"} : (!op) -> !op
    %halves = wave.transform.cluster %k_first, %k_second : (!op, !op) -> !op
    %mixed = wave.transform.interleave %halves, %k_a {intervals = array<i64: 1>, start_offsets = array<i64: 1>} : (!op, !op) -> !op
    wave.transform.reorder %loop, %mixed {stage = "kernel"} : (!op, !op) -> ()
    wave.transform.insert_at_start %loop, %k_b {stage = "kernel"} : (!op, !op) -> ()

    %raise = wave.transform.insert_barrier %k_b {barrier = "set_wave_prio", with = {priority = 1}} : (!op) -> !op
    %fence = wave.transform.insert_barrier %k_b {barrier = "scheduling_barrier"} : (!op) -> !op
    %wait = wave.transform.insert_barrier %k_b {barrier = "counter_wait", position = "after", with = {count = 0}} : (!op) -> !op
    wave.transform.insert_before %k_first, %raise : (!op, !op) -> ()
    wave.transform.insert_after %k_second, %fence : (!op, !op) -> ()
    wave.transform.insert_at_end %loop, %wait {stage = "kernel"} : (!op, !op) -> ()
    wave.transform.stagger %loop : (!op) -> ()
    transform.yield
  }
}
