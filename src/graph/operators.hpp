// The operators that a model is made of. Each takes and gives one vector for each row of a step.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <variant>
#include <vector>

#include "abi/operators.hpp"
#include "abi/step.hpp"
#include "checkpoint/tensor.hpp"

namespace longwave {

/// x / sqrt(mean(x^2) + epsilon) * (offset + weight). With no weight, there is no norm.
struct Norm {
  Tensor weight{};
  float epsilon = 0;
  float offset = 0;

  [[nodiscard]] bool present() const { return weight.present(); }
  /// offset + weight
  [[nodiscard]] std::vector<float> factors() const;

  bool operator==(const Norm&) const = default;
};

/// weight is [outputs, inputs]; bias may be absent.
struct Projection {
  Tensor weight{};
  Tensor bias{};
};

/// Rotary embedding with its scaling resolved. Feature i pairs with i + head_dim / 2, and turns by
/// position * inverse_frequencies[i] radians. A pair whose frequency is 0 is left as it is.
struct Rope {
  std::vector<double> inverse_frequencies;  ///< head_dim / 2 of them.
  float magnitude = 1.0F;                   ///< Multiplies the pairs that turn.

  bool operator==(const Rope&) const = default;
};

/// The norm of queries and keys, before RoPE.
struct QkNorm {
  enum class Scope : uint8_t { kNone, kHead, kProjection };

  Scope scope = Scope::kNone;
  float epsilon = 0;
  /// The values that a mean is taken over, which leaves out any padding.
  int query_size = 0;
  int key_size = 0;
  /// With kProjection, the queries and keys of other ranks' heads. They follow the values, and
  /// count only here.
  int other_queries = 0;
  int other_keys = 0;

  bool operator==(const QkNorm&) const = default;
};

/// Causal grouped-query attention.
struct AttentionSpec {
  int heads = 0;  ///< With none, it only caches its keys and values.
  int kv_heads = 0;
  int head_dim = 0;
  double scale = 0;  ///< Of the scores.
  int window = kNoWindow;
  float soft_cap = 0;  ///< Unless it is 0, a scaled score s becomes cap tanh(s / cap).
  Rope rope{};
  QueryGrowth growth{};
  QkNorm norm{};
  int kv_group = 0;  ///< Its window's place in Graph::kv_windows.
  /// Whether the values are followed by a gate for each result, whose sigmoid multiplies it.
  bool gated = false;
  bool normalises_values = false;  ///< As it does a head's keys, but with no weight.
  /// Whether it projects queries alone, and reads the keys and values that an earlier layer cached.
  bool borrows = false;
  /// Whether a row also sees its sequence's later rows in the step, as in a draft's block.
  bool sees_ahead = false;
  /// Whether KV heads 2i and 2i + 1, with their queries, are the halves of one head. A score is
  /// then the sum of theirs, and a norm takes both. `rope` is the whole head's. See halve_heads().
  bool halved = false;

  [[nodiscard]] int query_width() const { return heads * head_dim; }
  [[nodiscard]] int kv_width() const { return kv_heads * head_dim; }
  [[nodiscard]] int qkv_width() const { return query_width() + (borrows ? 0 : 2 * kv_width()); }
  [[nodiscard]] int gate_width() const { return gated ? query_width() : 0; }
  /// Whether a head reads its own queries, keys, values and no more.
  [[nodiscard]] bool reads_qkv() const { return !gated && !borrows && !halved; }
  [[nodiscard]] int group_heads() const { return heads / kv_heads; }

  bool operator==(const AttentionSpec&) const = default;
};

/// Gated DeltaNet (arXiv 2412.06464). Queries, keys and values pass a causal convolution and an
/// activation, and the first two are scaled to unit length. Each value head then keeps a matrix S:
///   S = decay S;  S += key (rate (value - S^T key))^T;  result = S^T query / sqrt(key_dim).
struct DeltaNetSpec {
  int key_heads = 0;
  int value_heads = 0;
  int key_dim = 0;
  int value_dim = 0;
  int taps = 0;  ///< Of the convolution; the last is the row's own.
  Activation activation{};
  /// Before a GPU padded the heads, or 0. The query's scale and the norm's mean keep to these.
  int unpadded_key_dim = 0;
  int unpadded_value_dim = 0;

  [[nodiscard]] int key_width() const { return key_heads * key_dim; }
  [[nodiscard]] int value_width() const { return value_heads * value_dim; }
  [[nodiscard]] int projected_width() const { return 2 * (key_width() + value_width()); }
  [[nodiscard]] int group_heads() const { return value_heads / key_heads; }
  /// That one value head convolves: a query, a key and a value.
  [[nodiscard]] int head_channels() const { return 2 * key_dim + value_dim; }
  /// Of a value head, in fp32: S, and the convolution's last inputs. Heads that share a key each
  /// keep a copy of its inputs, so that no two tasks touch one state.
  [[nodiscard]] int64_t head_state_bytes() const {
    return int64_t{sizeof(float)} * (key_dim * value_dim + (taps - 1) * head_channels());
  }

  bool operator==(const DeltaNetSpec&) const = default;
};

/// How a router's logits choose a row's experts, and weigh them. Of equals, the first is chosen.
struct Routing {
  enum class Scores : uint8_t { kSoftmax, kSigmoid };

