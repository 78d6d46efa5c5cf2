#include "models/config.hpp"

#include <algorithm>
#include <array>
#include <filesystem>
#include <utility>

#include "checkpoint/checkpoint.hpp"
#include "checkpoint/mapped_file.hpp"
#include "models/rope.hpp"
#include "models/synthetic.hpp"

namespace longwave {
namespace {

void refuse_experts(const Fields& fields) {
  for (const char* key : kExpertCountKeys) {
    if (fields.has(key) && fields.raw(key) != 0) {
      fields.reject(key, ", but a model of type " + fields.text("model_type") + " has no experts");
    }
  }
}

void refuse_missing_features(const Fields& fields) {
  if (fields.has("quantization")) {
    fields.reject("quantization",
                  "; MLX's weights are not supported, so choose another checkpoint");
  }
  if (!fields.flag("is_causal", true)) fields.reject("is_causal", "; attention must be causal");
  // Text is causal where only images' tokens see ahead.
  if (fields.raw("use_bidirectional_attention") != "vision" &&
      (fields.raw("use_bidirectional_attention") == "all" ||
       fields.flag("use_bidirectional_attention", false))) {
    fields.reject("use_bidirectional_attention", "; attention must be causal");
  }
}

void check_generates_text(const Fields& fields, const std::string& suffix) {
  for (const Json& name : fields.raw("architectures")) {
    if (!name.is_string() || !name.get<std::string>().ends_with(suffix)) {
      fields.reject("architectures",
                    "; only models that generate text (" + suffix + ") are supported");
    }
  }
}

const Family& find_family(const Fields& fields) {
  const std::string model_type = fields.text("model_type");
  std::string names;
  for (const Family* family : families()) {
    if (family->model_type == model_type) return *family;
    names.append(", ").append(family->model_type);
  }
  for (const Multimodal* wrapper : multimodal_families())
    names.append(", ").append(wrapper->model_type);
  fields.reject("model_type", "; the supported types are " + names.substr(2));
}

/// For these, null means "none", and not "the default".
bool may_be_none(const std::string& key) {
  return key == "num_key_value_heads" || key == "sliding_window" || key.ends_with("_softcapping");
}

void add_defaults(Json& object, std::string_view defaults) {
  const Json values = Json::parse(defaults);
  for (const auto& [key, value] : values.items()) {
    if (!object.contains(key) || (object[key].is_null() && !may_be_none(key))) object[key] = value;
  }
}

/// RoPE's fields may be spelt one way in `object` and another in `changes`.
void amend(Json& object, const std::string& origin, Json changes) {
  gather_rope_parameters(object, origin);
  gather_rope_parameters(changes, "hf_overrides");
  object.update(changes, /*merge_objects=*/true);
}

}  // namespace

Config::Config(std::string_view json, std::string_view overrides, std::string_view model_opt)
    : object_(parse_json_object(json, "config.json")),
      origin_(overrides.empty() ? "config.json" : "config.json with hf_overrides") {
  const Json changes = parse_json_object(overrides.empty() ? "{}" : overrides, "hf_overrides");
  amend(object_, "config.json", changes);
  refuse_missing_features(fields());
  read_quantisation();
  const auto wrappers = multimodal_families();
  const auto wrapper =
      std::ranges::find(wrappers, fields().text("model_type"), &Multimodal::model_type);
  if (wrapper != wrappers.end()) take_text_model(**wrapper, changes);
  family_ = &find_family(fields());
  if (!family_->has_experts) refuse_experts(fields());
  if (!multimodal_) check_generates_text(fields(), "ForCausalLM");
  add_defaults(object_, family_->defaults);
  // ModelOpt's own file says more than what it puts in config.json, if it puts anything there.
  if (!model_opt.empty() && (!quantisation_.present() || quantisation_.method() == "modelopt")) {
    const Json object = parse_json_object(model_opt, kModelOptConfig);
    const Fields file(object, kModelOptConfig);
    quantisation_ = QuantisationConfig::of_model_opt(
        file.has("quantization") ? file.object("quantization") : file);
  }
}

void Config::read_quantisation() {
  for (const char* key : {"compression_config", "quantization_config"}) {
    if (fields().has(key))
      quantisation_ = QuantisationConfig::of_transformers(fields().object(key));
  }
}

void Config::take_text_model(const Multimodal& wrapper, const Json& changes) {
  const Fields outer = fields();
  check_generates_text(outer, "ForConditionalGeneration");
  if (!outer.raw("text_config").is_object()) outer.reject("text_config", "; it must be an object");
  Json text = outer.raw("text_config");
  if (outer.has("tie_word_embeddings"))
    text["tie_word_embeddings"] = outer.raw("tie_word_embeddings");
  // Overrides reach the text model whether or not they are nested as it is.
  Json unnested = changes;
  unnested.erase("model_type");
  origin_ += ": text_config";
  amend(text, origin_, std::move(unnested));
  add_defaults(text, wrapper.text_defaults);
  object_ = std::move(text);
  multimodal_ = true;
  refuse_missing_features(fields());
  if (!quantisation_.present()) read_quantisation();
}

Config read_config(const std::string& source, std::string_view overrides) {
  if (source.starts_with(kSyntheticPrefix))
    return {synthetic_config(source.substr(kSyntheticPrefix.size())), overrides};
  const std::filesystem::path folder(source);
  check_checkpoint_folder(folder);
  const MappedFile file(folder / "config.json");
  if (!std::filesystem::exists(folder / kModelOptConfig)) return {file.text(), overrides};
  return {file.text(), overrides, MappedFile(folder / kModelOptConfig).text()};
}

}  // namespace longwave
