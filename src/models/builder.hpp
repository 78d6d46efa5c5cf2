// What a family's file writes its formula with. Each call adds operators to the graph, with their
// tensors from the checkpoint. Bad fields and tensors throw std::invalid_argument.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "graph/graph.hpp"
#include "models/config.hpp"
#include "models/expert_tensors.hpp"
#include "models/tensor_source.hpp"

namespace longwave {

/// How a layer's attention or MLP lies in the checkpoint.
struct Layout {
  bool input_bias = false;
  bool output_bias = false;
  bool fused = false;           ///< Whether the first GEMM's parts are stacked in one tensor.
  bool sinks = false;           ///< Whether attention has them.
  bool keys_as_values = false;  ///< Whether one projection gives both.
  int lender = 0;               ///< The layer whose keys and values an attention borrows.
  int widening = 1;             ///< An MLP has this many times `intermediate_size` channels.
};

class Builder {
 public:
  /// `max_seq_length` is the user's, or 0.
  Builder(const Config& config, TensorSource source, int max_seq_length);

  [[nodiscard]] const Fields& config() const { return fields_; }
  [[nodiscard]] int hidden() const { return graph_.hidden; }

  /// From the usual fields: the heads, a scale of 1 / sqrt(head_dim), and no window.
  AttentionSpec attention_spec(QkNorm::Scope qk_norm = QkNorm::Scope::kNone);
  /// The same where `rope_parameters` may have an entry for each type of layer. This takes the full
  /// layers', which are also those that a config with no such entries scales.
  AttentionSpec full_attention_spec(QkNorm::Scope qk_norm);
  /// For the other layers of such a model, with their window. `base` is for a config with no entry.
  AttentionSpec sliding_attention_spec(QkNorm::Scope qk_norm, double base);
  /// `sliding_window`, or kNoWindow.
  [[nodiscard]] int window() const;
  /// From `layer_types`, if the config has that.
  [[nodiscard]] bool slides(int layer, bool by_default) const;
  /// The same for a recurrent layer.
  [[nodiscard]] bool recurs(int layer, bool by_default) const;
  /// Whether the layer's experts are not replaced by an MLP, as `mlp_only_layers` and
  /// `decoder_sparse_step` say.
  [[nodiscard]] bool sparse(int layer) const;
  [[nodiscard]] Activation activation(const std::string& key) const;
  /// Every later norm multiplies by this plus its weight.
  void offset_norms(float offset) { norm_offset_ = offset; }
  /// Later specs honour `partial_rotary_factor`, which is otherwise refused.
  void allow_partial_rope() { partial_rope_ = true; }
  /// Later specs take these fields for their heads, in place of the config's.
  void amend_heads(Json fields) { amended_heads_ = std::move(fields); }
  /// The specs of full attention take these `rope_parameters`, a JSON object, where the config has
  /// none.
  void assume_rope(std::string_view parameters) { assumed_rope_ = Json::parse(parameters); }
  /// The count of experts, under any of its names, and of those that a row chooses.
  [[nodiscard]] Routing routing(int default_experts,
                                const char* top_k_key = "num_experts_per_tok") const;
  /// The checkpoint may hold this many more layers, which are not run.
  void pass_over_layers(int count);
  /// And any tensors whose whole names start so.
  void pass_over(const std::string& start) const { source_.pass_over(start); }

  /// Calls `body(x, layer)` for each layer's new residual, and returns the last. Names within it
  /// are those of the layer's own tensors.
  Value layers(Value x, const std::function<Value(Value x, int layer)>& body);

  Value embed();
  Value norm(Value x, std::string_view name);
  Value attention(Value x, const AttentionSpec& spec, Layout layout = {});
  /// With `fused`, the projections of each key head lie together in two tensors.
  Value delta_net(Value x, Activation activation, bool fused);
  Value gated_mlp(Value x, Activation activation, Layout layout = {});
  /// A router and its experts, whose tensors this fills in. `channels_key` gives their width.
  Value experts(Value x, op::Experts mixture, const std::string& channels_key,
                const ExpertLayout& layout = {});
  /// The same on the residual. The router has a norm of its own, and a scale for each expert.
  Value normed_experts(Value residual, std::string_view norm_name, op::Experts mixture,
                       const std::string& channels_key);
  Value normed_sum(Value first, std::string_view first_norm, Value second,
                   std::string_view second_norm);
  /// `size` more values of input for each layer, from the token and its embedding.
  Value layer_inputs(Value embedded, int size);
  /// An MLP whose up is its layer's part of those.
  Value layer_input_mlp(Value x, Value inputs, Activation activation);
  Value rescale(Value residual, std::string_view name);
  Value add(Value residual, Value branch);
  Value scale(Value x, double factor);
  /// With the cap that `key` gives, if any.
  Value soft_cap(Value x, const std::string& key);
  /// The final norm, and the logits.
  Value head(Value x);

  Graph finish();
  /// What the user should be told.
  [[nodiscard]] const std::vector<std::string>& notes() const { return notes_; }

 private:
  struct Part {
    const char* name;
    int outputs;
  };

  AttentionSpec spec_with(const Fields& rope, double default_base, QkNorm::Scope qk_norm);
  [[nodiscard]] bool has_type(int layer, const char* type, bool by_default) const;
  /// A vector whose synthetic values are near `mean`.
  Tensor take_factors(const std::string& name, int size, float mean = 1);
  Norm take_norm(std::string_view name, int size);
  Projection take_projection(std::string_view name, int outputs, int inputs, bool has_bias);
  /// `fused_name` is for a Layout that is fused.
  Value linear_in(Value x, std::string_view name, const std::vector<Part>& parts,
                  const char* fused_name, Layout layout);
  Value linear_out(Value x, std::string_view name, const char* tensor, Layout layout);
  Value project_heads(Value x, const AttentionSpec& spec, Layout layout);
  /// One that every rank has whole.
  Value whole_linear(Value x, std::string_view name, const char* tensor, int outputs);
  Value add_node(Operator op, Value input, int width, Value branch = kNoValue);

  Fields fields_;
  TensorSource source_;
  int max_seq_length_;
  int config_positions_;
  Graph graph_;
  Tensor embedding_;
  float epsilon_;
  float norm_offset_ = 0;
  bool partial_rope_ = false;
  Json assumed_rope_ = Json::object();
  Json amended_heads_ = Json::object();
  int layer_ = 0;
  std::string prefix_ = "model.";
  std::vector<std::string> notes_;
};

}  // namespace longwave
