#include "models/model.hpp"

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <functional>
#include <limits>
#include <list>
#include <stdexcept>

#include <cmath>
#include "checkpoint/checkpoint.hpp"
#include "checkpoint/json.hpp"
#include "checkpoint/mapped_file.hpp"
#include "models/adapter.hpp"
#include "models/builder.hpp"
#include "models/config.hpp"
#include "models/rounding.hpp"
#include "models/synthetic.hpp"

namespace longwave {
namespace {

constexpr std::string_view kTextPrefix = "model.";
constexpr const char* kEmbeddingName = "model.embed_tokens.weight";
constexpr const char* kHeadName = "lm_head.weight";

Model build(const Config& config, TensorSource source, const ModelOptions& options) {
  Builder builder(config, std::move(source), options.max_seq_length);
  config.family().build(builder);
  Model model{builder.finish(), {}, builder.notes()};
  if (options.quantization.empty()) return model;
  const std::optional<WeightFormat> format = rounding_format(options.quantization);
  if (!format) {
    throw std::invalid_argument("quantization is '" + options.quantization +
                                "'; it must be fp8, int8, int4 or nvfp4");
  }
  round_weights(model, *format);
  return model;
}

/// The text model's part of a checkpoint.
class TextTensors {
 public:
  /// Transformers has nested it in two ways.
  TextTensors(Checkpoint& checkpoint, bool multimodal) : checkpoint_(checkpoint) {
    if (!multimodal) return;
    const bool outside = checkpoint.has("language_model.model.norm.weight");
    prefix_ = outside ? "language_model.model." : "model.language_model.";
    if (outside) head_ = "language_model." + head_;
  }

  TensorSource source(bool tied) {
    return {
        [this, tied](const std::string& name, const Shape& shape) {
          const std::string stored = prefix_ + name.substr(kTextPrefix.size());
          // Of two tied tensors, a writer may have kept either.
          const bool only_head =
              tied && name == kEmbeddingName && !checkpoint_.has(stored) && checkpoint_.has(head_);
          return checkpoint_.take(only_head ? head_ : stored, shape);
        },
        [this](const Tensor& embedding, bool is_tied) { return take_head(embedding, is_tied); }};
  }

  /// A weight with no place in the model means that the config describes another model.
  void refuse_left_overs(const std::string& folder, bool multimodal, bool layers_cut) const {
    const auto is_harmless = [&](const std::string& name) {
      if (name.ends_with("rotary_emb.inv_freq") || (multimodal && !name.starts_with(prefix_)))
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

 private:
  /// A tied checkpoint may store its head as well. As in Transformers, one that differs is used.
  Tensor take_head(const Tensor& embedding, bool tied) {
    if (tied && !checkpoint_.has(head_)) return embedding;
    const Tensor head = checkpoint_.take(head_, {embedding.rows, embedding.cols});
    const bool same = tied && head.dtype == embedding.dtype &&
                      std::memcmp(head.data, embedding.data, head.bytes()) == 0;
    return same ? embedding : head;
  }

  Checkpoint& checkpoint_;
  std::string prefix_{kTextPrefix};
  std::string head_ = kHeadName;
};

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
  return {[source, embedding, &adapter](const std::string& name, const Shape& shape) {
            const Tensor tensor = source.take(name, shape);
            if (name == kEmbeddingName) *embedding = tensor;
            return adapter.adapt(name, tensor);
          },
          [source, embedding, &adapter](const Tensor& /*adapted*/, bool tied) {
            return adapter.adapt(kHeadName, source.take_head(*embedding, tied));
          }};
}

Model load_folder(const std::filesystem::path& folder, const ModelOptions& options,
                  const Json& changes) {
  check_checkpoint_folder(folder);
  const MappedFile file(folder / "config.json");
  // What is wrong with the config is told before what is wrong with the weights.
  model_of_config(file.text(), options);
  const Config config(file.text(), options.overrides);
  const auto files = std::make_shared<Files>(Files{Checkpoint(folder)});
  if (Adapter::is_in(folder)) files->adapters.emplace_back(folder);
  std::error_code error;
  const bool is_merged =
      !files->adapters.empty() && std::filesystem::equivalent(folder, options.lora, error);
  if (!options.lora.empty() && !is_merged) files->adapters.emplace_back(options.lora);

  TextTensors tensors(files->checkpoint, config.multimodal());
  TensorSource source = tensors.source(config.fields().flag("tie_word_embeddings", false));
  for (Adapter& adapter : files->adapters) source = adapted(source, adapter);
  Model model = build(config, source, options);
  const bool layers_cut = changes.contains("num_hidden_layers") ||
                          changes.contains(Json::json_pointer("/text_config/num_hidden_layers"));
  tensors.refuse_left_overs(folder.string(), config.multimodal(), layers_cut);
  for (const Adapter& adapter : files->adapters) adapter.refuse_left_overs(layers_cut);
  model.storage = files;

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
  const auto take_head = [](const Tensor& embedding, bool tied) {
    return tied ? embedding : synthetic_tensor(kHeadName, {embedding.rows, embedding.cols});
  };
  return build(Config(json, options.overrides), {synthetic_tensor, take_head}, options);
}

Model load_model(const std::string& source, const ModelOptions& options) {
  const Json changes =
      parse_json_object(options.overrides.empty() ? "{}" : options.overrides, "hf_overrides");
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
  return model;
}

}  // namespace longwave
