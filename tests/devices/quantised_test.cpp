// Each quantised format on each device. families_test.cpp has the makers' own checkpoints.
#include <tuple>

#include "devices/on_device.hpp"
#include "devices/quantised_model.hpp"
#include "kernels/scalar_model.hpp"
#include "models/rounding.hpp"

namespace longwave::test {
namespace {

class QuantisedWeights : public testing::TestWithParam<std::tuple<std::string, std::string>> {
 protected:
  void SetUp() override {
    try {
      device_ = choose_device(parse_device(std::get<0>(GetParam())), nullptr).device;
    } catch (const std::runtime_error& error) {
      GTEST_SKIP() << error.what();
    }
  }

  static EngineOptions options() {
    EngineOptions options;
    std::tie(options.device, options.quantization) = GetParam();
    options.max_seq_length = 256;
    return options;
  }

  [[nodiscard]] const Device& device() const { return device_; }

 private:
  Device device_;
};

class QuantisedModel : public QuantisedWeights {};

TEST_P(QuantisedWeights, EveryCodeHasItsValue) {
  expect_every_code_to_have_its_value(
      rounding_format(options().quantization, {}).value_or(WeightFormat::kBf16),
      [&](const Model& model) { return make_backend(device(), model, rig_options()); });
}

// These have biases, odd widths, heads that a GPU pads, and norms that make ranks share rows.
TEST_P(QuantisedModel, AwkwardShapesFollowTheScalarModel) {
  for (const char* name : {"llama3", "phi3", "phi4", "olmo2"}) {
    EngineOptions chosen = options();
    const Reference reference = load_reference(name);
    const Model model = load_model(checkpoint_path(name), {.max_seq_length = chosen.max_seq_length,
                                                           .quantization = chosen.quantization});
    const auto tokens = std::span(reference.tokens).first(70);
    const std::vector<float> expected = scalar_logits(model, tokens, Precision::kExact);
    for (const int ranks : {1, 2}) {
      if (ranks == 2 && chosen.device == "cuda") chosen.device = "cuda:0,0";
      chosen.tensor_parallel = ranks;
      Engine engine(checkpoint_path(name), chosen);
      for (const bool stepwise : {false, true}) {
        EXPECT_LE(rms_error(engine.logits(tokens, stepwise), expected), reference.tolerance())
            << name << " on " << ranks;
      }
    }
  }
}

TEST_P(QuantisedModel, LongRowsFollowTheScalarModel) {
  const Model model = load_model("synthetic:tiny", {.overrides = R"({"intermediate_size": 2200})",
                                                    .quantization = options().quantization});
  const std::vector<TokenId> tokens = random_tokens(5, model.vocab, 1);
  const std::vector<float> expected = scalar_logits(model, tokens, Precision::kExact);
  Rig rig(make_backend(device(), model, rig_options()));
  for (const int rows : {1, 5})
    EXPECT_LE(relative_error(rig.logits(tokens, model.vocab, rows), expected), kSmallModelError);
}

TEST_P(QuantisedModel, AnInvariantAnswerIsTheSameInAnyCompany) {
  const auto answers = [](int together, const char* speculate) {
    EngineOptions chosen = options();
    chosen.batch_invariant = true;
    chosen.max_num_batched_requests = together;
    chosen.kv_cache_tokens = 8192;
    chosen.speculate = speculate;
    Engine engine(checkpoint_path("qwen3"), chosen);
    for (int i = 0; i < 80; ++i) {
      SamplingParams params;
      params.temperature = 0;
      params.max_tokens = 2 + i % 9;
      params.logprobs = 2;
      params.ignore_eos = true;
      engine.submit(random_tokens(i % 20 == 0 ? 150 : 1 + i % 7, 5, i), params);
    }
    return finish(engine);
  };
  const Answers alone = answers(1, "off");
  for (const int together : {2, 13, 80}) {
    for (const auto& [id, answer] : answers(together, together == 2 ? "ngram" : "off"))
      ASSERT_EQ(answer.top_logprobs, alone.at(id).top_logprobs) << id << " of " << together;
  }
}

std::string device_and_format(const testing::TestParamInfo<QuantisedWeights::ParamType>& info) {
  const auto& [device, format] = info.param;
  return device.substr(device.find(':') + 1) + "_" + format;
}

INSTANTIATE_TEST_SUITE_P(Devices, QuantisedWeights,
                         testing::Combine(testing::Values("cpu", "cuda", "hip", "emu:gfx942"),
                                          testing::Values("fp8", "int8", "int4", "nvfp4")),
                         device_and_format);
INSTANTIATE_TEST_SUITE_P(Devices, QuantisedModel,
                         testing::Combine(testing::Values("cpu", "cuda", "hip"),
                                          testing::Values("fp8", "int8", "int4", "nvfp4")),
                         device_and_format);

}  // namespace
}  // namespace longwave::test
