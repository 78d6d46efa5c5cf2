// The one argument of the kernels that run between prefill's large GEMMs. Plain data, for host
// and device.
#pragma once

#include <cstdint>

#include "abi/flash_launch.hpp"
#include "abi/launch.hpp"

namespace longwave::kernels {

/// What a large GEMM does with its sums.
enum class GemmEnding : uint8_t {
  kStores,  ///< As bf16, [row][output].
  kAdds,    ///< To floats, [row][output].
  kGates,   ///< Stores each even output's activation times the next, as bf16.
  kSums,    ///< Stores floats, [split][row][output], for the next kernel to add up.
};

/// What a workgroup does with one row.
enum class RowJob : uint8_t {
  kEmbed,           ///< table -> residual, normed
  kResidual,        ///< projected -> any branch norm -> residual, normed
  kNorm,            ///< residual -> normed, after GemmEnding::kAdds
  kGate,            ///< projected -> gated
  kProjectionNorm,  ///< projected -> projected
  kHeads,           ///< projected -> head norms and RoPE -> projected for queries, and the cache
  kKeepExact,       ///< Follows attention on a compressed cache.
  kHeadInput,       ///< An output's row of normed -> gated
  kLogits,          ///< An output's sums -> logits, token
  kAttentionGate,   ///< projected, gated -> gated
  kFirstSide,       ///< projected -> its norm -> side
  kSecondSide,      ///< projected -> its norm, plus side -> projected
  kLayerInputs,     ///< projected, table -> layer_inputs
  kLayerGate,       ///< projected, layer_inputs -> gated
  kConvolve,        ///< projected -> DeltaInputs, for one head of a RowRun
  kDeltaRule,       ///< Those -> results, for a part of one head of a sequence
  kMakeChunk,       ///< Or DeltaInputs -> one head's DeltaChunk,
  kScanChunks,      ///< and those -> results, for a part of one head of a sequence
  kRecurrentGate,   ///< Results -> gated
  // The rest are for experts.
  kRoute,       ///< A router's projected -> choices, for kNarrowRows rows
  kSort,        ///< normed -> a copy for each choice
  kExpertGate,  ///< As kGate, for one choice.
  kMix,         ///< The choices' results -> projected
};

struct RecurrentRows {
  DeviceRecurrence op;
  RowStates* states;    ///< [row]
  RowRun* sequences;    ///< That go row by row.
  RowRun* runs;         ///< Of up to kNarrowRows.
  DeltaInputs* inputs;  ///< [row][head]
  /// [row][logit_stride]: each head's rate and decay, before the row's scale. If this is null they
  /// are worked out as in the step kernel.
  Bf16* logits;
  int32_t logit_stride;
  ChunkedSequence* chunked;
  RowRun* chunk_rows;  ///< [chunk]
  DeltaChunk* chunks;  ///< [chunk][head]
};

/// A large step's choices of experts. Each has a place, and an expert's places are adjacent.
struct SortedChoices {
  DeviceRouting routing;
  const float* choice_bias;  ///< Or null, as may be the next two.
  const float* expert_scales;
  const float* bias;  ///< [expert][output], of the last GEMM.
  Choice* choices;    ///< [row][kMostChoices], as are the next two.
  int32_t* tickets;   ///< Among those of the same expert.
  int32_t* places;
  int32_t* counts;  ///< [expert]. They start and end as zeros.
  ExpertTile* tiles;
  int32_t* tile_count;
  int32_t* experts;  ///< [place], as are the rest.
  float* scales;
  Bf16* hidden;  ///< The first GEMM's input, and then the second's results.
  Bf16* gates_and_ups;
  Bf16* gated;
  ExpertCounters counters;
  int32_t tile_rows;
  int32_t end_row;
};

/// The head of a step with more outputs than the step kernel takes.
struct LargeHead {
  struct Output {
    StepOutput draw;
    int32_t row;
    bool only_largest;  ///< Whether other logits may be left as they are.
  };

  const Output* outputs;
  LogitBuffers buffers;
  int32_t* tokens;  ///< [output], in host memory.
  float cap;
};

/// The largest hidden_stride.
inline constexpr int kMostFeatures = 1 << 16;

/// The step's keys, and then its values, in a compressed cache's terms.
struct FreshRows {
  const Bf16* keys;  ///< Of row 0.
  int32_t stride;
};

/// Vectors are those of one stage.
struct PrefillLaunch {
  RowJob job;
  RowTable table;
  DeviceAttention attention;
  int32_t instance;  ///< Of that attention, or of the recurrence.
  int32_t head_dim;
  const Row* rows;
  const int32_t* last_tokens;
  float* residual;    ///< [row][hidden_stride]
  Bf16* normed;       ///< [row][hidden_stride]: the residual times its norm's weights.
  float* scales;      ///< [row]: its 1 / rms, for the sums of the GEMM that reads it.
  Bf16* projected;    ///< [row][projected_stride]: what the last GEMM left,
  const float* sums;  ///< or its splits, from first_row, if that is not null;
  int32_t splits;
  int32_t split_stride;
  bool scaled;        ///< before the scales, if this is set,
  float factor;       ///< this,
  const float* bias;  ///< and this, which may be null.
  Bf16* gated;        ///< [row][gated_stride]
  float* sinks;       ///< [row][head], as centred_sink() gives them.
  GateExponent gate;
  const float* branch_norm;  ///< Or null.
  float branch_epsilon;
  float branch_factor;
  const float* next_norm;
  const float* more_norms;  ///< [view][hidden_stride]
  int32_t views;
  int32_t view_rows;             ///< From one view to the next in `normed`.
  const float* residual_factor;  ///< Or null.
  float* side;                   ///< [row][hidden_stride]
  DeviceLayerInputs layers;
  float* layer_inputs;  ///< As in Buffers.
  int32_t layer;
  FreshRows
      fresh;  ///< With kKeepExact; null while a later layer needs the exact pages as they are.
  bool normalises;  ///< Or the scales are ones.
  float next_epsilon;
  float inverse_hidden;
  int32_t hidden_stride;
  int32_t projected_stride;
  int32_t gated_stride;
  int32_t first_row;
  int32_t row_shares = 1;  ///< The workgroups of a row; more only for kHeads on a bf16 cache.
  int32_t row_count;       ///< Of the whole chunk.
  int32_t prefetch_bytes;  ///< Of each row's cache, with kHeads.
  LargeHead head;
  SortedChoices experts;
  RecurrentRows recurrent;
};

/// Flash attention on a compressed cache. The key and value tensors give only their sizes.
struct QuantisedFlashLaunch {
  FlashLaunch flash;
  KvPool kv;
  FreshRows fresh;
  int32_t instance;
};

}  // namespace longwave::kernels
