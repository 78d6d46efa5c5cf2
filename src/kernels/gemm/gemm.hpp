// The narrow kernel's GEMM: one or two groups of eight rows, with the input in registers.
#pragma once

#include <cstdint>

#include "kernels/gemm/epilogue.hpp"
#include "kernels/gemm/gemm_tiles.hpp"
#include "kernels/gemm/tile_formats.hpp"
#include "kernels/held.hpp"
#include "kernels/layout.hpp"

namespace longwave::kernels {

static_assert(kHeldPanels<1> <= wave::kBurstTiles);

/// The row of a GEMM's input that this lane holds of each group; null if it is not in the step.
template <int kGroups>
struct OperandRows {
  LONGWAVE_DEVICE OperandRows(const Launch& launch, const Bf16* input, int cols) {
#pragma unroll
    for (int g = 0; g < kGroups; ++g) {
      const int row = g * kTeams + BlockGemm::operand_column();
      at[g] = row < launch.step.row_count ? input + row * cols : nullptr;
    }
  }

  LONGWAVE_DEVICE explicit OperandRows(const Bf16* row) : at{row} {}

  const Bf16* at[kGroups];
};

/// The columns of a GEMM's input that this wave multiplies, in registers. They come straight
/// from the L2: every wave needs different ones, so shared memory would only add a hop. With few
/// registers they wait in the L1 instead.
template <int kGroups>
class InputPanels {
 public:
  /// Works out what load() will read, so it may come before the task's wait.
  LONGWAVE_DEVICE void aim(const OperandRows<kGroups>& rows, int first_col, int cols) {
    const int col = first_col + Arch::wave() * kBlockCols;
    panels_ = (cols - first_col + kPanelCols - 1) >> kPanelBits;
    own_panels_ = (cols - col + kPanelCols - 1) >> kPanelBits;
#pragma unroll
    for (int g = 0; g < kGroups; ++g) {
      loaded_panels_[g] = rows.at[g] != nullptr ? own_panels_ : 0;
      sources_[g] = rows.at[g] != nullptr ? rows.at[g] + col : nullptr;
#pragma unroll
      for (BlockGemm::Operand& operand : operands_[g]) operand = {};
    }
  }

  template <class Chip = Arch>
  LONGWAVE_DEVICE void load() {
#pragma unroll
    for (int i = 0; i < kHeldPanels<kGroups>; ++i) {
#pragma unroll
      for (int g = 0; g < kGroups; ++g) {
        if (i >= loaded_panels_[g]) continue;
        if constexpr (kHolds) {
          operands_[g][i] = operand(g, i);
        } else {
          Chip::Workgroup::fetch_to_l1(sources_[g] + i * kPanelCols +
                                       Arch::lane() % 4 * (kBlockCols / 4));
        }
      }
    }
  }

