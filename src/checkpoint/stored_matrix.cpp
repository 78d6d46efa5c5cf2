#include "checkpoint/stored_matrix.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <stdexcept>
#include <utility>
#include <vector>

#include "abi/task.hpp"
#include "checkpoint/float16.hpp"
#include "checkpoint/quantised_view.hpp"
#include "checkpoint/small_floats.hpp"

namespace longwave {
namespace {

constexpr int kE8m0Bias = 127;

template <class T>
T load(const std::byte* data, int64_t index) {
  T value;
  std::memcpy(&value, data + index * sizeof(T), sizeof(T));
  return value;
}

/// Whether any of the values has all the bits of `mask`.
template <class T>
bool any_has(const std::byte* data, int64_t count, T mask) {
  T found = 0;
  for (int64_t i = 0; i < count; ++i) found |= (load<T>(data, i) & mask) == mask;
  return found != 0;
}

constexpr int awq_shift(int row) { return 4 * (row % 8 / 2 + row % 2 * 4); }

void unpack_run(const std::byte* from, int bits, int count, uint8_t* __restrict codes) {
  if (bits == 8) {
    std::memcpy(codes, from, count);
    return;
  }
  for (int64_t i = 0; i < ceil_div(count, 2); ++i) {
    codes[2 * i] = load<uint8_t>(from, i) & 15;
    codes[2 * i + 1] = load<uint8_t>(from, i) >> 4;
  }
}

/// `width` words from each of `height` rows on disk, transposed. Each row is a miss in the cache
/// and in the TLB, so nothing else is done here, and many are in flight.
std::vector<uint32_t> gather_words(const StoredCodes& codes, int64_t top, int64_t height,
                                   int64_t left, int64_t width) {
  constexpr int64_t kRowsAhead = 16;
  std::vector<uint32_t> words(width * height);
  for (int64_t row = 0; row < height; ++row) {
    const std::byte* from = codes.data + (top + row) * codes.stride_bytes + 4 * left;
    __builtin_prefetch(from + std::min(kRowsAhead, height - 1 - row) * codes.stride_bytes);
    for (int64_t i = 0; i < width; ++i) words[i * height + row] = load<uint32_t>(from, i);
  }
  return words;
}

void read_awq(const StoredCodes& codes, int first_row, int first_col, CodeRows& out) {
  const int64_t cols = out.cols();
  const int left = first_row / 8;
  const std::vector<uint32_t> words =
      gather_words(codes, first_col, cols, left, ceil_div(first_row + out.rows(), 8) - left);
  for (int i = 0; i < out.rows(); ++i) {
    const uint32_t* from = &words[((first_row + i) / 8 - left) * cols];
    uint8_t* __restrict to = out.codes(i);
    const int shift = awq_shift(first_row + i);
    for (int64_t col = 0; col < cols; ++col) to[col] = from[col] >> shift & 15;
  }
}

void read_codes(const StoredCodes& codes, int bits, int first_row, int first_col, CodeRows& out) {
  if (codes.packing == Packing::kAwq) return read_awq(codes, first_row, first_col, out);
  const int cols = out.cols();
  const std::byte* from = codes.data;
  int64_t stride_bytes = codes.stride_bytes;
  std::vector<uint32_t> words;
  if (codes.packing == Packing::kGptq) {
    const int row_words = ceil_div(cols * bits, 32);
    words = gather_words(codes, first_col * bits / 32, row_words, first_row, out.rows());
    from = reinterpret_cast<const std::byte*>(words.data());
    stride_bytes = 4 * row_words;
  } else {
    from += first_row * stride_bytes + first_col * bits / 8;
  }
  for (int i = 0; i < out.rows(); ++i) {
    uint8_t* to = out.codes(i);
    unpack_run(from + i * stride_bytes, bits, cols, to);
    if (codes.packing != Packing::kSignedRows) continue;
    for (int col = 0; col < cols; ++col) to[col] ^= 0x80;
  }
}

class StoredMatrix final : public QuantisedMatrix {
 public:
  StoredMatrix(const Description& description, StoredCodes codes, StoredScales scales,
               StoredZeros zeros)
      : QuantisedMatrix(description),
        bits_(QuantisedBlock{description.format}.code_bits()),
        codes_(codes),
        scales_(scales),
        zeros_(zeros) {}

