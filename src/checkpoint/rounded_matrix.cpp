#include "checkpoint/rounded_matrix.hpp"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>
#include <limits>
#include <stdexcept>
#include <utility>
#include <vector>

#include "abi/task.hpp"
#include "checkpoint/gaussian.hpp"
#include "checkpoint/quantised_view.hpp"
#include "checkpoint/small_floats.hpp"

namespace longwave {
namespace {

constexpr float kLeastScale = std::numeric_limits<float>::min();
/// NVFP4 fits a tensor's scale to its largest weight because E4M3 spans so few binades. Under this
/// one, fine scales serve groups whose largest weight is from 3e-6 to 5,760, as precisely.
constexpr float kFp4Scale = 256;

/// The largest of some floats with `flip` XORed in and `mask` applied, or 0. Their bits order as
/// they do, with NaN on top, and a loop over integers is vectorised.
float largest_bits(std::span<const float> values, int32_t flip, int32_t mask) {
  int32_t most = 0;
  for (const float value : values)
    most = std::max(most, (std::bit_cast<int32_t>(value) ^ flip) & mask);
  return std::bit_cast<float>(most);
}

float largest_magnitude(std::span<const float> values) {
  return largest_bits(values, 0, INT32_MAX);
}

int32_t nearest_integer(float value) {
  constexpr float kAnchor = 0x1.8p23F;
  return std::bit_cast<int32_t>(value + kAnchor) - std::bit_cast<int32_t>(kAnchor);
}

template <class Float>
void encode_floats(std::span<const float> values, float scale, uint8_t* __restrict codes) {
  const float inverse = 1 / scale;
  for (size_t i = 0; i < values.size(); ++i) codes[i] = Float::encode(values[i] * inverse);
}

void encode_integers(std::span<const float> values, float scale, int zero, int16_t largest_code,
                     uint8_t* __restrict codes) {
  const float inverse = 1 / scale;
  for (size_t i = 0; i < values.size(); ++i) {
    const auto code = static_cast<int16_t>(nearest_integer(values[i] * inverse) + zero);
    codes[i] = static_cast<uint8_t>(std::clamp<int16_t>(code, 0, largest_code));
  }
}

/// `known` is 0 until then. Threads that race store the same value, and publish nothing else.
template <class Find>
float remembered(std::atomic<float>& known, const Find& find) {
  float value = known.load(std::memory_order_relaxed);
  if (value > 0) return value;
  value = std::max(find(), kLeastScale);
  known.store(value, std::memory_order_relaxed);
  return value;
}

class RoundedMatrix final : public QuantisedMatrix {
 public:
  RoundedMatrix(Tensor source, const Description& description)
      : QuantisedMatrix(description),
        source_(std::move(source)),
        format_(description.format),
        group_(description.group),
        largest_code_(format_ == WeightFormat::kInt4 ? 15 : 255),
        cell_{group_.rows == ScaleGroup::kWhole ? 1 : group_.rows, group_.cols},
        cells_across_(ceil_div(description.cols, cell_.cols)),
        cell_maxima_(outgrows_a_read()
                         ? int64_t{ceil_div(description.rows, cell_.rows)} * cells_across_
                         : 0) {}

  void read(int first_row, int first_col, CodeRows& out) const override {
    std::vector<float> buffer(out.cols());
    const std::span values(buffer);
    for (int i = 0; i < out.rows(); ++i) {
      const int row = first_row + i;
      read_f32(source_, row * source_.cols + first_col, values);
      if (format_ == WeightFormat::kFp4) {
        round_fp4(values, out, i);
        continue;
      }
      for (int col = 0; col < out.cols(); col += group_.cols) {
        const auto group = values.subspan(col, std::min(group_.cols, out.cols() - col));
        const ScaleWord word =
            outgrows_a_read() ? symmetric(group_maximum(row, first_col + col)) : fit(group);
        std::fill_n(out.scales(i) + col / CodeRows::kScaleCols,
                    ceil_div(static_cast<int>(group.size()), CodeRows::kScaleCols), word);
        if (format_ == WeightFormat::kFp8) {
          encode_floats<E4m3>(group, word.scale(format_), out.codes(i) + col);
        } else {
          encode_integers(group, word.scale(format_), word.zero(format_), largest_code_,
                          out.codes(i) + col);
        }
      }
    }
  }

 private:
  /// Whether a scale depends on weights that a read may not ask for.
  [[nodiscard]] bool outgrows_a_read() const {
    return format_ != WeightFormat::kFp4 && (group_.rows > 1 || group_.cols == ScaleGroup::kWhole);
  }

  [[nodiscard]] float checked(float magnitude, float limit = 0x1p126F) const {
    if (magnitude <= limit) return magnitude;
    throw std::invalid_argument(description().name + " holds a weight of magnitude " +
                                std::to_string(magnitude) + ", which cannot be quantised");
  }

  [[nodiscard]] ScaleWord symmetric(float largest) const {
    const int zero = (largest_code_ + 1) / 2;
    const float top = is_integer(format_) ? zero - 1 : E4m3::decode(E4m3::kLargest);
    const float scale = std::max(checked(largest) / top, kLeastScale);
    return is_integer(format_) ? ScaleWord::of_integer(scale, zero) : ScaleWord::of_float(scale);
  }

  [[nodiscard]] ScaleWord fit(std::span<const float> group) const {
    if (!is_integer(format_)) return symmetric(largest_magnitude(group));
    const float above = checked(largest_bits(group, 0, -1));
    const float below = checked(largest_bits(group, INT32_MIN, -1));
    const float scale = std::max((above + below) / largest_code_, kLeastScale);
    return ScaleWord::of_integer(scale, nearest_integer(below / scale));
  }

