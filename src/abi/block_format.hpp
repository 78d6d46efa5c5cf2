// What a kernel must know to read a matrix's blocks, in any format. Plain data, for host and
// device.
#pragma once

#include <cstddef>
#include <type_traits>

#include "abi/quantised_block.hpp"
#include "abi/tile.hpp"

namespace longwave {

struct BlockFormat {
  WeightFormat format = WeightFormat::kBf16;
  ScaleSpan span = ScaleSpan::kParity;  ///< Of a quantised one.
  const wave::Spill* spills = nullptr;  ///< Of a packed one.

  [[nodiscard]] constexpr int bytes() const {
    if (is_quantised(format)) return QuantisedBlock{format, span}.bytes();
    return format == WeightFormat::kPacked
               ? sizeof(wave::PackedBlock)
               : sizeof(wave::Bf16) * wave::kBlockRows * wave::kBlockCols;
  }
};

/// How many times as many blocks a deep tile has as a plain one. That keeps tiles about one size,
/// so that a ring holds as many bytes of any format and waits no more often for them.
constexpr int tile_depth(WeightFormat format) {
  return is_quantised(format) ? 16 / QuantisedBlock{format}.code_bits() : 1;
}

template <WeightFormat kFormat>
using FormatTag = std::integral_constant<WeightFormat, kFormat>;

#ifdef LONGWAVE_DEVICE
/// Calls `visit(FormatTag)`, for a format that is quantised.
template <class Visit>
LONGWAVE_DEVICE void with_quantised_format(WeightFormat format, Visit visit) {
  if (format == WeightFormat::kInt4) {
    visit(FormatTag<WeightFormat::kInt4>{});
  } else if (format == WeightFormat::kFp8) {
    visit(FormatTag<WeightFormat::kFp8>{});
  } else if (format == WeightFormat::kFp4) {
    visit(FormatTag<WeightFormat::kFp4>{});
  } else {
    visit(FormatTag<WeightFormat::kInt8>{});
  }
}
#endif

}  // namespace longwave
