// The head of a greedy step. A screen, which is the head rounded to eight bits, bounds each logit
// from both sides. Only the strips that might hold the largest are then multiplied exactly, so the
// token is the one that the whole head would give, for two thirds of the bytes.
#pragma once

#include <cstdint>

#include "kernels/gemm/epilogue.hpp"
#include "kernels/gemm/gemm.hpp"
#include "kernels/layout.hpp"

namespace longwave::kernels {

/// Each team has a row of each group. The strips that are passed over keep upper bounds as their
/// logits, all below the largest true one.
template <int kGroups>
class ScreenedHead {
 public:
  /// Follows the task's wait.
  LONGWAVE_DEVICE ScreenedHead(const Launch& launch, GemmScratch<kGroups>& scratch)
      : launch_(launch), scratch_(scratch) {
#pragma unroll
    for (int g = 0; g < kGroups; ++g) rows_[g] = measure(g * kTeams + team());
  }

  /// Bounds the logits of one pass. If it `nominates`, its best may become the leader.
  template <class Stream>
  LONGWAVE_DEVICE void bound(const Task& task, int pass, bool nominates,
                             InputPanels<kGroups>& panels, Stream& stream) const {
    const int strips = wave::min(kPassTiles, task.first + task.count - pass);
    const int feature = pass * kTileRows + 2 * team_lane();
    Vec<ScreenRow, 2> weights{};
    if (has_rows() && 2 * team_lane() < strips * kTileRows)
      weights = load<2>(launch().model.screen_rows + feature);
    for (int col = 0; col < cols(); col += kHeldCols<kGroups>) {
      if (pass == task.first || cols() > kHeldCols<kGroups>) {
        panels.aim(input(), col, cols());
        panels.load();
      }
      constexpr int kStrips = ScreenTiles::kStrips;
      panels.sum(ScreenTiles{}, stream, ceil_div(strips, kStrips),
                 [&](int run, int group, const ScreenTiles::Sums& sums) {
#pragma unroll
                   for (int i = 0; i < kStrips; ++i) {
                     keep_sums(scratch_, group, sums.at[i], run * kStrips + i, col > 0, true);
                   }
                 });
    }
    Workgroup::barrier();
    if (has_rows()) {
#pragma unroll
      for (int g = 0; g < kGroups; ++g)
        write_bounds(features_of(g, pass, strips), weights, nominates);
    }
    Arch::finish_stores();
    Workgroup::barrier();
  }

  /// Multiplies exactly those of the task's first `count` strips that reach the bound in some row.
  LONGWAVE_DEVICE void settle(const Task& task, int count, int which) const {
    for (int done = 0; done < count; done += Workgroup::kThreads) {
      const int own = done + Arch::thread();
      const uint32_t bit = own < count && reaches(task.first + own, which) ? 1U << team_lane() : 0;
      scratch_.wanted[team()] = wave::reduce<Lanes, kTeamLanes>(bit, wave::Sum{});
      Workgroup::barrier();
#pragma unroll 1
      for (int word = 0; word < kTeams; ++word) {
        for (uint32_t bits = Arch::reread(static_cast<int>(scratch_.wanted[word])); bits != 0;
             bits &= bits - 1) {
          multiply_exactly(task.first + done + word * kTeamLanes + Arch::lowest_bit(bits));
        }
      }
      Arch::finish_stores();
      Workgroup::barrier();
    }
  }

 private:
  static_assert(kTeamLanes == 32, "a team's strips fill a word");

  struct InputRow {
    int output;  // or -1
    float scale;
    float sum;
    float norm;
  };

  /// This thread's two, of its team's row of a group.
  struct Features {
    int group;
    int first;
    bool covered;
  };

  [[nodiscard]] LONGWAVE_DEVICE const Launch& launch() const { return Arch::reread(launch_); }
  [[nodiscard]] LONGWAVE_DEVICE const DeviceOp& head() const {
    return launch().model.ops[launch().model.screened_op];
  }
  [[nodiscard]] LONGWAVE_DEVICE int cols() const { return launch().model.hidden_stride; }
  /// Whether this wave has any.
  [[nodiscard]] LONGWAVE_DEVICE bool has_rows() const {
    return Arch::wave() * Arch::kWaveSize < launch().step.row_count * kTeamLanes;
  }
  [[nodiscard]] LONGWAVE_DEVICE OperandRows<kGroups> input() const {
    return {launch(), launch().buffers.normed, cols()};
  }

