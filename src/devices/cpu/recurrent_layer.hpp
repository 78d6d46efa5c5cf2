// How the CPU holds a recurrent layer's state and its small weights.
#pragma once

#include <cstddef>
#include <vector>

#include "devices/cpu/kernels/kernels.hpp"
#include "graph/program.hpp"

namespace longwave::cpu {

/// One value head's part of a state, in floats: S as [key_dim, stride], and then the convolution's
/// last inputs as [taps - 1, channels], oldest first. Channels are the query's, the key's and the
/// value's. Padding stays zero.
struct HeadState {
  explicit HeadState(const DeltaNetSpec& spec)
      : stride(round_up(spec.value_dim, kMaxLanes)),
        channels(round_up(2 * spec.key_dim + stride, kMaxLanes)),
        inputs_offset(static_cast<size_t>(spec.key_dim) * stride),
        size(inputs_offset + static_cast<size_t>(spec.taps - 1) * channels) {}

  int stride;
  int channels;
  size_t inputs_offset;
  size_t size;
};

/// Of one state: every head of every recurrent layer, in order.
size_t state_floats(const Program& program);

struct RecurrentWeights {
  RecurrentWeights() = default;
  RecurrentWeights(const op::DeltaNet& layer, size_t floats_before);

  size_t state_offset = 0;          ///< Of its first head.
  std::vector<float> convolutions;  ///< [value head, tap, HeadState::channels]
  std::vector<float> decay_scales;  ///< exp(decay_log)
  std::vector<float> decay_bias;
  std::vector<float> norm;
};

}  // namespace longwave::cpu
