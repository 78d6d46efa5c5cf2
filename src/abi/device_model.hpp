// A program's operators and their weights, as GPU kernels read them. Plain data, for host and
// device.
#pragma once

#include <cstddef>
#include <cstdint>

#include "abi/block_format.hpp"
#include "abi/experts.hpp"
#include "abi/kv_format.hpp"
#include "abi/operators.hpp"
#include "abi/recurrence.hpp"
#include "abi/spacing.hpp"
#include "abi/task.hpp"
#include "abi/tile.hpp"

namespace longwave::kernels {

using wave::Bf16;

/// The tables of operators travel in a kernel's argument, where reading one costs no trip to
/// memory.
inline constexpr int kMaxOps = 18;
inline constexpr int kMaxAttentions = 4;

/// The matrices of one operator's instances, stacked in one matrix for each format. Each is padded
/// with zeros to whole wide blocks. Gate and up rows alternate. They are all quantised alike, or
/// each is packed or in bf16.
struct StackedMatrices {
  /// Any later instances are in bf16.
  static constexpr int kPackable = 128;

  int32_t rows;  ///< Of one instance.
  int32_t cols;
  const std::byte* blocks;  ///< Packed or quantised.
  const wave::Spill* spills;
  uint64_t packed_instances[2];  ///< A bit for each.
  int32_t block_bytes;
  QuantisedBlock quantised;

  [[nodiscard]] constexpr WeightFormat format(int instance) const {
    const bool set =
        instance < kPackable && (packed_instances[instance / 64] >> instance % 64 & 1) != 0;
    return set ? WeightFormat::kPacked : quantised.format;
  }
  [[nodiscard]] constexpr BlockFormat block_format(int instance) const {
    return {format(instance), quantised.span, spills};
  }
  /// Where an instance starts in its format's matrix.
  [[nodiscard]] constexpr int first_row(int instance) const {
    // In device code, nvcc 13.0 takes std::popcount to be 0, and says nothing.
    const auto below = [](uint64_t bits, int end) {
      return end <= 0 ? 0 : __builtin_popcountll(end < 64 ? bits << (64 - end) : bits);
    };
    const int packed_before =
        below(packed_instances[0], instance) + below(packed_instances[1], instance - 64);
    return (format(instance) == WeightFormat::kPacked ? packed_before : instance - packed_before) *
           rows;
  }
};

/// Divides by a product, where a GPU would take thirty instructions.
struct Divisor {
  static constexpr int kBits = 31;

  int32_t value;
  uint32_t inverse;

  static constexpr Divisor of(int value) { return {value, (1U << kBits) / value + 1}; }

  /// The dividend times the value must be under 2^kBits.
  [[nodiscard]] constexpr int quotient(int dividend) const {
    return static_cast<int>(uint64_t{inverse} * static_cast<uint32_t>(dividend) >> kBits);
  }
};

/// The most norms of one residual, after the first.
inline constexpr int kMostViews = 2;

/// A TiledOp. Vectors are [instance][rows], and fp32.
struct DeviceOp : StackedMatrices {
  /// Any of these and the next's may be null.
  struct OfExperts {
    const float* bias;         ///< [instance][expert][rows]
    const float* choice_bias;  ///< [instance][expert]
    const float* scales;       ///< [instance][DeviceRouting::logit_stride]
  };
  struct OfNorms {
    const float* branch;  ///< Or for Ending::kLayerInputs, of one layer's.
    /// [instance][view][rows]: Stage::more_norms. A NormedSum has its second norm there.
    const float* more;
    const float* residual_factors;  ///< [instance]
  };

  const Bf16* input;       ///< [row][cols]
  const float* bias;       ///< Times the factor; or null.
  const float* next_norm;  ///< With Ending::kResidual; ones where no norm follows.
  union {
    OfExperts experts;    ///< If it is routed.
    OfNorms norms;        ///< If it is no GEMM.
    int32_t first_layer;  ///< If it gates a layer's input. Its instances' layers follow on.
  };
  float factor;
  float epsilon;
  GateExponent gate;
  Divisor tiles;          ///< Of its rows.
  int32_t output_stride;  ///< With Ending::kProjected or kGated.
  /// Of Buffers::projected or Buffers::residual: where its results start.
  int32_t first_result_row;
  Spacing all_reduces;
  int16_t k_splits;  ///< The plan's.
  uint8_t views;
  bool gates_layer;  ///< Whether it stands for Ending::kLayerGated, which follows kProjected.
  Ending ending;
  bool normalises;
  bool exchanged;
  /// Whether an instance has a matrix for each expert. The sizes are then one expert's.
  bool routed;
};

/// An op::LayerInputs.
struct DeviceLayerInputs {
  const Bf16* table;  ///< [token][layer][size]
  int32_t size;       ///< 0 if the model has none.
  int32_t width;      ///< Of all the layers.
  float table_factor;
};

/// A row of the head's screen. A byte under kHighByte is a bf16 level, within kReach of kZero, and
/// stands for a weight of `step` x (level - kZero).
struct alignas(8) ScreenRow {
  static constexpr uint8_t kHighByte = 0x43;
  static constexpr float kZero = 319;
  static constexpr float kReach = 191;

