// Prefill's GEMMs on CDNA, with the bits of the wide kernel's: the same code, on a grid of rows.
#pragma once

#include "abi/cdna_launch.hpp"
#include "kernels/gemm/wide_gemm.hpp"

namespace longwave::kernels {

/// One pass of wide tiles, column by column.
class PassTiles {
 public:
  LONGWAVE_DEVICE PassTiles(const LargeGemmLaunch& launch, int first_row, int units,
                            ColumnRange cols)
      : launch_(&launch),
        first_row_(first_row),
        units_(units),
        end_col_(cols.end),
        col_(cols.begin) {}

  LONGWAVE_DEVICE bool next(wave::TileCopy& copy) {
    if (col_ >= end_col_) return false;
    const LargeGemmLaunch& launch = Arch::reread(*launch_);
    copy = {.matrix = &launch.weights,
            .row = first_row_ + unit_ * wave::kWideRows,
            .col = col_,
            .runs = {},
            .run_bytes = {}};
    if (launch.blocks != nullptr) {
      const int bytes = launch.format.bytes();
      const int strip_bytes = launch.weights.cols / kBlockCols * bytes;
      copy.blocks = {
          launch.blocks + int64_t{copy.row / kTileRows} * strip_bytes + col_ / kBlockCols * bytes,
          bytes, strip_bytes, bytes};
    }
    if (++unit_ == units_) {
      unit_ = 0;
      col_ += kWideCols;
    }
    return true;
  }

 private:
  const LargeGemmLaunch* launch_;
  int first_row_;
  int units_;
  int end_col_;
  int col_;
  int unit_ = 0;
};

struct LargeGemmMemory {
  static constexpr int kRingTiles = 5;

  Workgroup::Tile tiles[kRingTiles];
  WideScratch scratch;
  Workgroup::RingState<kRingTiles> ring_state;
};

/// Outputs vary fastest. Workgroups go to the dies in turn, so a die tends to keep its weights.
LONGWAVE_DEVICE void large_gemm(const LargeGemmLaunch& launch, LargeGemmMemory& shared) {
  static_assert(LargeGemmLaunch::kOutputs == Arch::WideGemm::kUnits * wave::kWideRows);
  const int outputs = launch.outputs;
  const int passes = ceil_div(outputs, LargeGemmLaunch::kOutputs);
  const int first_output = Arch::workgroup() % passes * LargeGemmLaunch::kOutputs;
  const int index = Arch::workgroup() / passes;
  ExpertTile tile{0, index * LargeGemmLaunch::kRows, launch.input.rows};
  if (launch.groups.tiles != nullptr) {
    if (index >= Arch::load_constant(launch.groups.count)) return;
    tile = Arch::load_constant(launch.groups.tiles + index);
  }
  const int first_row = tile.first_row;
  const int rows = wave::min(LargeGemmLaunch::kRows, tile.end_row - first_row);
  const int units = wave::min(LargeGemmLaunch::kOutputs, outputs - first_output) / wave::kWideRows;
  const ColumnRange cols{launch.first_col, launch.end_col};

  const auto work = [&](auto& stream) {
    WideScratch& scratch = shared.scratch;
    Arch::WideGemm gemm(launch.format);
    stream.stage_from_row(first_row);
    gemm.multiply(units, rows, stream, StagedInput(launch.input, rows, cols, stream, scratch));
    const int64_t corner = int64_t{first_row} * outputs + first_output;
    for_each_sum(gemm, rows, units, scratch, [&](int unit, int row, const auto& sums) {
      for (const Pair& pair : sums) {
        if (row >= rows) break;
        const int64_t at = corner + row * outputs + unit * wave::kWideRows + 2 * team_lane();
        if (launch.sums == nullptr) {
          store(launch.output + at, Arch::pack_bf16(pair.at[0], pair.at[1]));
        } else {
          const Pair earlier = cols.begin > 0 ? load<2>(launch.sums + at) : Pair{};
          store(launch.sums + at, Pair{{earlier.at[0] + pair.at[0], earlier.at[1] + pair.at[1]}});
        }
        row += kTeams;
      }
    });
  };
  Arch::TileStream<PassTiles, LargeGemmMemory::kRingTiles, true>::run(
      shared.tiles, shared.ring_state,
      PassTiles(launch, tile.expert * outputs + first_output, units, cols), {}, 0, work);
}

}  // namespace longwave::kernels
