// The step kernel's recurrent task. An item is one value head of one sequence, whose state stays in
// registers through the sequence's rows.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kernels/gemm/epilogue.hpp"
#include "kernels/layout.hpp"
#include "kernels/recurrent/delta_net.hpp"

namespace longwave::kernels {

/// Share i of n takes the (row, head) pairs i, i + n and so on, of rows that start a sequence.
template <bool kWide, class Tasks>
LONGWAVE_DEVICE void recur(const Launch& argument, Tasks& tasks, DeltaInputs (&scratch)[kTeams]) {
  using InputSquares =
      std::conditional_t<kWide, Squares<wave::kWideRows, kScaleLanes, 1, 16>, RowSquares>;
  const Task& task = tasks.task();
  const int items = argument.step.row_count * argument.model.recurrence.heads;
#pragma unroll 1
  for (int item = task.first; item < items; item += task.count) {
    const Launch& launch = Arch::reread(argument);
    const DeviceRecurrence& op = launch.model.recurrence;
    const int first = item / op.heads;
    if (step_row(launch, first).earlier_rows > 0) continue;
    int rows = 1;
    while (first + rows < launch.step.row_count && step_row(launch, first + rows).earlier_rows > 0)
      ++rows;
    const RecurrentHead head{op, task.instance, item - first * op.heads};
    const int cols = launch.model.hidden_stride;
    const int earlier = wave::min(team(), rows - 1);
    const int row = first + earlier;
    const RowStates states = Arch::global(launch.step.states)[row];
    Arch::fetch_to_cache(op.logit_weights + int64_t{head.index()} * 2 * cols,
                         2 * cols * sizeof(Bf16), Workgroup::kThreads);
    StateParts<kRecurrentParts> state(head, 0, states.from);
    tasks.wait();

    const bool wave_has_rows = Arch::wave() * Arch::kWaveSize < rows * kTeamLanes;
    const auto projected = [&](int back) {
      return StoredRow{launch.buffers.projected + (row - back) * op.projected_stride};
    };
    Taps taps;
    Four gates{};
    if (wave_has_rows) {
      InputSquares squares(launch, row);
      squares.load();
      taps = Taps(head, earlier, states.from, projected);
      gates = projected(0).template at<4>(head.channel(RecurrentHead::kGate));
      const Vec<float, 2> logits = head_logits(head, launch.buffers.normed + row * cols, cols);
      prepare_row(head, taps, logits, squares.inverse_rms(op.input_epsilon), states.to,
                  team() < rows ? &scratch[team()] : nullptr);
    }
    // A row may keep its inputs where the others have just read theirs.
    Workgroup::barrier();
    if (team() < rows) taps.keep(head, states.to);
#pragma unroll 1
    for (int i = 0; i < rows; ++i)
      state.advance(scratch[i], [&](int value, float result) { scratch[i].value[value] = result; });
    Workgroup::barrier();
    if (!wave_has_rows) continue;
    // A team reads only the scratch that it writes next.
    const auto result = gated_result(
        head,
        team() < rows ? reinterpret_cast<const Four*>(scratch[team()].value)[team_lane()] : Four{},
        gates);
    if (team() < rows)
      store(
          launch.buffers.attended + (row * op.heads + head.head) * kRecurrentDim + 4 * team_lane(),
          result);
  }
}

}  // namespace longwave::kernels
