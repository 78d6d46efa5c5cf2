// A large step's attention. Decoding rows take the step kernel's, and prompts take flash attention
// unless they must have the same bits.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "devices/gpu/arena.hpp"
#include "devices/gpu/driver.hpp"
#include "devices/gpu/row_splits.hpp"

namespace longwave::gpu {

class PrefillAttention {
 public:
  /// Reserves its lists in `arena`.
  PrefillAttention(Driver& driver, PrefillKernels& kernels,
                   std::span<const kernels::DeviceAttention> ops, int head_dim, int max_rows,
                   int slots, Arena& arena);
  PrefillAttention(const PrefillAttention&) = delete;
  PrefillAttention& operator=(const PrefillAttention&) = delete;

  /// The least that describe() can do with.
  [[nodiscard]] int64_t least_scratch_floats() const;

  /// Queues the upload of a step's lists. Its first `split_rows` take split attention, and
  /// only those can see ahead.
  void describe(std::span<const Row> rows, int split_rows, int pages_per_split,
                std::span<float> scratch);
  /// From the launch's `projected` to its `gated`, for its instance of operator `op`.
  void attend(int op, const kernels::PrefillLaunch& launch);

 private:
  struct Lists {
    RowSplits on_host;
    kernels::RowSplit* splits = nullptr;
    kernels::MergedRow* merged = nullptr;
  };

  void describe_prompts(std::span<const Row> rows, int first);
  void attend_splits(const Lists& lists, const kernels::PrefillLaunch& launch);
  void attend_prompts(const kernels::PrefillLaunch& launch);

  Driver& driver_;
  PrefillKernels& kernels_;
  std::span<const kernels::DeviceAttention> ops_;
  int head_dim_;
  std::array<Lists, kernels::kMaxAttentions> lists_;
  float* scratch_ = nullptr;
  /// For each prompt its slot, then for each its length, then where each starts and the last ends.
  std::vector<int32_t> prompts_;
  int32_t* device_prompts_ = nullptr;
};

}  // namespace longwave::gpu
