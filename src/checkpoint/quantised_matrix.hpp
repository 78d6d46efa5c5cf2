// A quantised matrix in one of the four formats of abi/quantised_block.hpp, however it is stored.
#pragma once

#include <bit>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "abi/quantised_block.hpp"

namespace longwave {

constexpr bool is_integer(WeightFormat format) {
  return format == WeightFormat::kInt8 || format == WeightFormat::kInt4;
}

/// A scale as blocks hold it: an fp32's bits, with an integer format's zero point in the low byte.
struct ScaleWord {
  uint32_t bits = 0;

  static constexpr ScaleWord of_float(float scale) { return {std::bit_cast<uint32_t>(scale)}; }
  /// Rounds the scale to nearest, which changes no f16 or bf16.
  static constexpr ScaleWord of_integer(float scale, uint8_t zero_point) {
    return {((std::bit_cast<uint32_t>(scale) + 0x80U) & ~0xFFU) | zero_point};
  }

  [[nodiscard]] constexpr float scale(WeightFormat format) const {
    return std::bit_cast<float>(is_integer(format) ? bits & ~0xFFU : bits);
  }
  /// The code whose level is 0.
  [[nodiscard]] constexpr uint8_t zero(WeightFormat format) const {
    return is_integer(format) ? static_cast<uint8_t>(bits) : 0;
  }
};

/// A fine scale's byte is an fp32's bits from the 20th up, less this.
inline constexpr int kFineRebias = (127 - QuantisedBlock::kFineBias) << 3;
inline constexpr int kLargestFine = QuantisedBlock::kMostFineExponent << 3 | 7;

constexpr float fine_to_float(uint8_t fine) {
  return std::bit_cast<float>((fine + kFineRebias) << 20);
}

/// Which weights share a scale. The last group of each dimension may be short.
struct ScaleGroup {
  static constexpr int kWhole = 1 << 30;

  int rows = 1;
  int cols = kWhole;  ///< Or 32, 64 or 128.

  bool operator==(const ScaleGroup&) const = default;
};

/// Some rows of a quantised matrix, with a byte for each code.
class CodeRows {
 public:
  /// The columns that have one of scales().
  static constexpr int kScaleCols = 32;
  /// Each row has room for a multiple of this many columns, which is the widest group.
  static constexpr int kAlignment = 128;

  CodeRows(int rows, int cols)
      : rows_(rows),
        cols_(cols),
        stride_((cols + kAlignment - 1) & -kAlignment),
        codes_(rows * stride_),
        scales_(codes_.size() / kScaleCols),
        fines_(codes_.size() / QuantisedBlock::kFineCols) {}

  [[nodiscard]] int rows() const { return rows_; }
  [[nodiscard]] int cols() const { return cols_; }
  [[nodiscard]] int padded_cols() const { return static_cast<int>(stride_); }

  uint8_t* codes(int row) { return codes_.data() + row * stride_; }
  ScaleWord* scales(int row) { return scales_.data() + row * stride_ / kScaleCols; }
  /// Of kFp4.
  uint8_t* fines(int row) { return fines_.data() + row * stride_ / QuantisedBlock::kFineCols; }

 private:
  int rows_;
  int cols_;
  size_t stride_;
  std::vector<uint8_t> codes_;
  std::vector<ScaleWord> scales_;
  std::vector<uint8_t> fines_;
};

class QuantisedMatrix {
 public:
  struct Description {
    std::string name;  ///< For messages.
    WeightFormat format;
    int rows;
    int cols;
    ScaleGroup group;
  };

  explicit QuantisedMatrix(Description description) : description_(std::move(description)) {}
  virtual ~QuantisedMatrix() = default;

  [[nodiscard]] const Description& description() const { return description_; }

  /// Fills `out`, whose columns start at a multiple of CodeRows::kAlignment, and end at another or
  /// at the matrix's edge. Threads may call at once. Throws std::invalid_argument, with the
  /// matrix's name, at a weight that is not finite.
  virtual void read(int first_row, int first_col, CodeRows& out) const = 0;

 private:
  Description description_;
};

}  // namespace longwave
