// What comes either side of a head that is a large GEMM, one workgroup an output.
#pragma once

#include <cstdint>

#include "abi/prefill_launch.hpp"
#include "kernels/activations.hpp"
#include "kernels/sampling/sample.hpp"

namespace longwave::kernels {

/// kHeadInput.
LONGWAVE_DEVICE void gather_head_input(const PrefillLaunch& launch) {
  const int64_t output = Arch::workgroup();
  const int64_t row = Arch::global(launch.head.outputs)[output].row;
  for (int i = Arch::thread() * kChunkValues; i < launch.hidden_stride;
       i += Workgroup::kThreads * kChunkValues) {
    store(launch.gated + output * launch.hidden_stride + i,
          load<kChunkValues>(launch.normed + row * launch.hidden_stride + i));
  }
}

/// Turns an output's sums into logits, in place, and leaves their tiles' maxima.
LONGWAVE_DEVICE void finish_logits(const LargeHead& head, int output, float scale,
                                   bool only_largest) {
  constexpr int kInFlight = 8;
  constexpr int kWidth = 4;
  constexpr int kStep = kWidth * Workgroup::kThreads;
  const LogitBuffers& buffers = head.buffers;
  float* logits = buffers.logits + output * buffers.stride;
  float best = -kInfinity;
  for (int done = 0; done < buffers.stride; done += kInFlight * kStep) {
    const int first = done + kWidth * Arch::thread();
    Vec<float, kWidth> sums[kInFlight] = {};
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i * kStep < buffers.stride) sums[i] = load<kWidth>(logits + first + i * kStep);
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int token = first + i * kStep;
      float largest = -kInfinity;
#pragma unroll
      for (int j = 0; j < kWidth; ++j) {
        float& logit = sums[i].at[j];
        logit = product(logit, scale);
        if (head.cap > 0) logit = SoftCap(head.cap)(logit);
        if (token + j >= buffers.vocab) logit = -kInfinity;
        largest = logit != logit ? kInfinity : wave::max(largest, logit);
      }
      largest = wave::reduce<Lanes, kTileRows / kWidth>(largest, wave::Max{});
      if (token >= buffers.stride) continue;
      if (!only_largest || largest > best) store(logits + token, sums[i]);
      best = wave::max(best, largest);
      if (token % kTileRows == 0)
        store(buffers.tile_maxima + (output * buffers.stride + token) / kTileRows, largest);
    }
  }
}

/// kLogits.
LONGWAVE_DEVICE void finish_head(const PrefillLaunch& launch, SampleScratch& scratch) {
  const LargeHead& head = launch.head;
  const int index = Arch::workgroup();
  const LargeHead::Output output = Arch::global(head.outputs)[index];
  finish_logits(head, index, launch.factor * Arch::global(launch.scales)[output.row],
                output.only_largest);
  Arch::finish_stores();
  Workgroup::barrier();
  const int32_t token =
      Sampler(head.buffers, index, scratch).draw(output.draw.sampling, output.draw.position);
  if (Arch::thread() != 0) return;
  store(head.tokens + index, token);
  if (output.draw.slot >= 0) store(head.buffers.last_tokens + output.draw.slot, token);
}

}  // namespace longwave::kernels
