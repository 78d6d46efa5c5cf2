// Each op, type and attribute of a kernel survives printing and parsing, in both forms.
// RUN: longwave-opt %s | longwave-opt --mlir-print-op-generic | longwave-opt | FileCheck %s

!global = !wave.tensor<[@M, @K] of f16, <global>>
!shared = !wave.tensor<[@M, @K] of f16, <shared>>
!lhs = !wave.tensor<[@M, @K] of f16, <register>>
!rhs = !wave.tensor<[@N, @K] of f16>
!sum = !wave.tensor<[@M, @N] of f32>
!row = !wave.tensor<[@M] of f32>

// CHECK-LABEL: @attributes
// CHECK-SAME: #wave.hardware_constraint<mma_type = #wave.mma_kind<f32_16x16x16_f16>>
// CHECK-SAME: #wave.workgroup_constraint<dim = @M, tile_size = @BLOCK_M, workgroup_dim = 0>
// CHECK-SAME: #wave.wave_constraint<dim = @M, tile_size = 16>
// CHECK-SAME: #wave.tiling_constraint<dim = @K, tile_size = 32, split = @S>
// CHECK-SAME: #wave.assumption<dim = @K, multiple_of = 8>
// CHECK-SAME: #wave.hyperparameters<@BLOCK_M = 64, @M = 128>
func.func private @attributes() attributes {
  wave.constraints = [#wave.hardware_constraint<mma_type = #wave.mma_kind<f32_16x16x16_f16>>,
                      #wave.workgroup_constraint<dim = @M, tile_size = @BLOCK_M, workgroup_dim = 0>,
                      #wave.wave_constraint<dim = @M, tile_size = 16>,
                      #wave.tiling_constraint<dim = @K, tile_size = 32, split = @S>,
                      #wave.assumption<dim = @K, multiple_of = 8>],
  wave.hyperparameters = #wave.hyperparameters<@M = 128, @BLOCK_M = 64>}

// CHECK-LABEL: @memory
func.func @memory(%a: !global) {
  // CHECK: %[[BUFFER:.*]] = wave.allocate {buffers = 2 : i64} : !wave.tensor<[@M, @K] of f16, <shared>>
  %buffer = wave.allocate {buffers = 2} : !shared
  // CHECK: %[[TILE:.*]] = wave.read %arg0 {slices = [#wave.slice<@K, 1 of 2>], tag = "a"}
  // CHECK-SAME: <global>>) -> !wave.tensor<[@M, @K] of f16, <register>>
  %tile = wave.read %a {tag = "a", slices = [#wave.slice<@K, 1 of 2>]} : (!global) -> !lhs
  // CHECK: wave.write %[[TILE]], %[[BUFFER]] {cooperative}
  wave.write %tile, %buffer {cooperative} : !lhs, !shared
  // CHECK: wave.copy %arg0, %[[BUFFER]]
  wave.copy %a, %buffer : !global, !shared
  return
}

// CHECK-LABEL: @arithmetic
func.func @arithmetic(%a: !lhs, %b: !rhs, %row: !row, %scalar: f32) {
  // CHECK: wave.register %arg3 : !wave.tensor<[@M, @N] of f32>
  %0 = wave.register %scalar : !sum
  // CHECK: wave.mma %arg0, %arg1, %0 {kind = #wave.mma_kind<f32_32x32x8_f16>}
  %1 = wave.mma %a, %b, %0 {kind = #wave.mma_kind<f32_32x32x8_f16>} : (!lhs, !rhs, !sum) -> !sum
  // CHECK: wave.add %0, %1
  %2 = wave.add %0, %1 : (!sum, !sum) -> !sum
  // CHECK: wave.sub %1, %2
  %3 = wave.sub %1, %2 : (!sum, !sum) -> !sum
  // CHECK: wave.mul %2, %3
  %4 = wave.mul %2, %3 : (!sum, !sum) -> !sum
  // CHECK: wave.div %3, %4
  %5 = wave.div %3, %4 : (!sum, !sum) -> !sum
  // CHECK: wave.max %4, %5
  %6 = wave.max %4, %5 : (!sum, !sum) -> !sum
  // CHECK: wave.exp2 %6
  %7 = wave.exp2 %6 : (!sum) -> !sum
  // CHECK: wave.cast %7 : {{.*}} of bf16>
  %8 = wave.cast %7 : (!sum) -> !wave.tensor<[@M, @N] of bf16>
  // CHECK: wave.sum %7 init(%arg2) along @N
  %9 = wave.sum %7 init(%row) along @N : (!sum, !row) -> !row
  // CHECK: wave.max_element %7 init(%9) along @N
  %10 = wave.max_element %7 init(%9) along @N : (!sum, !row) -> !row
  // CHECK: wave.broadcast %10
  %11 = wave.broadcast %10 : (!row) -> !sum
  // CHECK: wave.join %7, %11
  %12 = wave.join %7, %11 : (!sum, !sum) -> !sum
  return
}

// CHECK-LABEL: @loops
func.func @loops(%init: !row, %a: !global) {
  // CHECK: wave.iterate @K iter_args(%arg0) captures(%arg1) attributes {step = 2 : i64}
  %0 = wave.iterate @K iter_args(%init) captures(%a) attributes {step = 2} {
  ^bb0(%carried: !row, %captured: !global):
    // CHECK: wave.yield %arg2 : !wave.tensor<[@M] of f32>
    wave.yield %carried : !row
  } : (!row, !global) -> !row
  // CHECK: wave.pipeline stages 2 prologue
  // CHECK: } kernel {
  // CHECK: } epilogue {
  // CHECK: } otherwise {
  wave.pipeline stages 2 prologue { wave.yield } kernel { wave.yield } epilogue { wave.yield }
  otherwise {
    wave.iterate @K { wave.yield } : () -> ()
    wave.yield
  }
  return
}

// CHECK-LABEL: @barriers
func.func @barriers() {
  // CHECK: wave.shared_memory_barrier {below_wave = 4 : i64, from_wave = 2 : i64}
  wave.shared_memory_barrier {from_wave = 2, below_wave = 4}
  // CHECK: wave.shared_memory_barrier_signal {ds_wait}
  wave.shared_memory_barrier_signal {ds_wait}
  // CHECK: wave.shared_memory_barrier_wait
  wave.shared_memory_barrier_wait
  // CHECK: wave.scheduling_barrier {mask = 8 : i64}
  wave.scheduling_barrier {mask = 8}
  // CHECK: wave.set_wave_prio {priority = 1 : i64}
  wave.set_wave_prio {priority = 1}
  // CHECK: wave.counter_wait {count = 3 : i64}
  wave.counter_wait {count = 3}
  // CHECK: wave.mma_wait {count = 1 : i64}
  wave.mma_wait {count = 1}
  return
}
