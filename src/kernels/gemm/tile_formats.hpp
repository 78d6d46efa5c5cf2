// How the narrow kernel multiplies each kind of streamed tile; InputPanels::sum() takes one.
#pragma once

#include "kernels/gemm/gemm_tiles.hpp"
#include "kernels/held.hpp"
#include "kernels/layout.hpp"

namespace longwave::kernels {

struct Bf16Tiles {
  static constexpr int kDepth = 1;           ///< The panels in a tile.
  static constexpr bool kPairsRows = false;  ///< Whether a lane's two rows of sums are adjacent.
  using Sums = BlockGemm::Accumulator;

  static LONGWAVE_DEVICE BlockGemm::Block read(const Bf16* tile, int block) {
    return BlockGemm::read([&](int row, int chunk) {
      return tile + (block * kTileRows + row) * kBlockCols + wave::swizzled(row, chunk);
    });
  }

  template <int kCount>
  static LONGWAVE_DEVICE void complete(BlockGemm::Block (& /*blocks*/)[kCount]) {}

  static LONGWAVE_DEVICE void add(Sums& sums, const BlockGemm::Block& block,
                                  const BlockGemm::Operand& input) {
    BlockGemm::multiply(sums, block, input);
  }
};

struct PackedTiles {
  static constexpr int kDepth = 1;
  static constexpr bool kPairsRows = true;
  using Sums = BlockGemm::Accumulator;

  const wave::Spill* spills;

  static LONGWAVE_DEVICE BlockGemm::PackedLanes read(const Bf16* tile, int block) {
    return BlockGemm::read_packed(*reinterpret_cast<const wave::PackedBlock*>(
        Workgroup::block_of(tile, block, sizeof(wave::PackedBlock))));
  }

  template <int kCount>
  LONGWAVE_DEVICE void complete(BlockGemm::PackedLanes (&blocks)[kCount]) const {
    wave::find_high_bytes<Lanes>(blocks, spills);
  }

  static LONGWAVE_DEVICE void add(Sums& sums, const BlockGemm::PackedLanes& block,
                                  const BlockGemm::Operand& input) {
    BlockGemm::multiply(sums, block.zip<Lanes>(), input);
  }
};

template <WeightFormat kFormat>
struct QuantisedWeightTiles {
  static constexpr int kDepth = depth_of(kFormat);
  static constexpr bool kPairsRows = true;
  using Sums = BlockGemm::Accumulator;
  using Block = BlockGemm::QuantisedLanes;

  ScaleSpan span;
  int block_bytes;
  int lane = Arch::reread_lane();

  [[nodiscard]] LONGWAVE_DEVICE Block read(const Bf16* tile, int block) const {
    read_now(block);  // Or every panel's addresses would wait in registers.
    return BlockGemm::read_quantised(Workgroup::block_of(tile, block, block_bytes), {kFormat, span},
                                     lane);
  }

  template <int kCount>
  static LONGWAVE_DEVICE void complete(Block (& /*blocks*/)[kCount]) {}

  static LONGWAVE_DEVICE void add(Sums& sums, const Block& block, const BlockGemm::Operand& input) {
    BlockGemm::multiply<kFormat>(sums, block, input);
  }
};

/// Calls `visit(tiles)` with the type for a matrix's format.
template <class Visit>
LONGWAVE_DEVICE void with_format(WeightFormat format, const StackedMatrices& matrices,
                                 Visit visit) {
  // The others' code is laid out of their way, since a small model waits on its instruction cache.
  if (__builtin_expect(is_quantised(format), false)) {
    with_quantised_format(format, [&](auto tag) {
      visit(QuantisedWeightTiles<tag>{matrices.quantised.span, matrices.block_bytes});
    });
  } else if (format == WeightFormat::kPacked) {
    visit(PackedTiles{matrices.spills});
  } else {
    visit(Bf16Tiles{});
  }
}

/// A tile holds two strips of the head's screen.
struct ScreenTiles {
  static constexpr int kDepth = 1;
  static constexpr int kStrips = 2;
  struct Sums {
    BlockGemm::Accumulator at[kStrips];
  };
  struct Blocks {
    BlockGemm::PackedLanes at[kStrips];
  };

  static LONGWAVE_DEVICE Blocks read(const Bf16* tile, int block) {
    const auto* planes = reinterpret_cast<const wave::BytePlane*>(tile) + block;
    return {{BlockGemm::read_packed(planes[0], ScreenRow::kHighByte),
             BlockGemm::read_packed(planes[Workgroup::kWaves], ScreenRow::kHighByte)}};
  }

  template <int kCount>
  static LONGWAVE_DEVICE void complete(Blocks (& /*blocks*/)[kCount]) {}

  static LONGWAVE_DEVICE void add(Sums& sums, const Blocks& blocks,
                                  const BlockGemm::Operand& input) {
#pragma unroll
    for (int i = 0; i < kStrips; ++i) PackedTiles::add(sums.at[i], blocks.at[i], input);
  }
};

}  // namespace longwave::kernels
