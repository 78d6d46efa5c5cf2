#include "kernels/scalar_model.hpp"

#include <gtest/gtest.h>

#include "support/reference.hpp"

namespace longwave::test {
namespace {

TEST(ScalarModel, IsTransformersInBothPrecisions) {
  for (const char* name : kCheckpoints) {
    const Reference reference = load_reference(name);
    const Model model = load_model(checkpoint_path(name));
    const auto error = [&](Precision precision) {
      return rms_error(scalar_logits(model, reference.tokens, precision), reference.logits);
    };
    // Only Transformers' fp32 rounding is between them.
    EXPECT_LT(error(Precision::kExact), reference.bf16_error / 100) << name;
    // The kernel's tolerance comes from this one, so it must be no more lenient than Transformers.
    EXPECT_LT(error(Precision::kBf16), 1.1 * reference.bf16_error) << name;
  }
}

}  // namespace
}  // namespace longwave::test
