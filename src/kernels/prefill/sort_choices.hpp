// A large step's way to its experts and back. Its choices are sorted by expert, so that each
// expert's rows lie together for a grouped GEMM. Their order there varies, and changes no bit.
#pragma once

#include <cstdint>

#include "abi/prefill_launch.hpp"
#include "kernels/experts/choose.hpp"
#include "kernels/prefill/prefill.hpp"

namespace longwave::kernels {

/// kRoute.
LONGWAVE_DEVICE void route_rows(const PrefillLaunch& launch) {
  const SortedChoices& sorted = launch.experts;
  const int row = launch.first_row + Arch::workgroup() * kTeams + team();
  Choice choice = choose(sorted.routing, sorted.choice_bias,
                         ProjectedRow(launch, wave::min(row, sorted.end_row - 1)));
  if (row >= sorted.end_row || team_lane() >= sorted.routing.choices) return;
  if (sorted.expert_scales != nullptr)
    choice.weight *= Arch::global(sorted.expert_scales)[choice.expert];
  const int at = row * kMostChoices + team_lane();
  store(sorted.choices + at, choice);
  store(sorted.tickets + at, Workgroup::take_ticket(sorted.counts + choice.expert));
}

/// One wave calls.
LONGWAVE_DEVICE void list_tiles(const SortedChoices& sorted) {
  const DeviceRouting& routing = sorted.routing;
  const auto scan = [](int own, int& total) {
    const int before = total + wave::exclusive_scan<Lanes>(own, wave::Sum{});
    total += wave::reduce<Lanes>(own, wave::Sum{});
    return before;
  };
  int rows = 0;
  int tiles = 0;
  int distinct = 0;
  for (int first = 0; first < routing.all_experts; first += Arch::kWaveSize) {
    const int expert = first + Arch::lane();
    const int count = expert < routing.all_experts ? Arch::global(sorted.counts)[expert] : 0;
    const int start = scan(count, rows);
    int tile = scan(ceil_div(count, sorted.tile_rows), tiles);
    for (int row = start; row < start + count; row += sorted.tile_rows) {
      store(sorted.tiles + tile++,
            ExpertTile{expert, row, wave::min(row + sorted.tile_rows, start + count)});
    }
    distinct += wave::ballot<Lanes>(count > 0 && expert < routing.experts).count();
  }
  if (Arch::lane() != 0) return;
  store(sorted.tile_count, tiles);
  count_experts(sorted.counters, distinct);
}

/// kSort. A team takes a choice.
LONGWAVE_DEVICE void sort_row(const PrefillLaunch& launch) {
  const SortedChoices& sorted = launch.experts;
  if (Arch::workgroup() == 0 && Arch::wave() == 0) list_tiles(sorted);
  const int row = launch.first_row + Arch::workgroup();
  const Bf16* input = launch.normed + int64_t{row} * launch.hidden_stride;
  for (int first = 0; first < sorted.routing.choices; first += kTeams) {
    const int at = row * kMostChoices + wave::min(first + team(), sorted.routing.choices - 1);
    const int expert = Arch::global(sorted.choices)[at].expert;
    int earlier = 0;
    for (int i = team_lane(); i < expert; i += kTeamLanes)
      earlier += Arch::global(sorted.counts)[i];
    const int place =
        wave::reduce<Lanes, kTeamLanes>(earlier, wave::Sum{}) + Arch::global(sorted.tickets)[at];
    if (first + team() >= sorted.routing.choices) continue;
    if (team_lane() == 0) {
      store(sorted.places + at, place);
      store(sorted.experts + place, expert);
      store(sorted.scales + place, Arch::global(launch.scales)[row]);
    }
    Bf16* copy = sorted.hidden + int64_t{place} * launch.hidden_stride;
#pragma unroll 8
    for (int i = team_lane() * kChunkValues; i < launch.hidden_stride;
         i += kTeamLanes * kChunkValues)
      store(copy + i, load<4>(reinterpret_cast<const uint32_t*>(input + i)));
  }
}

/// kExpertGate.
LONGWAVE_DEVICE void gate_choice(const PrefillLaunch& launch) {
  const SortedChoices& sorted = launch.experts;
  const int64_t place = Arch::workgroup();
  const int outputs = launch.projected_stride;
  const float scale = Arch::global(sorted.scales)[place];
  const int first_bias = Arch::global(sorted.experts)[place] * outputs;
#pragma unroll 2
  for (int i = 2 * Arch::thread(); i < launch.gated_stride; i += 2 * Workgroup::kThreads) {
    Four pairs{};
    if (2 * i < outputs) {
      const Vec<Bf16, 4> sums = load<4>(sorted.gates_and_ups + place * outputs + 2 * i);
      if (sorted.bias != nullptr) pairs = load<4>(sorted.bias + first_bias + 2 * i);
#pragma unroll
      for (int j = 0; j < 4; ++j) pairs.at[j] += product(wave::to_float(sums.at[j]), scale);
    }
    store(sorted.gated + place * launch.gated_stride + i,
          Arch::pack_bf16(clamped_gate(pairs.at[0], pairs.at[1], launch.gate, sorted.routing),
                          clamped_gate(pairs.at[2], pairs.at[3], launch.gate, sorted.routing)));
  }
}

/// kMix.
LONGWAVE_DEVICE void mix_row(const PrefillLaunch& launch) {
  constexpr int kRun = 4;
  const SortedChoices& sorted = launch.experts;
  const int row = launch.first_row + Arch::workgroup();
  const int64_t width = launch.hidden_stride;
  if (Arch::workgroup() == 0) {
    for (int i = Arch::thread(); i < sorted.routing.all_experts; i += Workgroup::kThreads)
      store(sorted.counts + i, 0);
  }
#pragma unroll 1
  for (int i = kRun * Arch::thread(); i < width; i += kRun * Workgroup::kThreads) {
    const Four sums = mix_results<kRun>(
        sorted.choices + row * kMostChoices, sorted.routing.choices,
        [&](int choice) {
          return sorted.hidden + Arch::global(sorted.places)[row * kMostChoices + choice] * width +
                 i;
        },
        [&](int expert) {
          return sorted.bias != nullptr ? load<kRun>(sorted.bias + expert * width + i) : Four{};
        });
    store(launch.projected + row * width + i,
          Vec<uint32_t, 2>{
              {Arch::pack_bf16(sums.at[0], sums.at[1]), Arch::pack_bf16(sums.at[2], sums.at[3])}});
  }
}

/// Any of those.
LONGWAVE_DEVICE void finish_experts(const PrefillLaunch& launch) {
  if (launch.job == RowJob::kRoute) return route_rows(launch);
  if (launch.job == RowJob::kSort) return sort_row(launch);
  launch.job == RowJob::kMix ? mix_row(launch) : gate_choice(launch);
}

}  // namespace longwave::kernels
