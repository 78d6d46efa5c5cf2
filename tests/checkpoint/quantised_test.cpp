#include <gmock/gmock.h>

#include <cmath>
#include <limits>
#include <vector>

#include "checkpoint/quantised_view.hpp"
#include "checkpoint/rounded_matrix.hpp"
#include "checkpoint/small_floats.hpp"
#include "support/every_code.hpp"
#include "support/reference.hpp"

namespace longwave {
namespace {

using enum WeightFormat;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;
using Bytes = std::vector<uint8_t>;
using ScaleType = StoredScales::Type;

std::vector<float> dequantised(const Tensor& tensor) {
  std::vector<float> values(tensor.elements());
  read_f32(tensor, 0, values);
  return values;
}

template <class T>
const std::byte* bytes_of(const std::vector<T>& values) {
  return reinterpret_cast<const std::byte*>(values.data());
}

TEST(StoredMatrix, GivesEveryCodeItsValue) {
  for (const WeightFormat format : test::kQuantisedFormats) {
    const test::EveryCode every(format, 32);
    const std::vector<float> values = dequantised(every.tensor());
    for (size_t i = 0; i < values.size(); ++i)
      ASSERT_EQ(values[i], every.values()[i / 32]) << int(format) << ", row " << i / 32;
  }
}

TEST(StoredMatrix, KeepsMxfp4ScalesOfAnyRange) {
  for (const int least : {127, 100, 99, 0}) {
    const Bytes codes(32, 0xF1);
    const Bytes scales{130, static_cast<uint8_t>(least)};
    const Tensor matrix = stored_fp4_matrix("m", 1, 64, {Packing::kRows, bytes_of(codes), 32},
                                            {ScaleType::kE8m0, {bytes_of(scales), 2, 1}}, 1);
    const std::vector<float> values = dequantised(matrix);
    EXPECT_THAT((std::array{values[30], values[31], values[32], values[33]}),
                ElementsAre(4, -48, std::ldexp(0.5F, least - 127), std::ldexp(-6.0F, least - 127)));
    EXPECT_EQ(matrix.quantised->shared_cols(), least < 100 ? 32 : ScaleGroup::kWhole);
  }
}

TEST(StoredMatrix, WrapsGptqZeroPointsAndRoundsOnlyAnF32Scale) {
  const Bytes codes{0x10, 0x32, 0x54, 0x76};
  const Bytes zeros{0x0F, 0, 0, 0};  // Version 1's 0.
  const auto second_weight = [&](StoredScales scales) {
    return dequantised(stored_matrix({"m", kInt4, 1, 8, {}}, {Packing::kGptq, bytes_of(codes), 4},
                                     scales, {Packing::kGptq, {bytes_of(zeros)}, 1}))[1];
  };
  const std::vector<uint16_t> half{0x3FFF};
  const std::vector<float> single{1 + 0x1.8p-16F};
  EXPECT_EQ(second_weight({ScaleType::kF16, {bytes_of(half)}}), 2 - 0x1p-10F);
  EXPECT_EQ(second_weight({ScaleType::kF32, {bytes_of(single)}}), 1 + 0x1p-15F);
}

template <class Float>
void expect_rounding_to_nearest_even(double (*value_of)(int)) {
  for (int code = 0; code < Float::kLargest; ++code) {
    const auto middle = static_cast<float>((value_of(code) + value_of(code + 1)) / 2);
    EXPECT_EQ(Float::encode(-static_cast<float>(value_of(code))), code | Float::kSign);
    EXPECT_EQ(Float::encode(std::nextafter(middle, 0.0F)), code);
    EXPECT_EQ(Float::encode(middle), code + code % 2);
    EXPECT_EQ(Float::encode(std::nextafter(middle, 1e9F)), code + 1);
  }
  EXPECT_EQ(Float::encode(1e30F), Float::kLargest);
}

TEST(SmallFloats, RoundToNearestEvenAndSaturate) {
  expect_rounding_to_nearest_even<E4m3>(test::e4m3_value);
  expect_rounding_to_nearest_even<E2m1>(test::e2m1_value);
}

struct Rounding {
  WeightFormat format;
  ScaleGroup group;
  double error;  ///< On a unit Gaussian.
};

// Even steps of s cost s / sqrt(12). A row's largest of 400 is about 3.2, and 128 span about 5.2.
// Three bits of mantissa cost 2.65%, and NVFP4 is known to cost 9.5%.
constexpr Rounding kRoundings[]{{kFp8, {128, 128}, 0.0265},
                                {kFp8, {ScaleGroup::kWhole, ScaleGroup::kWhole}, 0.0265},
                                {kInt8, {}, 3.2 / 127 / 3.464},
                                {kInt4, {1, 128}, 5.2 / 15 / 3.464},
                                {kFp4, {}, 0.095}};

TEST(RoundedMatrix, LosesWhatItsFormatMust) {
  for (const float size : {1e-4F, 1.0F, 300.0F}) {
    const Tensor source{.rows = 130, .cols = 400, .recipe = {.seed = 3, .stddev = size}};
    for (const auto& [format, group, error] : kRoundings) {
      const double lost =
          test::rms_error(dequantised(rounded(source, format, group, "m")), dequantised(source));
      EXPECT_NEAR(lost / size, error, 0.05 * error) << int(format) << " at " << size;
    }
  }
}

TEST(RoundedMatrix, APartHasTheValuesThatTheWholeHas) {
  const Tensor source{.rows = 200, .cols = 400, .recipe = {.seed = 3, .stddev = 1}};
  for (const auto& [format, group, error] : kRoundings) {
    const std::vector<float> whole = dequantised(rounded(source, format, group, "m"));
    const std::vector<float> part = dequantised(
        rounded(source, format, group, "m").part(120, 70, 150, 201).select_cols({200, kZeros, 7}));
    for (int row = 0; row < 70; ++row) {
      const float* from = &whole[(120 + row) * 400 + 150];
      ASSERT_THAT(std::span(part).subspan(3 * row, 3), ElementsAre(from[200], 0, from[7]));
    }
  }
}

TEST(RoundedMatrix, RoundsSyntheticWeightsAsItWouldTheirValues) {
  const Tensor whole{.rows = 140, .cols = 301, .recipe = {.seed = 3, .mean = -0.1F, .stddev = 1}};
  const Tensor source = whole.part(3, 131, 6, 133);
  const std::vector<float> values = dequantised(source);
  const Tensor copy{
      .dtype = DType::kF32, .rows = 131, .cols = 133, .data = bytes_of(values), .recipe = {}};
  for (const auto& [format, group, error] : kRoundings) {
    EXPECT_TRUE(dequantised(rounded(source, format, group, "m")) ==
                dequantised(rounded(copy, format, group, "m")));
  }
}

TEST(RoundedMatrix, KeepsZerosAndRefusesWhatIsNotFinite) {
  std::vector<float> values(256);
  const Tensor source{
      .dtype = DType::kF32, .rows = 2, .cols = 128, .data = bytes_of(values), .recipe = {}};
  for (const Rounding& each : kRoundings) {
    const auto read = [&] {
      return dequantised(rounded(source, each.format, each.group, "the matrix"));
    };
    values[200] = 0;
    EXPECT_THAT(read(), testing::Each(0));
    for (const float bad : {-std::numeric_limits<float>::infinity(), std::nanf("")}) {
      values[200] = bad;
      EXPECT_THAT(read, ThrowsMessage<std::invalid_argument>(HasSubstr("the matrix")));
    }
  }
}

}  // namespace
}  // namespace longwave
