#include "models/model.hpp"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <functional>
#include <limits>
#include <list>
#include <stdexcept>

#include "checkpoint/checkpoint.hpp"
#include "checkpoint/json.hpp"
#include "checkpoint/mapped_file.hpp"
#include "models/adapter.hpp"
#include "models/builder.hpp"
#include "models/config.hpp"
#include "models/quantisation/tensors.hpp"
#include "models/rounding.hpp"
#include "models/synthetic.hpp"
#include "models/text_tensors.hpp"

namespace longwave {
namespace {

Model build(const Config& config, TensorSource source, const ModelOptions& options) {
  Builder builder(config, std::move(source), options.max_seq_length);
  config.family().build(builder);
  Model model{builder.finish(), {}, builder.notes()};
  if (const auto format = rounding_format(options.quantization, config.quantisation()))
    round_weights(model, *format);
  return model;
}

void add_end_tokens(const Fields& fields, std::vector<int32_t>& tokens) {
  // Iterating over a number visits it once, so one id and a list read alike.
  for (const Json& id : fields.raw("eos_token_id")) {
    const double value = id.is_number() ? id.get<double>() : -1;
    if (value < 0 || value > std::numeric_limits<int32_t>::max() || value != std::floor(value)) {
      fields.reject("eos_token_id", "; it must be a token id or a list of them");
    }
    const auto token = id.get<int32_t>();
    if (std::ranges::find(tokens, token) == tokens.end()) tokens.push_back(token);
  }
}

/// What a model's tensors point into.
struct Files {
  Checkpoint checkpoint;
  std::list<Adapter> adapters{};
};

/// A tied head follows the checkpoint's embedding, and not an adapter's.
TensorSource adapted(const TensorSource& source, Adapter& adapter) {
  const auto embedding = std::make_shared<Tensor>();
  TensorSource changed = source;
  changed.take = [source, embedding, &adapter](const std::string& name, const Shape& shape) {
    const Tensor tensor = source.take(name, shape);
    if (name == kEmbeddingName) *embedding = tensor;
    return adapter.adapt(name, tensor);
  };
  changed.take_head = [source, embedding, &adapter](const Tensor& /*adapted*/, bool tied) {
    return adapter.adapt(kHeadName, source.take_head(*embedding, tied));
  };
  return changed;
}

Model open_weights(const std::filesystem::path& folder, const Config& config,
                   const ModelOptions& options, const Json& changes) {
  const auto files = std::make_shared<Files>(Files{Checkpoint(folder)});
  if (Adapter::is_in(folder)) files->adapters.emplace_back(folder);
  std::error_code error;
  const bool is_merged =
      !files->adapters.empty() && std::filesystem::equivalent(folder, options.lora, error);
  if (!options.lora.empty() && !is_merged) files->adapters.emplace_back(options.lora);

  TextTensors tensors(files->checkpoint, config);
  TensorSource source = tensors.source();
  for (Adapter& adapter : files->adapters) source = adapted(source, adapter);
  Model model = build(config, source, options);
  if (!config.quantisation().method().empty())
    std::ranges::move(pass_over_extras(files->checkpoint), std::back_inserter(model.notes));
  const bool layers_cut = changes.contains("num_hidden_layers") ||
                          changes.contains(Json::json_pointer("/text_config/num_hidden_layers"));
  tensors.refuse_left_overs(folder.string(), layers_cut);
  for (const Adapter& adapter : files->adapters) {
    adapter.refuse_left_overs(layers_cut);
    if (adapter.dequantised() == 0) continue;
    model.notes.push_back("the adapter changes " + std::to_string(adapter.dequantised()) +
                          " of the quantised matrices, and those are held dequantised, in bf16");
  }
  model.storage = files;
  return model;
}

Model load_folder(const std::filesystem::path& folder, const ModelOptions& options,
                  const Json& changes) {
  const Config config = read_config(folder.string(), options.overrides);
  // What is wrong with the config is told before what is wrong with the weights.
  Model model = build(config, seeded_tensors(config), options);
  if (!options.dummy) model = open_weights(folder, config, options, changes);
  for (const char* name : {"generation_config.json", "config.json"}) {
    const std::string path = (folder / name).string();
    if (!std::filesystem::exists(path)) continue;
    const Json object = parse_json_object(MappedFile(path).text(), path);
    add_end_tokens({object, path}, model.eos_token_ids);
  }
  if (config.multimodal()) add_end_tokens(config.fields(), model.eos_token_ids);
  return model;
}

}  // namespace

Model model_of_config(std::string_view json, const ModelOptions& options) {
  const Config config(json, options.overrides);
  return build(config, seeded_tensors(config), options);
}

Model load_model(const std::string& source, const ModelOptions& options) {
  const Json changes =
      parse_json_object(options.overrides.empty() ? "{}" : options.overrides, "hf_overrides");
  if (options.dummy && !options.lora.empty())
    throw std::invalid_argument("lora needs real weights, so load_format cannot be dummy");
  Model model;
  if (source.starts_with(kSyntheticPrefix)) {
    if (!options.lora.empty())
      throw std::invalid_argument("lora needs a checkpoint, not " + source);
    const std::string json = synthetic_config(source.substr(kSyntheticPrefix.size()));
    model = model_of_config(json, options);
  } else {
    model = load_folder(source, options, changes);
  }
  if (changes.contains("eos_token_id")) {
    model.eos_token_ids.clear();
    add_end_tokens({changes, "hf_overrides"}, model.eos_token_ids);
  }
  for (Node& node : model.nodes) {
    if (auto* experts = node.as<op::Experts>()) experts->on_host = options.experts_on_host;
  }
  return model;
}

}  // namespace longwave
