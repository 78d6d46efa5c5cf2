#include "devices/cpu/recurrent_layer.hpp"

#include <cmath>

namespace longwave::cpu {
namespace {

std::vector<float> floats_of(const Tensor& tensor) {
  std::vector<float> values(tensor.elements());
  read_f32(tensor, 0, values);
  return values;
}

}  // namespace

size_t state_floats(const Program& program) {
  size_t floats = 0;
  for (const Stage& stage : program.stages) {
    const DeltaNetSpec& spec = stage.recurrent.spec;
    if (stage.kind == TaskKind::kRecur) floats += spec.value_heads * HeadState(spec).size;
  }
  return floats;
}

RecurrentWeights::RecurrentWeights(const op::DeltaNet& layer, size_t floats_before)
    : state_offset(floats_before),
      decay_scales(floats_of(layer.decay_log)),
      decay_bias(floats_of(layer.decay_bias)),
      norm(layer.norm.factors()) {
  for (float& scale : decay_scales) scale = std::exp(scale);
  const DeltaNetSpec& spec = layer.spec;
  const size_t channels = HeadState(spec).channels;
  const size_t taps = spec.taps;
  convolutions.resize(spec.value_heads * taps * channels);
  for (size_t part = 0; part < layer.convolutions.size(); ++part) {
    const std::vector<float> stored = floats_of(layer.convolutions[part]);
    const size_t size = part < 2 ? spec.key_dim : spec.value_dim;
    for (int head = 0; head < spec.value_heads; ++head) {
      const float* from = &stored[(part < 2 ? head / spec.group_heads() : head) * size * taps];
      float* to = &convolutions[head * taps * channels + part * spec.key_dim];
      for (size_t i = 0; i < size * taps; ++i) to[i % taps * channels + i / taps] = from[i];
    }
  }
}

}  // namespace longwave::cpu
