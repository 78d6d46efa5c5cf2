// With batch_invariant, the wide kernel and prefill give a row the same bits.
#include <tuple>

#include "kernels/step_rig.hpp"
#include "support/gpus.hpp"

namespace longwave::test {
namespace {

// Few pages to a split, so that short contexts are merged.
constexpr Case kGroupsOfThree{"GroupsOfThree", 136, 200, 6, 2, 64, 203, 150, 3, 1};
constexpr Case kSplitColumns{"SplitColumns", 72, 4160, 1, 1, 128, 70, 20, 3, 1};
constexpr Case kManyHeads{"ManyHeads", 2112, 2176, 20, 2, 128, 1001, 1100, 0, 7};
constexpr Case kLargeHeads{"LargeHeads", 576, 4224, 4, 4, 256, 5003, 600, 0, 2};

class Invariance : public GpuTest<std::tuple<std::string, Case>> {};

TEST_P(Invariance, AnyChunkAndEitherFormOfTheWeightsGiveTheSameBits) {
  const Case& c = std::get<1>(GetParam());
  const Model model = make_model(c);
  const auto load = [&](WeightFormat format) {
    BackendOptions options;
    options.batch_invariant = true;
    options.weights = format;
    options.max_rows = options.slots = 2 * kernels::kMaxRows + 3;
    return make_backend(model, c, open(), options);
  };
  const auto plain = load(WeightFormat::kBf16);
  const std::vector<float> expected = run(*plain, c, kernels::kNarrowRows);
  ASSERT_TRUE(std::ranges::all_of(expected, [](float logit) { return std::isfinite(logit); }));
  EXPECT_TRUE(run(*plain, c, 37) == expected);
  EXPECT_TRUE(run(*load(WeightFormat::kPacked), c, plain->info().max_rows) == expected);
}

using testing::Combine;
using testing::Values;

INSTANTIATE_TEST_SUITE_P(Cards, Invariance,
                         Combine(Values("cuda", "hip"),
                                 Values(kGroupsOfThree, kSplitColumns, kManyHeads, kLargeHeads)),
                         kGpuAndCase);
INSTANTIATE_TEST_SUITE_P(Emulated, Invariance,
                         Values(std::tuple{"gfx90a", kSplitColumns},
                                std::tuple{"gfx942", kGroupsOfThree},
                                std::tuple{"gfx950", kSplitColumns}),
                         kGpuAndCase);

}  // namespace
}  // namespace longwave::test
