#include "checkpoint/rounded_matrix.hpp"

#include <algorithm>
#include <atomic>
#include <bit>
#include <limits>
#include <stdexcept>
#include <utility>
#include <vector>

#include "abi/task.hpp"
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

class RoundedMatrix final : public QuantisedMatrix {
 public:
  RoundedMatrix(Tensor source, const Description& description)
      : QuantisedMatrix(description),
        source_(std::move(source)),
        format_(description.format),
        group_(description.group),
        largest_code_(format_ == WeightFormat::kInt4 ? 15 : 255),
        tile_{std::min(group_.rows, CodeRows::kAlignment),
              std::min(group_.cols, CodeRows::kAlignment)},
        tiles_across_(ceil_div(description.cols, tile_.cols)),
        tile_maxima_(is_tall() ? int64_t{ceil_div(description.rows, tile_.rows)} * tiles_across_
                               : 0) {}

  void read(int first_row, int first_col, CodeRows& out) const override {
    // A whole row's scale depends on columns that were not asked for.
    const bool whole = group_ == ScaleGroup{};
    std::vector<float> buffer(whole ? source_.cols : out.cols());
    const std::span values = std::span(buffer).subspan(whole ? first_col : 0, out.cols());
    std::vector<float> maxima;
    for (int i = 0; i < out.rows(); ++i) {
      const int row = first_row + i;
      read_f32(source_, row * source_.cols + (whole ? 0 : first_col), buffer);
      if (format_ == WeightFormat::kFp4) {
        round_fp4(values, out, i);
        continue;
      }
      if (whole) maxima = {largest_magnitude(buffer)};
      if (is_tall() && (i == 0 || row % group_.rows == 0))
        maxima = tall_maxima(row, first_col, out.cols());
      for (int col = 0; col < out.cols(); col += group_.cols) {
        const auto group = values.subspan(col, std::min(group_.cols, out.cols() - col));
        const ScaleWord word = maxima.empty() ? fit(group) : symmetric(maxima[col / group_.cols]);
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
  [[nodiscard]] bool is_tall() const { return group_.rows > 1 && format_ != WeightFormat::kFp4; }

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

  /// The largest magnitude in each group of several rows that these columns of `row` are in.
  [[nodiscard]] std::vector<float> tall_maxima(int row, int first_col, int cols) const {
    std::vector<float> maxima(ceil_div(cols, group_.cols));
    const int top = row / group_.rows * group_.rows;
    const int height = std::min(group_.rows, description().rows - top);
    const int left = first_col / group_.cols * group_.cols;
    const int across =
        group_.cols == ScaleGroup::kWhole ? tiles_across_ : static_cast<int>(maxima.size());
    const int64_t tiles = int64_t{ceil_div(height, tile_.rows)} * across;
    // Threads that meet in a group start at different tiles, and so share its work.
    const int64_t start = tiles * (row - top) / height;
    for (int64_t i = 0; i < tiles; ++i) {
      const auto tile = static_cast<int>((start + i) % tiles);
      const int col = tile % across * tile_.cols;
      float& most = maxima[col / group_.cols];
      most = std::max(most, tile_maximum(top + tile / across * tile_.rows, left + col));
    }
    return maxima;
  }

  [[nodiscard]] float tile_maximum(int top, int left) const {
    // Whoever works it out stores the same value, and nothing else is published with it.
    std::atomic<float>& known =
        tile_maxima_[int64_t{top} / tile_.rows * tiles_across_ + left / tile_.cols];
    float most = known.load(std::memory_order_relaxed);
    if (most > 0) return most;
    most = kLeastScale;
    std::vector<float> values(std::min(tile_.cols, description().cols - left));
    for (int row = top; row < std::min(top + tile_.rows, description().rows); ++row) {
      read_f32(source_, row * source_.cols + left, values);
      most = std::max(most, checked(largest_magnitude(values)));
    }
    known.store(most, std::memory_order_relaxed);
    return most;
  }

  Tensor source_;
  WeightFormat format_;
  ScaleGroup group_;
  int16_t largest_code_;  // of an integer format
  ScaleGroup tile_;       // a tall group, or a part of one
  int tiles_across_;
  mutable std::vector<std::atomic<float>> tile_maxima_;  // 0 until known
};

}  // namespace

Tensor rounded(const Tensor& matrix, WeightFormat format, ScaleGroup group, std::string name) {
  if (format == WeightFormat::kFp4) group = {ScaleGroup::kWhole, ScaleGroup::kWhole};
  return tensor_of(std::make_shared<const RoundedMatrix>(
      matrix, QuantisedMatrix::Description{std::move(name), format, static_cast<int>(matrix.rows),
                                           static_cast<int>(matrix.cols), group}));
}

}  // namespace longwave
