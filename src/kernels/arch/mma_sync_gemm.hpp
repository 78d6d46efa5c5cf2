// NVIDIA: a wave's GEMM of a block in shared memory with a few columns, on mma.sync.
#pragma once

#include <cstdint>
#include <type_traits>

#include "abi/tile.hpp"
#include "kernels/arch/nvidia_pairs.hpp"
#include "kernels/arch/quantised_words.hpp"

namespace longwave::wave {

/// C[16, kColumns] += A B. Every lane must call each function. A is reached through
/// `chunk_at(row, chunk)`, which returns the chunk's place in shared memory, or for read() the
/// Chunk itself. A column of C depends only on that column of B.
struct MmaSyncGemm : Nvidia {
  static constexpr int kColumns = 8;

  /// B[kBlockCols, kColumns], spread over the lanes.
  struct Operand {
    Chunk chunks[2];
  };

  /// Two chains, so that an instruction need not wait for the one before it.
  struct Accumulator {
    float chains[2][4];
  };

  /// The column of B that this lane holds.
  static LONGWAVE_DEVICE int operand_column() { return lane() / 4; }

  /// `column` points at that column's kBlockCols values.
  static LONGWAVE_DEVICE Operand load_operand(const Bf16* column) {
    const Chunk* chunks = reinterpret_cast<const Chunk*>(column) + lane() % 4;
    return {{chunks[0], chunks[4]}};
  }

  /// A[16, kBlockCols], spread over the lanes.
  using Block = UnpackedWords<2>;
  using PackedLanes = PackedWords<2, 1>;

  template <class ChunkAt>
  static LONGWAVE_DEVICE Block read(ChunkAt chunk_at) {
    Block a;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      a.at[i % 2][i / 2] = chunk_of(chunk_at(row() + i % 2 * 8, lane() % 4 + i / 2 * 4));
    }
    return a;
  }

  /// Of a PackedBlock, or of a BytePlane and its high byte. Unpacked, it is a Block that gives the
  /// same sums to the bit, in other lanes.
  template <class Source, class... High>
  static LONGWAVE_DEVICE PackedLanes read_packed(const Source& source, High... high) {
    return read_quarter<2>(source, high..., lane() / 4 * 2, lane() % 4);
  }

  /// A sum may take its terms in any order, so a lane's two fragments come from one chunk, in A and
  /// in B alike.
  static LONGWAVE_DEVICE void multiply(Accumulator& c, const Block& a, const Operand& b) {
#pragma unroll
    for (int i = 0; i < 2; ++i) multiply_chunks(c, a.at[0][i], a.at[1][i], b.chunks[i]);
  }

  using QuantisedLanes = QuantisedWords<NvidiaPairs, 2>;

  static LONGWAVE_DEVICE QuantisedLanes read_quantised(const std::byte* block,
                                                       QuantisedBlock layout, int lane) {
    return QuantisedLanes::read(block, layout, lane / 4 * 2, lane % 4);
  }

