// Hopper's large GEMM, in every form of its weights, tiles and endings.
#include <array>
#include <cmath>
#include <random>

#include "checkpoint/float16.hpp"
#include "devices/gpu/matrix_stack.hpp"
#include "support/gpus.hpp"

namespace longwave::test {
namespace {

using Bits = std::vector<uint16_t>;
using kernels::GemmEnding;

/// Of small whole numbers, whose sums are exact in any order.
class Problem {
 public:
  Problem(gpu::Driver& driver, std::array<int, 3> shape, WeightFormat format)
      : driver_(driver), stack_(shape[1], shape[2], 1, format) {
    const auto [rows, outputs, cols] = shape;
    Bits weights = draw(outputs * cols);
    // Zeros are outliers when packed.
    for (size_t i = 0; i < weights.size(); i += 1201) weights[i] = 0;
    if (outputs * cols >= 1 << 16) std::fill_n(weights.begin(), 9, 0);
    const Bits input = draw(rows * cols);
    gpu::Uploader uploader(driver, stack_.values() * 2, {});
    stack_.upload(driver, uploader, [&](int64_t row, std::span<uint16_t> target) {
      std::copy_n(&weights[row * shape[2]], shape[2], target.begin());
    });
    EXPECT_EQ(stack_.view().format(0), format);
    sums.resize(static_cast<size_t>(rows) * outputs);
    for (int64_t i = 0; i < std::ssize(sums); ++i) {
      int sum = 0;
      for (int col = 0; col < cols; ++col) {
        sum += static_cast<int>(bf16_to_float(input[i / outputs * cols + col]) *
                                bf16_to_float(weights[i % outputs * cols + col]));
      }
      sums[i] = static_cast<float>(sum);
    }
    gemm = {
        stack_.plain(), reinterpret_cast<wave::Bf16*>(upload(input)), nullptr, rows, outputs, cols};
    gemm.blocks = stack_.blocks_of(0);
    gemm.format = stack_.view().block_format(0);
  }

  template <class T>
  T* upload(const std::vector<T>& values) {
    void* copy = memory_.emplace_back(driver_.allocate(std::span(values).size_bytes())).get();
    driver_.upload(copy, values.data(), std::span(values).size_bytes());
    return static_cast<T*>(copy);
  }

  /// Zeros for `copies` of the results, and a row more, which must stay.
  template <class T>
  T* room(int copies = 1) {
    return upload(std::vector<T>(copies * sums.size() + gemm.outputs));
  }

  template <class T>
  std::vector<T> download(const T* source, size_t count) {
    std::vector<T> values(count + gemm.outputs);
    driver_.download(values.data(), source, std::span(values).size_bytes());
    EXPECT_EQ(std::count(values.begin() + count, values.end(), T{}), gemm.outputs);
    values.resize(count);
    return values;
  }

  gpu::LargeGemm gemm{};
  std::vector<float> sums;

 private:
  Bits draw(int count) {
    Bits values(count);
    for (uint16_t& value : values)
      value =
          float_to_bf16(static_cast<float>(1 + random_() % 3) * (random_() % 2 == 0 ? 1.F : -1.F));
    return values;
  }

  gpu::Driver& driver_;
  gpu::MatrixStack stack_;
  std::mt19937 random_{1};
  std::vector<gpu::Allocation> memory_;
};

void expect_sums(gpu::PrefillKernels& kernels, Problem& problem, int wide_splits) {
  const size_t count = problem.sums.size();
  for (const int copies : {1, kMaxSplitK}) {
    gpu::LargeGemm gemm = problem.gemm;
    auto* stored = problem.room<uint16_t>();
    gemm.output = reinterpret_cast<wave::Bf16*>(stored);
    gemm.wide_splits = wide_splits;
    gemm.sums = {problem.room<float>(copies), copies * count};
    const gpu::GemmOutcome outcome = kernels.multiply(gemm);
    if (outcome.ending == GemmEnding::kStores) {
      Bits expected(count);
      std::ranges::transform(problem.sums, expected.begin(), float_to_bf16);
      EXPECT_TRUE(problem.download(stored, count) == expected);
      continue;
    }
    std::vector<float> sums = problem.download(gemm.sums.data(), outcome.splits * count);
    for (size_t i = count; i < sums.size(); ++i) sums[i % count] += sums[i];
    sums.resize(count);
    EXPECT_TRUE(sums == problem.sums) << outcome.splits << " splits";
  }
}

void expect_endings(gpu::PrefillKernels& kernels, Problem& problem) {
  const size_t count = problem.sums.size();
  gpu::LargeGemm gemm = problem.gemm;
  gemm.ending = GemmEnding::kAdds;
  gemm.result = problem.room<float>();
  for (int repeat = 0; repeat < 2; ++repeat) kernels.multiply(gemm);
  const std::vector<float> added = problem.download(static_cast<float*>(gemm.result), count);

  std::vector<float> scales(gemm.rows + 257);
  for (size_t row = 0; row < scales.size(); ++row)
    scales[row] = 1 / static_cast<float>(1 + row % 7);
  gemm.ending = GemmEnding::kGates;
  gemm.result = problem.room<uint16_t>();
  gemm.gate = kernels::GateExponent::of(kSilu);
  gemm.scales = problem.upload(scales) + 1;  // A step's last layer starts at any row.
  kernels.multiply(gemm);
  const Bits gated = problem.download(static_cast<uint16_t*>(gemm.result), count / 2);

  const auto scaled = [&](size_t i) -> double {
    return bf16_to_float(float_to_bf16(problem.sums[i])) * scales[1 + i / gemm.outputs];
  };
  for (size_t i = 0; i < count; ++i) {
    ASSERT_EQ(added[i], 2 * problem.sums[i]) << i;
    if (i % 2 == 0) continue;
    const double expected = scaled(i - 1) / (1 + std::exp(-scaled(i - 1))) * scaled(i);
    ASSERT_NEAR(bf16_to_float(gated[i / 2]), expected, std::abs(expected) / 255 + 1e-30) << i;
  }
}

class LargeGemm : public GpuTest<std::string> {};

TEST_P(LargeGemm, MultipliesExactlyAtTheEdgesOfItsTiles) {
  const auto driver = open();
  const auto kernels = driver->prefill_kernels();
  constexpr std::array<std::array<int, 3>, 9> kShapes{{{1, 64, 64},
                                                       {65, 320, 192},
                                                       {129, 128, 1152},
                                                       {33, 576, 4160},
                                                       {2049, 2112, 128},
                                                       {385, 8448, 64},
                                                       {191, 16640, 128},
                                                       {255, 16640, 128},
                                                       {64, 17408, 1088}}};
  for (const auto& shape : kShapes) {
    for (const WeightFormat format : {WeightFormat::kBf16, WeightFormat::kPacked}) {
      SCOPED_TRACE(testing::PrintToString(shape) +
                   (format == WeightFormat::kBf16 ? "" : ", packed"));
      Problem problem(*driver, shape, format);
      for (const int wide_splits : {gpu::kAnyOrder, 1, kMaxSplitK}) {
        if (wide_splits <= 1 || shape[2] >= wide_splits * kSplitCols)
          expect_sums(*kernels, problem, wide_splits);
      }
      expect_endings(*kernels, problem);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Gpus, LargeGemm, testing::Values("cuda"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace longwave::test
