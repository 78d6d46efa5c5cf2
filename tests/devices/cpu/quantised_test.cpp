#include "devices/cpu/cpu.hpp"
#include "devices/cpu/every_kernel_set.hpp"
#include "devices/quantised_model.hpp"
#include "engine/drafts/speculator.hpp"

namespace longwave::cpu {
namespace {

class QuantisedKernel : public testing::TestWithParam<Kernels> {};
LONGWAVE_ON_EVERY_KERNEL_SET(QuantisedKernel);

TEST_P(QuantisedKernel, GivesEveryCodeItsValue) {
  for (const WeightFormat format : test::kQuantisedFormats) {
    SCOPED_TRACE(static_cast<int>(format));
    test::expect_every_code_to_have_its_value(format, [](const Model& model) {
      return make_backend(model, test::rig_options(2), GetParam());
    });
  }
}

TEST_P(QuantisedKernel, MeetsTheLogitRuleWithTheSameBitsForAnyNumberOfInputs) {
  for (const char* name : test::kQuantisedCheckpoints) {
    const test::Reference reference = test::load_reference(name);
    test::Rig rig(
        make_backend(load_model(test::checkpoint_path(name)), test::rig_options(2), GetParam()));
    const std::vector<float> logits = rig.logits(reference.tokens, reference.vocab());
    EXPECT_LE(test::rms_error(logits, reference.logits), reference.tolerance()) << name;
    for (const int rows : {1, 2, 3, 5, 13})
      EXPECT_TRUE(rig.logits(reference.tokens, reference.vocab(), rows) == logits) << name << rows;
  }
}

TEST(QuantisedWeights, TakeTheBytesOfTheirCodesAndScales) {
  const auto bits_a_weight = [](const char* format) {
    const auto bytes = [](const char* quantization) {
      BackendOptions options = test::rig_options(2);
      options.weights = WeightFormat::kBf16;
      const Model model = load_model("synthetic:tiny", {.quantization = quantization});
      return make_backend(model, options, available_kernels()[0])->info().weight_bytes;
    };
    constexpr double kWeights = 2 * 256 * (1024 + 512 + 3 * 512);
    return 16 - 8 * static_cast<double>(bytes("") - bytes(format)) / kWeights;
  };
  EXPECT_EQ(bits_a_weight("fp8"), 8.25);
  EXPECT_EQ(bits_a_weight("int4"), 4.25);
  // A row of 256 or 512 has one fp32 scale.
  EXPECT_NEAR(bits_a_weight("int8"), 8.1, 0.025);
  EXPECT_NEAR(bits_a_weight("nvfp4"), 4.6, 0.025);
}

TEST(QuantisedWeights, MakeADraftTokenALargerShareOfAStep) {
  const auto row_cost = [](const char* quantization) {
    const Model model = load_model("synthetic:tiny", {.quantization = quantization});
    return draft_costs(make_backend(model, test::rig_options(2), plain_kernels())->info()).row;
  };
  EXPECT_NEAR(row_cost("int4") / row_cost(""), 3.1, 0.1);
}

}  // namespace
}  // namespace longwave::cpu
