// The megakernel: each workgroup runs its task list, from embedding to sampled token, while its
// tile stream walks the same list ahead of it and fetches the weights and the cache.
#pragma once

#include <cstdint>

#include "kernels/attention.hpp"
#include "kernels/layout.hpp"
#include "kernels/merge.hpp"
#include "kernels/product.hpp"
#include "kernels/product_tiles.hpp"
#include "kernels/residual.hpp"
#include "kernels/sample.hpp"
#include "kernels/task_list.hpp"
#include "kernels/wide_product.hpp"

namespace longwave::kernels {

/// Names every tile of a worker's step.
template <int kHeadDim, bool kWide>
class StepTiles {
 public:
  LONGWAVE_DEVICE explicit StepTiles(const Launch& launch)
      : launch_(launch), reader_(launch.schedule) {}

  LONGWAVE_DEVICE bool next(wave::TileCopy& copy) {
    while (!ended_) {
      const bool attends = reader_.task().kind == TaskKind::kAttend;
      if (attends ? attention_.next(launch_, copy) : product_.next(copy)) return true;
      ended_ = !reader_.advance();
      const Task& task = reader_.task();
      if (task.kind == TaskKind::kAttend) attention_.open(task);
      if (is_product(task.kind)) product_.open(launch_, task);
    }
    return false;
  }

 private:
  const Launch& launch_;
  TaskReader reader_;
  ProductTiles<kWide> product_;
  AttentionTiles<kHeadDim> attention_;
  bool ended_ = false;
};

LONGWAVE_DEVICE void clear_next_counters(const Schedule& schedule) {
  const int threads = schedule.workers * Workgroup::kThreads;
  for (int i = Arch::workgroup() + schedule.workers * Arch::thread(); i < schedule.counter_count;
       i += threads) {
    store(schedule.next_counters + i * kCounterStride, uint32_t{0});
  }
}

/// Every launched thread calls this. All the workgroups must be resident at once.
template <int kHeadDim, bool kWide, bool kTrace>
LONGWAVE_DEVICE void run_step(const Launch& launch, SharedMemory<kHeadDim, kWide>& shared) {
  // The stream waits as long as its worker does, and the worker can say what is wrong.
  constexpr int64_t kStreamGraceNs = 10'000'000'000;
  const Schedule& schedule = launch.schedule;
  const auto work = [&](auto& stream) {
    TaskList<kTrace> tasks(schedule);
    clear_next_counters(schedule);
    while (tasks.advance()) {
      const TaskKind kind = tasks.task().kind;
      if (is_product(kind)) {
        multiply(launch, tasks, stream, shared.scratch.product);
      } else if (kind == TaskKind::kAttend) {
        attend(launch, tasks, stream, shared.scratch.attention);
      } else if (kind == TaskKind::kMerge) {
        merge<kHeadDim>(launch, tasks);
      } else if (kind == TaskKind::kEmbed) {
        embed<kWide>(launch, tasks);
      } else if (kind == TaskKind::kSample) {
        sample(launch, tasks, shared.scratch.sample);
      } else if constexpr (kWide) {
        sum_parts(launch, tasks);
      }
      tasks.signal();
    }
  };
  using Tiles = StepTiles<kHeadDim, kWide>;
  using Stream = Arch::TileStream<Tiles, SharedMemory<kHeadDim, kWide>::kRingTiles>;
  static_assert(sizeof(shared) <= Workgroup::kSharedBytes);
  Stream::run(shared.tiles, shared.ring_state, Tiles(launch), schedule.pacing,
              schedule.deadline_ns + kStreamGraceNs, work);
}

}  // namespace longwave::kernels
