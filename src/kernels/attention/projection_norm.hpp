// The norm over all of a row's queries, and the one over all of its keys.
#pragma once

#include "kernels/layout.hpp"

namespace longwave::kernels {

/// Of one row, in place. `read(i)` gives value i of its projection, and `write(i, value)` sets it.
/// Every computing thread must call.
template <class Read, class Write>
LONGWAVE_DEVICE void normalise_projection(const DeviceAttention& op, int instance, int head_dim,
                                          float (&wave_sums)[Workgroup::kWaves], Read read,
                                          Write write) {
  const int queries = op.heads * head_dim;
  const int keys = op.kv_heads * head_dim;
  const float* weights = Arch::global(op.projection_norms + instance * (queries + keys));
#pragma unroll 1
  for (int part = 0; part < 2; ++part) {
    const int first = part * queries;
    const int own = part == 0 ? queries : keys;
    const int first_other = queries + 2 * keys + part * op.other_widths[0];
    float squares = 0;
#pragma unroll 4
    for (int i = Arch::thread(); i < own + op.other_widths[part]; i += Workgroup::kThreads) {
      const float value = read(i < own ? first + i : first_other + i - own);
      squares = __builtin_fmaf(value, value, squares);
    }
    const float scale =
        inverse_rms_of(workgroup_sum(squares, wave_sums),
                       part == 0 ? op.inverse_query_size : op.inverse_key_size, op.norm_epsilon);
#pragma unroll 4
    for (int i = first + Arch::thread(); i < first + own; i += Workgroup::kThreads) {
      write(i, read(i) * scale * weights[i]);
    }
  }
}

/// kProjectionNorm. Share i of n takes rows i, i + n and so on.
template <int kHeadDim, bool kWide, class Tasks>
LONGWAVE_DEVICE void normalise_projections(const Launch& launch, Tasks& tasks,
                                           float (&wave_sums)[Workgroup::kWaves]) {
  const Task& task = tasks.task();
  const DeviceAttention& op = launch.model.attentions[task.op];
  tasks.wait();
  for (int row = task.first; row < launch.step.row_count; row += task.count) {
    float* values = Arch::global(launch.buffers.projected + row * op.projected_stride);
    normalise_projection(
        op, task.instance, kHeadDim, wave_sums, [&](int i) { return values[i]; },
        [&](int i, float value) {
          values[i] = kWide && launch.step.rounds_sums != 0 ? rounded(value) : value;
        });
  }
}

}  // namespace longwave::kernels
