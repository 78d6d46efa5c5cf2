// A model's experts on the CPU, for a GPU that runs the rest of it.
#pragma once

#include <cstdint>
#include <span>

#include "longwave/expert_stats.hpp"

namespace longwave {

class HostExperts {
 public:
  /// As in BackendInfo.
  struct Bytes {
    int64_t total = 0;
    int64_t per_step = 0;
    int64_t expert = 0;
  };

  virtual ~HostExperts() = default;

  [[nodiscard]] virtual Bytes bytes() const = 0;
  [[nodiscard]] virtual ExpertStats stats() const = 0;

  /// Takes residuals through a layer's norm, its router and its experts, and leaves their sums in
  /// bf16. Both are [row][stride], and the padding is left as it is.
  virtual void run(int layer, std::span<const float> residuals, std::span<uint16_t> sums,
                   int stride) = 0;
};

}  // namespace longwave
