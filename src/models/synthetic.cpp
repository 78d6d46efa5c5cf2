#include "models/synthetic.hpp"

#include <array>
#include <stdexcept>

namespace longwave {
namespace {

struct NamedConfig {
  std::string_view name;
  std::string_view json;
};

constexpr std::array kConfigs{
    NamedConfig{"qwen3-8b", R"({
      "model_type": "qwen3", "num_hidden_layers": 36, "hidden_size": 4096,
      "intermediate_size": 12288, "num_attention_heads": 32, "num_key_value_heads": 8,
      "head_dim": 128, "vocab_size": 151936, "tie_word_embeddings": false, "rms_norm_eps": 1e-6,
      "max_position_embeddings": 40960, "rope_theta": 1000000})"},
    NamedConfig{"qwen3-0.6b", R"({
      "model_type": "qwen3", "num_hidden_layers": 28, "hidden_size": 1024,
      "intermediate_size": 3072, "num_attention_heads": 16, "num_key_value_heads": 8,
      "head_dim": 128, "vocab_size": 151936, "tie_word_embeddings": true, "rms_norm_eps": 1e-6,
      "max_position_embeddings": 40960, "rope_theta": 1000000})"},
    NamedConfig{"qwen3-1.7b", R"({
      "model_type": "qwen3", "num_hidden_layers": 28, "hidden_size": 2048,
      "intermediate_size": 6144, "num_attention_heads": 16, "num_key_value_heads": 8,
      "head_dim": 128, "vocab_size": 151936, "tie_word_embeddings": true, "rms_norm_eps": 1e-6,
      "max_position_embeddings": 40960, "rope_theta": 1000000})"},
    NamedConfig{"qwen3-32b", R"({
      "model_type": "qwen3", "num_hidden_layers": 64, "hidden_size": 5120,
      "intermediate_size": 25600, "num_attention_heads": 64, "num_key_value_heads": 8,
      "head_dim": 128, "vocab_size": 151936, "tie_word_embeddings": false, "rms_norm_eps": 1e-6,
      "max_position_embeddings": 40960, "rope_theta": 1000000})"},
    NamedConfig{"qwen3-30b-a3b", R"({
      "model_type": "qwen3_moe", "num_hidden_layers": 48, "hidden_size": 2048,
      "intermediate_size": 6144, "moe_intermediate_size": 768, "num_experts": 128,
      "num_experts_per_tok": 8, "norm_topk_prob": true, "num_attention_heads": 32,
      "num_key_value_heads": 4, "head_dim": 128, "vocab_size": 151936,
      "max_position_embeddings": 40960, "rope_theta": 1000000})"},
    NamedConfig{"qwen3.5-9b", R"({
      "model_type": "qwen3_5_text", "num_hidden_layers": 32, "hidden_size": 4096,
      "intermediate_size": 12288, "num_attention_heads": 16, "num_key_value_heads": 4,
      "vocab_size": 248320, "max_position_embeddings": 262144, "rope_theta": 10000000})"},
    NamedConfig{"qwen3.5-35b-a3b", R"({
      "model_type": "qwen3_5_moe_text", "num_hidden_layers": 40, "hidden_size": 2048,
      "num_experts": 256, "num_attention_heads": 16, "num_key_value_heads": 2,
      "vocab_size": 248320, "max_position_embeddings": 262144, "rope_theta": 10000000})"},
    NamedConfig{"gpt-oss-20b", R"({
      "model_type": "gpt_oss", "num_hidden_layers": 24, "hidden_size": 2880,
      "intermediate_size": 2880, "num_local_experts": 32, "num_attention_heads": 64,
      "vocab_size": 201088, "quantization_config": {"quant_method": "mxfp4"}})"},
    NamedConfig{"gpt-oss-120b", R"({
      "model_type": "gpt_oss", "num_hidden_layers": 36, "hidden_size": 2880,
      "intermediate_size": 2880, "num_local_experts": 128, "num_attention_heads": 64,
      "vocab_size": 201088, "quantization_config": {"quant_method": "mxfp4"}})"},
    NamedConfig{"gemma-3-27b", R"({
      "model_type": "gemma3_text", "num_hidden_layers": 62, "hidden_size": 5376,
      "intermediate_size": 21504, "num_attention_heads": 32, "num_key_value_heads": 16,
      "head_dim": 128, "vocab_size": 262208, "query_pre_attn_scalar": 168, "sliding_window": 1024,
      "rope_scaling": {"rope_type": "linear", "factor": 8}})"},
    NamedConfig{"gemma-4-31b", R"({
      "model_type": "gemma4_text", "num_hidden_layers": 60, "hidden_size": 5376,
      "intermediate_size": 21504, "num_attention_heads": 32, "num_key_value_heads": 16,
      "num_global_key_value_heads": 4, "attention_k_eq_v": true, "sliding_window": 1024,
      "hidden_size_per_layer_input": 0, "final_logit_softcapping": 30,
      "max_position_embeddings": 262144})"},
    NamedConfig{"gemma-4-26b-a4b", R"({
      "model_type": "gemma4_text", "num_hidden_layers": 30, "hidden_size": 2816,
      "intermediate_size": 2112, "enable_moe_block": true, "num_experts": 128, "top_k_experts": 8,
      "moe_intermediate_size": 704, "num_attention_heads": 16, "num_key_value_heads": 8,
      "num_global_key_value_heads": 2, "attention_k_eq_v": true, "sliding_window": 1024,
      "hidden_size_per_layer_input": 0, "final_logit_softcapping": 30,
      "max_position_embeddings": 262144})"},
    NamedConfig{"llama-3.2-1b", R"({
      "model_type": "llama", "num_hidden_layers": 16, "hidden_size": 2048,
      "intermediate_size": 8192, "num_attention_heads": 32, "num_key_value_heads": 8,
      "head_dim": 64, "vocab_size": 128256, "tie_word_embeddings": true, "rms_norm_eps": 1e-5,
      "max_position_embeddings": 131072, "rope_theta": 500000,
      "rope_scaling": {"rope_type": "llama3", "factor": 32, "low_freq_factor": 1,
                       "high_freq_factor": 4, "original_max_position_embeddings": 8192}})"},
    NamedConfig{"llama-3.1-70b", R"({
      "model_type": "llama", "num_hidden_layers": 80, "hidden_size": 8192,
      "intermediate_size": 28672, "num_attention_heads": 64, "num_key_value_heads": 8,
      "head_dim": 128, "vocab_size": 128256, "tie_word_embeddings": false, "rms_norm_eps": 1e-5,
      "max_position_embeddings": 131072, "rope_theta": 500000,
      "rope_scaling": {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1,
                       "high_freq_factor": 4, "original_max_position_embeddings": 8192}})"},
    NamedConfig{"tiny", R"({
      "model_type": "qwen3", "num_hidden_layers": 2, "hidden_size": 256, "intermediate_size": 512,
      "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 128, "vocab_size": 512,
      "tie_word_embeddings": true, "rope_theta": 1000000})"},
};

/// FNV-1a, which unlike std::hash is the same everywhere.
uint64_t stable_hash(std::string_view text) {
  uint64_t hash = 0xCBF29CE484222325ULL;
  for (const unsigned char byte : text) hash = (hash ^ byte) * 0x100000001B3ULL;
  return hash;
}

}  // namespace

std::string synthetic_config(std::string_view name) {
  std::string names;
  for (const NamedConfig& config : kConfigs) {
    if (config.name == name) return std::string(config.json);
    names.append(names.empty() ? "" : ", ").append(config.name);
  }
  throw std::invalid_argument("there is no synthetic model '" + std::string(name) +
                              "'; choose from " + names);
}

Tensor synthetic_tensor(const std::string& name, const Shape& shape) {
  Tensor tensor;
  tensor.rows = shape.size() == 1 ? 1 : shape.front();
  tensor.cols = shape.back();
  tensor.recipe = {.seed = stable_hash(name),
                   .mean = name.ends_with("norm.weight") ? 1.0F : 0.0F,
                   .stddev = 0.02F};
  return tensor;
}

}  // namespace longwave
