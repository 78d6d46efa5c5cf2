#include "models/drafts/layout.hpp"

#include <algorithm>
#include <array>
#include <string_view>

#include "models/config.hpp"

namespace longwave {
namespace {

constexpr int kMostLayers = 1 << 10;
constexpr size_t kMostTaps = 64;
constexpr int kMostRank = 1 << 16;

/// How makers number a tap: by the layer that it enters, or by the one that it leaves.
enum class Numbering : uint8_t { kEntered, kLeft };

std::vector<int> read_taps(const Fields& fields, const std::string& key, Numbering numbering) {
  const int shift = numbering == Numbering::kLeft ? 1 : 0;
  const Json& list = fields.raw(key);
  const auto fits = [&](const Json& id) {
    return id.is_number_integer() && id >= -shift && id < kMostLayers;
  };
  if (!list.is_array() || list.empty() || list.size() > kMostTaps ||
      !std::ranges::all_of(list, fits))
    fields.reject(key, "; it must list some of the target's layers");
  std::vector<int> taps;
  for (const Json& id : list) taps.push_back(id.get<int>() + shift);
  return taps;
}

void read_eagle3(const Fields& fields, const Fields& own, Numbering numbering,
                 DraftLayout& layout) {
  if (const char* key = "eagle_aux_hidden_state_layer_ids"; own.has(key))
    layout.taps = read_taps(own, key, numbering);
  layout.norm_before_fc = fields.flag("norm_before_fc", false);
  layout.fc_norm = fields.flag("fc_norm", false);
  layout.norm_before_residual = fields.flag("norm_before_residual", false);
  layout.norm_output = fields.flag("norm_output", false);
  if (layout.norm_before_fc && layout.fc_norm)
    fields.reject("fc_norm", ", and so is norm_before_fc; a draft has one or the other");
}

/// `own` has the fields that some makers nest.
void read_block(const Fields& fields, const Fields& own, bool from_first_row, DraftLayout& layout) {
  layout.block = {.rows = fields.integer("block_size", from_first_row ? 1 : 2, kMaxPositions),
                  .mask_token = own.integer("mask_token_id", 0, kMaxPositions),
                  .first_output = from_first_row ? 0 : 1};
  layout.markov_rank = own.integer("markov_rank", 0, kMostRank, 0);
  if (layout.markov_rank > 0 && own.text("markov_head_type", "vanilla") != "vanilla")
    own.reject("markov_head_type", "; only vanilla is supported");
}

void read_speculators(const Fields& fields, DraftLayout& layout) {
  const std::string type = fields.text("speculators_model_type");
  if (type != "eagle3" && type != "dflash" && type != "dspark")
    fields.reject("speculators_model_type", "; eagle3, dflash and dspark are supported");
  layout.layers = fields.raw("transformer_layer_config");
  if (!layout.layers.is_object())
    fields.reject("transformer_layer_config", "; it must be an object");
  if (type == "eagle3") return read_eagle3(fields, fields, Numbering::kEntered, layout);
  layout.taps = read_taps(fields, "aux_hidden_state_layer_ids", Numbering::kEntered);
  read_block(fields, fields, fields.flag("sample_from_anchor", type == "dspark"), layout);
}

/// z-lab's, which SpecForge also gives its DSpark.
void read_dflash(const Fields& fields, bool is_dspark, DraftLayout& layout) {
  const Fields own = fields.object("dflash_config");
  if (own.has("projector_type") && (!is_dspark || own.text("projector_type") != "dspark"))
    own.reject("projector_type", "; it is not supported");
  if (own.text("attention_mode", "gqa") == "mla")
    own.reject("attention_mode", "; it is not supported");
  layout.taps = read_taps(own, "target_layer_ids", Numbering::kLeft);
  read_block(fields, own, is_dspark, layout);
}

std::string architecture_of(const Fields& fields) {
  const Json& names = fields.raw("architectures");
  return names.is_array() && !names.empty() && names[0].is_string() ? names[0] : "";
}

void read_by_architecture(const Fields& fields, DraftLayout& layout) {
  constexpr std::array<std::string_view, 3> kEagle3{"LlamaForCausalLM", "LlamaForCausalLMEagle3",
                                                    "Eagle3LlamaForCausalLM"};
  const std::string name = architecture_of(fields);
  if (std::ranges::count(kEagle3, name) > 0)
    return read_eagle3(fields, fields.object("eagle_config"), Numbering::kLeft, layout);
  if (name == "DFlashDraftModel" || name == "DSparkDraftModel")
    return read_dflash(fields, name == "DSparkDraftModel", layout);
  if (name != "Qwen3DSparkModel" && name != "Qwen3Eagle3Model") {
    fields.reject("architectures",
                  "; the trained drafts that are supported are EAGLE-3, DFlash and DSpark, with "
                  "layers like Llama's or Qwen3's");
  }
  layout.taps = read_taps(fields, "target_layer_ids", Numbering::kLeft);
  if (name == "Qwen3DSparkModel") return read_block(fields, fields, true, layout);
  // Its later layers would each read the embedding again.
  if (fields.raw("num_hidden_layers") != 1) fields.reject("num_hidden_layers", "; it must be 1");
}

}  // namespace

bool is_trained_draft(const Fields& config) {
  const std::string name = architecture_of(config);
  return config.has("speculators_model_type") || config.has("draft_vocab_size") ||
         std::ranges::any_of(
             std::array{"Eagle", "DFlash", "DSpark", "Draft"},
             [&](const char* part) { return name.find(part) != std::string::npos; });
}

DraftLayout read_draft_layout(const Json& config, const std::string& origin) {
  const Fields fields(config, origin);
  DraftLayout layout{.layers = config, .taps = {}};
  fields.has("speculators_model_type") ? read_speculators(fields, layout)
                                       : read_by_architecture(fields, layout);
  layout.layers.erase("architectures");
  // Every maker's block has Qwen3's layers, whatever the config says.
  if (layout.block.rows > 0) layout.layers["model_type"] = "qwen3";
  if (fields.has("quantization_config"))
    layout.layers["quantization_config"] = fields.raw("quantization_config");

  const Fields layers = fields.with(layout.layers);
  if (const std::string type = layers.text("model_type"); type != "llama" && type != "qwen3")
    layers.reject("model_type", "; a draft's layers must be llama or qwen3");
  const int vocab = layers.integer("vocab_size", 1, kMaxPositions);
  layout.draft_vocab = fields.integer("draft_vocab_size", 1, vocab, vocab);
  layout.target_hidden = fields.integer("target_hidden_size", 1, kMaxPositions,
                                        layers.integer("hidden_size", 1, kMaxPositions));
  layout.target_layers = fields.integer("num_target_layers", 1, kMostLayers, 0);
  if (layout.block.mask_token >= vocab)
    layers.reject("vocab_size", ", which has no room for mask_token_id");
  return layout;
}

}  // namespace longwave
