// Descriptors for Hopper's copy engine.
#pragma once

#include "longwave/wave/heads.hpp"
#include "longwave/wave/tile.hpp"

namespace longwave::cuda {

/// Each fills in `tensor_map` from the other fields.
void encode(wave::Matrix& matrix, int tile_values);
void encode(wave::HeadTensor& tensor);

}  // namespace longwave::cuda
