// The step kernel's one argument: the model, its buffers, a plan and a step. It travels by value,
// so that a launch needs no copy before it. Plain data, for host and device.
#pragma once

#include <cstdint>

#include "longwave/wave/tile.hpp"
#include "plan/step.hpp"
#include "plan/task.hpp"

namespace longwave::kernels {

using wave::Bf16;

/// Rows in a step, and query heads in an attention item: the narrow side of a matrix instruction.
inline constexpr int kMaxRows = 8;

/// Each counter has a cache line to itself, so that polling one does not slow the adds to another.
inline constexpr int kCounterStride = 32;

static_assert(kTileRows == wave::kBlockRows);

/// One kind of product, with every layer's weights stacked in one matrix. Each layer's are padded
/// with zeros to whole blocks. Gate and up rows alternate.
struct Product {
  wave::Matrix weights;
  const Bf16* input;  ///< [row][weights.cols]
  const float* bias;  ///< One for each row of `weights`, or null.
  int32_t layer_rows;
};

inline constexpr int kProducts = 5;

constexpr bool is_product(TaskKind kind) { return kind != TaskKind::kEmbed && !takes_share(kind); }

constexpr int product_index(TaskKind kind) {
  return kind == TaskKind::kQkv ? 0 : static_cast<int>(kind) - static_cast<int>(TaskKind::kOut) + 1;
}
static_assert(product_index(TaskKind::kHead) == kProducts - 1);

struct DeviceModel {
  Product products[kProducts];
  const Bf16* embedding;  ///< [vocab][hidden_stride]
  const float* norms;     ///< [2 * layers + 1][hidden_stride], in the order that a step meets them.
  const float* qk_norms;  ///< [layer][query, key][head_dim], or null.
  /// [head_dim / 2]: RoPE's turns a position, as 64-bit fractions. A product with the position
  /// wraps at whole turns, so the angle is exact at any length, with no table.
  const uint64_t* rope_turns;
  float rope_magnitude;
  float norm_epsilon;
  float inverse_hidden;
  float score_scale;  ///< log2(e) / sqrt(head_dim)
  int32_t hidden_stride;
  int32_t vocab;
  int32_t heads;
  int32_t kv_heads;
  int32_t group_heads;   ///< Query heads for each KV head,
  int32_t group_blocks;  ///< which attention takes kMaxRows at a time.

  [[nodiscard]] constexpr const Product& product(TaskKind kind) const {
    return products[product_index(kind)];
  }
};

/// What tasks pass to each other; see TaskKind. Padding stays zero.
struct Buffers {
  float* residual;  ///< [row][hidden_stride]
  Bf16* normed;     ///< [row][hidden_stride]
  float* squares;   ///< [row][hidden_stride / kTileRows]
  float* qkv;       ///< [row][heads + 2 * kv_heads][head_dim]
  float* partials;  ///< [row][head][max_splits][head_dim]: softmax-weighted values, normalised.
  float* partial_weights;  ///< [row][head][max_splits]: log2 of each split's sum of weights.
  Bf16* attended;          ///< [row][head][head_dim]
  Bf16* gated;             ///< [row][the down product's columns]
  float* logits;           ///< [output][the head's rows]; -infinity past the vocabulary.
  float* tile_maxima;      ///< [output][tile]: the largest logit, or +infinity for a NaN.
  int32_t* last_tokens;    ///< [slot]
  int32_t max_splits;
};

struct KvPool {
  /// [layer][page][kv_head][key, value][kPageTokens][head_dim]. A position's chunks are swizzled
  /// as in a tile, so that a plain copy lands ready for the matrix instructions.
  Bf16* values;
  const int32_t* page_tables;  ///< [slot][table_stride]
  int32_t pages;
  int32_t table_stride;
};

/// A row, with what the host has worked out for attention.
struct StepRow : Row {
  int32_t cached;  ///< Positions that earlier steps appended. The rest are rows of this one.
  int32_t splits;
  int32_t first_item;
};

struct Step {
  int32_t row_count;
  int32_t output_count;
  int32_t attention_items;
  StepRow rows[kMaxRows];
  Output outputs[kMaxRows];
  int32_t* tokens;  ///< [output], in host memory.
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

struct Schedule {
  const Task* tasks;  ///< [worker][task_stride]. A list ends with two tasks whose count is 0.
  int32_t task_stride;
  int32_t workers;
  /// Two sets take turns: a step counts in one and clears the other for the next.
  uint32_t* counters;
  uint32_t* next_counters;
  int32_t counter_count;
  wave::Pacing pacing;
  int64_t deadline_ns;
  Stall* stalls;     ///< [worker], in host memory.
  TaskTimes* times;  ///< As `tasks`; written only by the kernels that trace.
};

struct Launch {
  DeviceModel model;
  Buffers buffers;
  KvPool kv;
  Schedule schedule;
  Step step;
};

}  // namespace longwave::kernels
