// Gives the text model's tensors by the names that a checkpoint of text alone has for them.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "checkpoint/checkpoint.hpp"

namespace longwave {

/// For Tensor::select_rows(): `count` runs of `length` indices, which start `stride` apart.
inline std::vector<int32_t> runs(int first, int length, int stride, int count) {
  std::vector<int32_t> indices(static_cast<size_t>(length) * count);
  for (int i = 0; i < length * count; ++i) indices[i] = first + i / length * stride + i % length;
  return indices;
}

struct TensorSource {
  std::function<Tensor(const std::string& name, const Shape& shape)> take;
  /// With `tied`, the embedding's table, unless the checkpoint holds a head that differs from it.
  std::function<Tensor(const Tensor& embedding, bool tied)> take_head;
  /// Whether files hold it, which tells layouts apart. Seeded tensors are in no file.
  std::function<bool(const std::string& name)> has = [](const std::string&) { return false; };
  /// As take_mxfp4_stack(), for a stack whose blocks the files hold.
  std::function<std::vector<Tensor>(const std::string& name, const Shape& shape, int parts)>
      take_blocks{};
  /// Lets the files hold tensors whose names start so, though nobody takes them.
  std::function<void(const std::string& start)> pass_over = [](const std::string&) {};
};

}  // namespace longwave