  float step;
  float error;  ///< Bounds a logit's error for an input of norm 1.
};

/// One layer's keys, or its values, in a cache that has compressed types.
struct KvPart {
  std::byte* pages;    ///< [page][kv_head][slab]
  std::byte* exact;    ///< [slot][place][kv_head][slab] in bf16, if the type is compressed.
  const float* means;  ///< [kv_head][head_dim]: what compressed keys are centred on, or null.
  kv::Type type;
};

/// The cache of one attention operator. Those of one KV group share their page tables.
struct KvPool {
  /// [instance][page][kv_head][key, value][kPageTokens][head_dim]. A position's chunks are swizzled
  /// as in a tile, so that a plain copy lands ready for the matrix instructions.
  Bf16* values;
  const int32_t* page_tables;  ///< [slot][table_stride]
  int32_t pages;
  int32_t instance_pages;  ///< The same, or 0 if all its instances read one layer's cache.
  int32_t table_stride;
  kv::ExactRule exact;
  const KvPart* parts;  ///< [instance][key, value], in place of `values`; null if all is bf16.
};

/// An AttentionSpec, and its cache.
struct DeviceAttention {
  KvPool kv;
  const float* head_norms;        ///< [instance][query, key][half][head_dim], or null.
  const float* projection_norms;  ///< [instance][the queries, then the keys], or null.
  const float* sinks;             ///< [instance][head], times log2(e); or null.
  /// [half][head_dim / 2]: RoPE's turns a position, as 64-bit fractions. A product with the
  /// position wraps at whole turns, so the angle is exact at any length, with no table.
  const uint64_t* rope_turns;
  float rope_magnitude;
  QueryGrowth growth;
  float norm_epsilon;
  float inverse_query_size;  ///< Of what a norm takes its mean over,
  float inverse_key_size;    ///< which for heads is the same.
  int32_t other_widths[2];   ///< QkNorm's other_queries and other_keys.
  float score_scale;         ///< Times log2(e).
  float soft_cap;            ///< Of scores that are not yet scaled; or 0.
  int32_t window;
  int32_t projected_stride;
  int32_t first_projected_row;  ///< As DeviceOp::first_result_row.
  int32_t heads;
  int32_t kv_heads;
  int32_t group_heads;   ///< Query heads for each KV head,
  Divisor group_blocks;  ///< which attention takes kNarrowRows at a time.
  Divisor head_blocks;   ///< Of all the KV heads.
  int32_t max_splits;
  bool gated;
  bool halved;
  bool normalises_values;
  bool borrows;
  /// Of the step kernels only a grouped one can, where one item serves all of a sequence's rows.
  bool sees_ahead;

  /// Which half `head` is, among the queries, keys and then values of halved heads.
  [[nodiscard]] constexpr int half_of(int head) const {
    return (head < heads ? head / group_heads : head) % 2;
  }
  [[nodiscard]] constexpr int other_half(int head) const {
    return head + (1 - 2 * half_of(head)) * (head < heads ? group_heads : 1);
  }

  /// Null if heads have no norm.
  [[nodiscard]] constexpr const float* head_norm(int instance, bool of_key, int head_dim) const {
    return head_norms == nullptr ? nullptr
                                 : head_norms + int64_t{2 * instance + (of_key ? 1 : 0)} * head_dim;
  }
};

/// Rows of hidden_stride values: an embedding's table, or a part's input.
struct RowTable {
  const Bf16* rows;
  wave::PackedMatrix packed;         ///< If that is null: the head, which an embedding is tied to.
  const float* residuals = nullptr;  ///< In place of both, for a head that follows prefill.
};

inline constexpr int kNoOp = -1;

struct DeviceModel {
  const wave::Matrix* matrices;   ///< [op]: those in bf16, tiled for the kernel that is launched.
  uint32_t tiled_ops;             ///< A bit for each op that has such a matrix,
  uint32_t gemm_ops;              ///< and for each that is a GEMM.
  RowTable table;                 ///< What the first stage reads.
  int32_t screened_op;            ///< The head's, if this step screens it; or kNoOp.
  const wave::BytePlane* screen;  ///< [strip][block]
  const ScreenRow* screen_rows;
  float inverse_hidden;
  float logit_cap;  ///< Or 0.
  int32_t hidden_stride;
  int32_t vocab;
  int32_t logit_stride;
  DeviceOp ops[kMaxOps];
  DeviceAttention attentions[kMaxAttentions];
  DeviceRouting routing;
  DeviceRecurrence recurrence;
  DeviceLayerInputs layer_inputs;
};

}  // namespace longwave::kernels
