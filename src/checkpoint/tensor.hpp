// A view of one weight tensor, wherever its values come from.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace longwave {

enum class DType : uint8_t { kBf16, kF16, kF32 };

constexpr size_t dtype_bytes(DType dtype) { return dtype == DType::kF32 ? 4 : 2; }

/// The recipe for a synthetic tensor's values; see checkpoint/gaussian.hpp.
struct Gaussian {
  uint64_t seed = 0;
  float mean = 0;
  float stddev = 0;

  bool operator==(const Gaussian&) const = default;
};

/// In a list of rows or columns, one of zeros.
inline constexpr int32_t kZeros = -1;

struct QuantisedView;
struct Selection;

/// Row-major [rows, cols]; a vector has one row, and a tensor that the model lacks has none.
struct Tensor {
  DType dtype = DType::kBf16;
  int64_t rows = 0;
  int64_t cols = 0;
  /// In a mapped file, with no promise of alignment. Null for a synthetic tensor, which is bf16 and
  /// made by the back end where it is needed.
  const std::byte* data = nullptr;
  Gaussian recipe;
  /// Of a part of a larger tensor: the elements between one row and the next, and a synthetic
  /// tensor's before the first.
  int64_t row_gap = 0;
  int64_t skipped = 0;
  /// Of a rearranged or amended tensor, which has no values of its own.
  std::shared_ptr<const Selection> selection{};
  /// Of a quantised matrix, which reads as its dequantised values and otherwise counts as bf16.
  std::shared_ptr<const QuantisedView> quantised{};

  [[nodiscard]] Tensor part(int64_t first_row, int64_t row_count, int64_t first_col,
                            int64_t col_count) const;

  /// The listed rows, or columns, in that order.
  [[nodiscard]] Tensor select_rows(std::vector<int32_t> indices) const;
  [[nodiscard]] Tensor select_cols(std::vector<int32_t> indices) const;

  /// Of a matrix that lies in a file as it is: not synthetic, rearranged or quantised.
  [[nodiscard]] Tensor transposed() const;

  /// This matrix plus `scale` * `up` * `down`, worked out in fp32 as it is read.
  [[nodiscard]] Tensor plus_product(const Tensor& up, const Tensor& down, float scale) const;

  /// Whether both are one view of the same values.
  bool operator==(const Tensor&) const = default;

  [[nodiscard]] bool present() const { return rows > 0; }
  [[nodiscard]] int64_t elements() const { return rows * cols; }
  [[nodiscard]] size_t bytes() const {
    return static_cast<size_t>(elements()) * dtype_bytes(dtype);
  }
};

/// Copies elements [first, first + out.size()) of any tensor, synthetic ones too. The second form
/// gives bf16 bits, rounded to nearest even. For a quantised matrix they throw as
/// QuantisedMatrix::read() does.
void read_f32(const Tensor& tensor, int64_t first, std::span<float> out);
void read_bf16(const Tensor& tensor, int64_t first, std::span<uint16_t> out);

}  // namespace longwave
