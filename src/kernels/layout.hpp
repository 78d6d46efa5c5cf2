// How a workgroup divides its threads and its shared memory, for any architecture.
#pragma once

#include <cstdint>
#include <type_traits>

#include "abi/launch.hpp"
#include "kernels/arch/arch.hpp"
#include "longwave/wave/device_side.hpp"

namespace longwave::kernels {

using Workgroup = Arch::Workgroup;
using BlockGemm = Arch::BlockGemm;
using Side = wave::DeviceSide<Lanes, Workgroup::kThreads>;
using wave::kBlockCols;
using wave::kChunkValues;
using wave::Vec;

static_assert(BlockGemm::kColumns == kNarrowRows);

inline constexpr float kInfinity = __builtin_huge_valf();
inline constexpr float kLog2E = 1.44269504F;

/// Outside the matrix instructions, each row of the step, or each query head, has a team of lanes.
inline constexpr int kTeams = kNarrowRows;
inline constexpr int kTeamLanes = Workgroup::kThreads / kTeams;
LONGWAVE_DEVICE int team() { return Arch::thread() / kTeamLanes; }
LONGWAVE_DEVICE int team_lane() { return Arch::thread() % kTeamLanes; }

/// A GEMM goes pass by pass. A pass has the tiles that leave each lane of a team two outputs.
inline constexpr int kPassTiles = 2 * kTeamLanes / kTileRows;
/// A streamed tile holds one panel of a weight tile's columns; the waves split it.
inline constexpr int kPanelCols = Workgroup::kWaves * kBlockCols;
/// The panels of input that a workgroup holds in registers at once, for each group of rows.
template <int kGroups>
inline constexpr int kHeldPanels = 8 / kGroups;
template <int kGroups>
inline constexpr int kHeldCols = kHeldPanels<kGroups> * kPanelCols;

/// Attention scores this many positions, then takes their softmax, then sums their values.
inline constexpr int kRoundPositions = 384;
template <int kHeadDim>
inline constexpr int kTilePositions = Workgroup::kTileValues / kHeadDim;

using wave::kBankPadding;

/// The rows that each team finishes: its own number, and every kTeams after it.
template <Batch kBatch>
inline constexpr int kTeamRows = most_rows(kBatch) / kTeams;

/// Each group of kTeams rows takes one matrix instruction.
template <int kGroups>
struct GemmScratch {
  alignas(
      16) float sums[Workgroup::kWaves][kGroups * kTeams][kPassTiles * kTileRows + kBankPadding];
  uint32_t wanted[kTeams];  ///< A bit for each strip that passes the screen.
};

/// Wide tiles of the input while a pass runs, and then its sums for some rows at a time.
struct WideScratch {
  union {
    Workgroup::Tile inputs[Workgroup::kStagedTiles];
    alignas(16) Arch::WideGemm::SharedSums sums;
  };
  float scales[kMaxRows];
};

template <int kHeadDim, int kGroups = 1>
struct AttentionInputs {
  alignas(16) Bf16 queries[kGroups * kTeams][kHeadDim];
  /// The keys, then the values, of this step's own rows, swizzled as in the cache.
  alignas(16) Bf16 fresh[2][kTeams][kHeadDim];
};

template <int kQueries>
struct RoundScratch {
  /// Softmax overwrites the start of each query's scores with its weights, in bf16.
  alignas(16) float scores[kQueries][kRoundPositions + kBankPadding];
  float rescales[kQueries];
  float inverse_sums[kQueries];
};

template <int kHeadDim, int kGroups = 1>
struct AttentionScratch : AttentionInputs<kHeadDim, kGroups>, RoundScratch<kGroups * kTeams> {};

/// On a compressed cache, each wave attends to its own share of a round. If it has no room for the
/// sums of a whole head, it takes a part of the features, and all share one softmax.
template <int kHeadDim, int kGroups = 1>
union QuantisedScratch {
  static constexpr int kFeatureParts =
      kHeadDim > 128 && Workgroup::kFewRegisters ? kHeadDim / kBlockCols : 1;
  static constexpr int kSoftmaxes = kFeatureParts > 1 ? 1 : Workgroup::kWaves;
  static constexpr int kScores = kRoundPositions / kSoftmaxes;