  /// Takes the tiles of all the panels, `runs` times, and calls `keep(run, group, sums)` after
  /// each. The Format says how to read a wave's block of a tile, to complete a few, and to add
  /// one's GEMM.
  template <class Format, class Stream, class Keep>
  LONGWAVE_DEVICE void sum(const Format& format, Stream& stream, int runs, Keep keep) const {
    // With so few waves, little but a wave's other block hides its waits.
    constexpr bool kFits = kHolds || !std::is_same_v<Format, ScreenTiles>;
    constexpr int kTogether = Stream::kMostHeld > 1 && kFits ? 2 : 1;
    constexpr int kDepth = Format::kDepth;
    constexpr int kTiles = kDepth > 1 ? 1 : kTogether;
    constexpr int kUnrolled = kHolds ? kHeldPanels<kGroups> : 1;
#pragma unroll 1
    for (int run = 0; run < runs; ++run) {
      const int panels = Arch::reread(panels_);
      const int own_panels = Arch::reread(own_panels_);
      typename Format::Sums sums[kGroups] = {};
      wave::HeldTiles<kTiles> tiles{};
#pragma unroll kUnrolled
      for (int first = 0; first < kHeldPanels<kGroups>; first += kTogether) {
        if (first > 0 && first >= panels) break;
        const int count = kTiles > 1 ? wave::min(kTiles, panels - first) : 1;
        BlockGemm::Operand inputs[kGroups][kTogether] = {};
#pragma unroll
        for (int i = 0; i < kGroups * kTogether; ++i) {
          const int g = i / kTogether;
          const int panel = first + i % kTogether;
          if (kHolds) inputs[g][i % kTogether] = operands_[g][panel];
          if (!kHolds && panel < loaded_panels_[g]) inputs[g][i % kTogether] = operand(g, panel);
        }
        if (first % kDepth == 0) tiles = stream.template acquire_several<kTiles>(count, first);
        decltype(format.read(nullptr, 0)) blocks[kTogether];
#pragma unroll
        for (int i = 0; i < kTogether; ++i) {
          // Past its columns, a wave multiplies the first block by zeros, which spares a branch.
          const int own = (first + i) % kDepth * Workgroup::kWaves + Arch::wave();
          blocks[i] = format.read(tiles.at[i / kDepth], first + i < own_panels ? own : 0);
        }
        format.complete(blocks);
        if ((first + kTogether) % kDepth == 0 || first + kTogether >= panels)
          stream.release_several(count);
#pragma unroll
        for (int i = 0; i < kTogether; ++i) {
#pragma unroll
          for (int g = 0; g < kGroups; ++g) format.add(sums[g], blocks[i], inputs[g][i]);
        }
      }
#pragma unroll
      for (int g = 0; g < kGroups; ++g) keep(run, g, sums[g]);
    }
  }

 private:
  static constexpr int kPanelBits = __builtin_ctz(kPanelCols);
  static constexpr bool kHolds = !Workgroup::kFewRegisters;

  [[nodiscard]] LONGWAVE_DEVICE BlockGemm::Operand operand(int group, int panel) const {
    return BlockGemm::load_operand(Arch::global(sources_[group] + panel * kPanelCols));
  }

  // Left unset, these would count as live all through the kernel.
  BlockGemm::Operand operands_[kGroups][kHeldPanels<kGroups>] = {};
  int panels_ = 0;
  int own_panels_ = 0;
  int loaded_panels_[kGroups] = {};
  const Bf16* sources_[kGroups] = {};
};

/// Puts this wave's sums for a tile of the pass in scratch, or `adds` them to those there.
template <int kGroups>
LONGWAVE_DEVICE void keep_sums(GemmScratch<kGroups>& scratch, int group,
                               const BlockGemm::Accumulator& sums, int tile, bool adds,
                               bool pairs_rows) {
  const auto keep = [&](int feature, int row, float value) {
    float& sum = scratch.sums[Arch::wave()][group * kTeams + row][tile * kTileRows + feature];
    sum = adds ? sum + value : value;
  };
  BlockGemm::for_each(sums, keep, pairs_rows);
}

/// Of this thread's two features, over all the waves.
template <int kGroups>
LONGWAVE_DEVICE Pair total_sums(const GemmScratch<kGroups>& scratch, int group) {
  Pair total{};
#pragma unroll
  for (const auto& wave_sums : scratch.sums) {
    const Pair part =
        reinterpret_cast<const Pair*>(wave_sums[group * kTeams + team()])[team_lane()];
    total.at[0] += part.at[0];
    total.at[1] += part.at[1];
  }
  return total;
}

/// The inverse RMS of a team's rows, or 1 unless it `normalises`. One row's squares wait in
/// registers while the GEMM runs; two groups, or few registers, leave no room for that.
template <int kGroups>
class RowScales {
 public:
  LONGWAVE_DEVICE RowScales(const Launch& launch, bool normalises, float epsilon)
      : squares_(launch, team()), normalises_(normalises), epsilon_(epsilon) {
    if (!normalises) return;
    squares_.load();
    if constexpr (kGroups > 1) {
      RowSquares second(launch, kTeams + team());
      second.load();
      scales_[0] = squares_.inverse_rms(epsilon);
      scales_[1] = second.inverse_rms(epsilon);
    } else if constexpr (Workgroup::kFewRegisters) {
      scales_[0] = squares_.inverse_rms(epsilon);
    }
  }

