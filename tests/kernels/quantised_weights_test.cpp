// Quantised weights on a GPU: every code, and every kernel that reads them.
#include <cstring>
#include <random>
#include <tuple>

#include "checkpoint/float16.hpp"
#include "checkpoint/quantised_matrix.hpp"
#include "checkpoint/rounded_matrix.hpp"
#include "formats/quantised.hpp"
#include "kernels/scalar_model.hpp"
#include "kernels/step_rig.hpp"
#include "support/gpus.hpp"
#include "support/reference.hpp"

namespace longwave::test {
namespace {

using wave::kBlockCols;
using wave::kBlockRows;
using WeightFormat::kFp4;
using WeightFormat::kFp8;
using WeightFormat::kInt4;
using WeightFormat::kInt8;
using Bits = std::vector<uint16_t>;

/// Random blocks, which have each code about 80 times or more, and every zero point and fine scale.
class RandomMatrix {
 public:
  static constexpr int kRows = 64;
  static constexpr int kCols = 320;

  explicit RandomMatrix(QuantisedBlock layout)
      : layout_(layout), bytes_(QuantisedFormat::bytes(layout, kRows, kCols)) {
    for (size_t at = 0; at < bytes_.size(); at += layout.bytes()) fill(&bytes_[at]);
  }

  [[nodiscard]] std::span<const std::byte> strip(int64_t index) const {
    const size_t size = QuantisedFormat::bytes(layout_, kBlockRows, kCols);
    return std::span(bytes_).subspan(index * size, size);
  }
  [[nodiscard]] float at(int row, int col) const {
    return read_weight(layout_, strip(row / kBlockRows), row % kBlockRows, col);
  }

 private:
  void fill(std::byte* block) {
    for (std::byte& codes : std::span(block, layout_.code_bytes())) {
      do {
        codes = static_cast<std::byte>(random_());
      } while (layout_.format == kFp8 && (codes & std::byte{0x7F}) == std::byte{0x7F});
    }
    for (int row = 0; row < kBlockRows; ++row) {
      for (int col = 0; layout_.format == kFp4 && col < kBlockCols; col += layout_.kFineCols)
        block[layout_.fine_scale(row, col)] = static_cast<std::byte>(turn_++ % (kLargestFine + 1));
      for (int half = 0; half < 2; ++half) {
        const float scale = std::ldexp(std::normal_distribution<float>()(random_), -row);
        const auto zero = static_cast<uint8_t>(random_() % (layout_.format == kInt4 ? 17 : 256));
        const ScaleWord word = is_integer(layout_.format) ? ScaleWord::of_integer(scale, zero)
                                                          : ScaleWord::of_float(scale);
        std::memcpy(block + layout_.scale(row, half), &word, sizeof(word));
      }
    }
  }

