// Reads the embedding, which a packed head may stand in for.
#pragma once

#include <cstdint>

#include "kernels/layout.hpp"

namespace longwave::kernels {

LONGWAVE_DEVICE int32_t token_of(const Launch& launch, int row) {
  const StepRow& own = step_row(launch, row);
  return own.token != kLastSampled ? own.token : Arch::global(launch.buffers.last_tokens)[own.slot];
}

/// A token's values at an even `feature` and the next. A negative token reads as 0.
LONGWAVE_DEVICE Vec<Bf16, 2> embedded_pair(const RowTable& table, int stride, int32_t token,
                                           int feature) {
  token = wave::max(0, token);
  if (table.rows != nullptr) return load<2>(table.rows + int64_t{token} * stride + feature);
  return wave::bit_cast<Vec<Bf16, 2>>(
      wave::packed_pair({Arch::global(table.packed.blocks), Arch::global(table.packed.spills)},
                        stride / kBlockCols, token, feature));
}

}  // namespace longwave::kernels
