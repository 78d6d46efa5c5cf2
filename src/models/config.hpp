// A checkpoint's config.json, as its family's file reads it.
#pragma once

#include <array>
#include <string>
#include <string_view>

#include "checkpoint/json.hpp"
#include "models/family.hpp"
#include "models/quantisation/config.hpp"

namespace longwave {

inline constexpr int kMaxPositions = 1 << 30;
inline constexpr const char* kModelOptConfig = "hf_quant_config.json";
/// Transformers takes these for one field.
inline constexpr std::array kExpertCountKeys{"num_experts", "num_local_experts",
                                             "n_routed_experts"};

/// The text model's fields, with the overrides and its family's defaults merged in.
class Config {
 public:
  /// `overrides` is a JSON object, or empty, and so is `model_opt`, the text of an
  /// hf_quant_config.json. Throws std::invalid_argument, naming the field, for a feature that
  /// changes the result and that we lack.
  Config(std::string_view json, std::string_view overrides, std::string_view model_opt = {});

  [[nodiscard]] const Family& family() const { return *family_; }
  [[nodiscard]] Fields fields() const { return {object_, origin_}; }
  /// Whether the checkpoint holds more than the text model.
  [[nodiscard]] bool multimodal() const { return multimodal_; }
  [[nodiscard]] const QuantisationConfig& quantisation() const { return quantisation_; }

 private:
  void take_text_model(const Multimodal& wrapper, const Json& changes);
  void read_quantisation();

  Json object_;
  std::string origin_;
  const Family* family_ = nullptr;
  bool multimodal_ = false;
  QuantisationConfig quantisation_;
};

/// Of a checkpoint's folder, or of "synthetic:NAME".
Config read_config(const std::string& source, std::string_view overrides);

}  // namespace longwave
