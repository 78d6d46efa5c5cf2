// AMD CDNA: a wave's GEMM of a block in shared memory with a few columns, on MFMA.
#pragma once

#include <cstdint>

#include "abi/tile.hpp"
#include "kernels/arch/cdna_pairs.hpp"
#include "kernels/arch/quantised_words.hpp"

namespace longwave::wave {

/// The contract is MmaSyncGemm's. The instruction has 16 columns; the last eight repeat
/// the first and are dropped.
struct MfmaGemm : Cdna {
  static constexpr int kColumns = 8;

  struct Operand {
    Chunk chunks[2];
  };

  using Accumulator = float __attribute__((ext_vector_type(4)));

  static LONGWAVE_DEVICE int operand_column() { return lane() % kColumns; }

  static LONGWAVE_DEVICE Operand load_operand(const Bf16* column) {
    const Chunk* chunks = reinterpret_cast<const Chunk*>(column) + quarter();
    return {{chunks[0], chunks[4]}};
  }

  using Block = UnpackedWords<1>;
  using PackedLanes = PackedWords<1, 1>;

  template <class ChunkAt>
  static LONGWAVE_DEVICE Block read(ChunkAt chunk_at) {
    return {{{chunk_of(chunk_at(lane() % 16, quarter())),
              chunk_of(chunk_at(lane() % 16, quarter() + 4))}}};
  }

  template <class Source, class... High>
  static LONGWAVE_DEVICE PackedLanes read_packed(const Source& source, High... high) {
    return read_quarter<1>(source, high..., lane() % 16, quarter());
  }

  static LONGWAVE_DEVICE void multiply(Accumulator& c, const Block& a, const Operand& b) {
#pragma unroll
    for (int half = 0; half < 2; ++half) multiply_chunks(c, a.at[0][half], b.chunks[half]);
  }

  /// A lane's rows of C are not its row of A.
  struct QuantisedLanes : QuantisedWords<CdnaPairs, 1> {
    Vec<uint32_t, 2> scales_of_sums[2][2];  ///< [half][pair of rows]
  };

  static LONGWAVE_DEVICE QuantisedLanes read_quantised(const std::byte* block,
                                                       QuantisedBlock layout, int lane) {
    QuantisedLanes a{QuantisedLanes::read(block, layout, lane % 16, lane / 16), {}};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      a.scales_of_sums[i / 2][i % 2] = *reinterpret_cast<const Vec<uint32_t, 2>*>(
          block + layout.scale(lane / 16 * 4 + i % 2 * 2, i / 2));
    }
    return a;
  }

  template <WeightFormat kFormat>
  static LONGWAVE_DEVICE void multiply(Accumulator& c, const QuantisedLanes& a, const Operand& b) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      Accumulator sums = {};
      Chunk levels;
#pragma unroll
      for (int i = 0; i < 4; ++i) levels.at[i] = a.level<kFormat>(0, half, i);
      multiply_chunks(sums, levels, b.chunks[half]);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        c[i] = __builtin_fmaf(sums[i], scale_of(kFormat, a.scales_of_sums[half][i / 2].at[i % 2]),
                              c[i]);
      }
    }
  }

  template <class ChunkAt>
  static LONGWAVE_DEVICE Vec<Bf16, 4> read_transposed(ChunkAt chunk_at) {
    Vec<Bf16, 4> a;
#pragma unroll
    for (int i = 0; i < 4; ++i) a.at[i] = chunk_at(4 * quarter() + i, lane() / 8 % 2)[lane() % 8];
    return a;
  }

  static LONGWAVE_DEVICE void multiply_transposed(Accumulator& c, int /*chain*/,
                                                  const Vec<Bf16, 4>& a, const Bf16* column) {
    mfma(c, a, reinterpret_cast<const Vec<Bf16, 4>*>(column)[quarter()]);
  }

  template <class Factor>
  static LONGWAVE_DEVICE void scale(Accumulator& c, Factor factor) {
    c *= factor(operand_column());
  }

  template <class Visit>
  static LONGWAVE_DEVICE void for_each(const Accumulator& c, Visit visit, bool /*packed*/ = false) {
    if (lane() % 16 >= kColumns) return;
#pragma unroll
    for (int i = 0; i < 4; ++i) visit(4 * quarter() + i, operand_column(), c[i]);
  }

  template <class Visit>
  static LONGWAVE_DEVICE void for_each_transposed(const Accumulator& c, Visit visit) {
    for_each(c, visit);
  }

  /// The instruction itself.
  template <class Fragment>
  static LONGWAVE_DEVICE void mfma(Accumulator& c, const Fragment& a, const Fragment& b) {
    using Shorts = short __attribute__((ext_vector_type(4)));
    c = __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(bit_cast<Shorts>(a), bit_cast<Shorts>(b), c, 0, 0,
                                                  0);
  }

 private:
  static LONGWAVE_DEVICE int quarter() { return lane() / 16; }

  static LONGWAVE_DEVICE void multiply_chunks(Accumulator& c, const Chunk& a, const Chunk& b) {
#pragma unroll
    for (int i = 0; i < 4; i += 2)
      mfma(c, Vec<uint32_t, 2>{{a.at[i], a.at[i + 1]}}, Vec<uint32_t, 2>{{b.at[i], b.at[i + 1]}});
  }
};

}  // namespace longwave::wave
