// One function for each TaskKind that a CPU runs.
#pragma once

#include <array>
#include <cmath>
#include <span>

#include "abi/task.hpp"
#include "devices/cpu/workspace.hpp"

namespace longwave::cpu {

// gemm_tasks.cpp
void run_embed(const Task& task, Workspace& work, Scratch& scratch);
void run_gemm(const Task& task, Workspace& work, Scratch& scratch);
void run_add_norm(const Task& task, Workspace& work, Scratch& scratch);
void run_sum(const Task& task, Workspace& work, Scratch& scratch);
void run_gather(const Task& task, Workspace& work, Scratch& scratch);

// input_task.cpp
void run_input(const Task& task, Workspace& work, Scratch& scratch);

// expert_tasks.cpp. It is also what run_gemm() does for an operator with routing.
void run_experts(const Task& task, Workspace& work, Scratch& scratch);

// sample_task.cpp
void run_sample(const Task& task, Workspace& work, Scratch& scratch);

// attention_tasks.cpp
void run_projection_norm(const Task& task, Workspace& work, Scratch& scratch);
void run_append(const Task& task, Workspace& work, Scratch& scratch);
void run_attend(const Task& task, Workspace& work, Scratch& scratch);
void run_merge(const Task& task, Workspace& work, Scratch& scratch);

// recurrent_tasks.cpp
void run_recur(const Task& task, Workspace& work, Scratch& scratch);

inline float sigmoid(float x) { return 1 / (1 + std::exp(-x)); }

/// The sum of term(0) to term(count - 1), in a fixed order that vectorises.
template <class Term>
float sum_over(int count, const Term& term) {
  std::array<float, 4> sums{};
  int i = 0;
  for (; i + 4 <= count; i += 4) {
    for (int lane = 0; lane < 4; ++lane) sums[lane] += term(i + lane);
  }
  for (; i < count; ++i) sums[0] += term(i);
  return (sums[0] + sums[2]) + (sums[1] + sums[3]);
}

inline float sum_of_squares(const float* values, int count) {
  return sum_over(count, [&](int i) { return values[i] * values[i]; });
}

/// NaN where the squares overflowed: a scale of 0 would turn that into plausible, wrong logits.
inline float inverse_rms(float squares, int count, float epsilon) {
  if (std::isinf(squares)) return std::nanf("");
  return 1 / std::sqrt(squares / static_cast<float>(count) + epsilon);
}

/// Draws masked outputs after their step, as Backend::draw_masked() asks.
class MaskedSampler {
 public:
  MaskedSampler(const Kernels& kernels, int vocab)
      : sampler_(kernels, vocab), allowed_(1, round_up(vocab, kMaxLanes)) {}
  void draw(Workspace& work, std::span<const int32_t> outputs, std::span<const uint32_t> masks);

 private:
  Sampler sampler_;
  Buffer<float> allowed_;
};

}  // namespace longwave::cpu