  /// The instructions take the levels, and the scales go on their sums, so no weight is rounded.
  /// C's rows are as for packed blocks.
  template <WeightFormat kFormat>
  static LONGWAVE_DEVICE void multiply(Accumulator& c, const QuantisedLanes& a, const Operand& b) {
    float sums[2][4] = {};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int half = i % 2;
      const int j = i / 2 * 2;
      mma(sums[half],
          {{a.level<kFormat>(0, half, j), a.level<kFormat>(1, half, j),
            a.level<kFormat>(0, half, j + 1), a.level<kFormat>(1, half, j + 1)}},
          b.chunks[half].at[j], b.chunks[half].at[j + 1]);
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      float& sum = c.chains[i / 4][i % 4];
      sum =
          __builtin_fmaf(sums[i / 4][i % 4], scale_of(kFormat, a.scales[i / 4].at[i / 2 % 2]), sum);
    }
  }

  /// An A that is the transpose of 16 rows of two chunks.
  template <class ChunkAt>
  static LONGWAVE_DEVICE Chunk read_transposed(ChunkAt chunk_at) {
    return load_matrices<true>(
        shared_address(chunk_at(lane() % 8 + lane() / 16 * 8, lane() / 8 % 2)));
  }

  /// `column` points at 16 values of this lane's column of B, in shared memory. Successive calls
  /// should alternate `chain`, a constant 0 or 1.
  static LONGWAVE_DEVICE void multiply_transposed(Accumulator& c, int chain, const Chunk& a,
                                                  const Bf16* column) {
    const uint32_t* pairs = reinterpret_cast<const uint32_t*>(column) + lane() % 4;
    mma(c.chains[chain], a, pairs[0], pairs[4]);
  }

  /// Multiplies each column of C by `factor(column)`.
  template <class Factor>
  static LONGWAVE_DEVICE void scale(Accumulator& c, Factor factor) {
#pragma unroll
    for (int i = 0; i < 8; ++i) c.chains[i / 4][i % 4] *= factor(lane() % 4 * 2 + i % 2);
  }

  /// Calls `visit(row, column, value)` for this lane's part of a C that multiply() made, from
  /// blocks that were `packed` or not.
  template <class Visit>
  static LONGWAVE_DEVICE void for_each(const Accumulator& c, Visit visit, bool packed = false) {
    visit_rows(packed ? lane() / 4 * 2 : row(), packed ? 1 : 8, c, visit);
  }

  /// The same for a C that multiply_transposed() made.
  template <class Visit>
  static LONGWAVE_DEVICE void for_each_transposed(const Accumulator& c, Visit visit) {
    visit_rows(lane() / 4, 8, c, visit);
  }

  /// The instruction itself, on four sums.
  template <class Value = Bf16>
  static LONGWAVE_DEVICE void mma(float* c, const Chunk& a, uint32_t b0, uint32_t b1) {
#define LONGWAVE_MMA(type)                                                            \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                       \
               : "r"(a.at[0]), "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]), "r"(b0), "r"(b1))
    if constexpr (std::is_same_v<Value, F16>) LONGWAVE_MMA("f16");
    if constexpr (std::is_same_v<Value, Bf16>) LONGWAVE_MMA("bf16");
#undef LONGWAVE_MMA
  }

  /// Four eight-by-eight matrices of 16-bit values, from the lines of shared memory that the lanes
  /// name.
  template <bool kTransposed = false>
  static LONGWAVE_DEVICE Chunk load_matrices(uint32_t line) {
    Chunk words;
#define LONGWAVE_LDMATRIX(how)                                                              \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" how ".shared.b16 {%0, %1, %2, %3}, [%4];"    \
               : "=r"(words.at[0]), "=r"(words.at[1]), "=r"(words.at[2]), "=r"(words.at[3]) \
               : "r"(line)                                                                  \
               : "memory")
    if constexpr (kTransposed) LONGWAVE_LDMATRIX(".trans");
    if constexpr (!kTransposed) LONGWAVE_LDMATRIX("");
#undef LONGWAVE_LDMATRIX
    return words;
  }

 private:
  /// Eight lanes load together, four chunks from each of two rows. Rows four apart are swizzled
  /// into opposite halves of the banks.
  static LONGWAVE_DEVICE int row() { return lane() / 8 + lane() / 4 % 2 * 4; }

  static LONGWAVE_DEVICE void multiply_chunks(Accumulator& c, const Chunk& top, const Chunk& bottom,
                                              const Chunk& b) {
#pragma unroll
    for (int j = 0; j < 4; j += 2) {
      mma(c.chains[j / 2], {{top.at[j], bottom.at[j], top.at[j + 1], bottom.at[j + 1]}}, b.at[j],
          b.at[j + 1]);
    }
  }

  template <class Visit>
  static LONGWAVE_DEVICE void visit_rows(int top_row, int apart, const Accumulator& c,
                                         Visit visit) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      visit(top_row + i / 2 * apart, lane() % 4 * 2 + i % 2, c.chains[0][i] + c.chains[1][i]);
    }
  }
};

}  // namespace longwave::wave
