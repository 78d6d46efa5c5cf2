// Where each lane of a vector memory instruction goes.
#pragma once

#include <algorithm>
#include <array>
#include <string>

#include "emulator/isa/transfer.hpp"

namespace longwave::emu {

enum class Segment { kGlobal, kFlat, kScratch, kBuffer };

inline void check_bounds(Wave& wave, U64 address, U64 bytes) {
  if (wave.device.memory.holds(address, bytes)) return;
  throw Violation("an access of " + std::to_string(bytes) + " bytes " +
                  wave.device.memory.locate(address) + " is out of bounds");
}

/// Every lane's flat address, checked if it is in global memory.
class Addresses {
 public:
  /// `vector` and `scalars` are the instruction's address operands.
  Addresses(Wave& wave, const Instruction& in, Segment segment, const Operand& vector,
            const Operand* scalars, U32 bytes)
      : lanes_(wave.exec()) {
    for (int i = 0; i < in.operand_count; ++i) {
      const Operand& operand = in.operands[i];
      for (int part = 0; operand.is_scalar() && part < operand.count; ++part) {
        wave.require_wait_states(operand.slot() + part, 5, "a scalar address");
      }
    }
    if (segment == Segment::kBuffer) {
      in_buffer(wave, in, vector, scalars, bytes);
    } else {
      U64 base = I64{in.offset} + (segment == Segment::kFlat ? 0 : wave.scalar64(scalars[0]));
      at_.fill(base);
      if (vector.is_vector()) add(wave.v[vector.index], 0);
      if (vector.count == 2) add(wave.v[vector.index + 1], 32);
      if (segment == Segment::kScratch) move_to_scratch();
    }
    check(wave, segment, bytes);
  }

  U64 operator[](int lane) const { return at_[lane]; }
  /// The active lanes, less those outside a buffer's range.
  [[nodiscard]] U64 lanes() const { return lanes_; }
  /// The lowest and highest of their addresses.
  [[nodiscard]] U64 lowest() const { return lowest_; }
  [[nodiscard]] U64 highest() const { return highest_; }

  static bool is_global(U64 address) {
    return address >> 32 != kSharedAperture && address >> 32 != kPrivateAperture;
  }

 private:
  void add(const Lanes& words, int shift) {
    for (int lane = 0; lane < kLanes; ++lane) at_[lane] += U64{words[lane]} << shift;
  }

  void move_to_scratch() {
    for (U64& address : at_) address = kPrivateAperture << 32 | static_cast<U32>(address);
  }

  void in_buffer(const Wave& wave, const Instruction& in, const Operand& vector,
                 const Operand* scalars, U32 bytes) {
    const U32* resource = &wave.s[scalars[0].index];
    const U32 scalar_offset = wave.scalar32(scalars[1]);
    const U32 stride = resource[1] >> 16 & 0x3fff;
    const bool is_scratch = (resource[3] >> 23 & 1) != 0;
    if (in.has_index_register || (stride != 0 && !is_scratch)) {
      throw Violation("the emulator lacks structured buffers");
    }
    const U64 base = resource[0] | U64{resource[1] & 0xffff} << 32;
    for (int lane = 0; lane < kLanes; ++lane) {
      const U32 offset = in.offset + (in.has_offset_register ? wave.v[vector.index][lane] : 0);
      // gfx90a's stack pointer counts the bytes of all lanes.
      at_[lane] = is_scratch ? offset + scalar_offset / kLanes : base + scalar_offset + offset;
      if (is_scratch || U64{offset} + scalar_offset + bytes <= resource[2]) continue;
      if (U64{offset} + scalar_offset < resource[2] && (lanes_ >> lane & 1) != 0) {
        throw Violation("the emulator lacks accesses that straddle a buffer's end");
      }
      lanes_ &= ~(U64{1} << lane);
    }
    if (is_scratch) move_to_scratch();
  }

  void check(Wave& wave, Segment segment, U32 bytes) {
    for_each_lane(lanes_, [&](int lane) {
      lowest_ = std::min(lowest_, at_[lane]);
      highest_ = std::max(highest_, at_[lane]);
    });
    const U64 spread = highest_ - lowest_;
    if (spread >> 48 == 0 && wave.device.memory.holds(lowest_, spread + bytes)) return;
    for_each_lane(lanes_, [&](int lane) {
      if (segment == Segment::kGlobal || is_global(at_[lane])) check_bounds(wave, at_[lane], bytes);
    });
  }

  std::array<U64, kLanes> at_;
  U64 lanes_;
  U64 lowest_ = ~U64{0};
  U64 highest_ = 0;
};

}  // namespace longwave::emu
