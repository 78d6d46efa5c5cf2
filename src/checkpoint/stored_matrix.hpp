// Quantised matrices as they lie in files. They are turned into the four formats as they are read,
// with no change to any weight. The files must outlive them.
#pragma once

#include <cstddef>
#include <cstdint>

#include "checkpoint/quantised_matrix.hpp"
#include "checkpoint/tensor.hpp"

namespace longwave {

/// A value for each group of a matrix. The steps are in elements.
struct Grid {
  const std::byte* data = nullptr;
  int64_t row_step = 0;
  int64_t group_step = 0;  ///< Along a row.
};

/// Where a matrix's codes, or its zero points, are. Words have 32 bits and fill from the bottom.
enum class Packing : uint8_t {
  kRows,        ///< Each row is a run of codes.
  kSignedRows,  ///< The same, of bytes in two's complement.
  kGptq,        ///< A word has adjacent codes of a row, and the next row's is beside it.
  kAwq,         ///< A word has one column of rows 0, 2, 4, 6, 1, 3, 5 and 7.
};

struct StoredCodes {
  Packing packing = Packing::kRows;
  const std::byte* data = nullptr;
  int64_t stride_bytes = 0;  ///< From one row of the tensor on disk to the next.
};

struct StoredScales {
  enum class Type : uint8_t { kBf16, kF16, kF32, kE4m3, kE8m0 };

  Type type = Type::kF32;
  Grid grid{};

  /// May be infinite or NaN.
  [[nodiscard]] float at(int64_t index) const;
  [[nodiscard]] bool all_finite(int64_t count) const;
};

/// With no data, every zero point is the middle code. With kSignedRows they are bytes that count
/// from it; otherwise a word has those of adjacent rows, and the grid is of words.
struct StoredZeros {
  Packing packing = Packing::kRows;
  Grid grid{};
  int bias = 0;  ///< What is added to each in a word, which wraps round.
};

/// Of kFp8, kInt8 or kInt4, with finite scales.
Tensor stored_matrix(const QuantisedMatrix::Description& description, StoredCodes codes,
                     StoredScales scales, StoredZeros zeros = {});

/// `fines` are finite: NVFP4's, in E4M3 for 16 columns, or MXFP4's, in E8M0 for 32. `scale`
/// multiplies every weight.
Tensor stored_fp4_matrix(std::string name, int rows, int cols, StoredCodes codes,
                         StoredScales fines, float scale);

}  // namespace longwave
