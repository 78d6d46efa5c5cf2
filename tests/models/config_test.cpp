#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <stdexcept>
#include <string>
#include <tuple>
#include <utility>
#include "models/model.hpp"
#include "support/weights.hpp"

namespace longwave {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

/// A small config. Of two equal keys the last counts, so `fields` may replace these.
std::string config_with(const std::string& fields) {
  return R"({"model_type": "llama", "num_hidden_layers": 4, "hidden_size": 1024,
             "intermediate_size": 96, "num_attention_heads": 8, "num_key_value_heads": 8,
             "vocab_size": 100, "max_position_embeddings": 32768)" +
         (fields.empty() ? "" : ", " + fields) + "}";
}

Model parse(const std::string& fields, const std::string& overrides = "", int max_seq_length = 0) {
  return model_of_config(config_with(fields), {std::string(overrides), max_seq_length});
}

AttentionSpec spec_of(const Model& model, int layer = 0) {
  return model.attention_layers().at(layer);
}

std::vector<int> windows_of(const std::string& fields) {
  std::vector<int> windows;
  for (const AttentionSpec& spec : parse(fields).attention_layers())
    windows.push_back(spec.window == kNoWindow ? 0 : spec.window);
  return windows;
}

/// Expected values have six digits.
void expect_frequency(const Model& model, int index, double expected) {
  EXPECT_NEAR(spec_of(model).rope.inverse_frequencies.at(index), expected, expected * 1e-5)
      << index;
}

TEST(Config, HeadSizeMayDifferFromHiddenOverHeads) {
  EXPECT_EQ(spec_of(parse(R"("num_attention_heads": 16, "head_dim": 128)")).query_width(), 2048);
  EXPECT_EQ(spec_of(parse(R"("num_attention_heads": 16, "head_dim": null)")).head_dim, 64);
  EXPECT_EQ(spec_of(parse(R"("num_attention_heads": 16, "model_type": "qwen3")")).head_dim, 128);
}

TEST(Config, BiasesAndNormsFollowTheFamily) {
  const std::string asked =
      R"("attention_bias": true, "mlp_bias": true, "sliding_window": null, "model_type": )";
  const auto features = [&](const char* type) {
    Model model = parse(asked + type);
    const test::LayerWeights layer = test::layer_of(model, 0);
    EXPECT_NE(test::head_weight(model), test::embedding_weight(model));
    return std::tuple(layer.key.bias.present(), layer.out.bias.present(), layer.up.bias.present(),
                      layer.attention.key_norm.present());
  };
  EXPECT_EQ(features(R"("llama")"), std::tuple(true, true, true, false));
  EXPECT_EQ(features(R"("mistral")"), std::tuple(false, false, false, false));
  EXPECT_EQ(features(R"("qwen2")"), std::tuple(true, false, false, false));
  EXPECT_EQ(features(R"("qwen3")"), std::tuple(true, true, false, true));
}

TEST(Config, ReadsABomAndCrlf) {
  EXPECT_EQ(model_of_config("\xEF\xBB\xBF\r\n" + config_with("") + "\r\n").layers, 4);
}

TEST(Rope, FindsTheBaseInEitherSpelling) {
  expect_frequency(parse(""), 1, 0.865964);
  for (const char* fields : {
           R"("rope_theta": 1000000, "rope_scaling": null)",
           R"("rope_parameters": {"rope_type": "default", "rope_theta": 1000000})",
           R"("rope_parameters": {"rope_type": "default"}, "rope_theta": 1000000)",
           R"("rope_parameters": {"rope_theta": 1000000}, "rope_theta": 5)",
       }) {
    expect_frequency(parse(fields), 1, 0.805842);
  }
}

TEST(Rope, Llama3SlowsOnlyTheLongWaves) {
  const Model config = parse(R"("rope_theta": 500000, "rope_scaling": {"rope_type": "llama3",
      "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4,
      "original_max_position_embeddings": 8192})");
  expect_frequency(config, 0, 1);
  expect_frequency(config, 32, 5.24846e-4);
  expect_frequency(config, 63, 3.06893e-7);
}

TEST(Rope, LinearSlowsEveryWave) {
  expect_frequency(parse(R"("rope_scaling": {"type": "linear", "factor": 4})"), 0, 0.25);
}

Model parse_yarn(const std::string& more) {
  return parse(R"("rope_theta": 1000000, "rope_scaling": {"rope_type": "yarn", "factor": 4,
                  "original_max_position_embeddings": 32768)" +
               more + "}");
}

