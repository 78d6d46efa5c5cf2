// AMD CDNA: a wave's product of a block in shared memory with a few columns, on MFMA.
#pragma once

#include <cstdint>

#include "../tile.hpp"
#include "cdna.hpp"

namespace longwave::wave {

/// The contract is Hopper::BlockProduct's. The instruction has 16 columns; the last eight repeat
/// the first and are dropped.
struct Cdna::BlockProduct {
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

  template <class ChunkAt>
  static LONGWAVE_DEVICE void multiply(Accumulator& c, ChunkAt chunk_at, const Operand& b) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      multiply_chunks(c, chunk_of(chunk_at(lane() % 16, quarter() + 4 * i)), b.chunks[i]);
    }
  }

  static LONGWAVE_DEVICE void multiply_packed(Accumulator& c, const PackedBlock& block,
                                              const Spill* spills, const Operand& b) {
    const Operand a = widen(block, spills);
#pragma unroll
    for (int i = 0; i < 2; ++i) multiply_chunks(c, a.chunks[i], b.chunks[i]);
  }

  static LONGWAVE_DEVICE void multiply_bytes(Accumulator& c, const BytePlane& low, uint8_t high,
                                             const Operand& b) {
    const WidenedWords<1> a = widen_quarter<Cdna, 1>(low, high, lane() % 16, quarter());
#pragma unroll
    for (int i = 0; i < 2; ++i) multiply_chunks(c, a.at[0][i], b.chunks[i]);
  }

  /// This lane's two chunks of A.
  static LONGWAVE_DEVICE Operand widen(const PackedBlock& block, const Spill* spills) {
    return bit_cast<Operand>(widen_quarter<Cdna, 1>(block, spills, lane() % 16, quarter()));
  }

  static LONGWAVE_DEVICE void multiply_chunks(Accumulator& c, const Chunk& a, const Chunk& b) {
#pragma unroll
    for (int j = 0; j < 4; j += 2) {
      mfma(c, Vec<uint32_t, 2>{{a.at[j], a.at[j + 1]}}, Vec<uint32_t, 2>{{b.at[j], b.at[j + 1]}});
    }
  }

  template <class ChunkAt>
  static LONGWAVE_DEVICE void multiply_transposed(Accumulator& c, int /*chain*/, ChunkAt chunk_at,
                                                  const Bf16* column) {
    Vec<Bf16, 4> a;
#pragma unroll
    for (int i = 0; i < 4; ++i) a.at[i] = chunk_at(4 * quarter() + i, lane() / 8 % 2)[lane() % 8];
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
};

}  // namespace longwave::wave
