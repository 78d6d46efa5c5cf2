// NVIDIA's large GEMMs: the terms that their tiles are summed in, and what becomes of the sums.
#pragma once

#include "abi/cuda_gemm_launch.hpp"
#include "kernels/gemm/epilogue.hpp"

namespace longwave::kernels {

inline constexpr int kOutputs = CudaGemmLaunch::kOutputs;
inline constexpr int kPair = CudaGemmLaunch::kPair;
inline constexpr int kStrips = Workgroup::kWaves;
static_assert(kStrips == CudaGemmLaunch::kWaves);

/// Of a launch's `pairs`.
struct Seat {
  int pair;
  int pairs;
  int place;
};

/// What a seat sums in one go.
struct Term {
  enum Part : int { kWhole, kFirst, kSecond, kShared };

  int tile;
  int first_row;
  int end_row;  ///< It may be past the tile's.
  int first_output;
  int first_weight_row;
  int split;  ///< From the launch's first.
  int first_block;
  int block_stride;
  int blocks;
  Part part;
};

/// Rows vary first, so that weights are read from memory once.
/// An expert has few tiles of rows, so there outputs do, and the input is read once.
template <int kRows, class Visit>
LONGWAVE_DEVICE void for_each_term(const CudaGemmLaunch& launch, Seat seat, bool grouped,
                                   Visit visit) {
  const int cols = launch.input.cols;
  const int row_tiles = ceil_div(launch.input.rows, kRows);
  const int output_tiles = ceil_div(launch.outputs, kPair * kOutputs);
  const int items =
      grouped ? *launch.groups.count * output_tiles : 2 * launch.tiles - launch.whole_tiles;
  int second = 0;
#pragma unroll 1
  for (int item = seat.pair; item < items;) {
    const int shared = grouped ? -1 : item - launch.whole_tiles;
    Term term;
    term.tile = shared < 0 ? item : launch.whole_tiles + shared / 2;
    const ExpertTile rows = grouped
                                ? launch.groups.tiles[item / output_tiles]
                                : ExpertTile{0, term.tile % row_tiles * kRows, launch.input.rows};
    const int output_tile = (grouped ? item : term.tile / row_tiles) % output_tiles;
    term.first_row = rows.first_row;
    term.end_row = rows.end_row;
    term.first_output = (output_tile * kPair + seat.place) * kOutputs;
    term.first_weight_row = rows.expert * launch.outputs + term.first_output;
    term.split = grouped ? 0 : term.tile / row_tiles / output_tiles;
    const int split = launch.first_split + term.split;
    const int begin = first_col(cols, split, launch.splits) / kBlockCols;
    const int blocks =
        wave::min(cols, first_col(cols, split + 1, launch.splits)) / kBlockCols - begin;
    const bool halves = shared >= 0 || (launch.two_terms && blocks > 1);
    const int odd = shared >= 0 ? shared % 2 : second;
    term.first_block = begin + odd;
    term.block_stride = halves ? 2 : 1;
    term.blocks = halves ? (blocks + 1 - odd) / 2 : blocks;
    term.part = shared >= 0 ? Term::kShared
                : !halves   ? Term::kWhole
                : odd == 0  ? Term::kFirst
                            : Term::kSecond;
    visit(term);
    second = term.part == Term::kFirst ? 1 : 0;
    if (second == 0) item += seat.pairs;
  }
}

// These store under a predicate. Branches would keep the epilogue's chains from overlapping.
LONGWAVE_DEVICE void store_if(bool wanted, Bf16* target, Bf16 value) {
  asm volatile(
      "{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.b16 [%1], %2; }" ::"r"(int{wanted}),
      "l"(target), "h"(value.bits));
}

LONGWAVE_DEVICE void store_if(bool wanted, Bf16* target, uint32_t pair) {
  asm volatile(
      "{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.b32 [%1], %2; }" ::"r"(int{wanted}),
      "l"(target), "r"(pair));
}

LONGWAVE_DEVICE void store_if(bool wanted, float* target, float low, float high) {
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.v2.f32 [%1], {%2, %3}; }" ::"r"(
                   int{wanted}),
               "l"(target), "f"(low), "f"(high));
}

/// Each sum is added to once, so no order varies. The L2 does it while this thread goes on.
LONGWAVE_DEVICE void add_if(bool wanted, float* target, float low, float high) {
  asm volatile(
      "{ .reg .pred p; setp.ne.u32 p, %0, 0;"
#if LONGWAVE_SM90
      "  @p red.global.add.v2.f32 [%1], {%2, %3}; }"
#else
      "  @p red.global.add.f32 [%1], %2; @p red.global.add.f32 [%1 + 4], %3; }"
#endif
      ::"r"(int{wanted}),
      "l"(target), "f"(low), "f"(high));
}

/// The scales of a tile's rows, spread over a wave, so that one trip to memory fetches them all.
template <int kRows>
class TileScales {
 public:
  LONGWAVE_DEVICE TileScales(const CudaGemmLaunch& launch, const Term& term) {
    if (launch.ending != GemmEnding::kGates) return;
    const float* first = launch.scales + term.first_row + 2 * Arch::lane();
#pragma unroll
    for (int i = 0; i < 2 * kRows / kRowsOfWave; ++i)
      pairs_[i / 2].at[i % 2] = __ldg(first + i / 2 * kRowsOfWave + i % 2);
  }

  /// Of this thread's row that is `row`, a constant, past its first. Every lane must call.
  LONGWAVE_DEVICE float operator[](int row) const {
    return __shfl_sync(~0U, pairs_[row / kRowsOfWave].at[row % 2],
                       row % kRowsOfWave / 2 + Arch::lane() % 4);
  }

 private:
  static constexpr int kRowsOfWave = 2 * Arch::kWaveSize;