  void read(int first_row, int first_col, CodeRows& out) const override {
    const auto& [name, format, rows, cols, group] = description();
    read_codes(codes_, bits_, first_row, first_col, out);
    for (int i = 0; i < out.rows(); ++i) {
      const auto* codes = reinterpret_cast<const std::byte*>(out.codes(i));
      if (format == WeightFormat::kFp8 && any_has<uint8_t>(codes, out.cols(), 0x7F))
        throw std::invalid_argument(name + " holds a NaN, in row " + std::to_string(first_row + i));
      const int group_row = (first_row + i) / group.rows;
      int group_col = first_col / group.cols;
      for (int col = 0; col < out.cols(); col += group.cols, ++group_col) {
        const float scale =
            scales_.at(group_row * scales_.grid.row_step + group_col * scales_.grid.group_step);
        std::fill_n(out.scales(i) + col / CodeRows::kScaleCols,
                    ceil_div(std::min(group.cols, out.cols() - col), CodeRows::kScaleCols),
                    is_integer(format) ? ScaleWord::of_integer(scale, zero(group_row, group_col))
                                       : ScaleWord::of_float(scale));
      }
    }
  }

 private:
  [[nodiscard]] uint8_t zero(unsigned row, int group_col) const {
    const Grid& grid = zeros_.grid;
    const int middle = 1 << (bits_ - 1);
    const int mask = 2 * middle - 1;
    if (grid.data == nullptr) return middle;
    const int64_t along = group_col * grid.group_step;
    if (zeros_.packing == Packing::kSignedRows)
      return (load<uint8_t>(grid.data, row * grid.row_step + along) + middle) & mask;
    const auto word = load<uint32_t>(grid.data, row * bits_ / 32 * grid.row_step + along);
    const unsigned shift = zeros_.packing == Packing::kAwq ? awq_shift(row) : row * bits_ % 32;
    return ((word >> shift) + zeros_.bias) & mask;
  }

  int bits_;
  StoredCodes codes_;
  StoredScales scales_;
  StoredZeros zeros_;
};

/// Fine scales are positive, so the codes take a stored one's sign, or its zero.
class StoredFp4Matrix final : public QuantisedMatrix {
 public:
  /// The fine scales are the stored ones over 2^`shift`. Where the description's groups are not the
  /// whole matrix, they are 1 instead, and each stored scale becomes an fp32 one.
  StoredFp4Matrix(const Description& description, StoredCodes codes, StoredScales stored,
                  float scale, int shift)
      : QuantisedMatrix(description),
        codes_(codes),
        stored_(stored),
        scale_(scale),
        word_(ScaleWord::of_float(std::ldexp(scale, shift))) {
    for (int byte = 0; byte < 256; ++byte) {
      const auto stored_byte = static_cast<std::byte>(byte);
      const float value = StoredScales{stored.type, {&stored_byte}}.at(0);
      const float fine = by_group() ? 1 : std::ldexp(std::abs(value), -shift);
      fines_[byte] =
          std::clamp((std::bit_cast<int32_t>(fine) >> 20) - kFineRebias, 0, kLargestFine);
      signs_[byte] = static_cast<int8_t>((value > 0) - (value < 0));
    }
  }