  struct Rounds : AttentionInputs<kHeadDim, kGroups> {
    /// This step's own rows again, quantised. Eight positions in a row have different places in a
    /// slab.
    alignas(16) std::byte
        fresh_slabs[2][kv::kSlabPositions * kv::vector_bytes(kv::Type::kQ8, kHeadDim)];
    alignas(16) float scores[kSoftmaxes][kGroups][kTeams][kScores + kBankPadding];
    float rescales[kSoftmaxes][kGroups][kTeams];
    float sinks[kGroups * kTeams];
  } rounds;

  /// What each share has for each query of one group, after the last round.
  struct Result {
    alignas(16) float values[kHeadDim];
    float largest;
    float sum;
  } results[Workgroup::kWaves / kFeatureParts][kTeams];
};

struct SampleScratch {
  static constexpr int kBins = Workgroup::kThreads;
  alignas(16) int32_t histogram[kBins];
  uint32_t wave_results[Workgroup::kWaves];
  int32_t chosen_bin;
  int32_t rank_in_bin;
};

struct RouteScratch {
  /// With the shared ones, and four for each lane of a wave.
  static constexpr int kExperts = kMostExperts + 4 * Arch::kWaveSize;

  alignas(16) uint32_t chosen[kExperts];
};

struct alignas(8) SortedChoice {
  static constexpr uint16_t kNone = 0xFFFF;

  uint16_t expert;
  uint16_t row;
  float weight;
};

/// The experts that a step's rows chose in the latest layer.
template <int kRows>
struct RouteLists {
  alignas(16) uint16_t chosen[kRows][kMostChoices];  ///< And then SortedChoice::kNone.
  /// In order, each once. The tile stream reads these two.
  uint16_t experts[kRows == kNarrowRows ? kRows * kMostChoices : kMostExperts + kMostChoices];
  int32_t count;
};

template <int kRows>
struct Routes : RouteLists<kRows> {};

template <>
struct Routes<kNarrowRows> : RouteLists<kNarrowRows> {
  float weights[kNarrowRows][kMostChoices];
  SortedChoice sorted[kNarrowRows * kMostChoices + kNarrowRows + 1];  ///< The last few are of none.
};

template <bool kFull, int kHeadDim>
inline constexpr bool kExtended = kFull && kHeadDim == kExtendedHeadDim;

/// In place of Routes, in a kernel with no experts.
struct NoRoutes {};

template <class AnyRoutes>
inline constexpr bool kRoutes = !std::is_same_v<AnyRoutes, NoRoutes>;

template <int kHeadDim, Batch kBatch, bool kQuantised = false, int kGroups = 1>
union Scratch {
  std::conditional_t<kBatch == Batch::kWide, WideScratch, GemmScratch<kTeamRows<kBatch>>> gemm;
  std::conditional_t<kQuantised, QuantisedScratch<kHeadDim, kGroups>,
                     AttentionScratch<kHeadDim, kGroups>>
      attention;
  SampleScratch sample;
  RouteScratch route;
  DeltaInputs recurrent[kTeams];
  float wave_sums[Workgroup::kWaves];
  int32_t worker;
};

/// Without a scalar cache, a workgroup keeps the step's rows at the end of its shared memory.
template <Batch kBatch>
inline constexpr int kStagedRowBytes =
    Arch::kHasScalarCache ? 0 : most_rows(kBatch) * sizeof(StepRow);

template <class Chip = Arch>
LONGWAVE_DEVICE const StepRow& step_row(const Launch& launch, int row) {
  if constexpr (Chip::kHasScalarCache) {
    return Chip::constant(launch.step.rows)[row];
  } else {
    return Chip::Workgroup::template shared_end<StepRow>()[-1 - row];
  }
}

/// The ring takes what the rest leaves. Its tiles come first, to keep their alignment, unless it
/// grows with the card's shared memory. With base classes, nvcc would lose the address space.
template <class AnyScratch, class AnyRoutes = NoRoutes, int kRowBytes = 0,
          bool = Workgroup::kRingGrows>
struct RingMemory {
  using OwnRoutes = AnyRoutes;
  static constexpr int kRingTiles =
      (Workgroup::kSharedBytes - kRowBytes - sizeof(Workgroup::RingState<16>) - sizeof(AnyScratch) -
       sizeof(AnyRoutes)) /
      sizeof(Workgroup::Tile);