  QuantisedBlock layout_;
  std::vector<std::byte> bytes_;
  std::mt19937 random_{1};
  int turn_ = 0;
};

/// The weights, as a large GEMM has them: its results for each unit vector.
Bits multiply_identity(gpu::Driver& driver, const gpu::MatrixStack& stack) {
  constexpr int kRows = RandomMatrix::kRows;
  constexpr int kCols = RandomMatrix::kCols;
  Bits identity(size_t{kCols} * kCols);
  for (size_t i = 0; i < identity.size(); i += kCols + 1) identity[i] = float_to_bf16(1);
  const gpu::Allocation input = driver.allocate(std::span(identity).size_bytes());
  driver.upload(input.get(), identity.data(), std::span(identity).size_bytes());
  Bits transposed(size_t{kRows} * kCols);
  const gpu::Allocation output = driver.allocate(std::span(transposed).size_bytes());
  const auto kernels = driver.prefill_kernels();
  kernels->multiply({.weights = nullptr,
                     .input = static_cast<wave::Bf16*>(input.get()),
                     .output = static_cast<wave::Bf16*>(output.get()),
                     .rows = kCols,
                     .outputs = kRows,
                     .cols = kCols,
                     .blocks = stack.blocks_of(0),
                     .format = stack.view().block_format(0)});
  driver.download(transposed.data(), output.get(), std::span(transposed).size_bytes());
  Bits weights(transposed.size());
  for (int i = 0; i < kRows * kCols; ++i) weights[i] = transposed[i % kCols * kRows + i / kCols];
  return weights;
}

class QuantisedCodes : public GpuTest<std::string> {};

TEST_P(QuantisedCodes, EachWidensToTheNearestBf16) {
  const auto driver = open();
  for (const WeightFormat format : {kFp8, kInt8, kInt4, kFp4}) {
    for (const ScaleSpan span : {ScaleSpan::kParity, ScaleSpan::kRow, ScaleSpan::kHalfRow}) {
      SCOPED_TRACE(testing::Message()
                   << "format " << static_cast<int>(format) << ", span " << static_cast<int>(span));
      const RandomMatrix matrix({format, span});
      gpu::MatrixStack stack(matrix.kRows, matrix.kCols, 1, QuantisedBlock{format, span});
      gpu::Uploader uploader(*driver, stack.uploaded_bytes(), {});
      stack.upload_quantised(*driver, uploader, [&](int64_t strip, std::span<std::byte> blocks) {
        std::ranges::copy(matrix.strip(strip), blocks.begin());
      });
      Bits widened(stack.values());
      const gpu::Allocation scratch = driver->allocate(std::span(widened).size_bytes());
      driver->download(widened.data(),
                       stack.plain_instance(*driver, 0, static_cast<wave::Bf16*>(scratch.get())),
                       std::span(widened).size_bytes());
      const Bits multiplied = GetParam() == "cuda" ? multiply_identity(*driver, stack) : widened;
      for (int i = 0; i < std::ssize(widened); ++i) {
        const float exact = matrix.at(i / matrix.kCols, i % matrix.kCols);
        // Hopper has a term of 2^-7, which is twice rounded to 2^-8 of itself.
        const float slack = std::abs(exact) * 0x1p-14F;
        ASSERT_GE(bf16_to_float(widened[i]), bf16_to_float(float_to_bf16(exact - slack))) << i;
        ASSERT_LE(bf16_to_float(widened[i]), bf16_to_float(float_to_bf16(exact + slack))) << i;
        ASSERT_EQ(bf16_to_float(multiplied[i]), bf16_to_float(widened[i])) << i;
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Gpus, QuantisedCodes,
                         testing::Values("cuda", "hip", "gfx90a", "gfx942", "gfx950"),
                         [](const auto& test) { return test.param; });

struct Rounding {
  const char* name;
  WeightFormat format;
  ScaleGroup group;
};

constexpr Rounding kRoundings[] = {
    {"Fp8Blocks", kFp8, {128, 128}}, {"Int4By32", kInt4, {1, 32}},
    {"Int8Rows", kInt8, {}},         {"Fp4", kFp4, {ScaleGroup::kWhole, ScaleGroup::kWhole}},
    {"Int4By128", kInt4, {1, 128}},  {"Int8By32", kInt8, {1, 32}}};

/// The last layer's MLP is left as it is, so that formats meet in one step.
Model rounded_model(const Case& c, const Rounding& rounding) {
  Model model = make_model(c);
  for (int index = 0; index < model.layers; ++index) {
    const LayerWeights layer = layer_of(model, index);
    std::vector parts{&layer.query, &layer.key, &layer.value, &layer.out};
    if (index == 0) parts.insert(parts.end(), {&layer.gate, &layer.up, &layer.down});
    for (Projection* part : parts)
      part->weight = rounded(part->weight, rounding.format, rounding.group, "a weight");
  }
  return model;
}

class QuantisedStep : public GpuTest<std::tuple<std::string, Case, Rounding>> {};

TEST_P(QuantisedStep, MatchesTheScalarModelInEveryKernel) {
  const auto& [gpu, c, rounding] = GetParam();
  const Model model = rounded_model(c, rounding);
  const std::vector<float> exact = scalar_logits(model, random_tokens(c), Precision::kExact);
  const double bf16_error =
      rms_error(scalar_logits(model, random_tokens(c), Precision::kBf16), exact);
  BackendOptions options;
  const auto backend = make_backend(model, c, open(), options);
  EXPECT_LE(rms_error(run(*backend, c, 8), exact), 1.5 * bf16_error);
  for (const int others : {8, 20, 56})
    EXPECT_LE(rms_error(run_among(*backend, c, others, 8), exact), 1.5 * bf16_error) << others;
  EXPECT_LE(rms_error(run(*backend, c, 59), exact), 1.5 * bf16_error);

  options.batch_invariant = true;
  const auto invariant = make_backend(model, c, open(), options);
  EXPECT_TRUE(run(*invariant, c, 8) == run(*invariant, c, 59));
}

// A tile has up to four panels, or eight blocks of a wide one; these end within one, or just past.
constexpr Case kOddBlocks{"OddBlocks", 192, 320, 3, 1, 64, 70, 10, 2, 6};
constexpr Case kCardCases[] = {kOddBlocks,
                               {"PastHeldPanels", 4672, 576, 2, 1, 128, 100, 10, 5, 6},
                               {"SplitColumns", 1088, 4288, 17, 1, 128, 100, 10, 0, 6}};

std::string name_of(const testing::TestParamInfo<QuantisedStep::ParamType>& info) {
  const auto& [gpu, c, rounding] = info.param;
  return gpu + "_" + c.name + "_" + rounding.name;
}

INSTANTIATE_TEST_SUITE_P(Cards, QuantisedStep,
                         testing::Combine(testing::Values("cuda", "hip"),
                                          testing::ValuesIn(kCardCases),
                                          testing::ValuesIn(kRoundings)),
                         name_of);
INSTANTIATE_TEST_SUITE_P(Emulated, QuantisedStep,
                         testing::Values(std::tuple{"gfx942", kOddBlocks, kRoundings[0]},
                                         std::tuple{"gfx942", kOddBlocks, kRoundings[1]},
                                         std::tuple{"gfx90a", kOddBlocks, kRoundings[2]},
                                         std::tuple{"gfx950", kOddBlocks, kRoundings[3]}),
                         name_of);

}  // namespace
}  // namespace longwave::test
