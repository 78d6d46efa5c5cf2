// Descriptors for Hopper's TMA.
#pragma once

#include <span>

#include "abi/heads.hpp"
#include "abi/tile.hpp"

namespace longwave::cuda {

/// Each fills in `tensor_map` from the other fields.
void encode(wave::Matrix& matrix, int tile_values);
void encode(wave::HeadTensor& tensor);

/// For a packed or quantised matrix, in tiles one block wide.
void encode(std::span<unsigned char, 128> tensor_map, const std::byte* blocks, int block_bytes,
            int rows, int cols, int tile_rows);

}  // namespace longwave::cuda
