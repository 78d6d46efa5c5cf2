#include "models/text_tensors.hpp"

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <string_view>

#include "checkpoint/rounded_matrix.hpp"
#include "models/quantisation/tensors.hpp"
#include "models/synthetic.hpp"

namespace longwave {
namespace {

constexpr std::string_view kTextPrefix = "model.";
/// Transformers has nested a text model in two ways.
constexpr const char* kOutside = "language_model.";
constexpr const char* kInside = "model.language_model.";

std::string module_of(const std::string& weight) { return weight.substr(0, weight.rfind('.')); }

/// A config may nest its names in one way and the files in the other.
ModuleNames names_of(const std::string& weight, bool multimodal) {
  using enum ModuleNames::Kind;
  const std::string module = module_of(weight);
  ModuleNames names{{module},
                    weight == kHeadName                             ? kHead
                    : weight.starts_with(module_of(kEmbeddingName)) ? kEmbedding
                                                                    : kLinear};
  if (!multimodal) return names;
  names.spellings.push_back(kOutside + module);
  if (names.kind != kHead) names.spellings.push_back(kInside + module.substr(kTextPrefix.size()));
  return names;
}

Tensor seeded(const Config& config, const std::string& name, const Shape& shape) {
  Tensor tensor = synthetic_tensor(name, shape);
  if (shape.size() != 2 || !config.quantisation().present()) return tensor;
  const ModuleNames names = names_of(name, config.multimodal());
  const QuantisationScheme* scheme = config.quantisation().scheme_of(names);
  if (scheme == nullptr || config.quantisation().exempts(names)) return tensor;
  return seeded_quantised(tensor, scheme->format, scheme->group, name);
}

}  // namespace

bool same_values(const Tensor& a, const Tensor& b) {
  const auto stored = [](const Tensor& each) {
    return each.data != nullptr && !each.quantised && !each.selection;
  };
  return stored(a) && stored(b) && a.dtype == b.dtype && a.rows == b.rows && a.cols == b.cols &&
         std::memcmp(a.data, b.data, a.bytes()) == 0;
}

TensorSource seeded_tensors(const Config& config) {
  return {[&config](const std::string& name, const Shape& shape) {
            return seeded(config, name, shape);
          },
          [&config](const Tensor& embedding, bool tied) {
            return tied ? embedding : seeded(config, kHeadName, {embedding.rows, embedding.cols});
          }};
}

TextTensors::TextTensors(Checkpoint& checkpoint, const Config& config)
    : checkpoint_(checkpoint), config_(config), prefix_(kTextPrefix) {
  // A text model that was taken out of a multimodal one may keep its names.
  if (!config.multimodal() && !checkpoint.has(std::string(kInside) + "norm.weight")) return;
  const bool outside = checkpoint.has(kOutside + prefix_ + "norm.weight");
  prefix_ = outside ? kOutside + prefix_ : kInside;
  if (outside) head_ = kOutside + head_;
}

TensorSource TextTensors::source() {
  const bool tied = config_.fields().flag("tie_word_embeddings", false);
  return {[this, tied](const std::string& name, const Shape& shape) {
            const std::string stored = stored_name(name);
            // Of two tied tensors, a writer may have kept either.
            const bool only_head = tied && name == kEmbeddingName && !has(stored) && has(head_);
            return only_head ? take(kHeadName, head_, shape) : take(name, stored, shape);
          },
          [this](const Tensor& embedding, bool is_tied) { return take_head(embedding, is_tied); },
          [this](const std::string& name) { return has(stored_name(name)); },
          [this](const std::string& name, const Shape& shape, int parts) {
            return take_blocks(stored_name(name), shape, parts);
          },
          [this](const std::string& start) { pass_over(stored_name(start)); }};
}

std::string TextTensors::stored_name(const std::string& name) const {
  return name.starts_with(kTextPrefix) ? prefix_ + name.substr(kTextPrefix.size()) : name;
}

std::vector<Tensor> TextTensors::take_blocks(const std::string& stored, const Shape& shape,
                                             int parts) {
  if (config_.quantisation().method() != "mxfp4")
    checkpoint_.reject(stored + "_blocks", "is in MXFP4, but config.json's quant_method is not");
  return take_mxfp4_stack(checkpoint_, stored, shape, parts);
}

void TextTensors::pass_over(const std::string& start) {
  for (const std::string& name : checkpoint_.left_over()) {
    if (name.starts_with(start)) checkpoint_.pass_over(name);
  }
}

bool TextTensors::has(const std::string& stored) const {
  return checkpoint_.has(stored) || holds_quantised(checkpoint_, module_of(stored));
}

// The files say which matrices are exempt more surely than a config's patterns, which each library
// matches in its own way.
Tensor TextTensors::take(const std::string& name, const std::string& stored, const Shape& shape) {
  const std::string module = module_of(stored);
  if (shape.size() != 2 || !holds_quantised(checkpoint_, module))
    return checkpoint_.take(stored, shape);
  if (const auto* scheme = config_.quantisation().scheme_of(names_of(name, prefix_ != kTextPrefix)))
    return take_quantised(checkpoint_, module, shape, *scheme);
  if (checkpoint_.has(stored)) return checkpoint_.take(stored, shape);  // Which names its type.
  throw std::invalid_argument("the weights hold " + module +
                              " quantised, but config.json's quantization_config does not say how");
}

// A tied checkpoint may store its head as well. As in Transformers, one that differs is used.
Tensor TextTensors::take_head(const Tensor& embedding, bool tied) {
  if (tied && !has(head_)) return embedding;
  const Tensor head = take(kHeadName, head_, {embedding.rows, embedding.cols});
  return tied && same_values(head, embedding) ? embedding : head;
}

void TextTensors::refuse_left_overs(const std::string& folder, bool layers_cut) const {
  const auto is_harmless = [&](const std::string& name) {
    if (name.ends_with("rotary_emb.inv_freq") ||
        (config_.multimodal() && !name.starts_with(prefix_)))
      return true;
    // Every layer has the same tensors, so a stray one shows in the first.
    return layers_cut && name.starts_with(prefix_ + "layers.") &&
           !name.starts_with(prefix_ + "layers.0.");
  };
  const std::vector<std::string> names = checkpoint_.left_over();
  const auto stray = std::ranges::find_if_not(names, is_harmless);
  if (stray == names.end()) return;
  throw std::invalid_argument(folder + ": the weights hold " + *stray +
                              ", for which config.json has no place");
}

}  // namespace longwave
