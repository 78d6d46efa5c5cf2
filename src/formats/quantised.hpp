// Quantised matrices as a GPU holds them; abi/quantised_block.hpp has the bits.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include "abi/quantised_block.hpp"
#include "checkpoint/quantised_matrix.hpp"
#include "graph/fused_matrix.hpp"

namespace longwave {

struct QuantisedFormat {
  /// With the padding to whole blocks.
  static constexpr int64_t bytes(QuantisedBlock layout, int64_t rows, int64_t cols) {
    return (rows + wave::kBlockRows - 1) / wave::kBlockRows *
           ((cols + wave::kBlockCols - 1) / wave::kBlockCols) * layout.bytes();
  }
};

/// Calls visit(first_col, slab) for the codes and scales of a strip that is `cols` wide, some whole
/// groups at a time. Its rows of padding have the scale 0.
void read_strip(std::span<const MatrixRow, wave::kBlockRows> rows, int cols,
                const std::function<void(int first_col, CodeRows& slab)>& visit);

/// Writes every byte of a strip's cols / kBlockCols blocks. `layout` must hold the rows exactly, as
/// their TiledOp's does. What lies past a tensor's rows or columns dequantises to 0.
///
/// Threads may call at once. Throws std::invalid_argument at a weight that is not finite.
void write_strip(QuantisedBlock layout, std::span<const MatrixRow, wave::kBlockRows> rows, int cols,
                 std::span<std::byte> blocks);

/// One weight of a strip, dequantised in the plainest way.
float read_weight(QuantisedBlock layout, std::span<const std::byte> blocks, int row, int col);

}  // namespace longwave
