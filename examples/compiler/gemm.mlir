// c = a b^T, with its reads already promoted: each tag covers a global read, a shared write and a
// shared read. M, N and K are arguments unless they are set, and the tile model fills in the tiles.
!a = !wave.tensor<[@M, @K] of bf16, <global>>
!b = !wave.tensor<[@N, @K] of bf16, <global>>
!c = !wave.tensor<[@M, @N] of f32, <global>>
!a_shared = !wave.tensor<[@M, @K] of bf16, <shared>>
!b_shared = !wave.tensor<[@N, @K] of bf16, <shared>>
!a_tile = !wave.tensor<[@M, @K] of bf16, <register>>
!b_tile = !wave.tensor<[@N, @K] of bf16, <register>>
!sum = !wave.tensor<[@M, @N] of f32, <register>>

func.func @gemm(%a: !a, %b: !b, %c: !c) attributes {wave.constraints = [
    #wave.workgroup_constraint<dim = @M, tile_size = @BLOCK_M, workgroup_dim = 0>,
    #wave.workgroup_constraint<dim = @N, tile_size = @BLOCK_N, workgroup_dim = 1>,
    #wave.tiling_constraint<dim = @K, tile_size = @BLOCK_K>,
    #wave.wave_constraint<dim = @M, tile_size = @WAVE_M>,
    #wave.wave_constraint<dim = @N, tile_size = @WAVE_N>,
    #wave.assumption<dim = @N, multiple_of = 4>,
    #wave.assumption<dim = @K, multiple_of = 8>]} {
  %a_shared = wave.allocate : !a_shared
  %b_shared = wave.allocate : !b_shared
  %zero = arith.constant 0.0 : f32
  %zeros = wave.register %zero : !sum

  %total = wave.iterate @K iter_args(%zeros) attributes {tag = "k_loop"} {
  ^bb0(%sum: !sum):
    %a_fetched = wave.read %a {tag = "read_a"} : (!a) -> !a_tile
    wave.write %a_fetched, %a_shared {tag = "read_a"} : !a_tile, !a_shared
    %b_fetched = wave.read %b {tag = "read_b"} : (!b) -> !b_tile
    wave.write %b_fetched, %b_shared {tag = "read_b"} : !b_tile, !b_shared
    %lhs = wave.read %a_shared {tag = "read_a"} : (!a_shared) -> !a_tile
    %rhs = wave.read %b_shared {tag = "read_b"} : (!b_shared) -> !b_tile
    %next = wave.mma %lhs, %rhs, %sum {tag = "mma"} : (!a_tile, !b_tile, !sum) -> !sum
    wave.yield %next : !sum
  } : (!sum) -> !sum

  wave.write %total, %c : !sum, !c
  return
}
