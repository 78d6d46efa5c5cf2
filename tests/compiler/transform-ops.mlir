// RUN: longwave-opt %S/Inputs/every-edit.mlir | longwave-opt --mlir-print-op-generic | longwave-opt \
// RUN:   | FileCheck %s --check-prefix=TEXT
// TEXT: wave.transform.get_by_tag %arg0 {tag = "k_loop"}
// TEXT: wave.transform.unroll %0 {factor = 2 : i64}
// TEXT: wave.transform.filter_by_address_space %1 {address_space = 1 : i64}
// TEXT: wave.transform.partition_by_dim %3 {dim = @K}
// TEXT: wave.transform.set_pipeline_stage %0, %3 {initiation_interval = 1 : i64, stage = 1 : i64}
// TEXT: wave.transform.filter_by_stage {{.*}} {stage = "kernel"}
// TEXT: wave.transform.cluster %7, %8
// TEXT: wave.transform.interleave %9, %5 {intervals = array<i64: 1>, start_offsets = array<i64: 1>}
// TEXT: wave.transform.reorder %0, %10 {stage = "kernel"}
// TEXT: wave.transform.insert_at_start %0, %6 {stage = "kernel"}
// TEXT: wave.transform.insert_barrier %6 {barrier = "set_wave_prio", with = {priority = 1 : i64}}
// TEXT: wave.transform.insert_before %7, %11
// TEXT: wave.transform.insert_after %8, %12
// TEXT: wave.transform.insert_at_end %0, %13 {stage = "kernel"}
// TEXT: wave.transform.stagger %0

// RUN: longwave-opt %examples/gemm.mlir --wave-select-tiles=target=mi300x \
// RUN:   --transform-preload-library=transform-library-paths=%S/Inputs/every-edit.mlir %interpret \
// RUN:   | longwave-opt | FileCheck %s
// CHECK:      wave.shared_memory_barrier {from_wave = [[HALF:[0-9]+]] : i64}
// CHECK-NEXT: wave.pipeline stages 2
// CHECK:      } kernel {
// CHECK-NEXT: ^bb0
// CHECK-NEXT: wave.read %arg1
// CHECK-NEXT: wave.set_wave_prio
// CHECK-NEXT: wave.mma {{.*}}#wave.slice<@K, 0 of 2>
// CHECK-NEXT: wave.read %arg0
// CHECK-NEXT: wave.mma {{.*}}#wave.slice<@K, 1 of 2>
// CHECK-NEXT: wave.scheduling_barrier
// CHECK:      wave.mma {{.*}}unrolled = 1
// CHECK:      wave.counter_wait
// CHECK-NEXT: wave.yield
// CHECK:      wave.shared_memory_barrier {below_wave = [[HALF]] : i64}
// CHECK-NEXT: wave.iterate {{.*}}remainder