  Pair pairs_[kRows / kRowsOfWave] = {};
};

/// All the workgroups end their tiles together. What they add to would then keep them waiting on
/// memory, which until then has time to spare.
template <int kRows>
LONGWAVE_DEVICE void prefetch_addends(const CudaGemmLaunch& launch, const Term& term) {
  constexpr int kLineFloats = 32;
  const int row = term.first_row + Arch::thread();
  if (Arch::thread() >= kRows || row >= launch.input.rows) return;
  const float* addends = static_cast<float*>(launch.result) + int64_t{row} * launch.outputs;
#pragma unroll
  for (int i = 0; i < kOutputs; i += kLineFloats) {
    const int output = wave::min(term.first_output + i, launch.outputs - 1);
    asm volatile("prefetch.global.L2 [%0];" ::"l"(addends + output));
  }
}

/// A thread has two adjacent outputs of each of its rows.
template <int kRows>
LONGWAVE_DEVICE void finish(const CudaGemmLaunch& launch, const Term& term,
                            const wave::StripSums<kRows>& sums, const TileScales<kRows>& scales) {
  const int output = term.first_output + Arch::wave() * wave::kBlockRows + Arch::lane() / 4 * 2;
  if (output >= launch.outputs) return;
  const int own_row = term.first_row + sums.column(0);
  int rows_left = term.end_row - own_row;
  int outputs = launch.outputs;
  // Or what follows from them would wait in registers for the other seat's sums.
  if constexpr (Workgroup::kFewRegisters) {
    read_now(rows_left);
    read_now(outputs);
  }
  const auto for_each_pair = [&](auto* result, int outputs_a_value, auto write) {
    const int width = outputs / outputs_a_value;
    result += int64_t{term.split * launch.input.rows + own_row} * width + output / outputs_a_value;
#pragma unroll
    for (int i = 0; i < kRows / 4; ++i) {
      const int row = i / 2 * 8 + i % 2;
      const int first = i / 2 * 4 + i % 2;
      write(row, result + int64_t{row} * width, sums.at[first], sums.at[first + 2]);
    }
  };
  if (launch.ending == GemmEnding::kAdds) {
    for_each_pair(static_cast<float*>(launch.result), 1,
                  [&](int row, auto... pair) { add_if(row < rows_left, pair...); });
  } else if (launch.ending == GemmEnding::kSums) {
    for_each_pair(static_cast<float*>(launch.result), 1,
                  [&](int row, auto... pair) { store_if(row < rows_left, pair...); });
  } else if (launch.ending == GemmEnding::kGates) {
    for_each_pair(static_cast<Bf16*>(launch.result), 2,
                  [&](int row, Bf16* target, float gate, float up) {
                    // Rounded as if they had been stored.
                    const auto pair = wave::bit_cast<Vec<Bf16, 2>>(Arch::pack_bf16(gate, up));
                    const float scale = scales[row];
                    gate = product(wave::to_float(pair.at[0]), scale);
                    up = product(wave::to_float(pair.at[1]), scale);
                    store_if(row < rows_left, target, to_bf16(activate(gate, launch.gate) * up));
                  });
  } else {
    for_each_pair(static_cast<Bf16*>(launch.result), 1,
                  [&](int row, Bf16* target, float low, float high) {
                    store_if(row < rows_left, target, Arch::pack_bf16(low, high));
                  });
  }
}

/// Of a tile's two terms, the first to be done is parked and the other takes it in. Returns whether
/// the sums are then the tile's. Each wave goes its own way.
template <int kRows>
LONGWAVE_DEVICE bool join_terms(const CudaGemmLaunch& launch, Seat seat, const Term& term,
                                wave::StripSums<kRows>& sums) {
  // A ticket gains one from each wave that comes, and one more once the first has parked.
  constexpr uint32_t kBothReady = 3;
  const bool shared = term.part == Term::kShared;
  const int sharer = (term.tile - launch.whole_tiles) * kPair + seat.place;
  uint32_t* ticket = launch.tickets + sharer * kStrips + Arch::wave();
  auto* parked =
      reinterpret_cast<float4*>(launch.parked) + Arch::thread() +
      (shared ? launch.seats + sharer : seat.pair * kPair + seat.place) * (kRows * kOutputs / 4);
  bool first = term.part == Term::kFirst;
  if (shared) first = __any_sync(~0U, Arch::lane() == 0 && atomicAdd(ticket, 1) == 0);
  if (first) {
#pragma unroll
    for (int i = 0; i < kRows / 2; i += 4) {
      __stcg(parked + i / 4 * Workgroup::kThreads,
             {sums.at[i], sums.at[i + 1], sums.at[i + 2], sums.at[i + 3]});
    }
    if (!shared) return false;
    __threadfence();
    Arch::sync_lanes();
    if (Arch::lane() == 0) atomicAdd(ticket, 1);
    return false;
  }
  if (shared) {
    // This needs no deadline: the other wave is running, and waits for nothing.
    while (*static_cast<volatile uint32_t*>(ticket) != kBothReady) {
    }
    __threadfence();
    Arch::sync_lanes();
    if (Arch::lane() == 0) *ticket = 0;
  }
#pragma unroll
  for (int i = 0; i < kRows / 2; i += 4) {
    // The assembler would start more loads than it has room for.
    if (i > 0 && i % (Workgroup::kFewRegisters ? 32 : 64) == 0) Arch::sync_lanes();
    const float4 other = __ldcg(parked + i / 4 * Workgroup::kThreads);
    sums.at[i] += other.x;
    sums.at[i + 1] += other.y;
    sums.at[i + 2] += other.z;
    sums.at[i + 3] += other.w;
  }
  return true;
}

}  // namespace longwave::kernels