// The expected values are Transformers'.
TEST(Rope, YarnRampsBetweenItsBetas) {
  expect_frequency(parse_yarn(""), 23, 6.97831e-03);
  expect_frequency(parse_yarn(""), 30, 1.06436e-03);
  expect_frequency(parse_yarn(""), 40, 4.44570e-05);
  expect_frequency(parse_yarn(R"(, "truncate": false)"), 30, 1.07924e-03);
  expect_frequency(parse_yarn(R"(, "beta_fast": 16, "beta_slow": 2)"), 30, 1.11995e-03);
}

TEST(Rope, YarnSharpensScoresAndLengthensTheContext) {
  EXPECT_EQ(parse_yarn("").max_positions, 131072);
  EXPECT_FLOAT_EQ(spec_of(parse_yarn("")).rope.magnitude, 1.13862944F);
  EXPECT_FLOAT_EQ(spec_of(parse_yarn(R"(, "mscale": 2)")).rope.magnitude, 1.13862944F);
  EXPECT_FLOAT_EQ(spec_of(parse_yarn(R"(, "mscale": 2, "mscale_all_dim": 1)")).rope.magnitude,
                  1.12175114F);
  EXPECT_FLOAT_EQ(spec_of(parse_yarn(R"(, "attention_factor": 1.5)")).rope.magnitude, 1.5F);
}

TEST(Rope, LongFactorsAreForAContextPastTheOriginal) {
  const std::string fields =
      R"("model_type": "phi3", "head_dim": 4, "original_max_position_embeddings": 4096,
      "rope_scaling": {"type": "longrope", "short_factor": [1, 2], "long_factor": [5, 8]})";
  expect_frequency(parse(fields, "", 4096), 1, 0.01 / 2);
  expect_frequency(parse(fields, "", 4097), 1, 0.01 / 8);
  EXPECT_FLOAT_EQ(spec_of(parse(fields, "", 4096)).rope.magnitude, 1.11803399F);
}

TEST(Overrides, AmendRopeAcrossSpellings) {
  const std::string nested = R"("rope_parameters": {"rope_type": "linear", "factor": 2,
                                                    "rope_theta": 1000000})";
  expect_frequency(parse(nested, R"({"rope_scaling": {"factor": 4}})"), 1, 0.805842 / 4);
  expect_frequency(parse(nested, R"({"rope_scaling": null})"), 1, 0.805842);
  expect_frequency(parse(nested, R"({"rope_theta": 10000})"), 1, 0.865964 / 2);
  EXPECT_EQ(parse("", R"({"num_hidden_layers": 1})").layers, 1);
  EXPECT_THAT([] { parse("", "[1]"); },
              ThrowsMessage<std::invalid_argument>(HasSubstr("hf_overrides")));
}

TEST(SlidingWindow, IsInTheLayersThatTheFamilyGivesIt) {
  using testing::ElementsAre;
  EXPECT_THAT(windows_of(R"("model_type": "mistral")"), testing::Each(4096));
  EXPECT_THAT(
      windows_of(R"("model_type": "qwen2", "use_sliding_window": true, "max_window_layers": 3)"),
      ElementsAre(0, 0, 0, 4096));
  EXPECT_THAT(windows_of(R"("model_type": "gemma2", "sliding_window": 9)"),
              ElementsAre(9, 0, 9, 0));
  EXPECT_THAT(
      windows_of(
          R"("model_type": "gemma3_text", "sliding_window": 9, "sliding_window_pattern": 3)"),
      ElementsAre(9, 9, 0, 9));
  EXPECT_THAT(windows_of(R"("model_type": "olmo3", "sliding_window": 9)"), ElementsAre(9, 9, 9, 0));
}

TEST(SlidingWindow, IsIgnoredWhereItIsNotInUse) {
  for (const char* fields : {
           R"("model_type": "llama", "sliding_window": 16)",
           R"("model_type": "mistral", "sliding_window": null)",
           R"("model_type": "mistral", "sliding_window": 32768)",
           R"("model_type": "qwen2", "sliding_window": 16, "max_window_layers": 0)",
           R"("model_type": "qwen2", "use_sliding_window": true, "max_window_layers": 4)",
           R"("model_type": "qwen3", "use_sliding_window": true, "max_window_layers": 0,
              "layer_types": ["full_attention", "full_attention", "full_attention", "full_attention"])",
       }) {
    EXPECT_THAT(windows_of(fields), testing::Each(0)) << fields;
  }
}

