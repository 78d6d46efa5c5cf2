// Reductions and scans over each group of kLanes lanes. Every lane of the wave must call; one with
// no value passes Op::kIdentity<T>. The order of a float sum depends only on kLanes and Arch.
#pragma once

#include "lanes.hpp"

namespace longwave::wave {

/// Every lane gets its group's result.
template <class Arch, int kLanes = Arch::kWaveSize, class T, class Op>
  requires LaneGroup<Arch, kLanes>
LONGWAVE_DEVICE Widened<T> reduce(T x, Op op) {
  return detail::Lanes<Arch>::template reduce<kLanes>(widen<Arch>(x), op);
}

/// Only the last lane of each group gets the result, which on CDNA saves the broadcast.
template <class Arch, int kLanes = Arch::kWaveSize, class T, class Op>
  requires LaneGroup<Arch, kLanes>
LONGWAVE_DEVICE Widened<T> reduce_to_last(T x, Op op) {
  return detail::Lanes<Arch>::template reduce_to_last<kLanes>(widen<Arch>(x), op);
}

/// Combines the lane's value with those before it in its group.
template <class Arch, int kLanes = Arch::kWaveSize, class T, class Op>
  requires LaneGroup<Arch, kLanes>
LONGWAVE_DEVICE Widened<T> inclusive_scan(T x, Op op) {
  return detail::Lanes<Arch>::template inclusive_scan<kLanes>(widen<Arch>(x), op);
}

/// Combines only those before it. A group's first lane gets the identity.
template <class Arch, int kLanes = Arch::kWaveSize, class T, class Op>
  requires LaneGroup<Arch, kLanes>
LONGWAVE_DEVICE Widened<T> exclusive_scan(T x, Op op) {
  const Widened<T> inclusive = inclusive_scan<Arch, kLanes>(x, op);
  if constexpr (std::is_integral_v<T> && std::is_same_v<Op, Sum>) {
    using Unsigned = std::make_unsigned_t<T>;
    return static_cast<T>(static_cast<Unsigned>(inclusive) - static_cast<Unsigned>(x));
  } else {
    const Widened<T> identity = Op::template kIdentity<Widened<T>>;
    return detail::Lanes<Arch>::template shift_up<kLanes>(inclusive, identity);
  }
}

}  // namespace longwave::wave
