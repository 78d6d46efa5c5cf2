// AMD CDNA: reductions and scans on DPP, which moves values inside the vector unit with no trip
// through LDS. A wave is four rows of 16 lanes. The cascade across rows is AMD Instinct Labs' idea.
#pragma once

#include <cstdint>
#include <type_traits>

#include "../operators.hpp"
#include "cdna.hpp"

namespace longwave::wave::detail {

template <>
struct Lanes<Cdna> {
  using Mask = uint64_t;

  static LONGWAVE_DEVICE Mask ballot(bool vote) { return __builtin_amdgcn_ballot_w64(vote); }
  static LONGWAVE_DEVICE int count(Mask mask) { return __builtin_popcountll(mask); }

  template <int kLanes>
  static LONGWAVE_DEVICE int shuffle(int word, int source) {
    const int lane = (Cdna::lane() & -kLanes) | (source & (kLanes - 1));
    return __builtin_amdgcn_ds_bpermute(lane * 4, word);
  }

  static LONGWAVE_DEVICE float widen(F16 x) { return bit_cast<_Float16>(x); }
  static LONGWAVE_DEVICE F16 to_f16(float x) { return bit_cast<F16>(static_cast<_Float16>(x)); }

  template <int kLanes, class T, class Op>
  static LONGWAVE_DEVICE T reduce_to_last(T x, Op op) {
    if constexpr (kWantsKeys<kLanes, T, Op>) {
      return by_keys(x, op, [&](auto key) { return reduce_to_last<kLanes>(key, op); });
    } else {
      // Within a row these are exchanges, so all its lanes get the same bits.
      if constexpr (kLanes >= 2) x = op(move<kSwapNeighbours>(x), x);
      if constexpr (kLanes >= 4) x = op(move<kSwapPairs>(x), x);
      if constexpr (kLanes >= 8) x = op(move<kMirrorHalfRow>(x), x);
      if constexpr (kLanes >= 16) x = op(move<kMirrorRow>(x), x);
      if constexpr (kLanes >= 32) x = op(move<kLastOfRowBefore>(x), x);
      if constexpr (kLanes >= 64) x = op(move<kLastOfLowerHalf>(x), x);
      return x;
    }
  }

  template <int kLanes, class T, class Op>
  static LONGWAVE_DEVICE T reduce(T x, Op op) {
    x = reduce_to_last<kLanes>(x, op);
    if constexpr (kLanes == 32) {
      const T lower = read_lane<31>(x);
      const T upper = read_lane<63>(x);
      return Cdna::lane() < 32 ? lower : upper;
    }
    return kLanes == 64 ? read_lane<63>(x) : x;
  }

  template <int kLanes, class T, class Op>
  static LONGWAVE_DEVICE T inclusive_scan(T x, Op op) {
    if constexpr (kWantsKeys<kLanes, T, Op>) {
      return by_keys(x, op, [&](auto key) { return inclusive_scan<kLanes>(key, op); });
    } else {
      x = scan_row<kLanes, 1>(x, op);
      if constexpr (kLanes == 64 && std::is_same_v<T, float> && std::is_same_v<Op, Sum>) {
        // Clang does not fold a masked move into a float add. It cannot see into assembly either,
        // so the wait states before, between and after are ours to give.
        asm("s_nop 1\n\tv_add_f32_dpp %0, %0, %0 row_bcast:15 row_mask:0xa\n\t"
            "s_nop 1\n\tv_add_f32_dpp %0, %0, %0 row_bcast:31 row_mask:0xc\n\ts_nop 1"
            : "+v"(x));
      } else {
        const T identity = Op::template kIdentity<T>;
        if constexpr (kLanes >= 32) x = op(move_or<kLastOfRowBefore, 0b1010>(x, identity), x);
        if constexpr (kLanes >= 64) x = op(move_or<kLastOfLowerHalf, 0b1100>(x, identity), x);
      }
      return x;
    }
  }

  /// Each lane gets the value of the one before; the first of a group gets `first`.
  template <int kLanes, class T>
  static LONGWAVE_DEVICE T shift_up(T x, T first) {
    const T moved = move_or<kShiftWave>(x, first);
    return kLanes == 64 || Cdna::lane() % kLanes != 0 ? moved : first;
  }

 private:
  static constexpr int kSwapNeighbours = 0xB1;
  static constexpr int kSwapPairs = 0x4E;
  static constexpr int kShiftRow = 0x110;  // plus the distance
  static constexpr int kShiftWave = 0x138;
  static constexpr int kMirrorRow = 0x140;
  static constexpr int kMirrorHalfRow = 0x141;
  static constexpr int kLastOfRowBefore = 0x142;
  static constexpr int kLastOfLowerHalf = 0x143;

  /// A float's max takes three instructions a step, to quiet NaNs; an integer's takes one.
  template <int kLanes, class T, class Op>
  static constexpr bool kWantsKeys = kLanes >= 8 && std::is_same_v<T, float> && kOrders<Op>;

  /// A lane with no source gets zero.
  template <int kControl, class T>
  static LONGWAVE_DEVICE T move(T x) {
    return move_words(x, x, [](int word, int) {
      return __builtin_amdgcn_update_dpp(0, word, kControl, 0xf, 0xf, true);
    });
  }

  /// A lane with no source, or in a row outside kRows, gets `filler`.
  template <int kControl, int kRows = 0xf, class T>
  static LONGWAVE_DEVICE T move_or(T x, T filler) {
    return move_words(x, filler, [](int word, int old) {
      return __builtin_amdgcn_update_dpp(old, word, kControl, kRows, 0xf, false);
    });
  }

  template <int kLane, class T>
  static LONGWAVE_DEVICE T read_lane(T x) {
    return move_words(x, x, [](int word, int) { return __builtin_amdgcn_readlane(word, kLane); });
  }

  template <int kLanes, int kStep, class T, class Op>
  static LONGWAVE_DEVICE T scan_row(T x, Op op) {
    if constexpr (kStep < kLanes && kStep < 16) {
      const T before = std::is_same_v<Op, Sum>
                           ? move<kShiftRow + kStep>(x)
                           : move_or<kShiftRow + kStep>(x, Op::template kIdentity<T>);
      const T combined = op(before, x);
      return scan_row<kLanes, 2 * kStep>(
          kLanes >= 16 || Cdna::lane() % kLanes >= kStep ? combined : x, op);
    }
    return x;
  }
};

}  // namespace longwave::wave::detail
