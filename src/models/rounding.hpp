// The option that quantises a 16-bit model as it loads.
#pragma once

#include <optional>
#include <string_view>

#include "graph/graph.hpp"

namespace longwave {

/// Of "fp8", "int8", "int4" or "nvfp4"; nothing for any other name.
std::optional<WeightFormat> rounding_format(std::string_view name);

/// Makes every matrix but the embedding and the head a view that rounds it to `format`: kFp8 in
/// blocks of 128 x 128, kInt8 by row, kInt4 in groups of 128 or the largest that fit, and kFp4 as
/// NVFP4 does. Nothing is read yet.
void round_weights(Graph& graph, WeightFormat format);

}  // namespace longwave
