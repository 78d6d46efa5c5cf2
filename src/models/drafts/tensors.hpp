// Where a trained draft's tensors come from: its files or seeds, and its target.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/checkpoint.hpp"
#include "graph/graph.hpp"
#include "models/config.hpp"
#include "models/text_tensors.hpp"

namespace longwave {

/// The graph must have an Op.
template <class Op>
Value last_of(const Graph& graph) {
  auto value = static_cast<Value>(graph.nodes.size()) - 1;
  while (graph.nodes[value].as<Op>() == nullptr) --value;
  return value;
}

class DraftTensors {
 public:
  /// The names in `files` start with `prefix`. With no files the weights are seeded. All three must
  /// outlive it. Its head has `draft_vocab` rows.
  DraftTensors(Checkpoint* files, const Config& config, const Graph& target, std::string prefix,
               int draft_vocab);
  DraftTensors(const DraftTensors&) = delete;
  DraftTensors& operator=(const DraftTensors&) = delete;

  /// For a family's formula, which asks by a model's names. With `joined`, the first layer's
  /// queries, keys and values have twice the inputs that it asks for.
  TensorSource source(bool joined = false);

  [[nodiscard]] Tensor take(const std::string& name, const Shape& shape) const {
    return stored_.take(own_name(name), shape);
  }

  /// As in op::Spread; empty if its head has every token.
  [[nodiscard]] const std::vector<int32_t>& tokens() const { return tokens_; }

  /// A weight with no place in the draft means that the config describes another draft.
  void refuse_left_overs() const;

 private:
  void read_tokens(int draft_vocab);
  [[nodiscard]] std::string own_name(const std::string& name) const;
  [[nodiscard]] Tensor own_or(const Tensor& targets, const std::string& name) const;
  [[nodiscard]] Tensor head() const;

  Checkpoint* files_;
  const Graph& target_;
  std::string prefix_;
  std::optional<TextTensors> text_;
  TensorSource stored_;
  std::vector<int32_t> tokens_;
};

}  // namespace longwave
