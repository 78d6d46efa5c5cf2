#include "models/drafts/tensors.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <string_view>
#include <utility>

#include "models/quantisation/tensors.hpp"

namespace longwave {
namespace {

constexpr std::string_view kModel = "model.";
constexpr std::string_view kFirstLayer = "layers.0.";

bool projects_first_heads(const std::string& name) {
  return std::ranges::any_of(std::array{"q", "k", "v"}, [&](const char* part) {
    return name == std::string("model.layers.0.self_attn.") + part + "_proj.weight";
  });
}

Tensor head_of(const Graph& graph) {
  return std::get<op::Linear>(graph.nodes[last_of<op::Linear>(graph)].op).parts[0].weight;
}

}  // namespace

DraftTensors::DraftTensors(Checkpoint* files, const Config& config, const Graph& target,
                           std::string prefix, int draft_vocab)
    : files_(files),
      target_(target),
      prefix_(std::move(prefix)),
      stored_(files != nullptr ? text_.emplace(*files, config).source() : seeded_tensors(config)) {
  if (draft_vocab < target.vocab) read_tokens(draft_vocab);
}

// The files hold how far each token lies past its row.
void DraftTensors::read_tokens(int draft_vocab) {
  tokens_.resize(draft_vocab);
  std::iota(tokens_.begin(), tokens_.end(), 0);
  if (files_ == nullptr) return;
  const StoredTensor& stored = files_->take_stored("d2t", {"I64"}, {draft_vocab});
  int64_t least = 0;
  for (int32_t& token : tokens_) {
    int64_t offset = 0;
    std::memcpy(&offset, &stored.bytes[token * sizeof(offset)], sizeof(offset));
    if (offset < least || offset > target_.vocab - draft_vocab)
      files_->reject("d2t", "must give tokens of the target's vocabulary, in ascending order");
    least = offset;
    token += static_cast<int32_t>(offset);
  }
}

std::string DraftTensors::own_name(const std::string& name) const {
  const std::string own = name.starts_with(kModel) ? name.substr(kModel.size()) : name;
  if (own.starts_with(kFirstLayer) && stored_.has("midlayer.input_layernorm.weight"))
    return "midlayer." + own.substr(kFirstLayer.size());
  return prefix_ + own;
}

// Some makers save a copy of what they took from the target.
Tensor DraftTensors::own_or(const Tensor& targets, const std::string& name) const {
  if (!stored_.has(prefix_ + name)) return targets;
  const Tensor own = take(name, {targets.rows, targets.cols});
  return same_values(own, targets) ? targets : own;
}

Tensor DraftTensors::head() const {
  if (tokens_.empty()) return own_or(head_of(target_), kHeadName);
  return take(kHeadName, {std::ssize(tokens_), target_.hidden});
}

TensorSource DraftTensors::source(bool joined) {
  return {[this, joined](const std::string& name, Shape shape) {
            if (name == kEmbeddingName) {
              return own_or(std::get<op::Embedding>(target_.nodes[0].op).table,
                            name.substr(kModel.size()));
            }
            if (joined && projects_first_heads(name)) shape.back() *= 2;
            return stored_.take(own_name(name), shape);
          },
          [this](const Tensor& /*embedding*/, bool /*tied*/) { return head(); },
          [this](const std::string& name) { return stored_.has(own_name(name)); },
          [this](const std::string& name, const Shape& shape, int parts) {
            return stored_.take_blocks(own_name(name), shape, parts);
          }};
}

void DraftTensors::refuse_left_overs() const {
  if (files_ == nullptr) return;
  pass_over_extras(*files_);
  // What only training reads. A draft token's chance is learnt as it runs, with no confidence head.
  constexpr std::array kUnused{"t2d", "d2t", "verifier_", "confidence_head."};
  for (const std::string& name : files_->left_over()) {
    const auto starts = [&](const char* start) { return name.starts_with(start); };
    if (name.starts_with(prefix_) && !name.ends_with("rotary_emb.inv_freq") &&
        std::ranges::none_of(kUnused, starts))
      files_->reject(name, "has no place in the draft that config.json describes");
  }
}

}  // namespace longwave
