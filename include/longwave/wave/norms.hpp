// RMSNorm, LayerNorm and softmax kernels over the rows of a dense matrix of float, F16 or Bf16.
// Launch one workgroup of Shape::kThreads for each row. `out` may be `in`.
#pragma once

#include <cstdint>

#include "block.hpp"

namespace longwave::wave {

/// A thread moves kWidth values at once, so rows must be a multiple of that and aligned to it. It
/// keeps kKept such pieces in registers; what a longer row has beyond them is read on each pass.
template <class T, int kThreadCount = 128, int kKeptPieces = 4, int kPieceValues = 16 / sizeof(T)>
struct RowShape {
  using Value = T;
  static constexpr int kThreads = kThreadCount;
  static constexpr int kKept = kKeptPieces;
  static constexpr int kWidth = kPieceValues;
};

namespace detail {

/// One thread's share of its workgroup's row.
template <class Arch, class Shape>
class Row {
 public:
  using Value = typename Shape::Value;
  using Piece = Vec<Value, Shape::kWidth>;

  LONGWAVE_DEVICE Row(const Value* matrix, int columns)
      : first_(int64_t{Arch::workgroup()} * columns), values_(matrix + first_), columns_(columns) {
#pragma unroll
    for (int i = 0; i < Shape::kKept; ++i) {
      if (column(i) < columns_) kept_[i] = load(values_, column(i));
    }
  }

  /// Combines term(x) over the whole row. Each call needs a Block of its own.
  template <class Op, class Term>
  LONGWAVE_DEVICE float reduce(Block<Arch, Shape::kThreads, float>& block, Op op, Term term) const {
    float result = Op::template kIdentity<float>;
    for_each([&](int /*column*/, const Piece& piece) {
#pragma unroll
      for (const Value value : piece.at) result = op(result, term(widen<Arch>(value)));
    });
    return block.reduce(result, op);
  }

  /// Stores map(x, v...), where each v is the same column of one of `vectors`.
  template <class Map, class... Vectors>
  LONGWAVE_DEVICE void store(Value* matrix, Map map, const Vectors*... vectors) const {
    for_each([&](int at, const Piece& piece) {
      const Words words = bit_cast<Words>(mapped(map, piece, load(vectors, at)...));
      *reinterpret_cast<Words*>(matrix + first_ + at) = words;
    });
  }

 private:
  /// As whole words, a piece moves with one instruction and stays packed in registers.
  using Words =
      std::conditional_t<sizeof(Piece) % 4 == 0, Vec<uint32_t, (sizeof(Piece) + 3) / 4>, Piece>;

  static LONGWAVE_DEVICE int column(int piece) {
    return (piece * Shape::kThreads + Arch::thread()) * Shape::kWidth;
  }

  static LONGWAVE_DEVICE Words load(const Value* values, int at) {
    return *reinterpret_cast<const Words*>(values + at);
  }

  template <class Map, class... Others>
  static LONGWAVE_DEVICE Piece mapped(Map map, Piece piece, const Others&... others) {
#pragma unroll
    for (int i = 0; i < Shape::kWidth; ++i) {
      piece.at[i] = narrow<Arch, Value>(
          map(widen<Arch>(piece.at[i]), widen<Arch>(bit_cast<Piece>(others).at[i])...));
    }
    return piece;
  }

  template <class Visit>
  LONGWAVE_DEVICE void for_each(Visit visit) const {
#pragma unroll
    for (int i = 0; i < Shape::kKept; ++i) {
      if (column(i) < columns_) visit(column(i), bit_cast<Piece>(kept_[i]));
    }
#pragma unroll 1
    for (int i = Shape::kKept; column(i) < columns_; ++i) {
      visit(column(i), bit_cast<Piece>(load(values_, column(i))));
    }
  }

  int64_t first_;
  const Value* values_;
  int columns_;
  Words kept_[Shape::kKept] = {};
};

}  // namespace detail

/// x / sqrt(mean(x^2) + epsilon) * weight. The kernels below are these, for a caller's own kernel.
template <class Arch, class Shape, class T = typename Shape::Value>
LONGWAVE_DEVICE void rms_norm_row(T* out, const T* in, const T* weight, int columns,
                                  float epsilon) {
  LONGWAVE_SHARED Block<Arch, Shape::kThreads, float> block;
  const detail::Row<Arch, Shape> row(in, columns);
  const float squares = row.reduce(block, Sum{}, [](float x) { return x * x; });
  const float scale = Arch::rsqrt(squares * Arch::reciprocal(columns) + epsilon);
  row.store(out, [&](float x, float gain) { return x * scale * gain; }, weight);
}

/// The variance comes from a second pass about the mean, so a large mean costs it no precision.
template <class Arch, class Shape, class T = typename Shape::Value>
LONGWAVE_DEVICE void layer_norm_row(T* out, const T* in, const T* weight, const T* bias,
                                    int columns, float epsilon) {
  LONGWAVE_SHARED Block<Arch, Shape::kThreads, float> blocks[2];
  const detail::Row<Arch, Shape> row(in, columns);
  const float mean = row.reduce(blocks[0], Sum{}, [](float x) { return x; }) / columns;
  const float squares =
      row.reduce(blocks[1], Sum{}, [&](float x) { return (x - mean) * (x - mean); });
  const float scale = Arch::rsqrt(squares * Arch::reciprocal(columns) + epsilon);
  row.store(
      out, [&](float x, float gain, float shift) { return (x - mean) * scale * gain + shift; },
      weight, bias);
}

/// A value of -infinity gives 0, but a row needs one that is finite.
template <class Arch, class Shape, class T = typename Shape::Value>
LONGWAVE_DEVICE void softmax_row(T* out, const T* in, int columns) {
  constexpr float kLog2E = 1.44269504089F;
  LONGWAVE_SHARED Block<Arch, Shape::kThreads, float> blocks[2];
  const detail::Row<Arch, Shape> row(in, columns);
  const float largest = row.reduce(blocks[0], Max{}, [](float x) { return x; });
  const auto weight = [&](float x) { return Arch::exp2((x - largest) * kLog2E); };
  const float scale = Arch::reciprocal(row.reduce(blocks[1], Sum{}, weight));
  row.store(out, [&](float x) { return weight(x) * scale; });
}

template <class Shape, class T = typename Shape::Value>
LONGWAVE_KERNEL(Shape::kThreads)
rms_norm(T* out, const T* in, const T* weight, int columns, float epsilon) {
  rms_norm_row<Native, Shape>(out, in, weight, columns, epsilon);
}

template <class Shape, class T = typename Shape::Value>
LONGWAVE_KERNEL(Shape::kThreads)
layer_norm(T* out, const T* in, const T* weight, const T* bias, int columns, float epsilon) {
  layer_norm_row<Native, Shape>(out, in, weight, bias, columns, epsilon);
}

template <class Shape, class T = typename Shape::Value>
LONGWAVE_KERNEL(Shape::kThreads)
softmax(T* out, const T* in, int columns) {
  softmax_row<Native, Shape>(out, in, columns);
}

}  // namespace longwave::wave
