// How a step is paced and cut, from a model's shape. The rules were fitted on an H100.
#pragma once

#include <cstdint>
#include <optional>

#include "abi/tile.hpp"
#include "abi/variants.hpp"
#include "devices/backend.hpp"
#include "devices/gpu/driver.hpp"
#include "graph/program.hpp"

namespace longwave::gpu {

struct Tuning {
  wave::Pacing pacing{};
  int pages_per_split = 0;  ///< Unlike the pacing, it changes the bits.
  /// With more, attention and the input keep memory busy enough, and prefetches only delay them.
  int most_prefetching_rows = 32;
  /// For a step with kFarKeys or more, if it is paced otherwise.
  std::optional<wave::Pacing> far_pacing{};

  [[nodiscard]] wave::Pacing pacing_for(int rows, int64_t keys) const;
};

/// In all of a step's rows. From here on attention's rate matters more than its latency. What
/// follows from that changes no bit.
inline constexpr int64_t kFarKeys = 20'000;

struct StepTraits {
  kernels::Batch batch = kernels::Batch::kNarrow;
  bool quantised = false;  ///< Its cache.
  bool has_turbo4 = false;
  bool packed = false;
  bool quantised_weights = false;
};

/// It is no property of the card or of the weights' format, so that a request's bits are not
/// either.
int pages_per_split(const Program& program, kernels::Batch batch, bool quantised);

Tuning default_tuning(const Program& program, const DeviceProperties& device, StepTraits step);

/// Whether packed weights make this model faster on this device.
bool gains_by_packing(const Program& program, const DeviceProperties& device);

StepCosts step_costs(const Program& program, const Graph& graph, const DeviceProperties& device);

}  // namespace longwave::gpu
