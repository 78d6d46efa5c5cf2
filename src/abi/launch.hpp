// The step kernel's one argument: the model, its buffers, a plan and a step. Plain data, for host
// and device.
#pragma once

#include <cstddef>
#include <cstdint>

#include "abi/device_model.hpp"
#include "abi/exchange.hpp"
#include "abi/step.hpp"
#include "abi/task.hpp"
#include "abi/tile.hpp"
#include "abi/variants.hpp"

namespace longwave::kernels {

/// The short side of a matrix instruction: the narrow kernel's rows, the query heads of an
/// attention item, and the most rows that one sequence may have in a step.
inline constexpr int kNarrowRows = 8;
inline constexpr int kDoubleRows = 2 * kNarrowRows;
/// The wide kernel's rows.
inline constexpr int kMaxRows = wave::kWideRows;

constexpr int most_rows(Batch batch) {
  if (batch == Batch::kWide) return kMaxRows;
  return batch == Batch::kDouble ? kDoubleRows : kNarrowRows;
}

/// The rows whose queries fill one group of kNarrowRows.
constexpr int group_rows(int group_heads) {
  return group_heads < kNarrowRows ? kNarrowRows / group_heads : 1;
}

/// Those of its ring in which a kernel can keep a table of turbo4's levels, on Hopper.
constexpr int table_tiles(int head_dim, Batch batch, bool quantised) {
  return quantised && batch == Batch::kNarrow && head_dim != kExtendedHeadDim ? 2 : 0;
}

/// Each counter has a cache line to itself, so that polling one does not slow the adds to another.
inline constexpr int kCounterStride = 32;

static_assert(kRowTileRows == wave::kInputRowStep && kShareHeads == kNarrowRows);
static_assert(kTileRows == wave::kBlockRows && kWideTiles * kTileRows == wave::kWideRows);

/// What the workers that screen tell each other, for each row, as ordered keys.
struct ScreenBounds {
  static constexpr int kLeader = 0;  ///< The largest upper bound of those nominated.
  static constexpr int kFloor = 1;   ///< The largest logit is no less.

  uint32_t keys[2][kDoubleRows];
};

/// What tasks pass to each other; see Ending. Padding stays zero.
struct Buffers {
  /// [row][hidden_stride]. In this and in `squares`, each branch has the next kMaxRows.
  float* residual;
  Bf16* normed;      ///< [view][kMaxRows][hidden_stride]
  float* squares;    ///< [row][tile], or [row][wide tile] in the wide kernel.
  float* projected;  ///< [row][queries, keys, values]
  float* partials;   ///< [row][head][max_splits][head_dim]: softmax-weighted values, normalised.
  float* partial_weights;  ///< [row][head][max_splits]: log2 of each split's sum of weights.
  Bf16* attended;          ///< [row][head][head_dim]
  Bf16* gated;             ///< [row][the next GEMM's columns]
  const wave::Matrix* wide_inputs;      ///< [op]: its input, cut off not far past the step's rows.
  const wave::Matrix* row_tile_inputs;  ///< [row tile][op], or null if no task takes a row tile.
  float* split_sums;                    ///< [split][kMaxRows][hidden_stride]
  float* logits;                        ///< [output][logit_stride]; -infinity past the vocabulary.
  float* tile_maxima;    ///< [output][tile]: the largest logit, or +infinity for a NaN.
  int32_t* last_tokens;  ///< [slot]
  ScreenBounds* screen_bounds;
  Bf16* expert_gated;  ///< [row][expert][channel_stride]
  /// [row][kMostChoices][hidden_stride], in the wide kernel, as is the next.
  Bf16* expert_results;
  Choice* choices;  ///< [row][kMostChoices]
  ExpertCounters expert_counters;
  float* layer_inputs;  ///< [row][layer][size]
};

/// What a step's head leaves, as in Buffers.
struct LogitBuffers {
  float* logits;
  float* tile_maxima;
  int32_t* last_tokens;
  int32_t vocab;
  int32_t stride;
};

/// A row, with what the host has worked out for attention.
struct alignas(16) StepRow {
  /// Where a row's items start among an attention operator's, and its splits, as a power of two.
  struct Items {
    uint32_t first : 28;
    uint32_t split_bits : 4;
  };

  int32_t token;  ///< For kInput, its row of the input.
  int32_t position;
  int16_t slot;
  int16_t output;        ///< Which of the step's outputs it is, or -1.
  int16_t earlier_rows;  ///< Of its sequence in this step. All positions before them are cached.
  int16_t joined_rows;   ///< The last of those, which have no items, since this row's serve them.
  Items items[kMaxAttentions];
};

struct StepOutput {
  Sampling sampling;
  int32_t position;
  int32_t slot;  ///< That remembers the token; -1 unless this is the slot's last output.
};

/// The step descriptor. Its arrays are in device memory, so a kernel's argument does not limit
/// them.
struct Step {
  const StepRow* rows;
  const StepOutput* outputs;
  const RowStates* states;  ///< [row], in a model with recurrent layers.
  int32_t* tokens;          ///< [output], in host memory.
  int32_t row_count;
  int32_t search_stride;  ///< The largest power of two under row_count, or 0.
  int32_t output_count;
  /// Whether the wide kernel rounds a GEMM's sums to bf16, as prefill does, for the same bits.
  int32_t rounds_sums;
  int32_t attention_items[kMaxAttentions];
  /// With a compressed cache, the last so many of attention's shares append. The i-th of n takes
  /// the (row, KV head) pairs i, i + n and so on.
  int32_t appending_shares[kMaxAttentions];
};

/// Left by a worker whose wait passed the deadline.
struct Stall {
  Task task;  ///< With a count of 0 if it never did.
  uint32_t seen;
};

/// When a worker reached a task, when its wait was over, and when it had signalled.
struct TaskTimes {
  int64_t reached_ns;
  int64_t started_ns;
  int64_t finished_ns;
};

/// How many numbers the hardware has for dies.
inline constexpr int kDieIds = 16;

struct Schedule {
  const Task* tasks;  ///< [worker][task_stride]. A list ends with two tasks whose count is 0.
  int32_t task_stride;
  int32_t workers;
  /// With several dies, the workgroups on the hardware's die i take workers from first_workers[i]
  /// up to first_workers[i + 1], in the order that they draw from counter i of the last kDieIds.
  /// With one die these are zeros, and each workgroup is the worker of its own number.
  int32_t first_workers[kDieIds + 1];
  /// Two sets take turns: a step counts in one and clears the other for the next.
  uint32_t* counters;
  uint32_t* next_counters;
  int32_t counter_count;
  wave::Pacing pacing;
  int32_t slot_bytes;  ///< Of the ring, where tiles are deep: the largest, rounded up to 1,024.
  int64_t deadline_ns;
  Stall* stalls;     ///< [worker], in host memory.
  Divisor shares;    ///< Of kExperts: the workers.
  TaskTimes* times;  ///< As `tasks`, or null; written only by the kernels that trace.
};

struct Launch {
  DeviceModel model;
  Buffers buffers;
  Schedule schedule;
  Step step;
  Exchange exchange;
};
static_assert(sizeof(Launch) <= 4096, "the most that both vendors pass to a kernel");

}  // namespace longwave::kernels
