// What a checkpoint's config says of its quantisation, in any maker's words.
#pragma once

#include <string>
#include <vector>

#include "checkpoint/json.hpp"
#include "models/quantisation/module_pattern.hpp"
#include "models/quantisation/scheme.hpp"

namespace longwave {

/// A module, by each name that a config may know it by.
struct ModuleNames {
  enum class Kind : uint8_t { kLinear, kHead, kEmbedding };

  std::vector<std::string> spellings;
  Kind kind = Kind::kLinear;
};

class QuantisationConfig {
 public:
  /// Of a checkpoint that is not quantised.
  QuantisationConfig() = default;

  /// These throw std::invalid_argument, naming the field, at anything that cannot be run.
  /// From config.json's `quantization_config`.
  static QuantisationConfig of_transformers(const Fields& fields);
  /// From hf_quant_config.json's `quantization`.
  static QuantisationConfig of_model_opt(const Fields& fields);

  [[nodiscard]] bool present() const { return !rules_.empty(); }
  /// The config's `quant_method`.
  [[nodiscard]] const std::string& method() const { return method_; }
  [[nodiscard]] bool uses(WeightFormat format) const;

  /// How the module is quantised if it is; null if nothing is said of it.
  [[nodiscard]] const QuantisationScheme* scheme_of(const ModuleNames& module) const;
  /// Whether the config lists it among those that are left as they were.
  [[nodiscard]] bool exempts(const ModuleNames& module) const;

 private:
  struct Rule {
    ModulePattern pattern;  ///< Null takes in every Linear, or every Embedding.
    QuantisationScheme scheme;
    bool of_embeddings = false;
  };

  void read_fp8(const Fields& fields);
  void read_awq(const Fields& fields);
  void read_gptq(const Fields& fields);
  void read_compressed_tensors(const Fields& fields);
  void read_exemptions(const Fields& fields, const std::string& key);

  std::string method_;
  std::vector<Rule> rules_;  // of which the first that fits counts
  std::vector<ModulePattern> exempt_;
  bool exempts_head_ = false;
};

}  // namespace longwave
