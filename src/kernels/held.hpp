// An operator's constants, read before its task's wait. Without a scalar cache, each entry of a
// table in the kernel's argument is a load, which the compiler would put off until it is on the
// critical path.
#pragma once

#include <cstdint>

#include "kernels/arch/arch.hpp"

namespace longwave::kernels {

inline constexpr bool kHoldsConstants = !Arch::kHasScalarCache && !Arch::Workgroup::kFewRegisters;

/// Puts a value in registers here, on such a chip.
template <class Chip = Arch, class T>
LONGWAVE_DEVICE void read_now(T& value) {
  if constexpr (Chip::kHasScalarCache) {
    return;
  } else if constexpr (sizeof(T) == 1) {
    value = static_cast<T>(Chip::Workgroup::settled(static_cast<uint32_t>(value)));
  } else {
    auto words = wave::bit_cast<wave::Vec<uint32_t, sizeof(T) / 4>>(value);
#pragma unroll
    for (uint32_t& word : words.at) word = Chip::Workgroup::settled(word);
    value = wave::bit_cast<T>(words);
  }
}

/// `op`, or a copy of it whose `fields` are in registers from here on.
template <bool kHolds = kHoldsConstants, class Op, class... Fields>
LONGWAVE_DEVICE decltype(auto) held(const Op& op, Fields... fields) {
  if constexpr (kHolds) {
    Op copy = op;
    (read_now(copy.*fields), ...);
    return copy;
  } else {
    return op;
  }
}

}  // namespace longwave::kernels
