// DPP, and the vector instructions that move values between lanes or registers.
#include "emulator/isa/lanewise.hpp"

namespace longwave::emu {
namespace {

using In = const Instruction&;
constexpr int kNoLane = -1;

/// The lane that `lane` reads under a DPP control.
int dpp_source(int control, int lane) {
  const int row = lane & ~15;
  const int column = lane % 16;
  const int step = control % 16;
  if (control < 0x100) return (lane & ~3) | (control >> 2 * (lane % 4) & 3);
  switch (control & ~15) {
    case 0x100:
      return column + step < 16 ? lane + step : kNoLane;  // row_shl
    case 0x110:
      return column >= step ? lane - step : kNoLane;  // row_shr
    case 0x120:
      return row + (column + 16 - step) % 16;  // row_ror
    case 0x150:
      return row + step;  // row_newbcast
    default:
      break;
  }
  switch (control) {
    case 0x130:
      return lane < 63 ? lane + 1 : kNoLane;  // wave_shl
    case 0x134:
      return (lane + 1) % kLanes;  // wave_rol
    case 0x138:
      return lane > 0 ? lane - 1 : kNoLane;  // wave_shr
    case 0x13c:
      return (lane + 63) % kLanes;  // wave_ror
    case 0x140:
      return lane ^ 15;  // row_mirror
    case 0x141:
      return lane ^ 7;  // row_half_mirror
    case 0x142:
      return row > 0 ? row - 1 : kNoLane;  // row_bcast:15
    case 0x143:
      return lane >= 32 ? 31 : kNoLane;  // row_bcast:31
    default:
      throw Violation("this is no DPP control");
  }
}

void read_lane(Wave& wave, In in, int lane) {
  if (wave.device.target.generation != Generation::kCdna2) {
    wave.require_wait_states(in.operands[1].slot(), 1, "a register read by lane");
  }
  wave.s[in.operands[0].index] = wave.v[in.operands[1].index][lane % kLanes];
}

int chosen_lane(const Wave& wave, In in) {
  const Operand& choice = in.operands[2];
  if (choice.is_scalar()) wave.require_wait_states(choice.slot(), 4, "a lane's number");
  return static_cast<int>(wave.scalar32(choice) % kLanes);
}

/// Counts the mask's bits that belong to lower lanes, in the half of the wave from `first_lane`.
void count_lower_lanes(Wave& wave, In in, int first_lane) {
  Lanes spare[2][2];
  const Lanes& mask = *fetch(wave, in.operands[1], Type::kInt32, spare[0]);
  Lanes counts = *fetch(wave, in.operands[2], Type::kInt32, spare[1]);
  for (int lane = 0; lane < kLanes; ++lane) {
    const auto lower = static_cast<U32>(((U64{1} << lane) - 1) >> first_lane);
    counts[lane] += std::popcount(mask[lane] & lower);
  }
  wave.commit(in.operands[0].index, counts, wave.exec());
}

/// Swaps the first register's odd groups of `group` lanes with the second's even ones.
void swap_groups(Wave& wave, In in, int group) {
  if (wave.exec() != Wave::kAllLanes) throw Violation("the emulator needs every lane active here");
  for (int i = 0; i < 2; ++i) wave.require_wait_states(in.operands[i].slot(), 2, "a swap's source");
  for (int lane = 0; lane < kLanes; ++lane) {
    if ((lane & group) != 0) continue;
    std::swap(wave.v[in.operands[0].index][lane + group], wave.v[in.operands[1].index][lane]);
  }
}

void swap_registers(Wave& wave, In in) {
  for_each_lane(wave.exec(), [&](int lane) {
    std::swap(wave.v[in.operands[0].index][lane], wave.v[in.operands[1].index][lane]);
  });
}

/// Each half of the result comes from one source, and op_sel picks which of its registers.
void move_pair(Wave& wave, In in) {
  Lanes halves[2];
  for (int i = 0; i < 2; ++i) {
    Lanes spare[2];
    const bool high = (in.op_sel >> i & 1) != 0;
    halves[i] = fetch(wave, in.operands[1 + i], high ? Type::kUint64 : Type::kInt32, spare)[high];
  }
  for (int i = 0; i < 2; ++i) wave.commit(in.operands[0].index + i, halves[i], wave.exec());
}

struct CrossLaneRow {
  const char* name;
  int outputs;
  void (*run)(Wave&, In);
};

constexpr CrossLaneRow kCrossLaneRows[] = {
    {"v_nop", 0, [](Wave&, In) {}},
    {"v_readlane_b32", 1, [](Wave& wave, In in) { read_lane(wave, in, chosen_lane(wave, in)); }},
    {"v_readfirstlane_b32", 1,
     [](Wave& wave, In in) { read_lane(wave, in, std::countr_zero(wave.exec())); }},
    {"v_writelane_b32", 1,
     [](Wave& wave, In in) {
       wave.v[in.operands[0].index][chosen_lane(wave, in)] = wave.scalar32(in.operands[1]);
     }},
    {"v_mbcnt_lo_u32_b32", 1, [](Wave& wave, In in) { count_lower_lanes(wave, in, 0); }},
    {"v_mbcnt_hi_u32_b32", 1, [](Wave& wave, In in) { count_lower_lanes(wave, in, 32); }},
    {"v_permlane16_swap_b32", 2, [](Wave& wave, In in) { swap_groups(wave, in, 16); }},
    {"v_permlane32_swap_b32", 2, [](Wave& wave, In in) { swap_groups(wave, in, 32); }},
    {"v_swap_b32", 2, swap_registers},
    {"v_pk_mov_b32", 1, move_pair},
};

}  // namespace

U64 move_by_dpp(const Wave& wave, In in, const Lanes& source, Lanes& moved) {
  const U32 word = in.words[1];
  const int control = static_cast<int>(word >> 8 & 0x1ff);
  const bool invalid_reads_zero = (word >> 19 & 1) != 0;
  const U32 banks = word >> 24 & 15;
  const U32 rows = word >> 28;
  const U64 exec = wave.exec();
  U64 written = 0;
  for (int lane = 0; lane < kLanes; ++lane) {
    const int from = dpp_source(control, lane);
    const bool valid = from != kNoLane && (exec >> from & 1) != 0;
    moved[lane] = valid ? source[from] : 0;
    const bool enabled = (rows >> lane / 16 & banks >> lane / 4 % 4 & 1) != 0;
    written |= U64{enabled && (valid || invalid_reads_zero)} << lane;
  }
  return written & exec;
}

void add_cross_lane_opcodes(OpcodeTable& table) {
  for (const CrossLaneRow& row : kCrossLaneRows)
    table[row.name] = {Unit::kVector, row.outputs, row.run};
}

}  // namespace longwave::emu
