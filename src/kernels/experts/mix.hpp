// A row's result is the weighted sum of its experts'. Its order depends on the row alone.
#pragma once

#include <cstdint>

#include "kernels/experts/choose.hpp"
#include "kernels/gemm/epilogue.hpp"
#include "kernels/gemm/gemm.hpp"
#include "kernels/layout.hpp"

namespace longwave::kernels {

/// Eight of the step's choices in the order of their experts, as the columns of the matrix
/// instruction. An expert's weights multiply all eight, and only its own are kept, so one load of
/// the input serves several experts.
class ChoiceWindow {
 public:
  LONGWAVE_DEVICE explicit ChoiceWindow(const SortedChoice* sorted) : choices_(sorted) {}

  /// Returns whether it had to move, to hold all of the choices of `expert`.
  LONGWAVE_DEVICE bool reach(int expert) {
    if (choices_[kNarrowRows].expert > expert) return false;
    while (choices_->expert < expert) ++choices_;
    return true;
  }

  [[nodiscard]] LONGWAVE_DEVICE OperandRows<1> input(const Launch& launch) const {
    const SortedChoice choice = choices_[BlockGemm::operand_column()];
    if (choice.expert == SortedChoice::kNone) return OperandRows<1>(nullptr);
    return OperandRows<1>(expert_channels(launch, choice.row, choice.expert));
  }

  /// Adds this wave's sums for a tile of `expert` to those of the rows that chose it.
  LONGWAVE_DEVICE void keep(GemmScratch<1>& scratch, int expert, const BlockGemm::Accumulator& sums,
                            int tile, bool pairs_rows) const {
    // All the loads come before any store, so that they are on their way together.
    const auto for_each = [&](auto visit) {
      int index = 0;
      BlockGemm::for_each(
          sums,
          [&](int feature, int column, float value) {
            visit(index++, tile * kTileRows + feature, column, value);
          },
          pairs_rows);
    };
    auto& own = scratch.sums[Arch::wave()];
    SortedChoice choices[4] = {};
    float totals[4] = {};
    for_each([&](int i, int feature, int column, float value) {
      choices[i] = choices_[column];
      totals[i] = __builtin_fmaf(choices[i].weight, value, own[choices[i].row][feature]);
    });
    Arch::sync_lanes();
    for_each([&](int i, int feature, int /*column*/, float /*value*/) {
      if (choices[i].expert == expert) own[choices[i].row][feature] = totals[i];
    });
    Arch::sync_lanes();
  }

 private:
  const SortedChoice* choices_;
};

/// Of the experts that this team's row chose, weighted.
LONGWAVE_DEVICE Pair mixed_bias(const Launch& launch, const Epilogue<Batch::kNarrow>& epilogue,
                                const Routes<kNarrowRows>& routes) {
  Pair sum{};
  if (epilogue.op().experts.bias == nullptr || !epilogue.covers(team())) return sum;
  for (int place = 0; place < launch.model.routing.choices; ++place) {
    const Pair bias = epilogue.bias_of(routes.chosen[team()][place]);
#pragma unroll
    for (int i = 0; i < 2; ++i)
      sum.at[i] = __builtin_fmaf(routes.weights[team()][place], bias.at[i], sum.at[i]);
  }
  return sum;
}

/// The experts' last GEMM in the narrow kernel. A task takes its tiles of every chosen expert, and
/// adds them up as it goes, which spares a sync point.
template <class Tasks, class Stream>
LONGWAVE_DEVICE void multiply_and_mix(const Launch& launch, Tasks& tasks, Stream& stream,
                                      GemmScratch<1>& scratch, const Routes<kNarrowRows>& routes) {
  const Task& task = tasks.task();
  const DeviceOp& entry = launch.model.ops[task.op];
  const DeviceOp& gemm = held(entry, &DeviceOp::cols, &DeviceOp::spills);
  WeightFormat format = entry.format(task.instance);
  read_now(format);
  const int end = task.first + task.count;

  InputPanels<1> panels;
  for (int pass = task.first; pass < end; pass += kPassTiles) {
    const Epilogue<Batch::kNarrow> epilogue(launch, task, pass);
    // The first wave's sums start from the bias.
    const Pair bias = mixed_bias(launch, epilogue, routes);
#pragma unroll
    for (int wave = 0; wave < Workgroup::kWaves; ++wave)
      reinterpret_cast<Pair*>(scratch.sums[wave][team()])[team_lane()] = wave == 0 ? bias : Pair{};
    ChoiceWindow window(routes.sorted);
    pass == task.first ? tasks.wait() : Workgroup::barrier();
    const Pair residual[1] = {epilogue.residual(team())};
#pragma unroll 1
    for (int place = 0, experts = Arch::reread(int{routes.count}); place < experts; ++place) {
      const int expert = routes.experts[place];
      const bool loads = window.reach(expert) || place == 0 || gemm.cols > kHeldCols<1>;
#pragma unroll 1
      for (int col = 0; col < gemm.cols; col += kHeldCols<1>) {
        if (Arch::reread(int{loads}) != 0) {
          panels.aim(window.input(launch), col, gemm.cols);
          panels.load();
        }
        with_format(format, gemm, [&]<class Tiles>(const Tiles& tiles) {
          panels.sum(tiles, stream, wave::min(kPassTiles, end - pass),
                     [&](int tile, int /*group*/, const BlockGemm::Accumulator& sums) {
                       window.keep(scratch, expert, sums, tile, Tiles::kPairsRows);
                     });
        });
      }
    }
    Workgroup::barrier();
    if (Arch::wave() * Arch::kWaveSize >= launch.step.row_count * kTeamLanes) continue;
    const Pair total = total_sums(scratch, 0);
    const float factor = epilogue.op().factor;
    const Pair sums[1] = {{{total.at[0] * factor, total.at[1] * factor}}};
    epilogue.finish(team(), sums, residual);
  }
}

/// kMix, in the wide kernel.
template <class Tasks>
LONGWAVE_DEVICE void mix(const Launch& argument, Tasks& tasks) {
  const Task& task = tasks.task();
  for (int pass = task.first; pass < task.first + task.count; pass += kPassTiles) {
    const Launch& launch = Arch::reread(argument);
    const Epilogue<Batch::kWide> epilogue(launch, task, pass);
    const DeviceOp& op = epilogue.op();
    const RowRange rows = rows_of(launch, task);
    tasks.wait();
#pragma unroll 1
    for (int first = rows.first; first < rows.first + rows.count; first += kTeams) {
      const int row = first + team();
      const Pair residual[1] = {epilogue.residual(row)};
      Pair sums[1] = {};
      if (epilogue.covers(row)) {
        sums[0] = mix_results<2>(
            launch.buffers.choices + row * kMostChoices, launch.model.routing.choices,
            [&](int place) {
              return launch.buffers.expert_results +
                     epilogue.hidden_index(row * kMostChoices + place);
            },
            [&](int expert) {
              return op.experts.bias != nullptr ? epilogue.bias_of(expert) : Pair{};
            });
      }
      // A sum over ranks takes its factor once it is whole.
      for (float& sum : sums[0].at)
        sum = product(launch.step.rounds_sums != 0 ? rounded(sum) : sum,
                      op.exchanged ? 1 : op.factor);
      epilogue.finish(row, sums, residual);
    }
  }
}

}  // namespace longwave::kernels
