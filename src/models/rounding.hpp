// The option that quantises a 16-bit model as it loads.
#pragma once

#include <optional>
#include <string>

#include "graph/graph.hpp"
#include "models/quantisation/config.hpp"

namespace longwave {

/// The format that weights can be rounded to by this name, if any.
std::optional<WeightFormat> rounded_format(const std::string& name);

/// The format that the option asks to round to: none if it is empty, or if it describes what the
/// checkpoint is already. Throws std::invalid_argument if it does neither.
std::optional<WeightFormat> rounding_format(const std::string& option,
                                            const QuantisationConfig& checkpoint);

/// Makes every matrix but the embedding and the head a view that rounds it to `format`: kFp8 in
/// blocks of 128 x 128, kInt8 by row, kInt4 in groups of 128 or the largest that fit, and kFp4 as
/// NVFP4 does. Nothing is read yet.
void round_weights(Graph& graph, WeightFormat format);

}  // namespace longwave