  [[nodiscard]] LONGWAVE_DEVICE InputRow measure(int row) const {
    RowSquares residual(launch_, row);
    residual.load();
    float sum = 0;
    float squares = 0x1p-100F;  // More than can underflow.
    constexpr int kLoads = 4;
    constexpr int kStep = kTeamLanes * kChunkValues;
    const Bf16* input = launch_.buffers.normed + row * cols();
#pragma unroll 1
    for (int first = team_lane() * kChunkValues; first < cols(); first += kLoads * kStep) {
      wave::Chunk chunks[kLoads] = {};
#pragma unroll
      for (int i = 0; i < kLoads; ++i) {
        if (first + i * kStep < cols())
          chunks[i] = load<4>(reinterpret_cast<const uint32_t*>(input + first + i * kStep));
      }
#pragma unroll
      for (const wave::Chunk& chunk : chunks) {
        for (const Bf16 value : wave::bit_cast<Vec<Bf16, kChunkValues>>(chunk).at) {
          sum += wave::to_float(value);
          squares += wave::to_float(value) * wave::to_float(value);
        }
      }
    }
    sum = wave::reduce<Lanes, kTeamLanes>(sum, wave::Sum{});
    squares = wave::reduce<Lanes, kTeamLanes>(squares, wave::Sum{});
    return {.output = row < launch_.step.row_count ? step_row(launch_, row).output : -1,
            .scale = (head().normalises ? residual.inverse_rms(head().epsilon) : 1) * head().factor,
            .sum = sum,
            .norm = squares * Arch::rsqrt(squares)};
  }

  [[nodiscard]] LONGWAVE_DEVICE Features features_of(int group, int first_strip, int strips) const {
    return {group, first_strip * kTileRows + 2 * team_lane(),
            rows_[group].output >= 0 && 2 * team_lane() < strips * kTileRows};
  }

  [[nodiscard]] LONGWAVE_DEVICE bool counts(Features own, int i) const {
    return own.covered && own.first + i < launch().model.vocab;
  }

  /// Of a soft cap. Its approximations may put two near logits out of order by less than this.
  static constexpr float kCapSlack = 0x1p-16F;

  [[nodiscard]] LONGWAVE_DEVICE float capped(float logit, float slack = 0) const {
    const float cap = launch().model.logit_cap;
    if (__builtin_expect(cap == 0, true)) return logit;
    return __builtin_fmaf(slack, cap, SoftCap(cap)(logit));
  }

  LONGWAVE_DEVICE void write(Features own, const Pair& logits) const {
    store_logits(launch(), own.covered ? rows_[own.group].output : -1, own.first, logits.at[0],
                 logits.at[1]);
  }

  LONGWAVE_DEVICE void write_bounds(Features own, const Vec<ScreenRow, 2>& weights,
                                    bool nominates) const {
    const InputRow& row = rows_[own.group];
    const Pair sums = total_sums(scratch_, own.group);
    Pair upper;
    float best_upper = -kInfinity;
    float best_lower = -kInfinity;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const float middle = weights.at[i].step * (sums.at[i] - ScreenRow::kZero * row.sum);
      const float error = weights.at[i].error * row.norm;  // by Cauchy and Schwarz
      upper.at[i] = (middle + error) * row.scale;
      if (!counts(own, i) || !(upper.at[i] < kInfinity && upper.at[i] > -kInfinity)) {
        upper.at[i] = kInfinity;
        continue;
      }
      upper.at[i] = capped(upper.at[i], kCapSlack);
      best_upper = wave::max(best_upper, upper.at[i]);
      best_lower = wave::max(best_lower, capped((middle - error) * row.scale, -kCapSlack));
    }
    write(own, upper);
    if (nominates) raise(ScreenBounds::kLeader, own.group, best_upper);
    raise(ScreenBounds::kFloor, own.group, best_lower);
  }

  /// Nobody waits for a bound: one that is too low only costs time.
  LONGWAVE_DEVICE void raise(int which, int group, float value) const {
    value = wave::reduce<Lanes, kTeamLanes>(value, wave::Max{});
    if (team_lane() == 0 && value > -kInfinity) {
      Arch::raise(&launch().buffers.screen_bounds->keys[which][group * kTeams + team()],
                  ordered_key(value));
    }
  }

