#include "models/drafts/draft_model.hpp"

#include <algorithm>
#include <filesystem>
#include <stdexcept>
#include <utility>

#include "checkpoint/mapped_file.hpp"
#include "models/drafts/formulas.hpp"
#include "models/rounding.hpp"
#include "models/synthetic.hpp"

namespace longwave {
namespace {

constexpr const char* kConfig = "config.json";

Json config_in(const std::filesystem::path& folder) {
  return parse_json_object(MappedFile(folder / kConfig).text(), kConfig);
}

void check_target(const DraftLayout& layout, const Fields& layers, const Graph& target) {
  const auto check = [](const char* what, int wanted, int found) {
    if (wanted == found) return;
    throw std::invalid_argument("it was made for a target whose " + std::string(what) + " is " +
                                std::to_string(wanted) + ", and this one's is " +
                                std::to_string(found));
  };
  check("hidden_size", layout.target_hidden, target.hidden);
  check("vocab_size", layers.integer("vocab_size", 1, kMaxPositions), target.vocab);
  if (layout.target_layers > 0) check("num_hidden_layers", layout.target_layers, target.layers);
  for (const int tap : layout.taps) {
    if (tap >= 0 && tap < target.layers) continue;
    throw std::invalid_argument("it reads the input of layer " + std::to_string(tap) +
                                ", and this target has " + std::to_string(target.layers) +
                                " layers, counted from 0");
  }
  if (layers.raw("hidden_size") != target.hidden)
    layers.reject("hidden_size", "; a draft must be as wide as its target");
}

/// The draft's layers and head, by their family's formula. They lie in the target's first KV group.
Graph build_body(const Config& config, const TensorSource& source, const Graph& target,
                 const ModelOptions& options, bool is_block) {
  Builder builder(config, source,
                  options.max_seq_length > 0 ? options.max_seq_length : target.max_positions);
  config.family().build(builder);
  std::vector<int> windows(config.fields().raw("num_hidden_layers").get<int>(), kNoWindow);
  for (int layer = 0; layer < std::ssize(windows); ++layer) {
    if (builder.slides(layer, false)) windows[layer] = builder.window();
  }
  Graph body = builder.finish();
  for (Node& node : body.nodes) {
    auto* attention = node.as<op::Attention>();
    if (attention == nullptr) continue;
    const int own = std::min(attention->spec.window, windows[node.layer]);
    if (is_block && own != kNoWindow)
      config.fields().reject("sliding_window", "; a block draft with a window is not supported");
    attention->spec.window = std::min(own, target.kv_windows[0]);
    attention->spec.kv_group = 0;
  }
  body.kv_windows = target.kv_windows;
  body.first_kv_layer = static_cast<int>(target.attention_layers().size());
  body.nodes.back().width =
      static_cast<int>(std::get<op::Linear>(body.nodes.back().op).parts[0].weight.rows);
  return body;
}

/// A draft of 16 bits is rounded as its target was asked to be.
void round_draft(TrainedDraft& draft, const Config& config, const ModelOptions& options) {
  const auto format = rounded_format(options.quantization);
  if (!format || config.quantisation().present()) return;
  for (auto& [pass, graph] : draft.passes) round_weights(graph, *format);
}

}  // namespace

bool holds_trained_draft(const std::string& source) {
  std::error_code error;
  if (!std::filesystem::exists(std::filesystem::path(source) / kConfig, error)) return false;
  const Json config = config_in(source);
  if (!is_trained_draft({config, kConfig})) return false;
  read_draft_layout(config, kConfig);
  return true;
}

DraftModel load_trained_draft(const std::string& folder, const Graph& target,
                              const ModelOptions& options) {
  DraftLayout layout = read_draft_layout(config_in(folder), kConfig);
  if (layout.taps.empty()) layout.taps = {2, target.layers / 2, target.layers - 3};
  const Config config(layout.layers.dump(), {});
  check_target(layout, config.fields(), target);

  const auto files = options.dummy ? nullptr : std::make_shared<Checkpoint>(folder);
  DraftTensors tensors(files.get(), config, target, "", layout.draft_vocab);
  const bool is_block = layout.block.rows > 0;
  Graph body = build_body(config, tensors.source(!is_block), target, options, is_block);
  DraftModel draft{(is_block ? block_draft : eagle3_draft)(std::move(body), layout, tensors),
                   files};
  tensors.refuse_left_overs();
  round_draft(draft, config, options);
  return draft;
}

DraftModel load_mtp(const std::string& source, const Graph& target, const ModelOptions& options) {
  Json changes = parse_json_object(options.overrides.empty() ? "{}" : options.overrides, "");
  changes.update({{"num_hidden_layers", 1}, {"layer_types", Json::array({"full_attention"})}});
  const Config config = read_config(source, changes.dump());
  if (!config.family().has_mtp) {
    throw std::invalid_argument("the MTP layer of a model of type " +
                                config.fields().text("model_type") +
                                " is not supported, if it has one");
  }
  const bool seeded = options.dummy || source.starts_with(kSyntheticPrefix);
  const auto files = seeded ? nullptr : std::make_shared<Checkpoint>(source);
  if (files && !files->has("mtp.pre_fc_norm_hidden.weight"))
    throw std::invalid_argument(source + " was saved without its MTP layer");
  DraftTensors tensors(files.get(), config, target, "mtp.", target.vocab);
  Graph body = build_body(config, tensors.source(), target, options, /*is_block=*/false);
  DraftModel draft{mtp_draft(std::move(body), target, tensors), files};
  tensors.refuse_left_overs();
  round_draft(draft, config, options);
  return draft;
}

}  // namespace longwave
