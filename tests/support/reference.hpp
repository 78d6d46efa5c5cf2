// Transformers' logits for the tiny checkpoints of tests/data, and the distance from them.

#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "checkpoint/mapped_file.hpp"
#include "checkpoint/safetensors.hpp"

namespace longwave::test {

/// Of 80 tokens, with no window.
inline constexpr std::array kPlainCheckpoints{"qwen3", "qwen2", "llama3", "mistral", "smollm2"};
inline constexpr std::array kCheckpoints{
    "qwen3",        "qwen2",  "llama3",   "mistral",  "smollm2", "mistral_window",
    "qwen2_window", "gemma2", "gemma3",   "phi3",     "phi4",    "smollm3",
    "olmo2",        "olmo3",  "mistral3", "qwen3_vl", "granite"};
/// Each written by its makers' own packer.
inline constexpr std::array kQuantisedCheckpoints{
    "quantised/awq",           "quantised/ct_fp8",       "quantised/ct_int8",
    "quantised/ct_mxfp4",      "quantised/ct_nvfp4",     "quantised/ct_packed",
    "quantised/fp8_blocks",    "quantised/gptq",         "quantised/gptq_int8",
    "quantised/gptq_v2",       "quantised/modelopt_fp8", "quantised/modelopt_mixed",
    "quantised/modelopt_nvfp4"};
/// Mixtures of experts, in each layout of their tensors.
inline constexpr std::array kExpertCheckpoints{
    "experts/qwen3_moe",     "experts/qwen3_moe_fused", "experts/mixtral",
    "experts/mixtral_fused", "experts/granitemoe",      "experts/granitemoe_fused",
    "experts/gpt_oss",       "experts/gpt_oss_mxfp4",   "experts/glm4_moe"};
/// With recurrent layers. One more, "recurrent/qwen3_5_long", has 4,096 tokens.
inline constexpr std::array kRecurrentCheckpoints{"recurrent/qwen3_5", "recurrent/qwen3_5_moe",
                                                  "recurrent/qwen3_next"};
inline constexpr std::array kGemma4Checkpoints{"gemma4/gemma4", "gemma4/gemma4_moe",
                                               "gemma4/gemma4_small"};

inline std::string checkpoint_path(const std::string& name) {
  return LONGWAVE_TEST_DATA "/" + name;
}

/// NaN if any value is, which fails every EXPECT_LE.
inline double rms_error(std::span<const float> actual, std::span<const float> expected) {
  if (actual.size() != expected.size()) throw std::invalid_argument("rms_error: sizes differ");
  double sum = 0;
  for (size_t i = 0; i < actual.size(); ++i) sum += std::pow(double{actual[i]} - expected[i], 2);
  return std::sqrt(sum / static_cast<double>(actual.size()));
}

struct Reference {
  std::vector<int32_t> tokens;
  std::vector<float> logits;  ///< [tokens, vocab], computed in fp32.
  float bf16_error = 0;       ///< The RMS error of Transformers' own bf16 run.

  [[nodiscard]] size_t vocab() const { return logits.size() / tokens.size(); }
  [[nodiscard]] std::span<const float> row(size_t position) const {
    return std::span(logits).subspan(position * vocab(), vocab());
  }
  /// The most RMS error that a back end may have.
  [[nodiscard]] double tolerance() const { return 1.5 * bf16_error; }
};

inline Reference load_reference(const std::string& name) {
  const std::string path = checkpoint_path(name) + "/reference.safetensors";
  const MappedFile file(path);
  const auto tensors = parse_safetensors(file.bytes(), path);
  const auto copy = [&]<class T>(const char* key, std::vector<T>& values) {
    const std::span<const std::byte> bytes = tensors.at(key).bytes;
    values.resize(bytes.size() / sizeof(T));
    std::memcpy(values.data(), bytes.data(), bytes.size());
  };
  Reference reference;
  std::vector<float> bf16_error;
  copy("tokens", reference.tokens);
  copy("logits", reference.logits);
  copy("bf16_error", bf16_error);
  reference.bf16_error = bf16_error.at(0);
  return reference;
}

}  // namespace longwave::test
