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
      constexpr int kGranule = kBatch == Batch::kWide ? kWideTiles : 1;
      const int granules = routes.count * (launch.model.ops[task.op].tiles.value / kGranule);
      // A large dividend may move a bound, for both of its workers, but never the last.
      const auto bound = [&](int share) {
        return Arch::reread(launch.schedule.shares.quotient(granules * share) * kGranule);
      };
      at_ = bound(task.first);
      end_ = bound(task.first + 1);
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
