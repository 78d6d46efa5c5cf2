// Flash attention against fp64. Pages and ragged batches are tested through prefill.
#include <gtest/gtest.h>

#include "kernels/flash_problem.hpp"
#include "support/gpus.hpp"

namespace longwave::test {
namespace {

class Flash : public GpuTest<std::string> {
 protected:
  std::vector<double> attend(const FlashInputs& inputs) {
    const auto driver = open();
    const auto kernels = driver->prefill_kernels();
    return attend_on(*driver, inputs,
                     [&](const kernels::FlashLaunch& launch) { kernels->attend(launch); });
  }
};
INSTANTIATE_TEST_SUITE_P(Gpus, Flash, testing::Values("cuda", "hip", "gfx90a", "gfx942", "gfx950"),
                         [](const auto& test) { return test.param; });

constexpr FlashProblem kProblems[] = {
    {"one token", 64, 1, 1, 1, 1, false, true},
    {"one query", 128, 2, 1, 1, 200, true, true},
    {"under a tile", 64, 2, 2, 127, 63, false, false},
    {"a tile", 128, 1, 1, 128, 128, false, true},
    {"past a tile", 64, 4, 2, 129, 129, true, true},
    {"either side of a block", 128, 1, 1, 31, 33, true, false},
    {"a chunk after cached tokens", 128, 2, 1, 70, 321, false, true, 2},
    {"queries that see no key", 64, 1, 1, 150, 10, false, true},
    {"scores in the thousands", 64, 2, 1, 65, 130, true, true, 50},
    {"scores in the millions", 128, 1, 1, 40, 100, false, false, 2000}};

TEST_P(Flash, ErrsNoMoreThanRoundingTheWeightsAndTheResultDoes) {
  for (const FlashProblem& problem : kProblems) {
    const FlashInputs inputs(problem);
    const std::vector<double> exact = inputs.attend(false);
    std::vector<double> actual = attend(inputs);
    for (double& x : actual) x = problem.rounded(x);
    EXPECT_LE(largest_error(actual, exact), 1.5 * largest_error(inputs.attend(true), exact))
        << problem.name;
  }
}

TEST_P(Flash, IsWithinATenThousandthAt512TokensOfF16) {
  const FlashInputs inputs({"", 64, 8, 8, 512, 512, true, false});
  EXPECT_LT(largest_error(attend(inputs), inputs.attend(false)), 1e-4);
}

}  // namespace
}  // namespace longwave::test