  int experts = 0;
  int top_k = 0;
  int shared = 0;  ///< More experts, after those. Every row takes them, with a weight of 1.
  Scores scores = Scores::kSoftmax;
  bool renormalises = true;  ///< Whether the chosen scores are divided by their sum,
  float factor = 1;          ///< before this multiplies them.
  /// The experts lie in equal groups. A row keeps to those whose two best scores add up highest.
  int groups = 1;
  int top_groups = 1;
  /// Whether one more logit follows the experts', whose sigmoid weighs the shared ones.
  bool gates_shared = false;

  [[nodiscard]] bool present() const { return experts > 0; }
  [[nodiscard]] int logits() const { return experts + (gates_shared ? 1 : 0); }
  [[nodiscard]] int all_experts() const { return experts + shared; }
  [[nodiscard]] int experts_per_row() const { return top_k + shared; }

  bool operator==(const Routing&) const = default;
};

/// Before an activation: gate = min(gate, limit), and up = clamp(up, -limit, limit) + up_offset.
struct GateClamp {
  float limit = 0;  ///< With 0, neither is changed.
  float up_offset = 0;

  bool operator==(const GateClamp&) const = default;
};

namespace op {

/// Token ids -> rows of the table.
struct Embedding {
  Tensor table;
};

/// The residual that another part of the model has left.
struct Input {};

/// Starts a draft's graph: the token's row of any table, and then what an earlier step kept. It is
/// the residual, unless a Linear reads it.
struct Features {
  struct Piece {
    int size = 0;
    Norm norm{};
  };

  Tensor table{};
  std::vector<Piece> pieces;  ///< Each is normalised by itself. The table's row is the first.
};

struct RmsNorm {
  Norm norm;
};

/// The parts' outputs, one after another.
struct Linear {
  /// How ranks divide it: the outputs as the operator that reads them is divided, or the inputs as
  /// the one that made them. Each has the whole of a router, so that all choose alike.
  enum class Sharding : uint8_t { kOutputs, kInputs, kVocabulary, kWhole };

  std::string_view name;  ///< For people: "gate/up".
  std::vector<Projection> parts;
  Sharding sharding = Sharding::kOutputs;
};

/// [queries; keys; values; any gates] -> the heads' results.
struct Attention {
  AttentionSpec spec;
  Norm query_norm{};
  Norm key_norm{};
  Tensor sinks{};  ///< If present, one more score for each head, which has no value.
  int lender = 0;  ///< If it borrows: from which of Graph::attention_layers().
};

/// [queries; keys; values; gates] -> norm(each head's result) * silu(gate)
struct DeltaNet {
  DeltaNetSpec spec;
  std::array<Tensor, 3> convolutions{};  ///< Of the queries, keys and values: [channels, taps].
  /// With x the input of its projection, and a row of each matrix for each value head:
  ///   rate = sigmoid(rate_weight x)
  ///   decay = exp(-exp(decay_log) softplus(decay_weight x + decay_bias))
  /// The two matrices are no parts of the projection, since checkpoints that quantise that often
  /// leave them as they are.
  Tensor rate_weight{};
  Tensor decay_weight{};
  Tensor decay_log{};
  Tensor decay_bias{};
  Norm norm{};

  [[nodiscard]] std::array<Tensor, 8> tensors() const {
    return {convolutions[0], convolutions[1], convolutions[2], rate_weight,
            decay_weight,    decay_log,       decay_bias,      norm.weight};
  }
};

/// [gate; up] -> activation(gate) * up
struct Gate {
  Activation activation;
};

/// The weighted sum of the gated MLPs that a row's router logits choose.
struct Experts {
  Routing routing;
  Activation activation{};
  GateClamp clamp{};
  Tensor choice_bias{};  ///< If present, it is added to sigmoid scores to choose, but not to weigh.
  std::vector<Projection> gate_up{};  ///< Each expert's gate, and then its up.
  std::vector<Projection> down{};
  Tensor scales{};       ///< If present, each multiplies its expert's weight, last of all.
  bool on_host = false;  ///< Whether a GPU leaves them to the CPU.

  [[nodiscard]] int channels() const { return static_cast<int>(down[0].weight.cols); }
};

/// The sum of two branches, each normalised.
struct NormedSum {
  Norm input_norm;
  Norm branch_norm;
};

/// An input for each layer, end to end: (norm(x) + table_factor * the token's row) * factor. The
/// norm takes each layer's part of x by itself.
struct LayerInputs {
  Tensor table;
  Norm norm;
  float table_factor = 1;
  float factor = 1;
};

/// activation(x) * its own layer's part of the LayerInputs
struct LayerGate {
  Activation activation;
};

/// The residual, times a weight of one value.
struct Rescale {
  Tensor factor;
};

struct Scale {
  float factor;
};

/// cap tanh(x / cap)
struct SoftCap {
  float cap;
};

/// Logits, plus those that an earlier step kept.
struct AddFeatures {};

/// The logits of these tokens, which ascend, in their places. No other token can be drawn.
struct Spread {
  std::vector<int32_t> tokens;
};

/// The residual, plus a branch.
struct Add {};

/// The sum over the ranks. A Linear's bias is added once, after it.
struct AllReduce {};

/// The ranks' logits, side by side.
struct AllGather {};

}  // namespace op

using Operator =
    std::variant<op::Embedding, op::Input, op::RmsNorm, op::Linear, op::Attention, op::DeltaNet,
                 op::Gate, op::Experts, op::NormedSum, op::LayerInputs, op::LayerGate, op::Rescale,
                 op::Scale, op::SoftCap, op::Add, op::AllReduce, op::AllGather, op::Features,
                 op::AddFeatures, op::Spread>;

}  // namespace longwave