TEST(Config, RefusesByName) {
  const std::pair<const char*, const char*> cases[] = {
      {R"("model_type": "gpt2")", "model_type is \"gpt2\""},
      {R"("num_local_experts": 8)", "type llama has no experts"},
      {R"("model_type": "qwen2_moe", "num_experts": 60)", "model_type is \"qwen2_moe\""},
      {R"("model_type": "mixtral", "num_local_experts": 0)", "num_local_experts is 0"},
      {R"("model_type": "mixtral", "num_experts_per_tok": 9)", "num_experts_per_tok is 9"},
      {R"("model_type": "mixtral", "num_experts": 4, "num_local_experts": 8)", "must agree"},
      {R"("model_type": "qwen3_moe", "mlp_only_layers": 1)", "mlp_only_layers is 1"},
      {R"("model_type": "qwen3_moe", "decoder_sparse_step": 0)", "decoder_sparse_step is 0"},
      {R"("model_type": "glm4_moe", "n_group": 3)", "must divide the 128 experts"},
      {R"("model_type": "glm4_moe", "n_group": 32)", "topk_group is 1"},
      {R"("quantization_config": {"quant_method": "awq"})", "quantization_config"},
      {R"("hidden_act": "gelu")", "hidden_act"},
      {R"("is_causal": false)", "is_causal"},
      {R"("architectures": ["LlamaForSequenceClassification"])", "architectures"},
      {R"("partial_rotary_factor": 0.5)", "partial_rotary_factor"},
      {R"("rope_parameters": {"partial_rotary_factor": 0.5})", "partial_rotary_factor"},
      {R"("rope_scaling": {"type": "dynamic", "factor": 2})", "dynamic"},
      {R"("rope_scaling": {"type": "linear"})", "factor is missing"},
      {R"("rope_scaling": "yarn")", "rope_scaling"},
      {R"("rope_parameters": {"full_attention": {"rope_theta": 5}})", "by layer"},
      {R"("model_type": "mistral", "sliding_window": 1)", "sliding_window is 1"},
      {R"("model_type": "gemma2", "layer_types": ["full_attention"])", "layer_types"},
      {R"("layer_types": ["linear_attention"])", "linear_attention"},
      {R"("model_type": "qwen3_5_text", "layer_types": ["sliding_attention"])",
       "sliding_attention"},
      {R"("model_type": "qwen3_5_text", "num_hidden_layers": 3)", "must have full attention"},
      {R"("model_type": "qwen3_5_text", "linear_num_key_heads": 5)", "linear_num_key_heads is 5"},
      {R"("model_type": "qwen3_next", "linear_conv_kernel_dim": 0)", "linear_conv_kernel_dim is 0"},
      {R"("model_type": "qwen3_next", "shared_expert_intermediate_size": 700)", "a multiple of"},
      {R"("model_type": "gemma4_text", "use_bidirectional_attention": "all")", "must be causal"},
      {R"("model_type": "gemma4_text", "num_kv_shared_layers": 1)", "no earlier one of its kind"},
      {R"("model_type": "gemma4_text", "enable_moe_block": true)", "num_experts is missing"},
      {R"("model_type": "gemma4_text", "vocab_size_per_layer_input": 1)", "vocab_size_per_layer"},
      {R"("model_type": "gemma4_text", "per_layer_config": {"01": {"sliding_window": 5}})",
       "may differ by layer"},
      {R"("num_key_value_heads": 3)", "must divide"},
      {R"("head_dim": 65)", "head_dim"},
      {R"("hidden_size": null)", "hidden_size is missing"},
      {R"("hidden_size": "1024")", "hidden_size"},
      {R"("vocab_size": 0)", "vocab_size is 0"},
      {R"("num_hidden_layers": 1e18)", "num_hidden_layers"},
      {R"("rms_norm_eps": -1)", "rms_norm_eps"},
      {R"("tie_word_embeddings": "yes")", "tie_word_embeddings"},
      {R"("unfinished": )", "not valid JSON"},
  };
  for (const auto& each : cases) {
    EXPECT_THAT([&] { parse(each.first); },
                ThrowsMessage<std::invalid_argument>(HasSubstr(each.second)))
        << each.first;
  }
}

TEST(Config, RefusesNestingThatWouldOverflowTheStack) {
  const std::string deep = std::string(100000, '[') + std::string(100000, ']');
  EXPECT_THAT([&] { parse(R"("rope_theta": )" + deep); },
              ThrowsMessage<std::invalid_argument>(HasSubstr("nested too deeply")));
}

}  // namespace
}  // namespace longwave