  void read(int first_row, int first_col, CodeRows& out) const override {
    read_codes(codes_, 4, first_row, first_col, out);
    const int stored_shift = stored_.type == StoredScales::Type::kE8m0 ? 1 : 0;
    const int fine_count = ceil_div(out.cols(), QuantisedBlock::kFineCols);
    for (int i = 0; i < out.rows(); ++i) {
      const int64_t first = (first_row + i) * stored_.grid.row_step +
                            (first_col / QuantisedBlock::kFineCols >> stored_shift);
      uint8_t* fines = out.fines(i);
      for (int k = 0; k < fine_count; ++k) {
        const auto byte = load<uint8_t>(stored_.grid.data, first + (k >> stored_shift));
        fines[k] = fines_[byte];
        if (signs_[byte] > 0) continue;
        for (uint8_t& code :
             std::span(out.codes(i) + k * QuantisedBlock::kFineCols, QuantisedBlock::kFineCols))
          code = signs_[byte] < 0 ? code ^ E2m1::kSign : 0;
      }
      const std::span words(out.scales(i), ceil_div(out.cols(), CodeRows::kScaleCols));
      std::ranges::fill(words, word_);
      for (size_t k = 0; by_group() && k < words.size(); ++k)
        words[k] = ScaleWord::of_float(scale_ * stored_.at(first + k));
    }
  }

 private:
  [[nodiscard]] bool by_group() const { return description().group.rows == 1; }

  StoredCodes codes_;
  StoredScales stored_;
  float scale_;
  ScaleWord word_;
  std::array<uint8_t, 256> fines_{};  // by stored byte, as is the next
  std::array<int8_t, 256> signs_{};
};

}  // namespace

float StoredScales::at(int64_t index) const {
  if (type == Type::kBf16) return bf16_to_float(load<uint16_t>(grid.data, index));
  if (type == Type::kF16) return f16_to_float(load<uint16_t>(grid.data, index));
  if (type == Type::kF32) return load<float>(grid.data, index);
  const auto byte = load<uint8_t>(grid.data, index);
  if (type == Type::kE8m0) return std::ldexp(1.0F, byte - kE8m0Bias);
  return E4m3::is_nan(byte) ? std::numeric_limits<float>::quiet_NaN() : E4m3::decode(byte);
}

bool StoredScales::all_finite(int64_t count) const {
  if (type == Type::kF32) return !any_has<uint32_t>(grid.data, count, 0x7F800000);
  if (type == Type::kBf16 || type == Type::kF16)
    return !any_has<uint16_t>(grid.data, count, type == Type::kBf16 ? 0x7F80 : 0x7C00);
  return !any_has<uint8_t>(grid.data, count, type == Type::kE4m3 ? 0x7F : 0xFF);
}

Tensor stored_matrix(const QuantisedMatrix::Description& description, StoredCodes codes,
                     StoredScales scales, StoredZeros zeros) {
  return tensor_of(std::make_shared<const StoredMatrix>(description, codes, scales, zeros));
}

Tensor stored_fp4_matrix(std::string name, int rows, int cols, StoredCodes codes,
                         StoredScales fines, float scale) {
  constexpr int kTopExponent = QuantisedBlock::kMostFineExponent - QuantisedBlock::kFineBias;
  ScaleGroup group{ScaleGroup::kWhole, ScaleGroup::kWhole};
  int top_exponent = std::ilogb(E4m3::decode(E4m3::kLargest));
  if (fines.type == StoredScales::Type::kE8m0) {
    uint8_t least = UINT8_MAX;
    uint8_t most = 0;
    for (int64_t row = 0; row < rows; ++row) {
      const std::byte* exponents = fines.grid.data + row * fines.grid.row_step;
      for (int i = 0; i < ceil_div(cols, CodeRows::kScaleCols); ++i) {
        least = std::min(least, load<uint8_t>(exponents, i));
        most = std::max(most, load<uint8_t>(exponents, i));
      }
    }
    top_exponent = most - kE8m0Bias;
    if (most - least > QuantisedBlock::kMostFineExponent) group = {1, CodeRows::kScaleCols};
  }
  return tensor_of(std::make_shared<const StoredFp4Matrix>(
      QuantisedMatrix::Description{std::move(name), WeightFormat::kFp4, rows, cols, group}, codes,
      fines, scale, top_exponent - kTopExponent));
}

}  // namespace longwave
