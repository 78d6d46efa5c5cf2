// The flash attention kernel's one argument. Plain data, for host and device.
#pragma once

#include <cstdint>

#include "abi/heads.hpp"
#include "abi/step.hpp"

namespace longwave::kernels {

/// The arrays are as longwave::AttentionProblem describes them.
struct FlashLaunch {
  wave::HeadTensor query;
  wave::HeadTensor key;
  wave::HeadTensor value;
  void* output;
  int64_t output_outer_stride;
  int64_t output_token_stride;
  int64_t output_head_stride;
  const int32_t* query_starts;
  const int32_t* key_starts;
  const int32_t* key_lengths;
  const int32_t* page_table;
  const int32_t* page_table_rows;  ///< [sequence]; null gives each sequence its own index.
  const float* sinks;              ///< [query][head]: one more score, times log2(e); or null.
  int32_t sink_token_stride;
  int32_t page_table_width;
  int32_t sequences;
  int32_t workers;
  float score_scale;           ///< Times log2(e), and positive.
  float soft_cap = 0;          ///< Of scores that are not yet scaled; 0 is none.
  int32_t window = kNoWindow;  ///< Needs `causal`, and pages of kPageTokens.
  bool causal;
  bool f16;  ///< Or bf16.
  bool f32_output;
  bool halved = false;  ///< As in AttentionSpec.

  [[nodiscard]] constexpr int whole_head_dim() const { return (halved ? 2 : 1) * query.head_dim; }

  /// How many tiles of queries a head may have. Ragged lengths are known only on the device, so
  /// sequence s takes the places from start / tile_tokens + s on, which are enough whatever they
  /// are. A place that it does not need is empty.
  [[nodiscard]] constexpr int places(int tile_tokens) const {
    return query_starts != nullptr ? (query.tokens - 1) / tile_tokens + sequences
                                   : (query.tokens + tile_tokens - 1) / tile_tokens * sequences;
  }
};

}  // namespace longwave::kernels
