// What becomes of a GEMM's sums. Each thread finishes two adjacent outputs of one row.
#pragma once

#include <cstdint>

#include "kernels/activations.hpp"
#include "kernels/gemm/gemm_tiles.hpp"
#include "kernels/gemm/passes.hpp"
#include "kernels/held.hpp"
#include "kernels/layout.hpp"

namespace longwave::kernels {

using Pair = Vec<float, 2>;

LONGWAVE_DEVICE float squares_of(float low, float high) {
  return __builtin_fmaf(low, low, high * high);
}

/// The sums of squares of a row of the residual or the branch, in a group of kLanes lanes. They are
/// read kWidth at a time, which must divide their count.
template <int kSquared, int kLanes, int kWidth, int kLoadsInFlight>
class Squares {
 public:
  LONGWAVE_DEVICE Squares(const Launch& launch, int row) : launch_(launch), row_(row) {}

  /// Only starts the loads, so that other work can pass the time.
  LONGWAVE_DEVICE void load(int done = 0) {
    const float* squares = launch_.buffers.squares + row_ * count();
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      const int at = done + (i * kLanes + Arch::thread() % kLanes) * kWidth;
      parts_[i] = at < count() ? kernels::load<kWidth>(squares + at) : Vec<float, kWidth>{};
    }
  }

  /// Follows load().
  LONGWAVE_DEVICE float inverse_rms(float epsilon) {
    float sum = 0;
#pragma unroll 1
    for (int done = kLoadsInFlight * kLanes * kWidth;; done += kLoadsInFlight * kLanes * kWidth) {
#pragma unroll
      for (const Vec<float, kWidth>& part : parts_) {
        float part_sum = part.at[0];
#pragma unroll
        for (int i = 1; i < kWidth; ++i) part_sum += part.at[i];
        sum += part_sum;
      }
      if (done >= count()) break;
      load(done);
    }
    sum = wave::reduce<Lanes, kLanes>(sum, wave::Sum{});
    return inverse_rms_of(sum, launch_.model.inverse_hidden, epsilon);
  }

 private:
  [[nodiscard]] LONGWAVE_DEVICE int count() const {
    return static_cast<int>(static_cast<uint32_t>(launch_.model.hidden_stride) / kSquared);
  }

  const Launch& launch_;
  int row_;
  Vec<float, kWidth> parts_[kLoadsInFlight] = {};
};

/// The lanes that add up a row's squares for a wide GEMM.
inline constexpr int kScaleLanes = Workgroup::kThreads / kMaxRows;

/// For a team of the narrow kernel.
using RowSquares = Squares<kTileRows, kTeamLanes, 4, 2>;

/// Stores a thread's two logits, and their tile's largest, unless `output` is -1. Whole waves must
/// call.
LONGWAVE_DEVICE void store_logits(const Launch& launch, int output, int feature, float low,
                                  float high) {
  if (feature >= launch.model.vocab) low = -kInfinity;
  if (feature + 1 >= launch.model.vocab) high = -kInfinity;
  const float larger = low != low || high != high ? kInfinity : wave::max(low, high);
  const float largest = wave::reduce<Lanes, kTileRows / 2>(larger, wave::Max{});
  if (output < 0) return;
  const int at = output * launch.model.logit_stride + feature;
  store(launch.buffers.logits + at, Pair{{low, high}});
  if (feature % kTileRows == 0) store(launch.buffers.tile_maxima + at / kTileRows, largest);
}

/// Of one row, for the GEMM that reads them.
LONGWAVE_DEVICE Bf16* expert_channels(const Launch& launch, int row, int expert) {
  const DeviceRouting& routing = launch.model.routing;
  return launch.buffers.expert_gated +
         (row * routing.all_experts + expert) * routing.channel_stride;
}

/// One thread's two features among kPassTiles tiles of a task. Whole waves must make each call.
/// Only a kernel that is `kRoomy` has registers to spare for the operator's constants.
template <Batch kBatch, bool kRoomy = kBatch == Batch::kNarrow>
class Epilogue {
 public:
  /// Fetches what does not depend on the step, so it may come before the task's wait.
  /// Only a GEMM's own sums take its bias.
  LONGWAVE_DEVICE Epilogue(const Launch& launch, const Task& task, int first_tile,
                           bool takes_bias = true)
      : Epilogue(launch, task, Pass{first_tile, task.first + task.count}, takes_bias) {}

