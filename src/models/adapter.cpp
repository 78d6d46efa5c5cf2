#include "models/adapter.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <stdexcept>
#include <string_view>
#include <utility>

namespace longwave {
namespace {

constexpr const char* kConfigName = "adapter_config.json";
constexpr const char* kWeightsName = "adapter_model.safetensors";
constexpr std::string_view kWeight = ".weight";

/// Settings under which an adapter is not just a matmul added to the weight.
constexpr std::array kUnmergeable = {"use_dora",          "fan_in_fan_out",
                                     "layer_replication", "alora_invocation_tokens",
                                     "use_qalora",        "arrow_config"};

/// Without PEFT's wrappers, or those of a multimodal model around its text model.
std::string text_name(std::string name) {
  const auto replace = [&](std::string_view old, std::string_view with) {
    if (const size_t at = name.find(old); at != std::string::npos)
      name.replace(at, old.size(), with);
  };
  replace("base_model.model.", "");
  replace(".base_layer.", ".");
  replace("language_model.model.", "model.");
  replace("language_model.", "");
  return name;
}

}  // namespace

bool Adapter::is_in(const std::filesystem::path& folder) {
  std::error_code error;
  return std::filesystem::exists(folder / kConfigName, error);
}

Adapter::Adapter(const std::filesystem::path& folder)
    : config_path_((folder / kConfigName).string()),
      weights_path_((folder / kWeightsName).string()),
      config_(parse_json_object(MappedFile(config_path_).text(), config_path_)) {
  const Fields fields(config_, config_path_);
  if (fields.text("peft_type") != "LORA") fields.reject("peft_type", "; only LORA can be merged");
  for (const char* key : kUnmergeable) {
    if (fields.has(key) && fields.raw(key) != false) fields.reject(key, ", which is not supported");
  }
  // These change the base weights as training starts, and the adapter holds only what came after.
  if (const Json& start = fields.raw("init_lora_weights");
      start.is_string() && start != "gaussian" && start != "eva" && start != "orthogonal") {
    fields.reject("init_lora_weights", "; have PEFT convert it to a plain LoRA adapter");
  }
  file_.emplace(weights_path_);
  for (auto& [name, stored] : parse_safetensors(file_->bytes(), weights_path_)) {
    left_.emplace(text_name(name), std::move(stored));
  }
}

std::optional<Tensor> Adapter::take(const std::string& name) {
  const auto entry = left_.extract(name);
  if (!entry) return {};
  const StoredTensor& stored = entry.mapped();
  const std::map<std::string, DType> types{
      {"BF16", DType::kBf16}, {"F16", DType::kF16}, {"F32", DType::kF32}};
  if (!types.contains(stored.dtype) || stored.shape.empty() || stored.shape.size() > 2 ||
      stored.bytes.empty()) {
    throw std::invalid_argument(weights_path_ + ": " + name + " is " + stored.dtype + " of shape " +
                                quote(stored.shape) + "; it must be a vector or matrix of floats");
  }
  return Tensor{.dtype = types.at(stored.dtype),
                .rows = stored.shape.size() == 1 ? 1 : stored.shape.front(),
                .cols = stored.shape.back(),
                .data = stored.bytes.data(),
                .recipe = {}};
}

// PEFT reads the patterns as regular expressions; those that it writes itself are names.
float Adapter::scale_of(const std::string& module, int64_t rank) const {
  const Fields fields(config_, config_path_);
  const Fields patterns = fields.object("alpha_pattern");
  std::optional<double> alpha;
  for (const auto& item : fields.raw("alpha_pattern").items()) {
    if (item.key().find_first_of("^$*+?()[]{}|\\") != std::string::npos) {
      patterns.reject(item.key(), "; name modules in alpha_pattern, with no regular expressions");
    }
    if (!("." + module).ends_with("." + text_name(item.key()))) continue;
    if (alpha) patterns.reject(item.key(), ", but another pattern matches " + module + " too");
    alpha = patterns.positive(item.key());
  }
  const auto divisor = static_cast<double>(rank);
  return static_cast<float>((alpha ? *alpha : fields.positive("lora_alpha")) /
                            (fields.flag("use_rslora", false) ? std::sqrt(divisor) : divisor));
}

Tensor Adapter::adapt(const std::string& name, const Tensor& tensor) {
  const auto misfit = [&] {
    return std::invalid_argument(weights_path_ + " does not fit " + name + ", of shape " +
                                 quote(Shape{tensor.rows, tensor.cols}) +
                                 "; it was made for another model");
  };
  Tensor base = take(name).value_or(tensor);  // A module may be saved whole.
  if (base.rows != tensor.rows || base.cols != tensor.cols) throw misfit();
  if (!name.ends_with(kWeight)) return base;
  const std::string module = name.substr(0, name.size() - kWeight.size());
  const std::optional<Tensor> down = take(module + ".lora_A.weight");
  const std::optional<Tensor> up = take(module + ".lora_B.weight");
  if (!down && !up) return base;
  if (!down || !up || up->rows != base.rows || up->cols != down->rows || down->cols != base.cols) {
    throw misfit();
  }
  if (base.quantised) ++dequantised_;
  return base.plus_product(*up, *down, scale_of(module, down->rows));
}

void Adapter::refuse_left_overs(bool layers_cut) const {
  for (const auto& [name, stored] : left_) {
    const bool of_later_layer =
        name.starts_with("model.layers.") && !name.starts_with("model.layers.0.");
    const bool sees_images =
        name.find("vision") != std::string::npos || name.find("visual") != std::string::npos;
    if ((layers_cut && of_later_layer) || sees_images) continue;
    throw std::invalid_argument(weights_path_ + " holds " + name +
                                ", which cannot be merged into this model");
  }
}

}  // namespace longwave
