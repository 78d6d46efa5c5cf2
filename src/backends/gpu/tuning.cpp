#include "backends/gpu/tuning.hpp"

namespace longwave::gpu {
namespace {

/// A large model's step is bound by memory, and a small one's by its meetings.
enum class Size : uint8_t { kTiny, kSmall, kMedium, kLarge };

Size size_of(const ModelConfig& config) {
  const int64_t layer_values =
      int64_t{config.hidden} * (config.qkv_width() + config.query_width() + 3 * config.mlp);
  if (layer_values > 100'000'000) return Size::kLarge;
  if (layer_values > 25'000'000) return Size::kMedium;
  return layer_values > 12'000'000 ? Size::kSmall : Size::kTiny;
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
  if (size_of(config) < Size::kMedium) return 2;
  return coded || size_of(config) == Size::kMedium ? 3 : 5;
}

Tuning default_tuning(const ModelConfig& config, const DeviceProperties& device, StepTraits step) {
  // Memory needs two tiles in flight, and each delays a meeting.
  const bool streams = step.wide || size_of(config) >= Size::kMedium;
  wave::Pacing pacing{.reserve_tiles = 4, .tiles_in_flight = streams ? 2 : 1, .feeders = 1};
  if (step.packed) {
    // Its tiles are smaller, so they come faster, and a ring of them no longer outlasts attention.
    if (step.wide || size_of(config) == Size::kLarge) pacing.tiles_in_flight = 3;
    if (streams && device.peak_bytes_per_ns > 0) {
      pacing.prefetch_tiles = 14;
      pacing.prefetch_ns = prefetch_ns(device);
    }
    constexpr int kLeastNsForTwoFeeders = 600;
    pacing.feeders = step.wide || (streams && pacing.prefetch_ns < kLeastNsForTwoFeeders) ? 3 : 2;
  }
  // A compressed cache's tiles are used up faster still.
  if (step.coded) pacing.feeders = 3;
  return {pacing, pages_per_split(config, step.wide, step.coded)};
}

bool gains_by_packing(const ModelConfig& config, const DeviceProperties& device) {
  return device.gains_by_packing && size_of(config) >= Size::kSmall;
}

}  // namespace longwave::gpu
