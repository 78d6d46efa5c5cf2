// RUN: longwave-opt %s --split-input-file --verify-diagnostics --wave-lower

!global = !wave.tensor<[@M, @K] of f16, <global>>
// expected-error @below {{@BLOCK_M has no value}}
func.func @f(%a: !global) attributes {wave.target = "mi300x", wave.constraints = [
    #wave.workgroup_constraint<dim = @M, tile_size = @BLOCK_M, workgroup_dim = 0>,
    #wave.tiling_constraint<dim = @K, tile_size = 32>]} {
  return
}

// -----

!global = !wave.tensor<[@M, @K] of f16, <global>>
// expected-error @below {{@K needs a tile, or a size}}
func.func @f(%a: !global) attributes {wave.target = "mi300x", wave.constraints = [
    #wave.workgroup_constraint<dim = @M, tile_size = 64, workgroup_dim = 0>]} {
  return
}

// -----

!global = !wave.tensor<[@M, @K] of f16, <global>>
// expected-error @below {{a wave's 48 of @M does not divide the workgroup's 64}}
func.func @f(%a: !global) attributes {wave.target = "mi300x", wave.constraints = [
    #wave.workgroup_constraint<dim = @M, tile_size = 64, workgroup_dim = 0>,
    #wave.tiling_constraint<dim = @K, tile_size = 32>,
    #wave.wave_constraint<dim = @M, tile_size = 48>]} {
  return
}

// -----

!global = !wave.tensor<[@M, @K] of f16, <global>>
func.func @f(%a: !global) attributes {wave.target = "mi300x", wave.constraints = [
    #wave.workgroup_constraint<dim = @M, tile_size = 64, workgroup_dim = 0>,
    #wave.tiling_constraint<dim = @K, tile_size = 32>]} {
  // expected-error @below {{needs a tiling constraint on @M}}
  wave.iterate @M { wave.yield } : () -> ()
  return
}

// -----

!global = !wave.tensor<[@M, @K] of f16, <global>>
// expected-error @below {{is RDNA}}
func.func @f(%a: !global) attributes {wave.target = "gfx1201", wave.constraints = [
    #wave.workgroup_constraint<dim = @M, tile_size = 64, workgroup_dim = 0>,
    #wave.tiling_constraint<dim = @K, tile_size = 32>]} {
  return
}

// -----

!global = !wave.tensor<[@M, @K] of f16, <global>>
!lhs = !wave.tensor<[@M, @K] of f16>
func.func @f(%a: !global) attributes {wave.target = "mi300x", wave.constraints = [
    #wave.workgroup_constraint<dim = @M, tile_size = 24, workgroup_dim = 0>,
    #wave.tiling_constraint<dim = @K, tile_size = 32>]} {
  // expected-error @below {{gives a wave 24 of @M, which must be a multiple of 16}}
  %0 = wave.read %a : (!global) -> !lhs
  return
}

// -----

!global = !wave.tensor<[@M, @K] of f16, <global>>
!shared = !wave.tensor<[@M, @K] of f16, <shared>>
// expected-error @below {{needs 131072 bytes of shared memory, and mi300x has 65536}}
func.func @f(%a: !global) attributes {wave.target = "mi300x", wave.constraints = [
    #wave.workgroup_constraint<dim = @M, tile_size = 256, workgroup_dim = 0>,
    #wave.tiling_constraint<dim = @K, tile_size = 256>,
    #wave.assumption<dim = @K, multiple_of = 8>]} {
  %0 = wave.allocate : !shared
  wave.copy %a, %0 : !global, !shared
  return
}

// -----

!global = !wave.tensor<[@M, @K] of f16, <global>>
!shared = !wave.tensor<[@M, @K] of f16, <shared>>
func.func @f(%a: !global) attributes {wave.target = "mi300x", wave.constraints = [
    #wave.workgroup_constraint<dim = @M, tile_size = 64, workgroup_dim = 0>,
    #wave.tiling_constraint<dim = @K, tile_size = 32>]} {
  %0 = wave.allocate : !shared
  // expected-error @below {{needs rows of whole 16-byte chunks}}
  wave.copy %a, %0 : !global, !shared
  return
}

// -----

!global = !wave.tensor<[@M, @K] of f16, <global>>
// expected-error @below {{conditional barriers must come in pairs}}
func.func @f(%a: !global) attributes {wave.target = "mi300x", wave.constraints = [
    #wave.workgroup_constraint<dim = @M, tile_size = 64, workgroup_dim = 0>,
    #wave.tiling_constraint<dim = @K, tile_size = 32>,
    #wave.wave_constraint<dim = @M, tile_size = 32>]} {
  wave.shared_memory_barrier {from_wave = 1}
  return
}

// -----

!global = !wave.tensor<[@M, @K] of f16, <global>>
func.func @f(%a: !global) attributes {wave.target = "mi300x", wave.constraints = [
    #wave.workgroup_constraint<dim = @M, tile_size = 64, workgroup_dim = 0>,
    #wave.tiling_constraint<dim = @K, tile_size = 32>]} {
  // expected-error @below {{can run with no signal before it}}
  wave.shared_memory_barrier_wait
  return
}

// -----

!global = !wave.tensor<[@M, @K] of f16, <global>>
!lhs = !wave.tensor<[@M, @K] of f16>
!rhs = !wave.tensor<[@N, @K] of f16>
!sum = !wave.tensor<[@M, @N] of f32>
func.func @f(%a: !global, %b: !wave.tensor<[@N, @K] of f16, <global>>, %x: f32) attributes {wave.target = "mi300x", wave.constraints = [
    #wave.workgroup_constraint<dim = @M, tile_size = 64, workgroup_dim = 0>,
    #wave.workgroup_constraint<dim = @N, tile_size = 64, workgroup_dim = 1>,
    #wave.tiling_constraint<dim = @K, tile_size = 32>]} {
  %0 = wave.read %a : (!global) -> !lhs
  %1 = wave.read %b : (!wave.tensor<[@N, @K] of f16, <global>>) -> !rhs
  %2 = wave.register %x : !sum
  // expected-error @below {{fits no instruction named f32_16x16x32_f16}}
  %3 = wave.mma %0, %1, %2 {kind = #wave.mma_kind<f32_16x16x32_f16>} : (!lhs, !rhs, !sum) -> !sum
  return
}

// -----

!global = !wave.tensor<[@M, @K] of f16, <global>>
!lhs = !wave.tensor<[@M, @K] of f16>
!rhs = !wave.tensor<[@N, @K] of f16>
!sum = !wave.tensor<[@M, @N] of f32>
func.func @f(%a: !global, %b: !wave.tensor<[@N, @K] of f16, <global>>, %x: f32) attributes {wave.target = "mi300x", wave.constraints = [
    #wave.workgroup_constraint<dim = @M, tile_size = 64, workgroup_dim = 0>,
    #wave.workgroup_constraint<dim = @N, tile_size = 64, workgroup_dim = 1>,
    #wave.tiling_constraint<dim = @K, tile_size = 32>,
    #wave.wave_constraint<dim = @K, tile_size = 16>]} {
  %0 = wave.read %a : (!global) -> !lhs
  %1 = wave.read %b : (!wave.tensor<[@N, @K] of f16, <global>>) -> !rhs
  %2 = wave.register %x : !sum
  // expected-error @below {{cannot sum along @K, which waves divide}}
  %3 = wave.mma %0, %1, %2 : (!lhs, !rhs, !sum) -> !sum
  return
}

// -----

!global = !wave.tensor<[@M, @K] of f16, <global>>
!lhs = !wave.tensor<[@M, @K] of f16>
!rhs = !wave.tensor<[@N, @K] of f16>
!sum = !wave.tensor<[@M, @N] of f32>
func.func @f(%a: !global, %b: !wave.tensor<[@N, @K] of f16, <global>>, %x: f32) attributes {wave.target = "h100", wave.constraints = [
    #wave.workgroup_constraint<dim = @M, tile_size = 64, workgroup_dim = 0>,
    #wave.workgroup_constraint<dim = @N, tile_size = 64, workgroup_dim = 1>,
    #wave.tiling_constraint<dim = @K, tile_size = 32>]} {
  %0 = wave.read %a : (!global) -> !lhs
  %1 = wave.read %b : (!wave.tensor<[@N, @K] of f16, <global>>) -> !rhs
  %2 = wave.register %x : !sum
  // expected-error @below {{needs a second operand that is still in shared memory}}
  %3 = wave.mma %0, %1, %2 : (!lhs, !rhs, !sum) -> !sum
  return
}
