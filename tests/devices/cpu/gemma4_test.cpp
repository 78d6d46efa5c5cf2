// The operators that came with Gemma 4. It is held to Transformers in families_test.cpp.
#include <gmock/gmock.h>

#include "devices/cpu/cpu.hpp"
#include "devices/gpu/lowering.hpp"
#include "devices/small_model.hpp"
#include "kernels/scalar_model.hpp"

namespace longwave::test {
namespace {

TEST(Gemma4, TheScalarModelIsTransformers) {
  for (const char* name : kGemma4Checkpoints) {
    const Reference reference = load_reference(name);
    const auto logits =
        scalar_logits(load_model(checkpoint_path(name)), reference.tokens, Precision::kExact);
    EXPECT_LT(rms_error(logits, reference.logits), reference.bf16_error / 100) << name;
  }
}

// Its GEMMs have several widths that fill no block, and integers' zeros multiply their padding.
TEST(Gemma4, MayBeRoundedOnEveryKernelSet) {
  for (const char* name : {"gemma4/gemma4", "gemma4/gemma4_small"}) {
    const Reference reference = load_reference(name);
    const auto tokens = std::span(reference.tokens).first(50);
    for (const char* format : {"", "fp8", "int4"}) {
      const Model model = load_model(checkpoint_path(name), {.quantization = format});
      const std::vector<float> exact = scalar_logits(model, tokens, Precision::kExact);
      for (const cpu::Kernels& kernels : cpu::available_kernels()) {
        SCOPED_TRACE(testing::Message() << name << ' ' << format << ' ' << kernels.target);
        Rig rig(cpu::make_backend(model, rig_options(3), kernels));
        const std::vector<float> logits = rig.logits(tokens, reference.vocab());
        EXPECT_LE(rms_error(logits, exact), reference.tolerance());
        EXPECT_TRUE(rig.logits(tokens, reference.vocab(), 1) == logits);
      }
    }
  }
}

TEST(Gemma4, LayersThatShareKeysHaveNoCache) {
  const Model model = load_model(checkpoint_path("gemma4/gemma4_small"));
  EXPECT_EQ(model.layers, 5);
  EXPECT_THAT(model.cached_layers(), testing::ElementsAre(0, 1, 2));
}

TEST(Gemma4, IsRefusedByAGpu) {
  for (const char* name : kGemma4Checkpoints) {
    EXPECT_THAT(gpu::unsupported(load_model(checkpoint_path(name))),
                testing::HasSubstr("which only the CPU runs"));
  }
}

}  // namespace
}  // namespace longwave::test
