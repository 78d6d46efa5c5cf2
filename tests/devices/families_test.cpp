// Every family's checkpoint against Transformers, on every device and with every feature.
#include <algorithm>
#include <tuple>

#include "devices/on_device.hpp"

namespace longwave::test {
namespace {

class Family : public testing::TestWithParam<std::tuple<std::string, const char*>> {
 protected:
  void SetUp() override {
    options_.device = std::get<0>(GetParam());
    options_.max_seq_length = static_cast<int>(reference_.tokens.size());
    options_.threads = 2;
    try {
      choose_device(parse_device(options_.device), nullptr);
    } catch (const std::runtime_error& error) {
      GTEST_SKIP() << error.what();
    }
  }

  EngineOptions& options() { return options_; }
  [[nodiscard]] const std::vector<TokenId>& tokens() const { return reference_.tokens; }
  [[nodiscard]] Engine load() const {
    return Engine(checkpoint_path(std::get<1>(GetParam())), options_);
  }

  void keep_first_tokens(size_t count) {
    reference_.logits.resize(reference_.logits.size() / tokens().size() * count);
    reference_.tokens.resize(count);
  }

  void expect_the_logit_rule(bool stepwise) const {
    const std::vector<float> logits = load().logits(tokens(), stepwise);
    const double error = rms_error(logits, reference_.logits);
    EXPECT_LE(error, reference_.tolerance()) << (stepwise ? "step by step" : "by prefill");
    std::printf("%.2f times the error of Transformers in bf16\n", error / reference_.bf16_error);
  }