  /// Overwrites `values`.
  void round_fp4(std::span<float> values, CodeRows& out, int row) const {
    constexpr size_t kCols = QuantisedBlock::kFineCols;
    constexpr float kTop = E2m1::decode(E2m1::kLargest) * kFp4Scale;
    for (size_t col = 0; col < values.size(); col += kCols) {
      const auto group = values.subspan(col, std::min(kCols, values.size() - col));
      const float wanted =
          checked(largest_magnitude(group), kTop * fine_to_float(kLargestFine)) * (1 / kTop);
      const int nearest = (std::bit_cast<int32_t>(wanted) + (1 << 19)) >> 20;
      const uint8_t fine = std::max(0, nearest - kFineRebias);
      out.fines(row)[col / kCols] = fine;
      const float inverse = 1 / fine_to_float(fine);
      for (float& value : group) value *= inverse;
    }
    encode_floats<E2m1>(values, kFp4Scale, out.codes(row));
    std::fill_n(out.scales(row), out.padded_cols() / CodeRows::kScaleCols,
                ScaleWord::of_float(kFp4Scale));
  }

  /// The largest magnitude in the group of one weight.
  [[nodiscard]] float group_maximum(int row, int col) const {
    if (cell_ == group_) return cell_maximum(row, col);
    return remembered(overall_maximum_, [&] {
      // Threads claim rows first. Those that only walked them would fall into step, and each do
      // all.
      const int rows = description().rows;
      float most = 0;
      for (int i = unclaimed_row_++; i < rows; i = unclaimed_row_++)
        most = std::max(most, cell_maximum(i, 0));
      for (int i = 0; i < rows; ++i) most = std::max(most, cell_maximum(i, 0));
      return most;
    });
  }

  [[nodiscard]] float cell_maximum(int row, int col) const {
    const int64_t down = row / cell_.rows;
    const int64_t across = col / cell_.cols;
    return remembered(cell_maxima_[down * cells_across_ + across], [&] {
      const int64_t bottom = std::min((down + 1) * cell_.rows, source_.rows);
      const int64_t right = std::min((across + 1) * cell_.cols, source_.cols);
      const int64_t left = across * cell_.cols;
      float most = 0;
      for (int64_t y = down * cell_.rows; y < bottom; ++y)
        most = std::max(most, checked(run_maximum(y, left, right - left)));
      return most;
    });
  }

  [[nodiscard]] float run_maximum(int64_t row, int64_t col, int64_t count) const {
    const int64_t first = row * source_.cols + col;
    if (source_.data == nullptr && !source_.selection && !source_.quantised)
      return largest_gaussian(source_.recipe, source_.skipped + first + row * source_.row_gap,
                              count);
    std::vector<float> values(count);
    read_f32(source_, first, values);
    return largest_magnitude(values);
  }

  Tensor source_;
  WeightFormat format_;
  ScaleGroup group_;
  int16_t largest_code_;  // of an integer format
  ScaleGroup cell_;       // a group or, if the matrix is one group, a row
  int cells_across_;
  mutable std::vector<std::atomic<float>> cell_maxima_;
  mutable std::atomic<float> overall_maximum_ = 0;
  mutable std::atomic<int> unclaimed_row_ = 0;
};

class SeededFp4 final : public QuantisedMatrix {
 public:
  SeededFp4(const Gaussian& recipe, const Description& description)
      : QuantisedMatrix(description), recipe_(recipe) {}

  void read(int first_row, int first_col, CodeRows& out) const override {
    constexpr int kDrawn = sizeof(uint64_t);
    constexpr uint8_t kFineOne = QuantisedBlock::kFineBias << 3;
    constexpr float kRmsOfLevels = 2.926F;
    const ScaleWord scale = ScaleWord::of_float(recipe_.stddev / kRmsOfLevels);
    for (int i = 0; i < out.rows(); ++i) {
      const uint64_t first = (uint64_t(first_row + i) << 32) + first_col / kDrawn;
      for (int col = 0; col < out.cols(); col += kDrawn) {
        const uint64_t codes =
            gaussian_quad(recipe_.seed, first + col / kDrawn) & 0x0F0F0F0F0F0F0F0F;
        std::memcpy(out.codes(i) + col, &codes, kDrawn);
      }
      std::fill(out.codes(i) + out.cols(), out.codes(i) + out.padded_cols(), 0);
      std::fill_n(out.fines(i), out.padded_cols() / QuantisedBlock::kFineCols, kFineOne);
      std::fill_n(out.scales(i), out.padded_cols() / CodeRows::kScaleCols, scale);
    }
  }

 private:
  Gaussian recipe_;
};

}  // namespace

Tensor seeded_quantised(const Tensor& matrix, WeightFormat format, ScaleGroup group,
                        std::string name) {
  if (format != WeightFormat::kFp4) return rounded(matrix, format, group, std::move(name));
  return tensor_of(std::make_shared<const SeededFp4>(
      matrix.recipe, QuantisedMatrix::Description{std::move(name),
                                                  format,
                                                  static_cast<int>(matrix.rows),
                                                  static_cast<int>(matrix.cols),
                                                  {ScaleGroup::kWhole, ScaleGroup::kWhole}}));
}

Tensor rounded(const Tensor& matrix, WeightFormat format, ScaleGroup group, std::string name) {
  if (format == WeightFormat::kFp4) group = {ScaleGroup::kWhole, ScaleGroup::kWhole};
  return tensor_of(std::make_shared<const RoundedMatrix>(
      matrix, QuantisedMatrix::Description{std::move(name), format, static_cast<int>(matrix.rows),
                                           static_cast<int>(matrix.cols), group}));
}

}  // namespace longwave
