#include "models/quantisation/config.hpp"

#include <algorithm>
#include <cctype>
#include <initializer_list>
#include <stdexcept>
#include <string_view>
#include <utility>

namespace longwave {
namespace {

constexpr int kWhole = ScaleGroup::kWhole;
constexpr ScaleGroup kByTensor{kWhole, kWhole};
constexpr const char* kWayOut = ", so choose another checkpoint";

/// The field in lower case, if that is one of `supported`.
std::string one_of(const Fields& fields, const std::string& key,
                   std::initializer_list<std::string_view> supported,
                   std::optional<std::string> fallback = {}) {
  std::string value = fields.text(key, std::move(fallback));
  for (char& c : value) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  if (std::ranges::find(supported, value) != supported.end()) return value;
  std::string names;
  for (const std::string_view name : supported) names.append(", ").append(name);
  fields.reject(key, "; that is not supported (only " + names.substr(2) + ")" + kWayOut);
}

ModulePattern pattern_in(const Fields& fields, const std::string& key, const std::string& text) {
  try {
    return module_pattern(text);
  } catch (const std::invalid_argument& error) {
    fields.reject(key, "; the pattern " + quote(text) + " cannot be read: " + error.what());
  }
}

std::vector<std::string> names_in(const Fields& fields, const std::string& key) {
  if (!fields.has(key)) return {};
  const Json& list = fields.raw(key);
  if (!list.is_array() || !std::ranges::all_of(list, &Json::is_string))
    fields.reject(key, "; it must be a list of names");
  return list.get<std::vector<std::string>>();
}

/// Of an object that may be absent.
std::vector<std::string> keys_in(const Fields& fields, const std::string& key) {
  static_cast<void>(fields.object(key));
  std::vector<std::string> keys;
  for (const auto& item : fields.raw(key).items()) keys.push_back(item.key());
  return keys;
}

bool is_group_size(const Json& size) { return size == 32 || size == 64 || size == 128; }

ScaleGroup read_group(const Fields& fields, std::optional<ScaleGroup> fallback = {}) {
  if (!fields.has("group_size") && fallback) return *fallback;
  const Json& size = fields.raw("group_size");
  if (size == -1) return {};
  if (is_group_size(size)) return {1, size.get<int>()};
  fields.reject("group_size",
                std::string("; groups must be of 32, 64, 128 or a whole row (-1)") + kWayOut);
}

ScaleGroup read_block(const Fields& fields, const std::string& key) {
  const Json& block = fields.raw(key);
  if (!block.is_array() || block.size() != 2 || (block[0] != 1 && !is_group_size(block[0])) ||
      !is_group_size(block[1])) {
    fields.reject(key, std::string("; a block's two sides must be 32, 64 or 128") + kWayOut);
  }
  return {block[0].get<int>(), block[1].get<int>()};
}

/// Whether there are four, and not eight.
bool has_four_bits(const Fields& fields, const std::string& key) {
  if (fields.raw(key) == 4 || fields.raw(key) == 8) return fields.raw(key) == 4;
  fields.reject(key, std::string("; only weights of 4 and 8 bits are supported") + kWayOut);
}

WeightFormat read_integers(const Fields& fields, const std::string& key) {
  return has_four_bits(fields, key) ? WeightFormat::kInt4 : WeightFormat::kInt8;
}

[[noreturn]] void refuse_scattered_groups(const Fields& fields, const std::string& key) {
  fields.reject(key,
                std::string("; groups that are scattered along a row are not supported") + kWayOut);
}

/// What `fields` leaves out is as in `scheme`.
QuantisationScheme gptq_scheme(const Fields& fields, QuantisationScheme scheme) {
  if (fields.has("bits")) scheme.format = read_integers(fields, "bits");
  scheme.group = read_group(fields, scheme.group);
  scheme.symmetric = fields.flag("sym", scheme.symmetric);
  // Either leaves the groups in order, whatever order the columns were rounded in.
  if (fields.flag("desc_act", false) && scheme.group.cols != kWhole &&
      !fields.flag("static_groups", false)) {
    refuse_scattered_groups(fields, "desc_act");
  }
  return scheme;
}

QuantisationScheme compressed_tensors_scheme(const Fields& weights) {
  QuantisationScheme scheme{.maker = Maker::kCompressedTensors,
                            .format = read_integers(weights, "num_bits"),
                            .symmetric = weights.flag("symmetric", true)};
  if (const Json& order = weights.raw("actorder");
      order == true || order == "group" || order == "dynamic") {
    refuse_scattered_groups(weights, "actorder");
  }
  if (one_of(weights, "type", {"int", "float"}, "int") == "float") {
    if (!scheme.symmetric) weights.reject("symmetric", "; floats have no zero points");
    scheme.format = has_four_bits(weights, "num_bits") ? WeightFormat::kFp4 : WeightFormat::kFp8;
  }
  if (scheme.format == WeightFormat::kFp4) {
    const Json& size = weights.raw("group_size");
    if (size != 16 && size != 32)
      weights.reject("group_size", std::string("; FP4's groups must be of 16 or 32") + kWayOut);
    scheme.group = {1, size.get<int>()};
    return scheme;
  }
  const std::string strategy = one_of(weights, "strategy", {"tensor", "channel", "group", "block"},
                                      weights.has("group_size") ? "group" : "tensor");
  if (strategy == "tensor") scheme.group = kByTensor;
  if (strategy == "group") scheme.group = read_group(weights);
  if (strategy == "block") scheme.group = read_block(weights, "block_structure");
  return scheme;
}

void check_compressed_format(const Fields& fields) {
  if (!fields.has("format")) return;
  one_of(fields, "format",
         {"float-quantized", "int-quantized", "naive-quantized", "pack-quantized",
          "nvfp4-pack-quantized", "mxfp4-pack-quantized", "mixed-precision"});
}

/// Nothing for mixed precision.
std::optional<QuantisationScheme> model_opt_scheme(const Fields& fields) {
  const std::string algorithm = one_of(
      fields, "quant_algo",
      {"fp8", "fp8_per_channel_per_token", "fp8_pb_wo", "nvfp4", "w4a16_nvfp4", "mixed_precision"});
  if (algorithm == "mixed_precision") return {};
  if (algorithm.ends_with("nvfp4")) {
    if (fields.has("group_size") && fields.raw("group_size") != 16)
      fields.reject("group_size", std::string("; NVFP4's groups must be of 16") + kWayOut);
    return {{Maker::kModelOpt, WeightFormat::kFp4, {1, 16}}};
  }
  return {{Maker::kModelOpt, WeightFormat::kFp8,
           algorithm == "fp8"         ? kByTensor
           : algorithm == "fp8_pb_wo" ? ScaleGroup{128, 128}
                                      : ScaleGroup{}}};
}

}  // namespace

QuantisationConfig QuantisationConfig::of_transformers(const Fields& fields) {
  QuantisationConfig config;
  config.method_ = one_of(fields, "quant_method",
                          {"fp8", "compressed-tensors", "awq", "gptq", "modelopt", "mxfp4"},
                          fields.has("quant_algo") ? std::optional("modelopt") : std::nullopt);
  if (config.method_ == "modelopt")
    return of_model_opt(fields.has("quantization") ? fields.object("quantization") : fields);
  if (config.method_ == "fp8") config.read_fp8(fields);
  if (config.method_ == "awq") config.read_awq(fields);
  if (config.method_ == "gptq") config.read_gptq(fields);
  if (config.method_ == "mxfp4") {
    config.rules_.push_back(
        {module_pattern("experts"), {Maker::kCompressedTensors, WeightFormat::kFp4, {1, 32}}});
  }
  if (config.method_ == "compressed-tensors") {
    config.read_compressed_tensors(fields);
  } else {
    config.exempts_head_ = !fields.flag("lm_head", false);
  }
  for (const char* key : {"ignore", "ignored_layers", "modules_to_not_convert"})
    config.read_exemptions(fields, key);
  return config;
}

QuantisationConfig QuantisationConfig::of_model_opt(const Fields& fields) {
  QuantisationConfig config;
  config.method_ = "modelopt";
  if (!fields.has("quant_algo")) return config;  // Only its KV cache has scales.
  for (const char* key : {"ignore", "exclude_modules"}) config.read_exemptions(fields, key);
  if (const auto scheme = model_opt_scheme(fields)) {
    config.rules_.push_back({nullptr, *scheme});
    return config;
  }
  for (const std::string& name : keys_in(fields, "quantized_layers")) {
    const Fields layer = fields.object("quantized_layers").object(name);
    const auto scheme = model_opt_scheme(layer);
    if (!scheme) layer.reject("quant_algo", "; a layer has one format");
    config.rules_.push_back(
        {[name](const std::string& module) { return module == name; }, *scheme});
  }
  if (!config.present()) fields.reject("quantized_layers", "; it must give each layer's format");
  return config;
}

void QuantisationConfig::read_fp8(const Fields& fields) {
  one_of(fields, "fmt", {"e4m3", "float8_e4m3fn"}, "e4m3");
  const bool blocks = fields.has("weight_block_size");
  rules_.push_back({nullptr,
                    {Maker::kFp8, WeightFormat::kFp8,
                     blocks ? read_block(fields, "weight_block_size") : kByTensor}});
}

void QuantisationConfig::read_awq(const Fields& fields) {
  for (const char* key : {"version", "format"}) one_of(fields, key, {"gemm"}, "gemm");
  if (fields.raw("bits") != 4) fields.reject("bits", std::string("; AWQ must have 4") + kWayOut);
  // The zero points are stored whatever `zero_point` says.
  rules_.push_back({nullptr, {Maker::kAwq, WeightFormat::kInt4, read_group(fields), false}});
}

void QuantisationConfig::read_gptq(const Fields& fields) {
  const char* key = fields.has("checkpoint_format") ? "checkpoint_format" : "format";
  const bool second = one_of(fields, key, {"gptq", "gptq_v2"}, "gptq") == "gptq_v2";
  if (fields.flag("is_marlin_format", false))
    fields.reject("is_marlin_format", std::string(", which is not supported") + kWayOut);
  const QuantisationScheme usual = gptq_scheme(
      fields, {second ? Maker::kGptqV2 : Maker::kGptq, read_integers(fields, "bits"), {1, 128}});
  // Regular expressions: "-:" before those of modules that are left alone, and perhaps "+:" before
  // those with settings of their own.
  for (const std::string& text : keys_in(fields, "dynamic")) {
    const bool marked = text.starts_with("-:") || text.starts_with("+:");
    ModulePattern pattern = pattern_in(fields, "dynamic", "re:" + text.substr(marked ? 2 : 0));
    if (text.starts_with("-:")) {
      exempt_.push_back(std::move(pattern));
    } else {
      rules_.push_back(
          {std::move(pattern), gptq_scheme(fields.object("dynamic").object(text), usual)});
    }
  }
  rules_.push_back({nullptr, usual});
}

void QuantisationConfig::read_compressed_tensors(const Fields& fields) {
  one_of(fields.object("sparsity_config"), "format", {"dense"}, "dense");
  if (!fields.raw("transform_config").empty())
    fields.reject("transform_config", std::string("; rotations are not supported") + kWayOut);
  // A name comes before a regular expression, and that before a class.
  std::vector<Rule> by_regex;
  std::vector<Rule> by_class;
  for (const std::string& name : keys_in(fields, "config_groups")) {
    const Fields group = fields.object("config_groups").object(name);
    if (!group.has("weights")) continue;
    check_compressed_format(group.has("format") ? group : fields);
    const QuantisationScheme scheme = compressed_tensors_scheme(group.object("weights"));
    for (const std::string& target : names_in(group, "targets")) {
      if (target == "Linear" || target == "Embedding") {
        by_class.push_back({nullptr, scheme, target == "Embedding"});
      } else {
        (target.starts_with("re:") ? by_regex : rules_)
            .push_back({pattern_in(group, "targets", target), scheme});
      }
    }
  }
  for (const auto* more : {&by_regex, &by_class})
    rules_.insert(rules_.end(), more->begin(), more->end());
}

void QuantisationConfig::read_exemptions(const Fields& fields, const std::string& key) {
  for (const std::string& text : names_in(fields, key))
    exempt_.push_back(pattern_in(fields, key, text));
}

bool QuantisationConfig::uses(WeightFormat format) const {
  return std::ranges::any_of(rules_,
                             [&](const Rule& rule) { return rule.scheme.format == format; });
}

const QuantisationScheme* QuantisationConfig::scheme_of(const ModuleNames& module) const {
  const auto found = std::ranges::find_if(rules_, [&](const Rule& rule) {
    return rule.pattern ? std::ranges::any_of(module.spellings, std::cref(rule.pattern))
                        : rule.of_embeddings == (module.kind == ModuleNames::Kind::kEmbedding);
  });
  return found != rules_.end() ? &found->scheme : nullptr;
}

bool QuantisationConfig::exempts(const ModuleNames& module) const {
  return (exempts_head_ && module.kind == ModuleNames::Kind::kHead) ||
         std::ranges::any_of(exempt_, [&](const ModulePattern& pattern) {
           return std::ranges::any_of(module.spellings, std::cref(pattern));
         });
}

}  // namespace longwave
