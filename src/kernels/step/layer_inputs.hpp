// An embedding for each layer, and the gate by which a layer takes its own in. Step and prefill
// kernels share the arithmetic.
#pragma once

#include <cstdint>

#include "kernels/activations.hpp"
#include "kernels/gemm/gemm_tiles.hpp"
#include "kernels/layout.hpp"
#include "kernels/step/embedding.hpp"

namespace longwave::kernels {

/// A team makes one layer's input of one row, and stores it in the row's `inputs` unless that is
/// null. Whole waves must call.
template <class Projected>
LONGWAVE_DEVICE void make_layer_input(const DeviceLayerInputs& layers, const float* norm,
                                      float epsilon, float factor, const Projected& projected,
                                      int32_t token, int layer, float* inputs) {
  const int first = layer * layers.size;
  const auto value = [&](int i) { return projected.template at<1>(first + i).at[0]; };
  float squares = 0;
#pragma unroll 4
  for (int i = team_lane(); i < layers.size; i += kTeamLanes)
    squares = __builtin_fmaf(value(i), value(i), squares);
  const float scale = inverse_rms_of(wave::reduce<Lanes, kTeamLanes>(squares, wave::Sum{}),
                                     Arch::reciprocal(static_cast<float>(layers.size)), epsilon);
  if (inputs == nullptr) return;
  const Bf16* row = Arch::global(layers.table + int64_t{wave::max(0, token)} * layers.width);
#pragma unroll 4
  for (int i = team_lane(); i < layers.size; i += kTeamLanes) {
    const float normed = product(value(i), scale * Arch::global(norm)[i]);
    store(inputs + first + i,
          __builtin_fmaf(wave::to_float(row[first + i]), layers.table_factor, normed) * factor);
  }
}

/// Of one feature, which may be padding. `inputs` are the row's.
LONGWAVE_DEVICE Bf16 gated_layer_input(const DeviceLayerInputs& layers, const float* inputs,
                                       int layer, int feature, float gate, GateExponent exponent) {
  if (feature >= layers.size) return {};
  return to_bf16(activate(gate, exponent) * Arch::global(inputs)[layer * layers.size + feature]);
}

/// Ending::kLayerInputs. A task takes the layers that start in its tiles.
template <class Tasks>
LONGWAVE_DEVICE void make_layer_inputs(const Launch& launch, Tasks& tasks) {
  const Task& task = tasks.task();
  const DeviceOp& op = launch.model.ops[task.op];
  const DeviceLayerInputs& layers = launch.model.layer_inputs;
  const int end = wave::min((task.first + task.count) * kTileRows, layers.width);
  tasks.wait();
#pragma unroll 1
  for (int first = 0; first < launch.step.row_count; first += kTeams) {
    const int row = wave::min(first + team(), launch.step.row_count - 1);
    float* inputs =
        row == first + team() ? launch.buffers.layer_inputs + row * layers.width : nullptr;
#pragma unroll 1
    for (int layer = ceil_div(task.first * kTileRows, layers.size); layer * layers.size < end;
         ++layer) {
      make_layer_input(layers, op.norms.branch, op.epsilon, op.factor,
                       StoredRow{launch.buffers.projected + row * op.output_stride},
                       token_of(launch, row), layer, inputs);
    }
  }
}

/// Follows a GEMM task that gates_layer, for the results that this workgroup has just stored.
LONGWAVE_DEVICE void gate_layer_inputs(const Launch& launch, const Task& task) {
  const DeviceOp& op = launch.model.ops[task.op];
  const DeviceLayerInputs& layers = launch.model.layer_inputs;
  const RowRange rows = rows_of(launch, task);
  Arch::finish_stores();
  Workgroup::barrier();
#pragma unroll 1
  for (int row = rows.first + team(); row < rows.first + rows.count; row += kTeams) {
#pragma unroll 1
    for (int feature = task.first * kTileRows + team_lane();
         feature < (task.first + task.count) * kTileRows; feature += kTeamLanes) {
      const int at = row * op.output_stride + feature;
      store(launch.buffers.gated + at,
            gated_layer_input(layers, launch.buffers.layer_inputs + row * layers.width,
                              op.first_layer + task.instance, feature,
                              Arch::global(launch.buffers.projected)[at], op.gate));
    }
  }
}

}  // namespace longwave::kernels