 private:
  Reference reference_ = load_reference(std::get<1>(GetParam()));
  EngineOptions options_;
};

class FamilyWith : public Family {};
class HostExpertsOf : public Family {};
class Sinks : public Family {};
class ExpertsBesideAnMlp : public Family {};

TEST_P(Family, MeetsTheLogitRuleByPrefill) { expect_the_logit_rule(false); }

TEST_P(Family, MeetsTheLogitRuleStepByStep) {
  // Eight rows to a step have the same bits as one, and spare the emulator's time.
  options().max_num_batched_tokens = 8;
  expect_the_logit_rule(!options().device.starts_with("emu"));
}

TEST_P(Family, HasTheSameBitsEitherWayIfAskedTo) {
  options().batch_invariant = true;
  // The emulator takes long enough to pass a window and a page.
  const bool emulated = options().device.starts_with("emu");
  const auto read = std::span(tokens()).first(emulated ? 70 : tokens().size());
  const std::vector<float> whole = load().logits(read);
  if (emulated) options().max_num_batched_tokens = 8;
  EXPECT_TRUE(load().logits(read, !emulated) == whole);
  if (!emulated) expect_the_logit_rule(false);
}

TEST_P(FamilyWith, TwoRanks) {
  if (load_model(checkpoint_path(std::get<1>(GetParam()))).attention_layers()[0].heads % 2 != 0)
    GTEST_SKIP() << "its heads are odd";
  if (options().device == "cuda") options().device = "cuda:0,0";
  options().tensor_parallel = 2;
  for (const bool stepwise : {false, true}) expect_the_logit_rule(stepwise);
  options().batch_invariant = true;
  Engine engine = load();
  EXPECT_TRUE(engine.logits(tokens()) == engine.logits(tokens(), true));
}

TEST_P(FamilyWith, ItsFirstLayersOnTheCpu) {
  if (options().device == "cpu") GTEST_SKIP() << "it needs a card";
  options().n_gpu_layers = 1;
  for (const auto& [checkpoint, part] : {std::pair{"recurrent", "recurrent layers"},
                                         {"gemma4/gemma4_small", "an embedding for each layer"}}) {
    if (!std::string_view(std::get<1>(GetParam())).starts_with(checkpoint)) continue;
    EXPECT_THAT([&] { return load(); },
                testing::ThrowsMessage<std::invalid_argument>(testing::HasSubstr(part)));
    return;
  }
  for (const bool stepwise : {false, true}) expect_the_logit_rule(stepwise);
}

TEST_P(FamilyWith, PackedWeightsAndACompressedCache) {
  options().weights = "packed";
  options().cache_type_k = options().cache_type_v = "q8_0";
  options().kv_first_tokens = 0;
  options().kv_recent_tokens = kPageTokens;
  for (const bool stepwise : {false, true}) expect_the_logit_rule(stepwise);
}

TEST_P(FamilyWith, ThePrefixCacheAndSpeculation) {
  constexpr int kPages = 7;
  options().max_seq_length = (kPages + 2) * kPageTokens;
  options().max_num_batched_tokens = 8;
  std::vector<TokenId> prompt =
      random_tokens(kPages * kPageTokens + 9, std::ranges::max(tokens()), 1);
  SamplingParams params;
  params.temperature = 0;
  params.max_tokens = 100;
  params.ignore_eos = true;
  const auto answer = [&](Engine& engine) {
    const RequestId id = engine.submit(prompt, params);
    return finish(engine).at(id);
  };
  options().enable_prefix_caching = false;
  Engine plain = load();
  const Answer expected = answer(plain);

  options().enable_prefix_caching = true;
  options().speculate = "ngram";
  Engine quick = load();
  EXPECT_EQ(answer(quick).tokens, expected.tokens);
  const Answer again = answer(quick);
  EXPECT_EQ(again.tokens, expected.tokens);
  EXPECT_EQ(again.cached_tokens, kPages * kPageTokens);
}

TEST_P(HostExpertsOf, MeetTheLogitRuleWithTheSameBitsEitherWay) {
  options().cpu_moe = true;
  if (options().device.starts_with("emu")) keep_first_tokens(6);
  expect_the_logit_rule(false);
  Engine engine = load();
  EXPECT_TRUE(engine.logits(tokens()) == engine.logits(tokens(), true));
  EXPECT_GT(engine.stats().experts.layers, 0);
}

TEST_P(HostExpertsOf, GoWithACompressedCacheAndLayersOnTheCpuButNotWithRanks) {
  options().cpu_moe = true;
  if (options().device.starts_with("emu")) keep_first_tokens(6);
  options().cache_type_v = "q8_0";
  options().n_gpu_layers = 1;
  for (const bool stepwise : {false, true}) expect_the_logit_rule(stepwise);
  options().n_gpu_layers = -1;
  options().tensor_parallel = 2;
  EXPECT_THAT([&] { return load(); },
              testing::ThrowsMessage<std::invalid_argument>(testing::HasSubstr("cpu_moe")));
}

// The emulator is too slow for FamilyWith.
TEST_P(Sinks, AllowForTheCentringOfCompressedKeys) {
  options().cache_type_k = "q8_0";
  keep_first_tokens(16);
  for (const int rows : {16, 8}) {
    options().max_num_batched_tokens = rows;
    expect_the_logit_rule(false);
  }
}

TEST_P(ExpertsBesideAnMlp, CannotBeLeftToTheCpu) {
  options().cpu_moe = true;
  EXPECT_THAT([&] { return load(); },
              testing::ThrowsMessage<std::invalid_argument>(testing::HasSubstr("beside an MLP")));
}

std::string name_of(const testing::TestParamInfo<Family::ParamType>& info) {
  const std::string& device = std::get<0>(info.param);
  const std::string checkpoint = std::get<1>(info.param);
  return device.substr(device.find(':') + 1) + "_" + checkpoint.substr(checkpoint.find('/') + 1);
}

using testing::Combine;
using testing::Values;
using testing::ValuesIn;
INSTANTIATE_TEST_SUITE_P(Devices, Family,
                         Combine(Values("cpu", "cuda", "hip", "emu:gfx942"),
                                 ValuesIn(kCheckpoints)),
                         name_of);
INSTANTIATE_TEST_SUITE_P(Devices, FamilyWith,
                         Combine(Values("cpu", "cuda", "hip"), ValuesIn(kCheckpoints)), name_of);
INSTANTIATE_TEST_SUITE_P(Quantised, Family,
                         Combine(Values("cpu", "cuda", "hip", "emu:gfx942"),
                                 ValuesIn(kQuantisedCheckpoints)),
                         name_of);
INSTANTIATE_TEST_SUITE_P(Quantised, FamilyWith,
                         Combine(Values("cpu", "cuda", "hip"), ValuesIn(kQuantisedCheckpoints)),
                         name_of);
INSTANTIATE_TEST_SUITE_P(Experts, HostExpertsOf,
                         Combine(Values("cuda", "hip", "emu:gfx942"),
                                 Values("experts/gpt_oss_mxfp4", "experts/granitemoe",
                                        "experts/glm4_moe")),
                         name_of);
INSTANTIATE_TEST_SUITE_P(Experts, Sinks, Combine(Values("emu:gfx942"), Values("experts/gpt_oss")),
                         name_of);
INSTANTIATE_TEST_SUITE_P(Experts, Family,
                         Combine(Values("cpu", "cuda", "hip", "emu:gfx942"),
                                 ValuesIn(kExpertCheckpoints)),
                         name_of);
INSTANTIATE_TEST_SUITE_P(Experts, FamilyWith,
                         Combine(Values("cpu", "cuda", "hip"), ValuesIn(kExpertCheckpoints)),
                         name_of);
INSTANTIATE_TEST_SUITE_P(Recurrent, Family,
                         Combine(Values("cpu", "cuda", "hip", "emu:gfx942"),
                                 ValuesIn(kRecurrentCheckpoints)),
                         name_of);
INSTANTIATE_TEST_SUITE_P(Recurrent, FamilyWith,
                         Combine(Values("cpu", "cuda", "hip"), ValuesIn(kRecurrentCheckpoints)),
                         name_of);
INSTANTIATE_TEST_SUITE_P(Gemma4, Family,
                         Combine(Values("cpu", "cuda", "hip", "emu:gfx942"),
                                 ValuesIn(kGemma4Checkpoints)),
                         name_of);
INSTANTIATE_TEST_SUITE_P(Gemma4, FamilyWith,
                         Combine(Values("cpu", "cuda", "hip"), ValuesIn(kGemma4Checkpoints)),
                         name_of);
INSTANTIATE_TEST_SUITE_P(Gemma4, ExpertsBesideAnMlp,
                         Combine(Values("cuda", "emu:gfx942"), Values("gemma4/gemma4_moe")),
                         name_of);
INSTANTIATE_TEST_SUITE_P(Long, Family,
                         Combine(Values("cpu", "cuda", "hip"), Values("recurrent/qwen3_5_long")),
                         name_of);

}  // namespace
}  // namespace longwave::test
