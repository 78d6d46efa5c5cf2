// Sequences that gemm.mlir must refuse.
// DEFINE: %{run} = not longwave-opt %examples/gemm.mlir --wave-select-tiles \
// DEFINE:   --transform-preload-library=transform-library-paths=%s --transform-interpreter=entry-point
!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  // RUN: %{run}=tag 2>&1 | FileCheck %s --check-prefix=TAG
  // TAG: error: no op has the tag 'read_c'
  transform.named_sequence @tag(%root: !op) {
    %c = wave.transform.get_by_tag %root {tag = "read_c"} : (!op) -> !op
    transform.yield
  }

  // RUN: %{run}=memory 2>&1 | FileCheck %s --check-prefix=MEMORY
  // MEMORY: error: the schedule runs 'read_a: shared read' before 'read_a: shared write', on which it depends
  transform.named_sequence @memory(%root: !op) {
    %loop = wave.transform.get_by_tag %root {tag = "k_loop"} : (!op) -> !op
    %store = wave.transform.get_by_tag %root {tag = "read_a", op_type = "wave.write"} : (!op) -> !op
    %reads = wave.transform.get_by_tag %root {tag = "read_a", op_type = "wave.read"} : (!op) -> !op
    %fetch, %load = wave.transform.filter_by_address_space %reads {address_space = 1} : (!op) -> (!op, !op)
    wave.transform.set_pipeline_stage %loop, %store {stage = 1, initiation_interval = 1} : (!op, !op) -> ()
    wave.transform.set_pipeline_stage %loop, %load {stage = 0, initiation_interval = 1} : (!op, !op) -> ()
    transform.yield
  }

  // RUN: %{run}=interval 2>&1 | FileCheck %s --check-prefix=INTERVAL
  // INTERVAL: error: the loop's initiation interval is 1, and cannot also be 2
  transform.named_sequence @interval(%root: !op) {
    %loop = wave.transform.get_by_tag %root {tag = "k_loop"} : (!op) -> !op
    %mma = wave.transform.get_by_tag %root {tag = "mma"} : (!op) -> !op
    wave.transform.set_pipeline_stage %loop, %mma {stage = 1, initiation_interval = 1} : (!op, !op) -> ()
    wave.transform.set_pipeline_stage %loop, %mma {stage = 1, initiation_interval = 2} : (!op, !op) -> ()
    transform.yield
  }

  // RUN: %{run}=partition 2>&1 | FileCheck %s --check-prefix=PARTITION
  // PARTITION: error: 'read_a: shared write' cannot be partitioned along @K
  transform.named_sequence @partition(%root: !op) {
    %store = wave.transform.get_by_tag %root {tag = "read_a", op_type = "wave.write"} : (!op) -> !op
    %parts:2 = wave.transform.partition_by_dim %store {dim = "K"} : (!op) -> (!op, !op)
    transform.yield
  }

  // RUN: %{run}=cluster 2>&1 | FileCheck %s --check-prefix=CLUSTER
  // CLUSTER: error: the schedule runs 'mma' before 'read_a: shared read'
  transform.named_sequence @cluster(%root: !op) {
    %reads = wave.transform.get_by_tag %root {tag = "read_a", op_type = "wave.read"} : (!op) -> !op
    %fetch, %load = wave.transform.filter_by_address_space %reads {address_space = 1} : (!op) -> (!op, !op)
    %mma = wave.transform.get_by_tag %root {tag = "mma"} : (!op) -> !op
    %both = wave.transform.cluster %mma, %load : (!op, !op) -> !op
    transform.yield
  }

  // RUN: %{run}=stage 2>&1 | FileCheck %s --check-prefix=STAGE
  // STAGE: error: the loop has no prologue, kernel or epilogue until it is scheduled
  transform.named_sequence @stage(%root: !op) {
    %mma = wave.transform.get_by_tag %root {tag = "mma"} : (!op) -> !op
    %copy = wave.transform.filter_by_stage %mma {stage = "kernel"} : (!op) -> !op
    transform.yield
  }

  // RUN: %{run}=reorder 2>&1 | FileCheck %s --check-prefix=REORDER
  // REORDER: error: 'mma' is not in the kernel; filter by stage first
  transform.named_sequence @reorder(%root: !op) {
    %loop = wave.transform.get_by_tag %root {tag = "k_loop"} : (!op) -> !op
    %mma = wave.transform.get_by_tag %root {tag = "mma"} : (!op) -> !op
    wave.transform.set_pipeline_stage %loop, %mma {stage = 1, initiation_interval = 1} : (!op, !op) -> ()
    wave.transform.reorder %loop, %mma {stage = "kernel"} : (!op, !op) -> ()
    transform.yield
  }

  // RUN: %{run}=unroll 2>&1 | FileCheck %s --check-prefix=UNROLL
  // UNROLL: error: a loop is unrolled once, and before it is scheduled
  transform.named_sequence @unroll(%root: !op) {
    %loop = wave.transform.get_by_tag %root {tag = "k_loop"} : (!op) -> !op
    wave.transform.unroll %loop {factor = 2} : (!op) -> ()
    wave.transform.unroll %loop {factor = 2} : (!op) -> ()
    transform.yield
  }

  // RUN: %{run}=stagger 2>&1 | FileCheck %s --check-prefix=STAGGER
  // STAGGER: error: {{.*}}needs a handle to one wave.iterate
  transform.named_sequence @stagger(%root: !op) {
    %mma = wave.transform.get_by_tag %root {tag = "mma"} : (!op) -> !op
    wave.transform.stagger %mma : (!op) -> ()
    transform.yield
  }

  // RUN: %{run}=before 2>&1 | FileCheck %s --check-prefix=BEFORE
  // BEFORE: error: the schedule runs 'read_a: shared read' before 'read_a: shared write'
  transform.named_sequence @before(%root: !op) {
    %store = wave.transform.get_by_tag %root {tag = "read_a", op_type = "wave.write"} : (!op) -> !op
    %reads = wave.transform.get_by_tag %root {tag = "read_a", op_type = "wave.read"} : (!op) -> !op
    %fetch, %load = wave.transform.filter_by_address_space %reads {address_space = 1} : (!op) -> (!op, !op)
    wave.transform.insert_before %store, %load : (!op, !op) -> ()
    transform.yield
  }

  // RUN: %{run}=after 2>&1 | FileCheck %s --check-prefix=AFTER
  // AFTER: error: {{.*}}an op moves only within its own block
  transform.named_sequence @after(%root: !op) {
    %loop = wave.transform.get_by_tag %root {tag = "k_loop"} : (!op) -> !op
    %mma = wave.transform.get_by_tag %root {tag = "mma"} : (!op) -> !op
    wave.transform.insert_after %loop, %mma : (!op, !op) -> ()
    transform.yield
  }

  // RUN: %{run}=start 2>&1 | FileCheck %s --check-prefix=START
  // START: error: the schedule runs 'read_a: shared write' before 'read_a: global read'
  transform.named_sequence @start(%root: !op) {
    %loop = wave.transform.get_by_tag %root {tag = "k_loop"} : (!op) -> !op
    %store = wave.transform.get_by_tag %root {tag = "read_a", op_type = "wave.write"} : (!op) -> !op
    wave.transform.insert_at_start %loop, %store : (!op, !op) -> ()
    transform.yield
  }

  // RUN: %{run}=end 2>&1 | FileCheck %s --check-prefix=END
  // END: error: the schedule runs 'mma' before 'read_a: shared read'
  transform.named_sequence @end(%root: !op) {
    %loop = wave.transform.get_by_tag %root {tag = "k_loop"} : (!op) -> !op
    %reads = wave.transform.get_by_tag %root {tag = "read_a", op_type = "wave.read"} : (!op) -> !op
    %fetch, %load = wave.transform.filter_by_address_space %reads {address_space = 1} : (!op) -> (!op, !op)
    wave.transform.insert_at_end %loop, %load : (!op, !op) -> ()
    transform.yield
  }

  // RUN: %{run}=barrier 2>&1 | FileCheck %s --check-prefix=BARRIER
  // BARRIER: error: scheduling_barrier takes no "priority"
  transform.named_sequence @barrier(%root: !op) {
    %mma = wave.transform.get_by_tag %root {tag = "mma"} : (!op) -> !op
    wave.transform.insert_barrier %mma {barrier = "scheduling_barrier", with = {priority = 1}} : (!op) -> ()
    transform.yield
  }
}