  Workgroup::Tile tiles[kRingTiles];
  AnyScratch scratch;
  Workgroup::RingState<kRingTiles> ring_state;
  OwnRoutes routes;

  LONGWAVE_DEVICE Workgroup::Tile* first_tile(bool /*has_routes*/) { return tiles; }
};

template <class AnyScratch, class AnyRoutes, int kRowBytes>
struct RingMemory<AnyScratch, AnyRoutes, kRowBytes, true> {
  using OwnRoutes = AnyRoutes;
  static constexpr int kRingTiles = RingMemory<AnyScratch, AnyRoutes, kRowBytes, false>::kRingTiles;

  AnyScratch scratch;
  Workgroup::RingState<kRingTiles> ring_state;
  alignas(128) OwnRoutes routes;
  alignas(128) Workgroup::Tile tiles[kRingTiles];

  /// A dense model's ring takes the room of the routes, which at 99 KB gives it one more slot.
  LONGWAVE_DEVICE Workgroup::Tile* first_tile(bool has_routes) {
    return has_routes ? tiles : reinterpret_cast<Workgroup::Tile*>(&routes);
  }
};

template <int kHeadDim, Batch kBatch, bool kFull, bool kQuantised, int kGroups = 1>
using SharedMemory = RingMemory<
    Scratch<kHeadDim, kBatch, kQuantised, kGroups>,
    std::conditional_t<kFull && kBatch != Batch::kDouble, Routes<most_rows(kBatch)>, NoRoutes>,
    kStagedRowBytes<kBatch>>;

/// N values of global memory from `pointer`, which is aligned to their size.
template <int N, class T>
LONGWAVE_DEVICE Vec<T, N> load(const T* pointer) {
  return *Arch::global(reinterpret_cast<const Vec<T, N>*>(pointer));
}

template <class T, class Value>
LONGWAVE_DEVICE void store(T* pointer, const Value& value) {
  *Arch::global(reinterpret_cast<Value*>(pointer)) = value;
}

/// A row of Buffers::projected, read as prefill reads a ProjectedRow.
struct StoredRow {
  const float* values;

  template <int N>
  [[nodiscard]] LONGWAVE_DEVICE Vec<float, N> at(int first) const {
    return load<N>(values + first);
  }
};

/// An unsigned key that orders as the float does, and back.
LONGWAVE_DEVICE uint32_t ordered_key(float value) {
  const auto bits = wave::bit_cast<uint32_t>(value);
  return (bits >> 31) != 0 ? ~bits : bits | (1U << 31);
}
LONGWAVE_DEVICE float value_of_key(uint32_t key) {
  return wave::bit_cast<float>((key >> 31) != 0 ? key ^ (1U << 31) : ~key);
}

/// NaN where the squares overflowed: a scale of 0 would turn that into plausible, wrong logits.
LONGWAVE_DEVICE float inverse_rms_of(float squares, float inverse_count, float epsilon) {
  return __builtin_fmaf(squares, 0, Arch::rsqrt(__builtin_fmaf(squares, inverse_count, epsilon)));
}

/// Of every thread's `value`, in the order of the waves. Every computing thread must call.
LONGWAVE_DEVICE float workgroup_sum(float value, float (&wave_sums)[Workgroup::kWaves]) {
  value = wave::reduce<Lanes>(value, wave::Sum{});
  Workgroup::barrier();
  if (Arch::lane() == 0) wave_sums[Arch::wave()] = value;
  Workgroup::barrier();
  float sum = 0;
#pragma unroll
  for (const float part : wave_sums) sum += part;
  return sum;
}

LONGWAVE_DEVICE Bf16 to_bf16(float value) {
  return {static_cast<uint16_t>(Arch::pack_bf16(value, 0))};
}

/// To the nearest bf16.
LONGWAVE_DEVICE float rounded(float value) { return wave::to_float(to_bf16(value)); }

}  // namespace longwave::kernels
