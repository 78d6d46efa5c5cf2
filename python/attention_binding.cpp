#include "attention_binding.hpp"

#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <bit>
#include <stdexcept>
#include <string>

#include "attention/problem.hpp"
#include "longwave/attention.hpp"

namespace longwave {
namespace {

namespace nb = nanobind;
using Array = nb::ndarray<nb::ro>;
using Arrays = std::map<std::string, Array>;

[[noreturn]] void refuse(const std::string& name, const std::string& reason) {
  throw std::invalid_argument("attention: " + name + reason);
}

ValueType type_of(const std::string& name, const Array& array) {
  const auto is = [&](nb::dlpack::dtype_code code, int bits) {
    return array.dtype().code == static_cast<uint8_t>(code) && array.dtype().bits == bits;
  };
  if (is(nb::dlpack::dtype_code::Bfloat, 16)) return ValueType::kBf16;
  if (is(nb::dlpack::dtype_code::Float, 16)) return ValueType::kF16;
  if (is(nb::dlpack::dtype_code::Float, 32)) return ValueType::kF32;
  refuse(name, "'s type must be bf16 or f16");
}

HeadsView heads_of(const Arrays& arrays, const std::string& name) {
  const Array& array = arrays.at(name);
  if (array.ndim() != 3 && array.ndim() != 4) {
    refuse(name, " has " + std::to_string(array.ndim()) +
                     " axes, and must be [sequences or pages, tokens, heads, head size], or that "
                     "without the first");
  }
  const size_t token = array.ndim() - 3;
  if (array.stride(token + 2) != 1) {
    refuse(name, "'s last stride is " + std::to_string(array.stride(token + 2)) +
                     ", and must be 1; make it contiguous");
  }
  const auto size = [&](size_t axis) { return static_cast<int64_t>(array.shape(axis)); };
  return {.data = const_cast<void*>(array.data()),
          .type = type_of(name, array),
          .outers = token > 0 ? size(0) : 1,
          .tokens = size(token),
          .heads = size(token + 1),
          .head_dim = size(token + 2),
          .outer_stride = array.stride(0),
          .token_stride = array.stride(token),
          .head_stride = array.stride(token + 1)};
}

/// Null if it was not given. C++ cannot see an array's size, so it is checked here.
const int32_t* indices_of(const Arrays& arrays, const std::string& name, size_t axes,
                          int64_t rows) {
  const auto found = arrays.find(name);
  if (found == arrays.end()) return nullptr;
  const Array& array = found->second;
  if (array.dtype() != nb::dtype<int32_t>()) refuse(name, "'s type must be int32");
  if (array.ndim() != axes || static_cast<int64_t>(array.shape(0)) != rows) {
    refuse(name, " must have " + std::to_string(axes) + " axes, the first of size " +
                     std::to_string(rows));
  }
  int64_t dense_stride = 1;
  for (size_t axis = axes; axis-- > 0; dense_stride *= static_cast<int64_t>(array.shape(axis))) {
    if (array.shape(axis) > 1 && array.stride(axis) != dense_stride)
      refuse(name, " must be contiguous");
  }
  return static_cast<const int32_t*>(array.data());
}

void attend(const Arrays& arrays, bool causal, std::optional<float> scale, uintptr_t stream) {
  AttentionProblem problem;
  problem.query = heads_of(arrays, "query");
  problem.key = heads_of(arrays, "key");
  problem.value = heads_of(arrays, "value");
  problem.output = heads_of(arrays, "output");
  problem.causal = causal;
  problem.scale = scale;
  const int64_t sequences = arrays.contains("query_starts")
                                ? static_cast<int64_t>(arrays.at("query_starts").size()) - 1
                                : problem.query.outers;
  problem.sequences = static_cast<int>(sequences);
  problem.query_starts = indices_of(arrays, "query_starts", 1, sequences + 1);
  problem.key_starts = indices_of(arrays, "key_starts", 1, sequences + 1);
  problem.key_lengths = indices_of(arrays, "key_lengths", 1, sequences);
  problem.page_table = indices_of(arrays, "page_table", 2, sequences);
  if (problem.page_table != nullptr)
    problem.page_table_width = static_cast<int>(arrays.at("page_table").shape(1));
  flash_launch_of(problem);  // A fault in a tensor is named even where there is no device.
  for (const auto& [name, array] : arrays) {
    if (array.device_type() != nb::device::cuda::value) refuse(name, " is not on a CUDA device");
  }
  attention(problem, std::bit_cast<void*>(stream));
}

}  // namespace

void bind_attention(nb::module_& module) {
  module.def("attention", attend, nb::arg(), nb::arg(), nb::arg().none(), nb::arg());
}

}  // namespace longwave
