// Each worker works the step's routes out for itself, which costs less than one more sync point.
#pragma once

#include <cstdint>

#include "kernels/experts/choose.hpp"
#include "kernels/layout.hpp"

namespace longwave::kernels {

/// One wave calls.
template <int kRows>
LONGWAVE_DEVICE void list_experts(int all_experts, const RouteScratch& scratch,
                                  Routes<kRows>& routes) {
  int count = 0;
#pragma unroll 1
  for (int first = 0; first < all_experts; first += 4 * Arch::kWaveSize) {
    const int own = first + 4 * Arch::lane();
    const auto chosen = *reinterpret_cast<const wave::Chunk*>(scratch.chosen + own);
    int place = count;
#pragma unroll
    for (const uint32_t mark : chosen.at) {
      const auto votes = wave::ballot<Lanes>(mark != 0);
      place += votes.count_below(Arch::lane());
      count += votes.count();
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (chosen.at[i] != 0) routes.experts[place++] = own + i;
    }
  }
  if (Arch::lane() == 0) routes.count = count;
}

/// Sets routes.sorted, each thread by counting the choices that come before its own.
LONGWAVE_DEVICE void sort_choices(int rows, int choices, Routes<kNarrowRows>& routes) {
  const auto order = [&](int row, int place) { return routes.chosen[row][place] * kTeams + row; };
  if (team() == kTeams - 1 && team_lane() <= kNarrowRows)
    routes.sorted[rows * choices + team_lane()] = {SortedChoice::kNone, 0, 0};
  if (team() >= rows || team_lane() >= choices) return;
  const int own = order(team(), team_lane());
  int before = 0;
#pragma unroll 1
  for (int row = 0; row < rows; ++row) {
#pragma unroll
    for (int place = 0; place < kMostChoices; ++place) before += order(row, place) < own ? 1 : 0;
  }
  routes.sorted[before] = {routes.chosen[team()][team_lane()], static_cast<uint16_t>(team()),
                           routes.weights[team()][team_lane()]};
}

/// Starts a kExperts task of gates and ups. The routes then serve the rest of the layer.
template <bool kScales, int kRows, class Tasks, class Stream>
LONGWAVE_DEVICE void route(const Launch& launch, Tasks& tasks, Stream& stream,
                           RouteScratch& scratch, Routes<kRows>& routes) {
  const Task& task = tasks.task();
  const DeviceRouting& routing = launch.model.routing;
  const float* bias = launch.model.ops[task.op].experts.choice_bias;
  if (bias != nullptr) bias += task.instance * routing.experts;
  const float* scales = kScales ? launch.model.ops[task.op].experts.scales : nullptr;
  if (scales != nullptr) {
    scales += task.instance * routing.logit_stride;
    Arch::fetch_to_cache(scales, routing.logit_stride * sizeof(float), Workgroup::kThreads);
  }
  if (4 * Arch::thread() < RouteScratch::kExperts)
    reinterpret_cast<wave::Chunk*>(scratch.chosen)[Arch::thread()] = {};
  tasks.wait();

  const int rows = launch.step.row_count;
#pragma unroll 1
  for (int first = 0; first + Arch::wave() * Arch::kWaveSize / kTeamLanes < rows; first += kTeams) {
    const int row = first + team();
    Choice choice = choose(
        routing, bias,
        StoredRow{launch.buffers.projected + wave::min(row, rows - 1) * routing.logit_stride});
    if (row >= rows || team_lane() >= kMostChoices) continue;
    const bool made = team_lane() < routing.choices;
    routes.chosen[row][team_lane()] = made ? choice.expert : SortedChoice::kNone;
    if (made) scratch.chosen[choice.expert] = 1;
    if (made && scales != nullptr) choice.weight *= Arch::global(scales)[choice.expert];
    if constexpr (kRows == kNarrowRows) {
      routes.weights[row][team_lane()] = choice.weight;
    } else if (task.first == 0) {
      store(launch.buffers.choices + row * kMostChoices + team_lane(), choice);
    }
  }
  Workgroup::barrier();
  stream.open_gate([&] { list_experts(routing.all_experts, scratch, routes); });

  // The first tiles are on their way.
  if constexpr (kRows == kNarrowRows) sort_choices(rows, routing.choices, routes);
  if (task.first == 0 && Arch::thread() == Workgroup::kThreads - 1) {
    count_experts(launch.buffers.expert_counters,
                  routes.count - (routing.all_experts - routing.experts));
  }
}

}  // namespace longwave::kernels
