// What becomes of a product's sums. Each thread finishes two adjacent outputs of one row.
#pragma once

#include <cstdint>

#include "kernels/layout.hpp"

namespace longwave::kernels {

using Pair = Vec<float, 2>;

/// 1 / rms of a row of the residual, from its tiles' sums of squares. For the row's whole team.
LONGWAVE_DEVICE float inverse_rms(const Launch& launch, int row) {
  constexpr int kLoads = 4;  // in flight together
  const int tiles = launch.model.hidden_stride / kTileRows;
  const float* squares = launch.buffers.squares + row * tiles;
  float sum = 0;
  for (int first = 4 * team_lane(); first < tiles; first += 4 * kTeamLanes * kLoads) {
    Vec<float, 4> parts[kLoads] = {};
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const int tile = first + 4 * kTeamLanes * i;
      if (tile < tiles) parts[i] = load<4>(squares + tile);
    }
#pragma unroll
    for (const Vec<float, 4>& part : parts) {
      sum += (part.at[0] + part.at[1]) + (part.at[2] + part.at[3]);
    }
  }
  sum = wave::reduce<Arch, kTeamLanes>(sum, wave::Sum{});
  return Arch::rsqrt(sum * launch.model.inverse_hidden + launch.model.norm_epsilon);
}

/// One thread's part in one pass of a task. Whole waves must make each call.
class Epilogue {
 public:
  static LONGWAVE_DEVICE bool writes_residual(TaskKind kind) {
    return kind == TaskKind::kEmbed || kind == TaskKind::kOut || kind == TaskKind::kDown;
  }

  /// Fetches what does not depend on the step, so it may come before the task's wait.
  LONGWAVE_DEVICE Epilogue(const Launch& launch, const Task& task, int first_tile, int rows)
      : launch_(launch),
        kind_(task.kind),
        feature_(first_tile * kTileRows + 2 * team_lane()),
        active_(team() < rows && feature_ < (task.first + task.count) * kTileRows) {
    if (!active_) return;
    const DeviceModel& model = launch.model;
    if (writes_residual(kind_)) {
      const int norm =
          kind_ == TaskKind::kEmbed ? 0 : 2 * task.layer + (kind_ == TaskKind::kOut ? 1 : 2);
      next_norm_ = load<2>(model.norms + norm * model.hidden_stride + feature_);
    }
    if (kind_ != TaskKind::kEmbed) {
      const Product& product = model.product(kind_);
      if (product.bias != nullptr) {
        bias_ = load<2>(product.bias + task.layer * product.layer_rows + feature_);
      }
    }
  }

  [[nodiscard]] LONGWAVE_DEVICE bool active() const { return active_; }
  [[nodiscard]] LONGWAVE_DEVICE int feature() const { return feature_; }

  /// Call after the wait, and early: the load is on its way while the product runs.
  LONGWAVE_DEVICE void fetch_residual() {
    if (active_) residual_ = load<2>(launch_.buffers.residual + hidden_index());
  }

  LONGWAVE_DEVICE void finish(Pair sums, float scale) const {
    const float low = sums.at[0] * scale + bias_.at[0] + residual_.at[0];
    const float high = sums.at[1] * scale + bias_.at[1] + residual_.at[1];
    if (writes_residual(kind_)) {
      write_residual(low, high);
    } else if (kind_ == TaskKind::kHead) {
      write_logits(low, high);
    } else if (active_ && kind_ == TaskKind::kQkv) {
      const int width = launch_.model.product(TaskKind::kQkv).layer_rows;
      store(launch_.buffers.qkv + team() * width + feature_, Pair{{low, high}});
    } else if (active_) {
      const int width = launch_.model.product(TaskKind::kDown).weights.cols;
      const float silu = low * Arch::reciprocal(1 + Arch::exp2(-low * kLog2E));
      store(launch_.buffers.gated + team() * width + feature_ / 2, to_bf16(silu * high));
    }
  }

 private:
  static constexpr int kTileLanes = kTileRows / 2;

  [[nodiscard]] LONGWAVE_DEVICE int hidden_index() const {
    return team() * launch_.model.hidden_stride + feature_;
  }

  LONGWAVE_DEVICE void write_residual(float low, float high) const {
    const Buffers& buffers = launch_.buffers;
    const int at = hidden_index();
    if (active_) {
      store(buffers.normed + at, Arch::pack_bf16(low * next_norm_.at[0], high * next_norm_.at[1]));
      store(buffers.residual + at, Pair{{low, high}});
    }
    const float squares = wave::reduce<Arch, kTileLanes>(low * low + high * high, wave::Sum{});
    if (active_ && feature_ % kTileRows == 0) store(buffers.squares + at / kTileRows, squares);
  }

  LONGWAVE_DEVICE void write_logits(float low, float high) const {
    if (feature_ >= launch_.model.vocab) low = -kInfinity;
    if (feature_ + 1 >= launch_.model.vocab) high = -kInfinity;
    const float larger = low != low || high != high ? kInfinity : wave::max(low, high);
    const float largest = wave::reduce<Arch, kTileLanes>(larger, wave::Max{});
    if (!active_) return;
    const int at = team() * launch_.model.product(TaskKind::kHead).layer_rows + feature_;
    store(launch_.buffers.logits + at, Pair{{low, high}});
    if (feature_ % kTileRows == 0) store(launch_.buffers.tile_maxima + at / kTileRows, largest);
  }

  const Launch& launch_;
  TaskKind kind_;
  int feature_;
  bool active_;
  Pair next_norm_{};
  Pair bias_{};
  Pair residual_{};
};

}  // namespace longwave::kernels
