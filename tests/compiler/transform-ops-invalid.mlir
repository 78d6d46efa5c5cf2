// RUN: longwave-opt %s --split-input-file --verify-diagnostics

!op = !transform.any_op
func.func @f(%x: !op) {
  // expected-error @below {{attribute 'address_space' failed}}
  %a, %b = wave.transform.filter_by_address_space %x {address_space = 4} : (!op) -> (!op, !op)
  return
}

// -----

!op = !transform.any_op
func.func @f(%x: !op) {
  // expected-error @below {{needs one result for each partition}}
  %a = wave.transform.partition_by_dim %x {dim = @K, num_partitions = 2} : (!op) -> !op
  return
}

// -----

!op = !transform.any_op
func.func @f(%x: !op) {
  // expected-error @below {{has no cluster 2 in an interval of 2}}
  wave.transform.set_pipeline_stage %x, %x {stage = 0, cluster = 2, initiation_interval = 2} : (!op, !op) -> ()
  return
}

// -----

!op = !transform.any_op
func.func @f(%x: !op) {
  // expected-error @below {{needs one entry for each group}}
  %a = wave.transform.interleave %x, %x {intervals = array<i64: 1, 1>} : (!op, !op) -> !op
  return
}

// -----

!op = !transform.any_op
func.func @f(%x: !op) {
  // expected-error @below {{one of prologue, kernel, epilogue}}
  %a = wave.transform.filter_by_stage %x {stage = "body"} : (!op) -> !op
  return
}
