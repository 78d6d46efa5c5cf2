// The merge task: joins the splits of long rows, in split order.
#pragma once

#include <cstdint>

#include "kernels/activations.hpp"
#include "kernels/attention/gates.hpp"
#include "kernels/held.hpp"
#include "kernels/layout.hpp"

namespace longwave::kernels {

/// Two features of one head, from the head's first split on.
LONGWAVE_DEVICE uint32_t merge_splits(const float* weights, const float* values, int head_dim,
                                      int splits) {
  constexpr int kLoads = 8;  // splits in flight together
  float largest = -kInfinity;
  float total = 0;
  float low = 0;
  float high = 0;
  for (int first = 0; first < splits; first += kLoads) {
    float log_weights[kLoads];
    Vec<float, 2> pairs[kLoads] = {};
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      log_weights[i] = -kInfinity;
      if (first + i >= splits) continue;
      log_weights[i] = Arch::global(weights)[first + i];
      pairs[i] = load<2>(values + (first + i) * head_dim);
    }
    const float earlier = largest;
#pragma unroll
    for (const float log_weight : log_weights) largest = __builtin_fmaxf(largest, log_weight);
    const float rescale = Arch::exp2(earlier - largest);
    total = product(total, rescale);
    low *= rescale;
    high *= rescale;
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const float weight = Arch::exp2(log_weights[i] - largest);
      total += weight;
      low = __builtin_fmaf(weight, pairs[i].at[0], low);
      high = __builtin_fmaf(weight, pairs[i].at[1], high);
    }
  }
  const float scale = Arch::reciprocal(total);
  return Arch::pack_bf16(low * scale, high * scale);
}

/// Share i of n takes the (row, KV head) pairs i, i + n and so on.
template <bool kFull, int kHeadDim, class Tasks>
LONGWAVE_DEVICE void merge(const Launch& launch, Tasks& tasks) {
  const Task& task = tasks.task();
  using Op = DeviceAttention;
  const Op& op =
      held(launch.model.attentions[task.op], &Op::kv_heads, &Op::group_heads, &Op::max_splits);
  const Buffers& buffers = launch.buffers;
  for (int group = task.first; group < launch.step.row_count * op.kv_heads; group += task.count) {
    const int splits = 1 << step_row(launch, group / op.kv_heads).items[task.op].split_bits;
    if (splits == 1) continue;
    tasks.wait();
    const int group_values = op.group_heads * kHeadDim;
    for (int i = 2 * Arch::thread(); i < group_values; i += 2 * Workgroup::kThreads) {
      const int first = (group * op.group_heads + i / kHeadDim) * op.max_splits;
      store(buffers.attended + group * group_values + i,
            merge_splits(buffers.partial_weights + first,
                         buffers.partials + first * kHeadDim + i % kHeadDim, kHeadDim, splits));
    }
    if constexpr (kExtended<kFull, kHeadDim>) {
      gate_results(launch, launch.model.attentions[task.op], group / op.kv_heads, 0,
                   group % op.kv_heads * op.group_heads, op.group_heads);
    }
  }
}

}  // namespace longwave::kernels
