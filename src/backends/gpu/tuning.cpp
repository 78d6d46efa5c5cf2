#include "backends/gpu/tuning.hpp"

namespace longwave::gpu {
namespace {

/// A large model's step is bound by memory, and a small one's by its meetings.
bool is_large(const ModelConfig& config) {
  const int64_t layer_values =
      int64_t{config.hidden} * (config.qkv_width() + config.query_width() + 3 * config.mlp);
  return layer_values > 25'000'000;
}

/// The time of a whole tile at a worker's share of what memory can deliver. Asking any faster only
/// queues tiles, until the L2 drops them unread.
int prefetch_ns(const DeviceProperties& device) {
  constexpr double kTileBytes = 16384;
  constexpr double kShareOfPeak = 0.925;
  return static_cast<int>(kTileBytes * device.resident_workers /
                          (kShareOfPeak * device.peak_bytes_per_ns));
}

}  // namespace

int pages_per_split(const ModelConfig& config, bool wide, bool coded) {
  if (wide) return 24;  // Nine rows or more keep the workers busy, until contexts are long.
  if (!is_large(config)) return 2;
  return coded ? 3 : 5;
}

Tuning default_tuning(const ModelConfig& config, const DeviceProperties& device, StepTraits step) {
  // Memory needs two tiles in flight, and each delays a meeting.
  const bool streams = step.wide || is_large(config);
  wave::Pacing pacing{.reserve_tiles = 4, .tiles_in_flight = streams ? 2 : 1, .feeders = 1};
  if (step.packed) {
    // Its tiles are smaller, so they come faster, and a ring of them no longer outlasts attention.
    pacing.feeders = streams ? 3 : 2;
    if (streams) pacing.tiles_in_flight = 3;
    if (device.peak_bytes_per_ns > 0) {
      pacing.prefetch_tiles = 14;
      pacing.prefetch_ns = prefetch_ns(device);
    }
  }
  // A compressed cache's tiles are used up faster still.
  if (step.coded) pacing.feeders = 3;
  return {pacing, pages_per_split(config, step.wide, step.coded)};
}

bool gains_by_packing(const ModelConfig& config, const DeviceProperties& device) {
  return device.gains_by_packing && is_large(config);
}

}  // namespace longwave::gpu