  [[nodiscard]] LONGWAVE_DEVICE bool reaches(int strip, int which) const {
    const Launch& now = launch();
    const int strips = now.model.logit_stride / kTileRows;
    int reached = 0;
#pragma unroll 1
    for (int first = 0; first < kGroups * kTeams; first += kTeams) {
      uint32_t bounds[kTeams];
      float maxima[kTeams];
#pragma unroll
      for (int i = 0; i < kTeams; ++i) {
        const int row = wave::min(first + i, now.step.row_count - 1);
        const int output = step_row(now, row).output;
        // No key reaches all ones.
        bounds[i] = Arch::peek(&now.buffers.screen_bounds->keys[which][row]) |
                    (output < 0 ? UINT32_MAX : 0);
        maxima[i] = Arch::global(now.buffers.tile_maxima)[wave::max(0, output) * strips + strip];
      }
#pragma unroll
      for (int i = 0; i < kTeams; ++i) reached += ordered_key(maxima[i]) >= bounds[i] ? 1 : 0;
    }
    return reached > 0;
  }

  /// Straight from memory, and in multiply()'s order, so that the bits are its own.
  LONGWAVE_DEVICE void multiply_exactly(int strip) const {
    const int blocks = cols() / kBlockCols;
    const wave::PackedBlock* weights =
        Arch::global(reinterpret_cast<const wave::PackedBlock*>(head().blocks)) +
        int64_t{strip} * blocks;
    Arch::fetch_to_cache(weights, blocks * sizeof(wave::PackedBlock), Workgroup::kThreads);
    const OperandRows<kGroups> rows = input();
    for (int col = 0; col < cols(); col += kHeldCols<kGroups>) {
      BlockGemm::Accumulator sums[kGroups] = {};
      const int end = wave::min(blocks, (col + kHeldCols<kGroups>) / kBlockCols);
#pragma unroll 1
      for (int block = col / kBlockCols + Arch::wave(); block < end; block += Workgroup::kWaves) {
        BlockGemm::Operand operands[kGroups] = {};
#pragma unroll
        for (int g = 0; g < kGroups; ++g) {
          if (rows.at[g] != nullptr)
            operands[g] = BlockGemm::load_operand(Arch::global(rows.at[g] + block * kBlockCols));
        }
        const BlockGemm::Block exact =
            BlockGemm::read_packed(weights[block]).template widen<Lanes>(head().spills);
#pragma unroll
        for (int g = 0; g < kGroups; ++g) BlockGemm::multiply(sums[g], exact, operands[g]);
      }
#pragma unroll
      for (int g = 0; g < kGroups; ++g) keep_sums(scratch_, g, sums[g], 0, col > 0, true);
    }
    Workgroup::barrier();
#pragma unroll
    for (int g = 0; g < kGroups; ++g) {
      const Features own = features_of(g, strip, 1);
      const Pair sums = total_sums(scratch_, g);
      const Pair logits{{capped(sums.at[0] * rows_[g].scale), capped(sums.at[1] * rows_[g].scale)}};
      write(own, logits);
      raise(ScreenBounds::kFloor, g,
            wave::Max{}(counts(own, 0) ? logits.at[0] : -kInfinity,
                        counts(own, 1) ? logits.at[1] : -kInfinity));
    }
    Workgroup::barrier();
  }

  const Launch& launch_;
  GemmScratch<kGroups>& scratch_;
  InputRow rows_[kGroups];
};

/// A true logit is a far better floor than a lower bound. So each worker's first half nominates a
/// leader, whose owner multiplies it while the rest are still being screened.
template <int kGroups, class Tasks, class Stream>
LONGWAVE_DEVICE void screen(const Launch& launch, Tasks& tasks, Stream& stream,
                            GemmScratch<kGroups>& scratch) {
  tasks.wait();
  const ScreenedHead<kGroups> head(launch, scratch);
  InputPanels<kGroups> panels;
  const int passes = ceil_div(tasks.task().count, kPassTiles);
  for (int pass = 0; pass < passes; ++pass) {
    const Task& task = tasks.task();
    head.bound(task, task.first + pass * kPassTiles, pass < passes / 2, panels, stream);
    const bool last = pass + 1 == passes;
    if (last || pass == passes * 2 / 3) {
      head.settle(task, last ? task.count : passes / 2 * kPassTiles,
                  last ? ScreenBounds::kFloor : ScreenBounds::kLeader);
    }
  }
}

}  // namespace longwave::kernels
