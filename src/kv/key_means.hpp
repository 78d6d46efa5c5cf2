// The vectors that compressed keys are centred on. Softmax ignores a shift that all of a head's
// keys share, so it is added back only beside a sink; without it, a large bias would use up the
// codes' precision.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "graph/graph.hpp"

namespace longwave::kv {

/// One page of token ids, the same for a model every time, whose keys show the means.
std::vector<int32_t> survey_tokens(const Graph& graph);

/// From those keys after RoPE, [layer][position][kv_width], to means, [layer][kv_width].
std::vector<float> key_means(std::span<const float> keys, const Graph& graph);

}  // namespace longwave::kv
