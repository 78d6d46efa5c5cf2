// What a GPU reads of a matrix.
#pragma once

#include <cstdint>

#include "formats/bf16.hpp"
#include "formats/quantised.hpp"

namespace longwave {

/// One that is not quantised counts as bf16, though a device may pack it.
constexpr int64_t matrix_bytes(QuantisedBlock layout, int64_t rows, int64_t cols) {
  return is_quantised(layout.format) ? QuantisedFormat::bytes(layout, rows, cols)
                                     : Bf16Format::bytes(rows, cols);
}

}  // namespace longwave
