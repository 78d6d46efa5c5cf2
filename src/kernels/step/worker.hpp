// The megakernel: each workgroup runs its task list, from embedding to sampled token, while its
// tile stream walks the same list ahead of it and fetches the weights and the cache.
#pragma once

#include <cstdint>

#include "kernels/attention/attention.hpp"
#include "kernels/attention/merge.hpp"
#include "kernels/attention/projection_norm.hpp"
#include "kernels/attention/quantised_attention.hpp"
#include "kernels/experts/mix.hpp"
#include "kernels/experts/route.hpp"
#include "kernels/gemm/gemm.hpp"
#include "kernels/gemm/screen.hpp"
#include "kernels/gemm/wide_gemm.hpp"
#include "kernels/layout.hpp"
#include "kernels/recurrent/recur.hpp"
#include "kernels/sampling/sample.hpp"
#include "kernels/step/layer_inputs.hpp"
#include "kernels/step/ranks.hpp"
#include "kernels/step/residual.hpp"
#include "kernels/step/step_tiles.hpp"
#include "kernels/step/task_list.hpp"

namespace longwave::kernels {

LONGWAVE_DEVICE void clear_next_counters(const Schedule& schedule, int worker) {
  const int threads = schedule.workers * Workgroup::kThreads;
  for (int i = worker + schedule.workers * Arch::thread(); i < schedule.counter_count;
       i += threads) {
    store(schedule.next_counters + i * kCounterStride, uint32_t{0});
  }
}

/// Every launched thread calls this, and a barrier must follow.
template <bool kWide, class Chip = Arch>
LONGWAVE_DEVICE void open_step(const Launch& launch) {
  const int index = Arch::thread();
  if constexpr (!Chip::kHasScalarCache) {
    if (index < launch.step.row_count) {
      Chip::Workgroup::template shared_end<StepRow>()[-1 - index] =
          Arch::load_constant(launch.step.rows + index);
    }
  }
  // Other threads take the matrices: the weights, the input, and each row tile of the input.
  if (index < kMaxRows) return;
  const int op = (index - kMaxRows) % kMaxOps;
  const int set = (index - kMaxRows) / kMaxOps;
  if ((launch.model.gemm_ops >> op & 1) == 0) return;
  const Buffers& buffers = launch.buffers;
  if (set == 0) {
    if ((launch.model.tiled_ops >> op & 1) != 0)
      Workgroup::acquire_matrix(launch.model.matrices[op]);
  } else if (kWide && set == 1) {
    Workgroup::acquire_matrix(buffers.wide_inputs[op]);
  } else if (kWide && set < 2 + kMaxRows / kRowTileRows && buffers.row_tile_inputs != nullptr) {
    Workgroup::acquire_matrix(buffers.row_tile_inputs[(set - 2) * kMaxOps + op]);
  }
}

/// Every launched thread calls this. All the workgroups must be resident at once.
template <int kHeadDim, Batch kBatch, bool kFull, bool kQuantised, int kGroups = 1>
LONGWAVE_DEVICE void run_step(const Launch& argument,
                              SharedMemory<kHeadDim, kBatch, kFull, kQuantised, kGroups>& shared) {
  using Memory = SharedMemory<kHeadDim, kBatch, kFull, kQuantised, kGroups>;
  constexpr bool kExperts = kRoutes<typename Memory::OwnRoutes>;
  constexpr bool kWide = kBatch == Batch::kWide;
  constexpr bool kIsExtended = kExtended<kFull, kHeadDim>;
  constexpr bool kHasTable = kTabulates<kHeadDim, kBatch, kQuantised>;
  // The stream waits as long as its worker does, and the worker can say what is wrong.
  constexpr int64_t kStreamGraceNs = 10'000'000'000;
  const Schedule& schedule = argument.schedule;
  const int worker = claim_worker(schedule, shared.scratch.worker);
  if (Arch::kHasDies && worker < 0) return;
  open_step<kWide>(argument);
  const auto work = [&](auto& stream) __attribute__((always_inline)) {
    TaskList<kFull> tasks(schedule, worker);
    clear_next_counters(schedule, worker);
    if constexpr (kHasTable) {
      if (schedule.pacing.lent_tiles > 0) tabulate_levels(level_table(shared.scratch));
    }
    while (tasks.advance()) {
      const Launch& launch = Arch::reread(argument);
      const TaskKind kind = tasks.task().kind;
      if (!kWide && kind == TaskKind::kGemm && tasks.task().op == launch.model.screened_op) {
        if constexpr (!kWide) screen(launch, tasks, stream, shared.scratch.gemm);
      } else if (kExperts && mixes<kBatch>(launch, tasks.task())) {
        if constexpr (kExperts && kWide) mix(launch, tasks);
        if constexpr (kExperts && !kWide)
          multiply_and_mix(launch, tasks, stream, shared.scratch.gemm, shared.routes);
      } else if (kind == TaskKind::kGemm || (kExperts && kind == TaskKind::kExperts)) {
        if constexpr (kExperts) {
          if (routes(launch, tasks.task()))
            route<kIsExtended>(launch, tasks, stream, shared.scratch.route, shared.routes);
        }
        if constexpr (kWide) {
          multiply(launch, tasks, stream, shared.scratch.gemm, shared.routes);
        } else {
          multiply<kBatch == Batch::kNarrow && !kQuantised>(launch, tasks, stream,
                                                            shared.scratch.gemm, shared.routes);
        }
        if (kIsExtended && Arch::reread(argument).model.ops[tasks.task().op].gates_layer)
          gate_layer_inputs(Arch::reread(argument), tasks.task());
      } else if (kind == TaskKind::kAttend) {
        if constexpr (kQuantised) {
          attend<kFull, kHasTable>(launch, tasks, stream, shared.scratch.attention);
        } else {
          attend<kFull>(launch, tasks, stream, shared.scratch.attention);
        }
      } else if (kind == TaskKind::kMerge) {
        merge<kFull, kHeadDim>(launch, tasks);
      } else if (kIsExtended && kind == TaskKind::kRecur) {
        if constexpr (kIsExtended) recur<kWide>(launch, tasks, shared.scratch.recurrent);
      } else if (__builtin_expect(kind == TaskKind::kAddNorm, false)) {
        add_norm<kBatch, kIsExtended>(launch, tasks);
      } else if (kIsExtended && kind == TaskKind::kEmbed &&
                 launch.model.ops[tasks.task().op].ending == Ending::kLayerInputs) {
        make_layer_inputs(launch, tasks);
      } else if (__builtin_expect(kind == TaskKind::kEmbed || kind == TaskKind::kInput, false)) {
        embed<kBatch, kIsExtended>(launch, tasks);
      } else if (__builtin_expect(kind == TaskKind::kSample, false)) {
        sample(launch, tasks, shared.scratch.sample);
      } else if (__builtin_expect(kind == TaskKind::kProjectionNorm, false)) {
        normalise_projections<kHeadDim, kWide>(launch, tasks, shared.scratch.wave_sums);
      } else if (__builtin_expect(launch.exchange.mesh.ranks > 0, false)) {
        kind == TaskKind::kGather ? gather_logits<kBatch>(launch, tasks)
                                  : sum_ranks<kBatch>(launch, tasks);
      } else if constexpr (kWide) {
        sum_splits(launch, tasks);
      }
      tasks.signal();
    }
  };
  using Tiles = StepTiles<kHeadDim, kBatch, kQuantised, typename Memory::OwnRoutes>;
  using Stream = Arch::TileStream<Tiles, Memory::kRingTiles, kWide>;
  static_assert(sizeof(shared) + kStagedRowBytes<kBatch> <= Workgroup::kSharedBytes);
  Stream::run(shared.first_tile(argument.model.routing.experts > 0), shared.ring_state,
              Tiles(argument, worker, shared.routes), schedule.pacing,
              schedule.deadline_ns + kStreamGraceNs, work, schedule.slot_bytes,
              kStagedRowBytes<kBatch>);
}

}  // namespace longwave::kernels
