// A mixture of experts, as GPU kernels read it. Plain data, for host and device.
#pragma once

#include <cstdint>

namespace longwave::kernels {

/// That a router chooses among.
inline constexpr int kMostExperts = 512;
/// Of one row, with the shared experts.
inline constexpr int kMostChoices = 16;
inline constexpr int kMostExpertGroups = 32;

/// A Routing and a GateClamp. All of a model's layers have the same.
struct DeviceRouting {
  int32_t experts;      ///< The shared ones follow these,
  int32_t all_experts;  ///< up to this.
  int32_t top_k;
  int32_t choices;  ///< Of a row.
  int32_t groups;
  int32_t top_groups;
  int32_t logit_stride;
  /// From one expert's channels to the next's, in Buffers::expert_gated. It is of whole wide tiles.
  int32_t channel_stride;
  float factor;
  float gate_limit;  ///< Infinite if there is none.
  float up_offset;
  bool sigmoid;
  bool renormalises;
  bool gates_shared;
};

struct alignas(8) Choice {
  int32_t expert;
  float weight;
};

/// As longwave::ExpertStats.
struct alignas(16) ExpertCounts {
  int64_t layers;
  int64_t distinct;
};

/// The running totals, and their copy in host memory.
struct ExpertCounters {
  ExpertCounts* on_device;
  ExpertCounts* on_host;
};

/// Some of a large step's choices, which are sorted by expert: [first_row, end_row) of them.
struct alignas(16) ExpertTile {
  int32_t expert;
  int32_t first_row;
  int32_t end_row;
};

/// What makes a large GEMM a grouped one, in which each tile of rows has its expert's weights.
struct ExpertTiles {
  const ExpertTile* tiles = nullptr;
  const int32_t* count = nullptr;
};

}  // namespace longwave::kernels
