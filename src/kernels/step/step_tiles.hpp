// The tile stream's cursor, which walks a worker's task list ahead of it.
#pragma once

#include <type_traits>

#include "kernels/attention/attention_item.hpp"
#include "kernels/gemm/gemm_tiles.hpp"
#include "kernels/gemm/passes.hpp"
#include "kernels/kv/quantised_cache.hpp"
#include "kernels/layout.hpp"
#include "kernels/step/task_reader.hpp"

namespace longwave::kernels {

/// Whether a task works its layer's routes out.
LONGWAVE_DEVICE bool routes(const Launch& launch, const Task& task) {
  return task.kind == TaskKind::kExperts && launch.model.ops[task.op].ending == Ending::kGated;
}

/// Whether it adds the experts' results up.
template <Batch kBatch>
LONGWAVE_DEVICE bool mixes(const Launch& launch, const Task& task) {
  if constexpr (kBatch == Batch::kWide) return task.kind == TaskKind::kMix;
  return task.kind == TaskKind::kGemm && launch.model.ops[task.op].routed;
}

/// Points GemmTiles at one pass after another of a task that takes experts.
template <Batch kBatch, class AnyRoutes>
class ExpertPasses {
 public:
  LONGWAVE_DEVICE explicit ExpertPasses(const AnyRoutes& routes) : routes_(routes) {}

  /// What needs no routes.
  LONGWAVE_DEVICE void aim(const Launch& launch, const Task& task) {
    first_row_ =
        launch.model.ops[task.op].first_row(task.instance) * launch.model.routing.all_experts;
  }

  LONGWAVE_DEVICE void open(const Launch& launch, const Task& task) {
    passes_ = {launch, task, routes_};
  }

  template <class Reader>
  LONGWAVE_DEVICE bool next(const Launch& launch, const Reader& reader, GemmTiles<kBatch>& tiles) {
    if (passes_.ended()) return false;
    const Task& task = reader.task();
    Pass pass = passes_.current(launch, task, routes_);
    // multiply_and_mix() makes each pass in every expert.
    if (kBatch != Batch::kWide && task.kind == TaskKind::kGemm) {
      pass.expert = routes_.experts[place_++];
      if (place_ == routes_.count) place_ = 0;
    }
    if (place_ == 0) passes_.advance(pass);
    tiles.cover(first_row_ + pass.expert * launch.model.ops[task.op].rows + pass.first * kTileRows,
                pass.end - pass.first);
    return true;
  }

 private:
  const AnyRoutes& routes_;
  Passes<kBatch, AnyRoutes> passes_;
  int first_row_ = 0;
  int place_ = 0;  // in routes_.experts
};

template <Batch kBatch>
class ExpertPasses<kBatch, NoRoutes> {
 public:
  LONGWAVE_DEVICE explicit ExpertPasses(const NoRoutes& /*routes*/) {}
};

/// Names every tile of a worker's step. Where a layer's routes are not known yet, it has a gate.
template <int kHeadDim, Batch kBatch, bool kQuantised, class AnyRoutes>
class StepTiles {
 public:
  static constexpr bool kHasGates = kRoutes<AnyRoutes>;

  LONGWAVE_DEVICE StepTiles(const Launch& launch, int worker, const AnyRoutes& routes)
      : launch_(launch), reader_(launch.schedule, worker), experts_(routes) {}

  LONGWAVE_DEVICE bool next(wave::TileCopy& copy) {
    const Launch& launch = Arch::reread(launch_);
    copy.blocks = {};
    while (!ended_ && !at_gate()) {
      if (attends_ ? attention_.next(launch, copy) : gemm_.next(copy)) return true;
      if constexpr (kHasGates) {
        if (experts_.next(launch, reader_, gemm_)) continue;
      }
      ended_ = !reader_.advance();
      const Task& task = reader_.task();
      attends_ = task.kind == TaskKind::kAttend;
      if (attends_) attention_.open(task);
      if constexpr (kHasGates) {
        if (task.kind == TaskKind::kExperts || (!kWide && mixes<kBatch>(launch, task))) {
          gemm_.aim(launch, task);
          experts_.aim(launch, task);
          at_gate_ = routes(launch, task);
          if (!at_gate_) experts_.open(launch, task);
          continue;
        }
      }
      if (task.kind == TaskKind::kGemm && !ended_) gemm_.open(launch, task);
    }
    return false;
  }

  [[nodiscard]] LONGWAVE_DEVICE bool at_gate() const { return kHasGates && at_gate_; }
  LONGWAVE_DEVICE void pass_gate() {
    at_gate_ = false;
    experts_.open(Arch::reread(launch_), reader_.task());
  }

 private:
  static constexpr bool kWide = kBatch == Batch::kWide;

  const Launch& launch_;
  TaskReader<false> reader_;
  GemmTiles<kBatch> gemm_;
  std::conditional_t<kQuantised, QuantisedTiles<kHeadDim>, AttentionTiles<kHeadDim>> attention_;
  ExpertPasses<kBatch, AnyRoutes> experts_;
  bool attends_ = false;
  bool ended_ = false;
  bool at_gate_ = false;
};

}  // namespace longwave::kernels
