// A large step's recurrent layers. Only the delta rule itself must go in order, so all else is
// done before it and after it, for every row at once.
#pragma once

#include <cstdint>

#include "abi/prefill_launch.hpp"
#include "kernels/prefill/prefill.hpp"
#include "kernels/recurrent/delta_net.hpp"

namespace longwave::kernels {

/// A workgroup takes one head of a run of up to kTeams rows, and a team takes a row.
class RecurrentRow {
 public:
  LONGWAVE_DEVICE explicit RecurrentRow(const PrefillLaunch& launch)
      : launch_(launch),
        head_{launch.recurrent.op, launch.instance, Arch::workgroup() % launch.recurrent.op.heads},
        run_(Arch::global(launch.recurrent.runs)[Arch::workgroup() / head_.op.heads]),
        row_(run_.first + wave::min(team(), run_.rows - 1)),
        states_(Arch::global(launch.recurrent.states)[row_]) {}

  /// kConvolve.
  LONGWAVE_DEVICE void convolve() const {
    Taps taps;
    if (wave_has_rows()) {
      taps = own_taps();
      const Vec<float, 2> own_logits = logits();
      if (has_row() && team_lane() == 0) {
        weigh_row(head_.decay_weights(), own_logits, Arch::global(launch_.scales)[row_], states_.to,
                  inputs()->scalars);
      }
      convolve_row(head_, taps, has_row() ? inputs() : nullptr);
    }
    // Only a sequence's first run reads the kept inputs, so the others must not write them yet.
    Workgroup::barrier();
    if (has_row() && run_.earlier == 0) taps.keep(head_, states_.to);
  }

  /// kRecurrentGate.
  LONGWAVE_DEVICE void gate() const {
    if (!wave_has_rows()) return;
    const auto result =
        gated_result(head_, reinterpret_cast<const Four*>(inputs()->value)[team_lane()],
                     ProjectedRow(launch_, row_).at<4>(head_.channel(RecurrentHead::kGate)),
                     head_.norm_weights());
    if (!has_row()) return;
    store(launch_.gated + index() * kRecurrentDim + 4 * team_lane(), result);
    if (run_.earlier > 0 && states_.to != kNoState) own_taps().keep(head_, states_.to);
  }

 private:
  [[nodiscard]] LONGWAVE_DEVICE bool has_row() const { return team() < run_.rows; }
  [[nodiscard]] LONGWAVE_DEVICE bool wave_has_rows() const {
    return Arch::wave() * Arch::kWaveSize < run_.rows * kTeamLanes;
  }
  [[nodiscard]] LONGWAVE_DEVICE int64_t index() const {
    return int64_t{row_} * head_.op.heads + head_.head;
  }
  [[nodiscard]] LONGWAVE_DEVICE DeltaInputs* inputs() const {
    return Arch::global(launch_.recurrent.inputs + index());
  }
  [[nodiscard]] LONGWAVE_DEVICE Vec<float, 2> logits() const {
    const RecurrentRows& recurrent = launch_.recurrent;
    const int cols = launch_.hidden_stride;
    if (recurrent.logits == nullptr)
      return head_logits(head_, launch_.normed + int64_t{row_} * cols, cols);
    const Vec<Bf16, 2> pair =
        load<2>(recurrent.logits + row_ * recurrent.logit_stride + 2 * head_.head);
    return {{wave::to_float(pair.at[0]), wave::to_float(pair.at[1])}};
  }
  [[nodiscard]] LONGWAVE_DEVICE Taps own_taps() const {
    return {head_, run_.earlier + row_ - run_.first, states_.from,
            [&](int back) { return ProjectedRow(launch_, row_ - back); }};
  }

  const PrefillLaunch& launch_;
  RecurrentHead head_;
  RowRun run_;
  int row_;
  RowStates states_;
};

/// kDeltaRule. A workgroup takes a part of one head through all of a sequence's rows. Each team
/// fetches one of the next rows while these are taken.
LONGWAVE_DEVICE void apply_delta_rule(const PrefillLaunch& launch,
                                      DeltaInputs (&scratch)[2][kTeams]) {
  const RecurrentRows& recurrent = launch.recurrent;
  const int heads = recurrent.op.heads;
  const int part = Arch::workgroup() % kRecurrentParts;
  const int item = Arch::workgroup() / kRecurrentParts;
  const RecurrentHead head{recurrent.op, launch.instance, item % heads};
  const RowRun run = Arch::global(recurrent.sequences)[item / heads];
  const auto of_row = [&](int row) {
    return Arch::global(recurrent.inputs + int64_t{run.first + row} * heads + head.head);
  };
  const bool takes_value = 4 * team_lane() / StateParts<1>::kPartValues == part;
  Four query{};
  Four key{};
  Four value{};
  wave::Chunk scalars{};
  // Clang would copy plain structs from memory to memory, by way of the stack.
  const auto fetch = [&](int row) {
    if (row >= run.rows) return;
    const DeltaInputs& inputs = *of_row(row);
    query = load<4>(inputs.query + 4 * team_lane());
    key = load<4>(inputs.key + 4 * team_lane());
    if (takes_value) value = load<4>(inputs.value + 4 * team_lane());
    scalars = load<4>(reinterpret_cast<const uint32_t*>(&inputs.scalars));
  };

  StateParts<1> state(head, part, Arch::global(recurrent.states)[run.first].from);
  fetch(team());
#pragma unroll 1
  for (int first = 0; first < run.rows; first += kTeams) {
    DeltaInputs(&rows)[kTeams] = scratch[first / kTeams % 2];
    DeltaInputs& own = rows[team()];
    reinterpret_cast<Four*>(own.query)[team_lane()] = query;
    reinterpret_cast<Four*>(own.key)[team_lane()] = key;
    reinterpret_cast<Four*>(own.value)[team_lane()] = value;
    if (team_lane() == 0) own.scalars = wave::bit_cast<DeltaInputs::Scalars>(scalars);
    fetch(first + kTeams + team());
    Workgroup::barrier();
    for (int i = 0; i < wave::min(kTeams, run.rows - first); ++i)
      state.advance(rows[i], [&](int at, float result) { of_row(first + i)->value[at] = result; });
  }
}

/// kConvolve and kRecurrentGate.
LONGWAVE_DEVICE void finish_recurrent(const PrefillLaunch& launch) {
  const RecurrentRow row(launch);
  launch.job == RowJob::kConvolve ? row.convolve() : row.gate();
}

}  // namespace longwave::kernels
