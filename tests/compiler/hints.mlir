// What barriers and hints become on CDNA.
// RUN: longwave-compile %s --target=gfx942 -o %t.hsaco
// RUN: llvm-objdump -d %t.hsaco | FileCheck %s

func.func @hints() attributes {wave.constraints = [
    #wave.workgroup_constraint<dim = @M, tile_size = 32, workgroup_dim = 0>,
    #wave.wave_constraint<dim = @M, tile_size = 16>]} {
  // CHECK: s_setprio 2
  wave.set_wave_prio {priority = 2}
  wave.shared_memory_barrier_signal {ds_wait}
  wave.scheduling_barrier
  // CHECK: s_waitcnt lgkmcnt(0)
  // CHECK: s_barrier
  wave.shared_memory_barrier_wait
  // CHECK: s_waitcnt vmcnt(19)
  wave.counter_wait {count = 19}
  return
}
