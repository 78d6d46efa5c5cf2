#include "devices/gpu/tuning.hpp"

#include <algorithm>
#include <cmath>

#include "abi/launch.hpp"
#include "devices/gpu/lowering.hpp"
#include "formats/bf16.hpp"

namespace longwave::gpu {
namespace {

constexpr double kTileBytes = 16384;

int outputs_of_row(const TiledOp& op) {
  return op.outputs * std::max(1, op.routing.experts_per_row());
}

/// How often a layer's weights would fill all the workers' rings of tiles. With many, a step is
/// bound by memory; with one, by its sync points. The rings are always an H100's, since splits
/// follow from this.
double rings_of(const Program& program) {
  constexpr double kAllRingsBytes = 132 * 13 * kTileBytes;
  int64_t bytes = 0;
  for (const Stage& stage : program.stages) {
    if (stage.kind != TaskKind::kGemm || &stage == program.head()) continue;
    bytes += Bf16Format::bytes(outputs_of_row(program.ops[stage.op]), program.ops[stage.op].inputs);
  }
  const int layers = std::max(1, program.stages.back().layer - program.stages.front().layer);
  return static_cast<double>(bytes) / layers / kAllRingsBytes;
}

int nearest(double value, int least, int most) {
  return std::clamp(static_cast<int>(std::lround(value)), least, most);
}

/// The time of a whole tile at a worker's share of what memory can deliver. Asking any faster only
/// queues tiles, until the L2 drops them unread.
int prefetch_ns(const DeviceProperties& device, double share_of_peak) {
  return static_cast<int>(kTileBytes * device.resident_workers /
                          (share_of_peak * device.peak_bytes_per_ns));
}

Tuning near_tuning(const Program& program, const DeviceProperties& device, StepTraits step) {
  const double rings = rings_of(program);
  const bool wide = step.batch == kernels::Batch::kWide;
  // Quantised tiles are deep enough to be whole.
  const bool small_tiles = step.packed && !step.quantised_weights;
  const bool in_blocks = step.packed || step.quantised_weights;
  // Memory needs two tiles in flight, but each delays a sync point.
  const int in_flight = wide ? 2 : nearest(std::sqrt(rings), 1, 2);
  const bool large = small_tiles && !wide && rings > 6;
  wave::Pacing pacing{.reserve_tiles = large ? 5 : 4, .tiles_in_flight = in_flight, .producers = 1};
  const int pages = pages_per_split(program, step.batch, step.quantised);
  if (device.copies_by_lanes) {
    // Quantised tiles keep the producers too busy to prefetch, and a short ring hides little of
    // attention.
    return {{.reserve_tiles = wide ? 5 : 4,
             .tiles_in_flight = wide ? 2 : 3,
             .producers = wide ? 2 : 3,
             .prefetch_tiles = step.quantised_weights ? 0 : 14,
             .prefetch_ns = prefetch_ns(device, wide ? 0.81 : 0.925)},
            wide ? pages : std::min(pages, 3)};
  }
  // Experts leave the waves that compute no issue slots to spare, and nothing to prefetch.
  if (std::ranges::any_of(program.ops, &Routing::present, &TiledOp::routing)) {
    const bool narrow = step.batch == kernels::Batch::kNarrow;
    return {{.reserve_tiles = narrow ? 4 : 6,
             .tiles_in_flight = 2,
             .producers = wide || needs_extended_kernels(program) ? 2 : 1},
            pages};
  }
  // Tiles of blocks or of a compressed cache take longer to request.
  if (in_blocks || step.quantised) pacing.producers = 2;
  // A ring of them no longer outlasts attention.
  if (in_blocks && !(wide && step.quantised) && device.peak_bytes_per_ns > 0) {
    pacing.prefetch_tiles = wide || !small_tiles ? 10 : nearest(6 * std::sqrt(rings), 10, 14);
    // The wide kernel has more to fetch between its GEMMs, which prefetches would delay.
    pacing.prefetch_ns = prefetch_ns(device, wide ? 0.81 : 0.925);
    // A compressed cache's attention lasts longer, and its code must come through the L2 too.
    if (large && step.quantised) {
      pacing.reserve_tiles = 6;
      pacing.prefetch_tiles = 16;
      pacing.prefetch_ns = prefetch_ns(device, 0.79);
    }
    constexpr int kLeastNsForTwoProducers = 600;
    if (in_flight > 1 && !wide && pacing.prefetch_ns < kLeastNsForTwoProducers)
      pacing.producers = 3;
  }
  return {pacing, pages};
}

}  // namespace

wave::Pacing Tuning::pacing_for(int rows, int64_t keys) const {
  wave::Pacing chosen = keys >= kFarKeys ? far_pacing.value_or(pacing) : pacing;
  if (rows > most_prefetching_rows) chosen.prefetch_tiles = 0;
  return chosen;
}

int pages_per_split(const Program& program, kernels::Batch batch, bool quantised) {
  // Many rows keep the workers busy, until contexts are long.
  if (batch == kernels::Batch::kWide) return 24;
  if (batch == kernels::Batch::kDouble) return 10;
  // The more weights there are to fetch while attention runs, the less its own time matters.
  const int pages = nearest(1.4 * std::sqrt(rings_of(program)), 2, 5);
  // A compressed cache's long splits take more time than any but a large model can hide.
  return quantised && pages < 5 ? 2 : pages;
}

Tuning default_tuning(const Program& program, const DeviceProperties& device, StepTraits step) {
  Tuning tuning = near_tuning(program, device, step);
  const int tiles = kernels::table_tiles(head_dim_of(program), step.batch, step.quantised);
  if (!device.has_hopper_kernels || tiles == 0) return tuning;
  wave::Pacing& far = tuning.far_pacing.emplace(tuning.pacing);
  // One cannot request a compressed cache's small tiles as fast as they are used.
  far.producers = std::max(far.producers, 2);
  if (step.has_turbo4) far.lent_tiles = tiles;
  return tuning;
}

// A layer that the rings hold whole is fetched while the last one's sync points pass, in any
// format.
bool gains_by_packing(const Program& program, const DeviceProperties& device) {
  return device.gains_by_packing && rings_of(program) > 0.85;
}

StepCosts step_costs(const Program& program, const Graph& graph, const DeviceProperties& device) {
  // A chunk's few tiles of queries leave some workers idle.
  constexpr double kAttentionShare = 0.7;
  constexpr double kWorkerBytesPerNs = 22;
  const double flop_ns = 1 / (device.worker_flops_per_ns * device.resident_workers);
  double bytes_per_ns = kWorkerBytesPerNs * device.resident_workers;
  if (device.peak_bytes_per_ns > 0) bytes_per_ns = std::min(bytes_per_ns, device.peak_bytes_per_ns);
  StepCosts costs{.cache_byte_ns = 1 / bytes_per_ns,
                  .key_ns = std::vector<double>(graph.kv_windows.size())};
  for (const Stage& stage : program.stages) {
    if (stage.kind == TaskKind::kAttend) {
      const AttentionSpec& spec = program.attentions[stage.op];
      costs.key_ns[spec.kv_group] += 4 * flop_ns * spec.query_width() / kAttentionShare;
    } else if (stage.kind == TaskKind::kGemm && &stage != program.head()) {
      costs.row_ns +=
          2 * flop_ns * outputs_of_row(program.ops[stage.op]) * program.ops[stage.op].inputs;
    }
  }
  return costs;
}

}  // namespace longwave::gpu
