// What a large step needs of a vendor.
#pragma once

#include <cstdint>
#include <span>

#include "abi/flash_launch.hpp"
#include "abi/prefill_launch.hpp"
#include "abi/split_attention_launch.hpp"

namespace longwave::gpu {

/// As LargeGemm::wide_splits.
inline constexpr int kAnyOrder = 0;

/// A GEMM's tile reads a scale for each of its rows, in the step or not.
inline constexpr int kScalePadding = 256;

/// output[rows, outputs] = input[rows, cols] weights[outputs, cols]^T, all row-major and summed in
/// fp32. `outputs` and `cols` are multiples of 64.
struct LargeGemm {
  const wave::Bf16* weights;  ///< Null if they are in `blocks`.
  const wave::Bf16* input;
  wave::Bf16* output;
  int rows;
  int outputs;
  int cols;
  const std::byte* blocks = nullptr;
  BlockFormat format{};
  /// The sums must have the bits of a wide kernel's that cuts the columns into so many splits. With
  /// several, `sums` must have room for one.
  int wide_splits = kAnyOrder;
  std::span<float> sums{};  ///< Room for splits, in place of `output`.
  /// What the GEMM should do in place of either, if it can, and where. kSums is of one split.
  kernels::GemmEnding ending = kernels::GemmEnding::kStores;
  void* result = nullptr;
  kernels::GateExponent gate{};  ///< With GemmEnding::kGates, as is the next.
  const float* scales = nullptr;
  /// If there are tiles, the weights are a matrix for each expert. It then has one split.
  struct Groups {
    kernels::ExpertTiles tiles;
    int experts = 1;
    int tile_rows = 0;
  } groups{};

  [[nodiscard]] bool grouped() const { return groups.tiles.tiles != nullptr; }
  [[nodiscard]] int weight_rows() const { return groups.experts * outputs; }
};

/// What became of its sums.
struct GemmOutcome {
  kernels::GemmEnding ending = kernels::GemmEnding::kStores;
  int splits = 0;  ///< With kSums.
};

/// Each call queues its work with the driver that made this.
class PrefillKernels {
 public:
  struct Abilities {
    bool unpacks;       ///< Or weights in blocks must first be widened in memory, unless grouped.
    bool ends_gemms;    ///< As LargeGemm::ending asks. Only then can it take a head.
    int shared_bytes;   ///< For kernels::query_groups().
    int64_t own_bytes;  ///< Of the device's memory.
  };

  virtual ~PrefillKernels() = default;

  [[nodiscard]] virtual Abilities abilities() const = 0;

  /// For a grouped GEMM whose experts have so many rows in the mean. It is at least kWideRows.
  [[nodiscard]] virtual int grouped_tile_rows(int mean_rows) const = 0;
  virtual GemmOutcome multiply(const LargeGemm& gemm) = 0;
  /// The tensor maps, the runs and the workers are its to fill in.
  virtual void attend(const kernels::FlashLaunch& launch) = 0;
  virtual void attend(const kernels::QuantisedFlashLaunch& launch) = 0;
  /// And merges.
  virtual void attend(const kernels::SplitAttentionLaunch& launch) = 0;
  virtual void finish(const kernels::PrefillLaunch& launch, int workgroups) = 0;
};

}  // namespace longwave::gpu
