// The passes that a GEMM task makes over its tiles.
#pragma once

#include <cstdint>

#include "kernels/layout.hpp"

namespace longwave::kernels {

inline constexpr int kNoExpert = -1;

/// Tiles [first, end) of a matrix, or of one expert's.
struct Pass {
  int first;
  int end;
  int expert = kNoExpert;
};

template <Batch kBatch>
inline constexpr int kMostPassTiles =
    kBatch == Batch::kWide ? Arch::WideGemm::kUnits * kWideTiles : kPassTiles;

/// A task takes its own tiles, or with kExperts a share of the chosen experts', which are laid end
/// to end and cut evenly. So no routing leaves a worker idle. The task is read again at each use,
/// to spare registers.
template <Batch kBatch, class AnyRoutes>
class Passes {
 public:
  Passes() = default;

  LONGWAVE_DEVICE Passes(const Launch& launch, const Task& task, const AnyRoutes& routes)
      : at_(task.first), end_(task.first + task.count) {
    if constexpr (kRoutes<AnyRoutes>) {
      if (task.kind != TaskKind::kExperts) return;
      constexpr uint32_t kGranule = kBatch == Batch::kWide ? kWideTiles : 1;
      const uint32_t granules = routes.count * launch.model.ops[task.op].tiles.value / kGranule;
      at_ = Arch::reread(static_cast<int>(granules * task.first / task.count * kGranule));
      end_ = Arch::reread(static_cast<int>(granules * (task.first + 1) / task.count * kGranule));
    }
  }

  [[nodiscard]] LONGWAVE_DEVICE bool ended() const { return at_ >= end_; }

  [[nodiscard]] LONGWAVE_DEVICE Pass current(const Launch& launch, const Task& task,
                                             const AnyRoutes& routes) const {
    const int end = wave::min(at_ + kMostPassTiles<kBatch>, end_);
    if constexpr (kRoutes<AnyRoutes>) {
      if (task.kind == TaskKind::kExperts) {
        const Divisor tiles = launch.model.ops[task.op].tiles;
        const int place = tiles.quotient(at_);
        const int start = place * tiles.value;
        return {at_ - start, wave::min(end - start, tiles.value),
                Arch::reread(int{routes.experts[place]})};
      }
    }
    return {at_, end};
  }

  LONGWAVE_DEVICE void advance(const Pass& done) { at_ += done.end - done.first; }

 private:
  int at_ = 0;
  int end_ = 0;
};

}  // namespace longwave::kernels
