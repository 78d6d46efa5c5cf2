#include "emulator/hazards.hpp"

#include <algorithm>
#include <ranges>
#include <string>

namespace longwave::emu {
namespace {

using In = const Instruction&;
using enum Generation;

constexpr int kAddend = 3;

bool overlap(const Operand& a, const Operand& b) {
  return a.count > 0 && b.count > 0 && a.slot() < b.slot() + b.count &&
         b.slot() < a.slot() + a.count;
}

bool any_overlap(const Operand& registers, In in, int first, int end) {
  return std::any_of(&in.operands[first], &in.operands[end],
                     [&](const Operand& operand) { return overlap(registers, operand); });
}

bool reads(In in, const Operand& registers) {
  return any_overlap(registers, in, in.opcode->accumulates ? 0 : in.outputs, in.operand_count);
}
bool writes(In in, const Operand& registers) { return any_overlap(registers, in, 0, in.outputs); }

/// How many times an MFMA goes through the matrix core, at four cycles each.
int passes(In in, Generation generation) {
  const Opcode& opcode = *in.opcode;
  if (opcode.pipe == Pipe::kSmallFloats)
    return opcode.passes * (in.cbsz < 2 || in.blgp < 2 ? 2 : 1);
  return generation == kCdna2 ? opcode.cdna2_passes : opcode.passes;
}

/// Until a vector instruction may use an MFMA's result.
int matrix_latency(In in, Generation generation) {
  const int count = passes(in, generation);
  if (in.opcode->pipe == Pipe::kF64) return count == 4 ? 6 : generation == kCdna4 ? 19 : 11;
  if (generation == kCdna2) return count + 3;
  if (in.opcode->pipe == Pipe::kF32) return count + 2;
  return count + (generation == kCdna4 && count > 2 ? 4 : 3);
}

/// Until a memory instruction may.
int store_latency(In in, Generation generation) {
  if (in.opcode->pipe != Pipe::kF64) return matrix_latency(in, generation);
  return passes(in, generation) == 4 ? 9 : 18;
}

/// Until another MFMA may add to a part of it. Adding to just the same registers needs no wait.
int addend_latency(In in, In next, Generation generation) {
  const int count = passes(in, generation);
  const Pipe pipe = in.opcode->pipe;
  const Pipe next_pipe = next.opcode->pipe;
  const bool next_is_plain = next_pipe == Pipe::kF32 || next_pipe == Pipe::kF64;
  if (pipe == Pipe::kF64) {
    if (generation == kCdna2 ? next_pipe != Pipe::kF64 : !next_is_plain) return 0;
    return count == 4 ? 4 : generation == kCdna4 ? 17 : 9;
  }
  if (generation == kCdna2) return count + (next_pipe == Pipe::kF64 ? 1 : 0);
  if (pipe == Pipe::kF32) return next_is_plain ? count : 0;
  return count + (generation == kCdna4 && (count > 2 || !next_is_plain) ? 2 : 1);
}

/// Whether `next` is an MFMA that adds to just the registers that `in` wrote.
bool continues(In in, In next) {
  const Operand& result = in.operands[0];
  const Operand& addend = next.operands[kAddend];
  return in.opcode->unit == Unit::kMatrix && next.opcode->unit == Unit::kMatrix &&
         addend.slot() == result.slot() && addend.count == result.count;
}

/// If `forwarded`, this MFMA or a later one hands `next` all of its addend.
int after_matrix(In in, In next, Generation generation, bool forwarded) {
  const Operand& result = in.operands[0];
  const Unit unit = next.opcode->unit;
  if (unit == Unit::kMatrix) {
    if (any_overlap(result, next, 1, kAddend)) return matrix_latency(in, generation);
    if (forwarded || !overlap(result, next.operands[kAddend])) return 0;
    return addend_latency(in, next, generation);
  }
  if (reads(next, result)) {
    return unit == Unit::kVector ? matrix_latency(in, generation) : store_latency(in, generation);
  }
  if (writes(next, result)) return matrix_latency(in, generation);
  // The addend is read pass by pass.
  const Pipe pipe = in.opcode->pipe;
  const bool reads_late = pipe != Pipe::kF64 && (pipe != Pipe::kF32 || generation == kCdna2);
  return reads_late && writes(next, in.operands[kAddend]) ? passes(in, generation) - 1 : 0;
}

int after_vector(In in, In next) {
  const Pipe pipe = in.opcode->pipe;
  if (pipe == Pipe::kDot) {
    const bool uses = next.opcode == in.opcode ? any_overlap(in.operands[0], next, 1, kAddend)
                                               : reads(next, in.operands[0]);
    return uses ? in.window : 0;
  }
  if (next.opcode->unit != Unit::kVector) return 0;
  if (pipe == Pipe::kTranscendental) {
    return next.opcode->pipe != pipe && reads(next, in.operands[0]) ? in.window : 0;
  }
  // What is left wrote a scalar register, as its last output.
  return reads(next, in.operands[in.outputs - 1]) ? in.window : 0;
}

}  // namespace

int hazard_window(In in, Generation generation) {
  const Opcode& opcode = *in.opcode;
  if (opcode.unit == Unit::kMatrix) {
    return std::max(matrix_latency(in, generation), store_latency(in, generation));
  }
  if (opcode.pipe == Pipe::kDot) return 3;
  if (opcode.unit != Unit::kVector || generation == kCdna2 || in.outputs == 0) return 0;
  if (opcode.pipe == Pipe::kTranscendental) return 1;
  return in.operands[in.outputs - 1].is_scalar() ? 2 : 0;
}

void Hazards::open(In in, uint64_t pc, int64_t cycle) {
  // Of a chain of MFMAs into one accumulator, only the last counts.
  std::erase_if(producers_, [&](const Producer& old) {
    return cycle >= old.cycle + old.in->window ||
           old.in->operands[0].slot() == in.operands[0].slot();
  });
  producers_.push_back({&in, pc, cycle});
  last_cycle_ = std::max(last_cycle_, cycle + in.window);
}

void Hazards::check(In in, int64_t cycle, const Program& program) const {
  if (in.opcode->unit == Unit::kScalar || in.opcode->unit == Unit::kScalarMemory) return;
  bool forwarded = false;
  for (const auto& [earlier, pc, started] : producers_ | std::views::reverse) {
    forwarded |= continues(*earlier, in);
    const int64_t passed = cycle - started - 1;
    if (passed >= earlier->window) continue;
    const int needed = earlier->opcode->unit == Unit::kMatrix
                           ? after_matrix(*earlier, in, program.generation(), forwarded)
                           : after_vector(*earlier, in);
    if (passed >= needed) continue;
    throw Violation("hazard: it needs " + std::to_string(needed) + " wait state" +
                    (needed > 1 ? "s" : "") + " after " + program.describe(pc) + ", and has " +
                    std::to_string(passed));
  }
}

}  // namespace longwave::emu