  LONGWAVE_DEVICE float of(int group) {
    if constexpr (kGroups > 1 || Workgroup::kFewRegisters) return scales_[group];
    return normalises_ ? squares_.inverse_rms(epsilon_) : 1;
  }

 private:
  RowSquares squares_;
  bool normalises_;
  float epsilon_;
  float scales_[2] = {1, 1};
};

/// The waves split the columns, and their sums are added in wave order, so an output's bits depend
/// on the matrix's width alone. GemmTiles names the tiles in the order that this takes them.
template <bool kRoomy, int kGroups, class Tasks, class Stream, class AnyRoutes>
LONGWAVE_DEVICE void multiply(const Launch& launch, Tasks& tasks, Stream& stream,
                              GemmScratch<kGroups>& scratch, const AnyRoutes& routes) {
  constexpr Batch kBatch = kGroups == 1 ? Batch::kNarrow : Batch::kDouble;
  const Task& task = tasks.task();
  const DeviceOp& entry = launch.model.ops[task.op];
  const DeviceOp& gemm = held(entry, &DeviceOp::cols, &DeviceOp::spills);
  const int cols = gemm.cols;
  WeightFormat format = entry.format(task.instance);
  read_now(format);
  const int rows = launch.step.row_count;
  const OperandRows<kGroups> input(launch, gemm.input, cols);
  const bool wave_has_rows = Arch::wave() * Arch::kWaveSize < rows * kTeamLanes;
  bool scales = wave_has_rows && gemm.normalises;
  read_now(scales);

  InputPanels<kGroups> panels;
  Passes<kBatch, AnyRoutes> passes(launch, task, routes);
  if (kRoutes<AnyRoutes> && passes.ended()) return;
  for (bool first = true;; first = false) {
    const Pass pass = passes.current(launch, task, routes);
    passes.advance(pass);
    const bool loads = first || cols > kHeldCols<kGroups>;
    const Epilogue<kBatch, kRoomy> epilogue(launch, task, pass);
    if (loads) panels.aim(input, 0, cols);
    tasks.wait();
    if (loads) panels.load();
    Pair residuals[kGroups];
#pragma unroll
    for (int g = 0; g < kGroups; ++g) residuals[g] = epilogue.residual(g * kTeams + team());
    RowScales<kGroups> row_scales(launch, scales, epilogue.op().epsilon);
    for (int col = 0;;) {
      with_format(format, gemm, [&]<class Tiles>(const Tiles& tiles) {
        panels.sum(tiles, stream, pass.end - pass.first,
                   [&](int tile, int group, const BlockGemm::Accumulator& sums) {
                     keep_sums(scratch, group, sums, tile, col > 0, Tiles::kPairsRows);
                   });
      });
      col += kHeldCols<kGroups>;
      if (col >= cols) break;
      panels.aim(input, col, cols);
      panels.load();
    }
    Workgroup::barrier();
    if (wave_has_rows) {
      Pair sums[kGroups];
#pragma unroll
      for (int g = 0; g < kGroups; ++g) {
        const Pair total = total_sums(scratch, g);
        const float scale = row_scales.of(g) * epilogue.op().factor;
        sums[g] = {{total.at[0] * scale, total.at[1] * scale}};
      }
      epilogue.finish(team(), sums, residuals);
    }
    if (passes.ended()) break;
    Workgroup::barrier();
  }
}

}  // namespace longwave::kernels
