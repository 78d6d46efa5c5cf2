#include "models/delta_net_tensors.hpp"

#include <initializer_list>

namespace longwave {
namespace {

// Far above any real model, and low enough that every width fits an int.
constexpr int kMostRecurrentSize = 1 << 10;
constexpr int kMostTaps = 64;

/// The rows of `matrix` are `groups` equal groups, each with a piece of each size. Returns every
/// group's first piece, then every group's second, and so on.
std::vector<Tensor> pieces(const Tensor& matrix, std::initializer_list<int> sizes, int groups = 1) {
  const auto stride = static_cast<int>(matrix.rows / groups);
  std::vector<Tensor> all;
  int first = 0;
  for (const int size : sizes) {
    all.push_back(groups == 1 ? matrix.part(first, size, 0, matrix.cols)
                              : matrix.select_rows(runs(first, size, stride, groups)));
    first += size;
  }
  return all;
}

}  // namespace

DeltaNetSpec read_delta_net(const Fields& config, Activation activation) {
  const DeltaNetSpec spec{
      .key_heads = config.integer("linear_num_key_heads", 1, kMostRecurrentSize),
      .value_heads = config.integer("linear_num_value_heads", 1, kMostRecurrentSize),
      .key_dim = config.integer("linear_key_head_dim", 1, kMostRecurrentSize),
      .value_dim = config.integer("linear_value_head_dim", 1, kMostRecurrentSize),
      .taps = config.integer("linear_conv_kernel_dim", 1, kMostTaps),
      .activation = activation};
  if (spec.value_heads % spec.key_heads != 0) {
    config.reject("linear_num_key_heads",
                  "; it must divide linear_num_value_heads, " + std::to_string(spec.value_heads));
  }
  return spec;
}

std::vector<Projection> take_delta_net(const TensorSource& source, const std::string& block,
                                       int hidden, bool fused, op::DeltaNet& recurrent) {
  const DeltaNetSpec& spec = recurrent.spec;
  const int keys = spec.key_width();
  const int values = spec.value_width();
  const auto matrix = [&](const char* name, int outputs) {
    return source.take(block + name + ".weight", {outputs, hidden});
  };
  std::vector<Tensor> parts;
  if (fused) {
    const int group = spec.group_heads();
    parts = pieces(matrix("in_proj_qkvz", spec.projected_width()),
                   {spec.key_dim, spec.key_dim, group * spec.value_dim, group * spec.value_dim},
                   spec.key_heads);
    const std::vector<Tensor> both =
        pieces(matrix("in_proj_ba", 2 * spec.value_heads), {group, group}, spec.key_heads);
    recurrent.rate_weight = both[0];
    recurrent.decay_weight = both[1];
  } else {
    parts = pieces(matrix("in_proj_qkv", 2 * keys + values), {keys, keys, values});
    parts.push_back(matrix("in_proj_z", values));
    recurrent.rate_weight = matrix("in_proj_b", spec.value_heads);
    recurrent.decay_weight = matrix("in_proj_a", spec.value_heads);
  }
  const Tensor taps = source.take(block + "conv1d.weight", {2 * keys + values, 1, spec.taps});
  const std::vector<Tensor> convolutions = pieces(taps, {keys, keys, values});
  recurrent.convolutions = {convolutions[0], convolutions[1], convolutions[2]};
  recurrent.decay_log = source.take(block + "A_log", {spec.value_heads});
  recurrent.decay_bias = source.take(block + "dt_bias", {spec.value_heads});
  return {{parts[0]}, {parts[1]}, {parts[2]}, {parts[3]}};
}

}  // namespace longwave