  LONGWAVE_DEVICE Epilogue(const Launch& launch, const Task& task, const Pass& pass,
                           bool takes_bias = true)
      : launch_(launch),
        task_(task),
        op_(held<kHolds>(launch.model.ops[task.op], &DeviceOp::factor, &DeviceOp::epsilon,
                         &DeviceOp::gate, &DeviceOp::output_stride, &DeviceOp::first_result_row,
                         &DeviceOp::exchanged)),
        ending_(op().ending),
        expert_(pass.expert),
        feature_(pass.first * kTileRows + 2 * team_lane()),
        end_row_(feature_ < pass.end * kTileRows ? end_row(launch, task) : 0) {
    if (!covers(team())) return;
    if (ending_ == Ending::kResidual) next_norm_ = own_pair(op().next_norm);
    if (takes_bias && op().bias != nullptr) bias_ = own_pair(op().bias);
    if (expert_ != kNoExpert && op().experts.bias != nullptr) bias_ = bias_of(expert_);
  }

  [[nodiscard]] LONGWAVE_DEVICE const DeviceOp& op() const {
    return kHolds ? op_ : launch_.model.ops[task_.op];
  }
  /// Of one of op()'s vectors.
  [[nodiscard]] LONGWAVE_DEVICE Pair own_pair(const float* vectors) const {
    return load<2>(vectors + task_.instance * op().rows + feature_);
  }
  [[nodiscard]] LONGWAVE_DEVICE Pair bias_of(int expert) const {
    const int matrix = task_.instance * launch_.model.routing.all_experts + expert;
    return load<2>(op().experts.bias + matrix * op().rows + feature_);
  }
  [[nodiscard]] LONGWAVE_DEVICE bool covers(int row) const { return row < end_row_; }
  [[nodiscard]] LONGWAVE_DEVICE int feature() const { return feature_; }

  [[nodiscard]] LONGWAVE_DEVICE int hidden_index(int row) const {
    return row * launch_.model.hidden_stride + feature_;
  }

  /// What finish() adds to. Ask early, so that the load is on its way while other work runs.
  [[nodiscard]] LONGWAVE_DEVICE Pair residual(int row) const {
    return ending_ == Ending::kResidual && covers(row)
               ? load<2>(launch_.buffers.residual + hidden_index(row))
               : Pair{};
  }

  /// Which of the step's outputs a row is, or -1.
  [[nodiscard]] LONGWAVE_DEVICE int output_of(int row) const {
    return covers(row) ? step_row(launch_, row).output : -1;
  }

  /// A GEMM's sums over the ranks, for the rows that finish() takes.
  template <int kRows>
  LONGWAVE_DEVICE void receive(int first_row, Pair (&sums)[kRows]) const {
    const Exchange& exchange = launch_.exchange;
    receive_sums<Side>(exchange, round_of(launch_), first_row, kTeams, end_row_, feature_, sums);
  }

  /// Finishes rows first_row + i * kTeams. What other ranks have a part in is only sent to them.
  template <int kRows>
  LONGWAVE_DEVICE void finish(int first_row, const Pair (&scaled_sums)[kRows],
                              const Pair (&residuals)[kRows]) const {
    const auto for_each_row = [&](auto write) {
      visit_rows(first_row, scaled_sums, residuals, write);
    };
    if (__builtin_expect(op().exchanged, false)) {
      send(first_row, scaled_sums);
    } else if (ending_ == Ending::kResidual || ending_ == Ending::kBranch) {
      finish_hidden(first_row, scaled_sums, residuals);
    } else if (ending_ == Ending::kProjected) {
      for_each_row([&](int row, float low, float high) { write_projected(row, low, high); });
    } else if (ending_ == Ending::kGated) {
      for_each_row([&](int row, float gate, float up) { write_gated(row, gate, up); });
    } else {
      for_each_row([&](int row, float low, float high) { write_logits(row, low, high); });
    }
  }

  /// For Ending::kResidual or kBranch.
  template <int kRows>
  LONGWAVE_DEVICE void finish_hidden(int first_row, const Pair (&sums)[kRows],
                                     const Pair (&residuals)[kRows]) const {
    visit_rows(first_row, sums, residuals,
               [&](int row, float low, float high) { write_hidden(row, low, high); });
  }

