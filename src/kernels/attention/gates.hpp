// Gated attention: each result, once it is whole and rounded, times the sigmoid of its gate.
#pragma once

#include "kernels/activations.hpp"
#include "kernels/attention/attention_item.hpp"
#include "kernels/layout.hpp"

namespace longwave::kernels {

/// Of `heads` of one row, whose results are at `attended`. Every computing thread must call.
template <class Projected>
LONGWAVE_DEVICE void gate_heads(const DeviceAttention& op, const Projected& projected,
                                Bf16* attended, int first_head, int heads) {
  constexpr int kHeadDim = kExtendedHeadDim;
  const int first_gate = (op.heads + 2 * op.kv_heads) * kHeadDim;
#pragma unroll 2
  for (int i = first_head * kHeadDim + 4 * Arch::thread(); i < (first_head + heads) * kHeadDim;
       i += 4 * Workgroup::kThreads) {
    const Vec<Bf16, 4> results = load<4>(attended + i);
    Vec<float, 4> gated = projected.template at<4>(first_gate + i);
#pragma unroll
    for (int j = 0; j < 4; ++j) gated.at[j] = sigmoid(gated.at[j]) * wave::to_float(results.at[j]);
    store(attended + i, Vec<uint32_t, 2>{{Arch::pack_bf16(gated.at[0], gated.at[1]),
                                          Arch::pack_bf16(gated.at[2], gated.at[3])}});
  }
}

/// The same in the step kernel, for results that this workgroup has just stored: those of `row` and
/// of the `joined_rows` before it.
LONGWAVE_DEVICE void gate_results(const Launch& launch, const DeviceAttention& op, int row,
                                  int joined_rows, int first_head, int heads) {
  if (!op.gated) return;
  Arch::finish_stores();
  Workgroup::barrier();
  for (int own = row - joined_rows; own <= row; ++own) {
    gate_heads(op, StoredRow{launch.buffers.projected + own * op.projected_stride},
               launch.buffers.attended + own * op.heads * kExtendedHeadDim, first_head, heads);
  }
}

LONGWAVE_DEVICE void gate_results(const Launch& launch, const DeviceAttention& op,
                                  const AttentionItem& item) {
  if (item.splits == 1)
    gate_results(launch, op, item.row, item.joined_rows, item.first_head, item.heads);
}

}  // namespace longwave::kernels
