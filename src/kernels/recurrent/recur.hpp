// The step kernel's recurrent task. Preparing a row is a long chain of small loads, so each team
// prepares one, of whichever items. Then the items' states pass through the registers in turn.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kernels/gemm/epilogue.hpp"
#include "kernels/layout.hpp"
#include "kernels/recurrent/delta_net.hpp"

namespace longwave::kernels {

/// One value head of one sequence. Past a task's last, it has no rows.
struct RecurrentItem {
  int first_row;
  int rows;
  int head;
  int32_t from_state;
};

/// Share i of n takes the (row, head) pairs i, i + n and so on, of rows that start a sequence.
class RecurrentItems {
 public:
  LONGWAVE_DEVICE RecurrentItems(const Launch& launch, const Task& task)
      : launch_(launch), task_(task) {}

  [[nodiscard]] LONGWAVE_DEVICE RecurrentItem first() const { return from(task_.first); }
  [[nodiscard]] LONGWAVE_DEVICE RecurrentItem after(const RecurrentItem& item) const {
    return from(item.first_row * launch_.model.recurrence.heads + item.head + task_.count);
  }
  [[nodiscard]] LONGWAVE_DEVICE RecurrentHead head_of(const RecurrentItem& item) const {
    return {launch_.model.recurrence, task_.instance, item.head};
  }

  /// What a row takes, which would otherwise be one trip to memory after another.
  LONGWAVE_DEVICE void fetch_inputs(const RecurrentItem& item) const {
    const RecurrentHead head = head_of(item);
    const int cols = launch_.model.hidden_stride;
    fetch(head.logit_weights(cols), 2 * cols);
    fetch(head.convolutions(), kTaps * kHeadChannels);
    if (item.from_state != kNoState)
      fetch(head.state(item.from_state) + kMatrixFloats, kHeadStateFloats - kMatrixFloats);
  }

  LONGWAVE_DEVICE void fetch_state(const RecurrentItem& item) const {
    if (item.from_state != kNoState) fetch(head_of(item).state(item.from_state), kMatrixFloats);
  }

 private:
  static constexpr int kMatrixFloats = kRecurrentDim * kRecurrentDim;

  template <class T>
  static LONGWAVE_DEVICE void fetch(const T* values, int count) {
    Arch::fetch_to_cache(values, count * sizeof(T), Workgroup::kThreads);
  }

  [[nodiscard]] LONGWAVE_DEVICE RecurrentItem from(int pair) const {
    const int heads = launch_.model.recurrence.heads;
    const int row_count = launch_.step.row_count;
#pragma unroll 1
    for (; pair < row_count * heads; pair += task_.count) {
      const int first = pair / heads;
      if (step_row(launch_, first).earlier_rows > 0) continue;
      int end = first + 1;
      while (end < row_count && step_row(launch_, end).earlier_rows > 0) ++end;
      return {first, end - first, pair - first * heads,
              Arch::load_constant(&launch_.step.states[first].from)};
    }
    return {0, 0, 0, kNoState};
  }

  const Launch& launch_;
  const Task& task_;
};

template <bool kWide, class Tasks>
LONGWAVE_DEVICE void recur(const Launch& argument, Tasks& tasks, DeltaInputs (&scratch)[kTeams]) {
  constexpr int kHeldParts = kRecurrentParts / (Workgroup::kFewRegisters ? 2 : 1);
  using InputSquares =
      std::conditional_t<kWide, Squares<wave::kWideRows, kScaleLanes, 1, 16>, RowSquares>;
#pragma unroll 1
  for (RecurrentItem item = RecurrentItems(argument, tasks.task()).first(); item.rows > 0;) {
    const Launch& launch = Arch::reread(argument);
    const DeviceRecurrence& op = launch.model.recurrence;
    const RecurrentItems items(launch, tasks.task());

    int rows = 0;
#pragma unroll 1
    for (RecurrentItem next = item; next.rows > 0 && rows + next.rows <= kTeams;
         next = items.after(next)) {
      rows += next.rows;
      items.fetch_inputs(next);
    }
    items.fetch_state(item);
    // With few rows, other teams weigh them while the first convolve them.
    const int teams = 2 * rows <= kTeams ? kTeams / 2 : kTeams;
    const int place = team() & (teams - 1);
    // Teams past the last row repeat it.
    RecurrentItem own = item;
    int earlier = wave::min(place, rows - 1);
#pragma unroll 1
    for (; earlier >= own.rows; own = items.after(own)) earlier -= own.rows;
    const RecurrentHead head = items.head_of(own);
    const int row = own.first_row + earlier;
    const int32_t to_state = Arch::global(launch.step.states)[row].to;
    const Vec<float, 2> decay_weights = head.decay_weights();
    const Four norm_weights = head.norm_weights();
    tasks.wait();

    const int first_team = Arch::wave() * Arch::kWaveSize / kTeamLanes;
    if (first_team >= kTeams - teams && first_team - (kTeams - teams) < rows) {
      InputSquares squares(launch, row);
      squares.load();
      const int cols = launch.model.hidden_stride;
      const Vec<float, 2> logits = head_logits(head, launch.buffers.normed + row * cols, cols);
      const float scale = squares.inverse_rms(op.input_epsilon);
      if (place < rows && team_lane() == 0)
        weigh_row(decay_weights, logits, scale, to_state, scratch[place].scalars);
    }
    const bool wave_has_rows = first_team < rows;
    const auto projected = [&](int back) {
      return StoredRow{launch.buffers.projected + (row - back) * op.projected_stride};
    };
    Taps taps;
    Four gates{};
    if (wave_has_rows) {
      taps = Taps(head, earlier, own.from_state, projected);
      gates = projected(0).template at<4>(head.channel(RecurrentHead::kGate));
      convolve_row(head, taps, team() < rows ? &scratch[team()] : nullptr);
    }
    // A row may keep its inputs where the others have just read theirs.
    Workgroup::barrier();
    if (team() < rows) taps.keep(head, to_state);
#pragma unroll 1
    for (int i = 0; i < rows;) {
      const RecurrentHead item_head = items.head_of(item);
      const RecurrentItem taken = item;
#pragma unroll 1
      for (int part = 0; part < kRecurrentParts; part += kHeldParts) {
        StateParts<kHeldParts> state(item_head, part, taken.from_state);
        if (part == 0) {
          item = items.after(item);
          items.fetch_state(item);
        }
#pragma unroll 1
        for (int at = i; at < i + taken.rows; ++at) {
          state.advance(scratch[at],
                        [&](int value, float result) { scratch[at].value[value] = result; });
        }
      }
      i += taken.rows;
    }
    Workgroup::barrier();
    if (!wave_has_rows) continue;
    // A team reads only the values that it writes next.
    const auto result = gated_result(
        head,
        team() < rows ? reinterpret_cast<const Four*>(scratch[team()].value)[team_lane()] : Four{},
        gates, norm_weights);
    const int vector = row * op.heads + head.head;
    if (team() < rows)
      store(launch.buffers.attended + vector * kRecurrentDim + 4 * team_lane(), result);
  }
}

}  // namespace longwave::kernels