  LONGWAVE_DEVICE void write_logits(int row, float low, float high) const {
    if (__builtin_expect(launch_.model.logit_cap > 0, false)) {
      const SoftCap capped(launch_.model.logit_cap);
      low = capped(low);
      high = capped(high);
    }
    store_logits(launch_, output_of(row), feature_, low, high);
  }

 private:
  static constexpr bool kWide = kBatch == Batch::kWide;
  static constexpr bool kHolds = kHoldsConstants && kRoomy;
  /// The features that share one sum of squares.
  static constexpr int kSquared = kWide ? wave::kWideRows : kTileRows;

  static LONGWAVE_DEVICE int end_row(const Launch& launch, const Task& task) {
    const RowRange rows = rows_of(launch, task);
    return kWide ? rows.first + rows.count : launch.step.row_count;
  }

  [[nodiscard]] LONGWAVE_DEVICE uint32_t round_of(const Launch& launch) const {
    const Task& task = Arch::reread(task_);
    return launch.exchange.round(launch.model.ops[task.op].all_reduces.at(task.instance));
  }

  /// One row at a time, and the rest move up, which takes far fewer registers than all at once.
  template <int kRows>
  LONGWAVE_DEVICE void send(int first_row, const Pair (&sums)[kRows]) const {
    Pair left[kRows];
#pragma unroll
    for (int i = 0; i < kRows; ++i) left[i] = sums[i];
#pragma unroll 1
    for (int done = 0; done < kRows; ++done) {
      const Launch& launch = Arch::reread(launch_);
      const Exchange& exchange = launch.exchange;
      const int row = first_row + done * kTeams;
      if (ending_ != Ending::kLogits) {
        if (covers(row)) send_sums<Side>(exchange, round_of(launch), row, feature_, left[0]);
      } else if (const int output = output_of(row); output >= 0) {
        send_logits<Side>(exchange, output, feature_, left[0]);
      }
#pragma unroll
      for (int i = 1; i < kRows; ++i) left[i - 1] = left[i];
    }
  }

  template <int kRows, class Write>
  LONGWAVE_DEVICE void visit_rows(int first_row, const Pair (&sums)[kRows],
                                  const Pair (&residuals)[kRows], Write write) const {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      write(first_row + i * kTeams, sums[i].at[0] + bias_.at[0] + residuals[i].at[0],
            sums[i].at[1] + bias_.at[1] + residuals[i].at[1]);
    }
  }

  LONGWAVE_DEVICE void write_hidden(int row, float low, float high) const {
    const Buffers& buffers = launch_.buffers;
    const bool branch = ending_ == Ending::kBranch;
    const int at = hidden_index(op().first_result_row + row);
    if (covers(row) && !branch) {
      store(buffers.normed + at, Arch::pack_bf16(low * next_norm_.at[0], high * next_norm_.at[1]));
    }
    if (covers(row)) store(buffers.residual + at, Pair{{low, high}});
    const float own = covers(row) ? squares_of(low, high) : 0;
    const float squares = wave::reduce<Lanes, kSquared / 2>(own, wave::Sum{});
    if (covers(row) && feature_ % kSquared == 0) store(buffers.squares + at / kSquared, squares);
  }

  LONGWAVE_DEVICE void write_projected(int row, float low, float high) const {
    const int at = (op().first_result_row + row) * op().output_stride + feature_;
    if (covers(row)) store(launch_.buffers.projected + at, Pair{{low, high}});
  }

  LONGWAVE_DEVICE void write_gated(int row, float gate, float up) const {
    const int width = op().output_stride;
    if (!covers(row)) return;
    if (expert_ != kNoExpert) {
      // For every row. Asking which of them chose the expert would cost more.
      return store(expert_channels(launch_, row, expert_) + feature_ / 2,
                   to_bf16(clamped_gate(gate, up, op().gate, launch_.model.routing)));
    }
    store(launch_.buffers.gated + row * width + feature_ / 2,
          to_bf16(activate(gate, op().gate) * up));
  }

  const Launch& launch_;
  const Task& task_;
  std::conditional_t<kHolds, DeviceOp, const DeviceOp&> op_;
  Ending ending_;
  int expert_;
  int feature_;
  int end_row_;
  Pair next_norm_{};
  Pair bias_{};
};

}  // namespace longwave::kernels
