// Branches, waits, barriers, hardware registers and cache control.
#include <utility>

#include "emulator/isa/numbers.hpp"
#include "emulator/isa/opcodes.hpp"
#include "emulator/wave.hpp"

namespace longwave::emu {
namespace {

using In = const Instruction&;

void wait_for_counters(Wave& wave, In in) {
  const U32 bits = in.immediate();
  wave.retire(Queue::kVectorMemory, (bits & 15) | (bits >> 14) << 4);
  constexpr U32 kNoWait = 15;
  const U32 lgkm = bits >> 8 & 15;
  if (lgkm != kNoWait) wave.retire(Queue::kLds, lgkm);
  // Scalar loads return in any order, so only a count of zero says that one has.
  if (lgkm == 0) wave.retire(Queue::kScalarMemory, 0);
}

void barrier(Wave& wave, In /*in*/) {
  // A release on CDNA 2 is only a wait, which the compiler drops if the wave has no stores of its
  // own. So the barrier is the last place where the workgroup's can be seen to.
  if (!wave.device.options.strict_releases && wave.device.target.generation == Generation::kCdna2) {
    wave.settle();
  }
  wave.stop(Wave::State::kAtBarrier);
}

constexpr U32 kModeRegister = 1;

void set_register(Wave& wave, In in) {
  const U32 bits = in.immediate();
  const U32 first = bits >> 6 & 31;
  const U32 mask = (~0U >> (31 - (bits >> 11))) << first;
  const U32 value = wave.scalar32(in.operands[0]) << first & mask;
  if (bits % 64 != kModeRegister || (value & ~Mode::kKnown) != 0) {
    throw Violation("the emulator can set only the mode register's fields for floats");
  }
  wave.mode.bits = (wave.mode.bits & ~mask) | value;
}

void get_register(Wave& wave, In in) {
  constexpr U32 kHardwareId = 4;
  constexpr U32 kDieId = 20;
  const U32 bits = in.immediate();
  const auto unit = static_cast<U32>(wave.unit.index);
  U32 value = 0;
  if (bits % 64 == kDieId && wave.device.target.generation != Generation::kCdna2) {
    value = wave.unit.die;
  } else if (bits % 64 == kModeRegister) {
    value = wave.mode.bits;
  } else if (bits % 64 == kHardwareId) {
    value = wave.index / 4 | (wave.index % 4) << 4 | (unit % 16) << 8 | (unit / 16) << 13;
  } else {
    throw Violation("the emulator lacks this hardware register on this target");
  }
  wave.s[in.operands[0].index] = bit_field(value, bits >> 6 & 31, (bits >> 11) + 1);
}

void read_clock(Wave& wave, In in) {
  wave.set_pair(in.operands[0].index, wave.device.clock_ticks);
  wave.issue(Queue::kScalarMemory, filling(in.operands[0]));
}

void call(Wave& wave, In in) {
  const U64 target = wave.scalar64(in.operands[1]);
  wave.set_pair(in.operands[0].index, wave.program.base() + wave.next_pc);
  wave.next_pc = target - wave.program.base();
}

void end_program(Wave& wave, In /*in*/) {
  wave.retire(Queue::kVectorMemory, 0);
  wave.stop(Wave::State::kEnded);
}

void invalidate(Wave& wave, bool l1, bool l2, bool system = true) {
  ++wave.device.counters.invalidations;
  if (l1) wave.unit.port.invalidate_l1();
  if (l2) wave.unit.port.l2().invalidate(system);
  wave.issue(Queue::kVectorMemory, {});
}

void write_back(Wave& wave, In in) {
  ++wave.device.counters.l2_write_backs;
  if (!wave.device.options.strict_releases) wave.unit.port.land_all();
  const bool cdna2 = wave.device.target.generation == Generation::kCdna2;
  wave.issue(Queue::kVectorMemory, {.writes_back = in.sc1 || cdna2, .to_system = in.sc0 || cdna2});
}

/// A taken branch takes about 20 cycles, by CLRX's timings of GCN. LLVM's code leans on that: where
/// paths meet, it may pad for one that is not the shortest.
constexpr int kRefetchWaitStates = 4;

constexpr std::pair<const char*, bool (*)(const Wave&)> kBranches[] = {
    {"s_branch", [](const Wave&) { return true; }},
    {"s_cbranch_scc0", [](const Wave& wave) { return !wave.scc; }},
    {"s_cbranch_scc1", [](const Wave& wave) { return wave.scc; }},
    {"s_cbranch_vccz", [](const Wave& wave) { return wave.pair(kVcc) == 0; }},
    {"s_cbranch_vccnz", [](const Wave& wave) { return wave.pair(kVcc) != 0; }},
    {"s_cbranch_execz", [](const Wave& wave) { return wave.exec() == 0; }},
    {"s_cbranch_execnz", [](const Wave& wave) { return wave.exec() != 0; }},
};

struct ControlRow {
  const char* name;
  Unit unit;
  void (*run)(Wave&, In);
};

using enum Unit;
constexpr ControlRow kControlRows[] = {
    {"s_nop", kScalar, [](Wave& wave, In in) { wave.cycle += in.immediate() % 16; }},
    {"s_setprio", kScalar, [](Wave&, In) {}},
    {"s_sleep", kScalar, [](Wave& wave, In) { wave.turn_over = true; }},
    {"s_waitcnt", kScalar, wait_for_counters},
    {"s_barrier", kScalar, barrier},
    {"s_endpgm", kScalar, end_program},
    {"s_trap", kScalar, [](Wave&, In) { throw Violation("the kernel trapped"); }},
    {"s_getpc_b64", kScalar,
     [](Wave& wave, In in) {
       wave.set_pair(in.operands[0].index, wave.program.base() + wave.next_pc);
     }},
    {"s_setpc_b64", kScalar,
     [](Wave& wave, In in) { wave.next_pc = wave.scalar64(in.operands[0]) - wave.program.base(); }},
    {"s_swappc_b64", kScalar, call},
    {"s_getreg_b32", kScalar, get_register},
    {"s_setreg_b32", kScalar, set_register},
    {"s_setreg_imm32_b32", kScalar, set_register},
    {"s_memrealtime", kScalarMemory, read_clock},
    {"s_memtime", kScalarMemory, read_clock},
    {"s_dcache_inv", kScalarMemory,
     [](Wave& wave, In) { wave.unit.port.invalidate_scalar_cache(); }},
    {"buffer_wbl2", kVectorMemory, write_back},
    {"buffer_inv", kVectorMemory,
     [](Wave& wave, In in) { invalidate(wave, in.sc1, in.sc1, in.sc0); }},
    {"buffer_invl2", kVectorMemory, [](Wave& wave, In) { invalidate(wave, false, true); }},
    {"buffer_wbinvl1", kVectorMemory, [](Wave& wave, In) { invalidate(wave, true, false); }},
    {"buffer_wbinvl1_vol", kVectorMemory, [](Wave& wave, In) { invalidate(wave, true, false); }},
};

}  // namespace

void add_control_opcodes(OpcodeTable& table) {
  for (const ControlRow& row : kControlRows) table[row.name] = {row.unit, 0, row.run};
  for (const auto& [name, condition] : kBranches) {
    table[name] = {kScalar, 0, [taken = condition](Wave& wave, In in) {
                     if (!taken(wave)) return;
                     wave.next_pc += 4 * I64{static_cast<I16>(in.immediate())};
                     wave.cycle += kRefetchWaitStates;
                   }};
  }
}

}  // namespace longwave::emu
