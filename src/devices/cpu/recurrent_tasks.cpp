// Gated DeltaNet, from the projection to attended. A prompt goes row by row as decoding does, so a
// row's bits do not depend on where the steps were cut.
#include <algorithm>
#include <cmath>

#include "devices/cpu/panels.hpp"
#include "devices/cpu/tasks.hpp"

namespace longwave::cpu {
namespace {

/// Added to the squares of a query or a key.
constexpr float kLengthEpsilon = 1e-6F;

float softplus(float x) { return std::max(x, 0.0F) + std::log1p(std::exp(-std::abs(x))); }

void set_length(float* vector, int size, float length) {
  const float scale = length * inverse_rms(sum_of_squares(vector, size), 1, kLengthEpsilon);
  for (int i = 0; i < size; ++i) vector[i] *= scale;
}

/// One value head of one layer.
class RecurrentHead {
 public:
  RecurrentHead(const Task& task, Workspace& work, Scratch& scratch, int head)
      : work_(work),
        scratch_(scratch),
        own_(scratch.recurrent),
        spec_(work.program.recurrences[task.op]),
        weights_(work.weights.of(task)),
        layout_(spec_),
        head_(head) {}

  /// Rows [first, end) are one sequence's.
  void run(int first, int end) {
    project_rates_and_decays(first, end);
    const float* before = own_.state[0];
    if (work_.rows[first].position == 0) {
      std::fill_n(own_.state[0], layout_.size, 0.0F);
    } else {
      before = in_pool(work_.rows[first].from_state);
    }
    for (int row = first; row < end; ++row) {
      const int32_t kept = work_.rows[row].to_state;
      float* after = kept == kNoState ? own_.state[0] : in_pool(kept);
      convolve(row, before + layout_.inputs_offset, after + layout_.inputs_offset);
      update(scratch_.panel[row - first][0], scratch_.up_panel[row - first][0], before, after);
      write_result(row);
      before = after;
    }
  }

 private:
  float* in_pool(int32_t state) {
    return work_.states[state] + weights_.recurrent.state_offset + head_ * layout_.size;
  }

  /// Into the first column of the panel and of the up panel.
  void project_rates_and_decays(int first, int end) {
    const TiledOp& projection = work_.program.ops[weights_.stage[-1].op];
    for (int row = first; row < end; ++row)
      scratch_.scales[row - first] = input_scale(work_, projection, row);
    const auto inputs = work_.operand(projection).rows().subspan(first, end - first);
    project(work_, weights_.parts[0], head_, 1, inputs, scratch_, scratch_.panel);
    project(work_, weights_.parts[1], head_, 1, inputs, scratch_, scratch_.up_panel);
  }

  /// Leaves the query, the key and the value in own_.convolved, and moves the last inputs on.
  void convolve(int row, const float* before, float* after) {
    const size_t channels = layout_.channels;
    const size_t key_dim = spec_.key_dim;
    float* inputs = own_.inputs.data();
    const float* query = work_.projected[row] + head_ / spec_.group_heads() * key_dim;
    float* end = std::copy_n(query, key_dim, inputs);
    end = std::copy_n(query + spec_.key_width(), key_dim, end);
    end = std::copy_n(values_of(row), spec_.value_dim, end);
    std::fill(end, inputs + channels, 0.0F);

    const size_t earlier = spec_.taps - 1;
    const float* taps = &weights_.recurrent.convolutions[head_ * channels * spec_.taps];
    float* sums = own_.convolved.data();
    for (size_t i = 0; i < channels; ++i) sums[i] = taps[earlier * channels + i] * inputs[i];
    for (size_t tap = 0; tap < earlier; ++tap, before += channels, after += channels) {
      for (size_t i = 0; i < channels; ++i) sums[i] += taps[tap * channels + i] * before[i];
      std::copy_n(tap + 1 < earlier ? before + channels : inputs, channels, after);
    }
    work_.kernels.gate({sums, channels}, own_.ones.data(), spec_.activation);
  }

  void update(float rate_logit, float decay_logit, const float* before, float* after) {
    const RecurrentWeights& weights = weights_.recurrent;
    float* query = own_.convolved.data();
    float* key = query + spec_.key_dim;
    set_length(query, spec_.key_dim, 1 / std::sqrt(static_cast<float>(spec_.key_dim)));
    set_length(key, spec_.key_dim, 1);
    const float step = softplus(decay_logit + weights.decay_bias[head_]);
    work_.kernels.delta_rule({.key_dim = spec_.key_dim,
                              .stride = layout_.stride,
                              .query = query,
                              .key = key,
                              .value = key + spec_.key_dim,
                              .decay = std::exp(-weights.decay_scales[head_] * step),
                              .rate = sigmoid(rate_logit),
                              .before = before,
                              .after = after,
                              .result = own_.result.data()});
  }

  void write_result(int row) {
    const int size = spec_.value_dim;
    float* result = own_.result.data();
    const float scale =
        inverse_rms(sum_of_squares(result, size), size, weights_.stage->recurrent.norm.epsilon);
    for (int i = 0; i < size; ++i) result[i] *= scale * weights_.recurrent.norm[i];
    const std::span gates(own_.inputs.data(), size);
    std::copy_n(values_of(row) + spec_.value_width(), size, gates.begin());
    work_.kernels.gate(gates, result, kSilu);
    work_.attended.of(spec_.value_width()).write(row, head_ * size, gates);
  }

  [[nodiscard]] const float* values_of(int row) const {
    return work_.projected[row] + ptrdiff_t{2} * spec_.key_width() +
           ptrdiff_t{head_} * spec_.value_dim;
  }

  Workspace& work_;
  Scratch& scratch_;
  RecurrentScratch& own_;
  const DeltaNetSpec& spec_;
  const StageWeights& weights_;
  HeadState layout_;
  int head_;
};

}  // namespace

void run_recur(const Task& task, Workspace& work, Scratch& scratch) {
  const int heads = work.program.recurrences[task.op].value_heads;
  const auto rows = static_cast<int>(work.rows.size());
  int item = 0;
  for (int first = 0, end = 1; first < rows; first = end++) {
    while (end < rows && work.rows[end].slot == work.rows[first].slot) ++end;
    for (int head = 0; head < heads; ++head) {
      if (item++ % task.count == task.first)
        RecurrentHead(task, work, scratch, head).run(first, end);
    }
  }
}

}  // namespace longwave::cpu
