#include "attention/problem.hpp"

#include <cmath>
#include <numbers>
#include <stdexcept>
#include <string>

namespace longwave {
namespace {

constexpr int64_t kAlignmentBytes = 16;
constexpr int64_t kLeastPageTokens = 16;
constexpr int64_t kMostCount = int64_t{1} << 30;

using std::to_string;

/// `reason` is called only on failure, so that a good call builds no strings.
template <class Reason>
void require(bool holds, Reason reason) {
  if (!holds) throw std::invalid_argument("attention: " + std::string(reason()));
}

std::string type_name(ValueType type) {
  return type == ValueType::kBf16 ? "bf16" : type == ValueType::kF16 ? "f16" : "f32";
}

std::string shape_text(const HeadsView& view) {
  return "[" + to_string(view.outers) + ", " + to_string(view.tokens) + ", " +
         to_string(view.heads) + ", " + to_string(view.head_dim) + "]";
}

void check_layout(const std::string& name, const HeadsView& view) {
  const int64_t value_bytes = view.type == ValueType::kF32 ? 4 : 2;
  const auto check_axis = [&](const char* axis, int64_t size, int64_t stride) {
    require(size >= 1 && size <= kMostCount, [&] {
      return name + " has shape " + shape_text(view) + ", and each size must be from 1 to 2^30";
    });
    require(size == 1 || (stride > 0 && stride * value_bytes % kAlignmentBytes == 0), [&] {
      return name + "'s " + axis + " stride is " + to_string(stride) +
             " values, and must be a positive multiple of 16 bytes; make it contiguous";
    });
  };
  check_axis("outer", view.outers, view.outer_stride);
  check_axis("token", view.tokens, view.token_stride);
  check_axis("head", view.heads, view.head_stride);
  require(view.head_dim == 64 || view.head_dim == 128, [&] {
    return name + "'s head size is " + to_string(view.head_dim) + ", and must be 64 or 128";
  });
  require(view.data != nullptr && reinterpret_cast<uintptr_t>(view.data) % kAlignmentBytes == 0,
          [&] { return name + "'s address must be a multiple of 16 bytes, and not null"; });
}

void check_same_shape(const std::string& name, const HeadsView& view, const std::string& other_name,
                      const HeadsView& other) {
  require(view.outers == other.outers && view.tokens == other.tokens && view.heads == other.heads &&
              view.head_dim == other.head_dim,
          [&] {
            return name + " has shape " + shape_text(view) + ", but " + other_name + " has " +
                   shape_text(other);
          });
}

void check_tensors(const AttentionProblem& p) {
  require(p.query.type != ValueType::kF32,
          [] { return "query's type is f32, and must be bf16 or f16"; });
  const auto check_type = [&](const std::string& name, ValueType type) {
    require(type == p.query.type, [&] {
      return name + "'s type is " + type_name(type) + ", but query's is " + type_name(p.query.type);
    });
  };
  check_type("key", p.key.type);
  check_type("value", p.value.type);
  if (p.output.type != ValueType::kF32) check_type("output", p.output.type);
  check_layout("query", p.query);
  check_layout("key", p.key);
  check_layout("value", p.value);
  check_layout("output", p.output);
  check_same_shape("value", p.value, "key", p.key);
  check_same_shape("output", p.output, "query", p.query);
  require(p.key.head_dim == p.query.head_dim, [&] {
    return "key's head size is " + to_string(p.key.head_dim) + ", but query's is " +
           to_string(p.query.head_dim);
  });
  require(p.query.heads % p.key.heads == 0, [&] {
    return "query's " + to_string(p.query.heads) + " heads are no multiple of key's " +
           to_string(p.key.heads);
  });
}

int checked_sequences(const AttentionProblem& p) {
  const int64_t sequences = p.query_starts != nullptr ? p.sequences : p.query.outers;
  require(p.query_starts == nullptr || (p.query.outers == 1 && sequences >= 1), [] {
    return "query_starts needs one or more sequences, and a query with one outer index";
  });
  if (p.page_table != nullptr) {
    require(p.key_lengths != nullptr && p.key_starts == nullptr,
            [] { return "page_table needs key_lengths, and no key_starts"; });
    require(p.key.tokens % kLeastPageTokens == 0, [&] {
      return "key's pages hold " + to_string(p.key.tokens) +
             " tokens, which must be a multiple of 16";
    });
    require(p.page_table_width >= 1 && p.page_table_width * p.key.tokens <= kMostCount, [&] {
      return "page_table is " + to_string(p.page_table_width) +
             " wide, and must span from one page to 2^30 tokens";
    });
  } else {
    const int64_t outers = p.key_starts != nullptr ? 1 : sequences;
    require(p.key.outers == outers, [&] {
      return "key has shape " + shape_text(p.key) + ", and its first size must be " +
             to_string(outers);
    });
  }
  return static_cast<int>(sequences);
}

wave::HeadTensor tensor_of(const HeadsView& view) {
  // The stride of an axis of one is never used, but must still be valid.
  const auto stride = [&](int64_t size, int64_t given) { return size > 1 ? given : view.head_dim; };
  wave::HeadTensor tensor{};
  tensor.data = view.data;
  tensor.outer_stride = stride(view.outers, view.outer_stride);
  tensor.token_stride = stride(view.tokens, view.token_stride);
  tensor.head_stride = stride(view.heads, view.head_stride);
  tensor.outers = static_cast<int32_t>(view.outers);
  tensor.tokens = static_cast<int32_t>(view.tokens);
  tensor.heads = static_cast<int32_t>(view.heads);
  tensor.head_dim = static_cast<int32_t>(view.head_dim);
  return tensor;
}

}  // namespace

kernels::FlashLaunch flash_launch_of(const AttentionProblem& problem) {
  check_tensors(problem);
  const double scale =
      problem.scale.value_or(1 / std::sqrt(static_cast<double>(problem.query.head_dim)));
  require(scale > 0 && std::isfinite(scale),
          [&] { return "scale is " + to_string(scale) + ", and must be positive and finite"; });
  kernels::FlashLaunch launch{};
  launch.sequences = checked_sequences(problem);
  launch.query = tensor_of(problem.query);
  launch.key = tensor_of(problem.key);
  launch.value = tensor_of(problem.value);
  launch.output = problem.output.data;
  launch.output_outer_stride = problem.output.outer_stride;
  launch.output_token_stride = problem.output.token_stride;
  launch.output_head_stride = problem.output.head_stride;
  launch.query_starts = problem.query_starts;
  launch.key_starts = problem.key_starts;
  launch.key_lengths = problem.key_lengths;
  launch.page_table = problem.page_table;
  launch.page_table_width = problem.page_table_width;
  launch.score_scale = static_cast<float>(scale * std::numbers::log2e);
  launch.causal = problem.causal;
  launch.f16 = problem.query.type == ValueType::kF16;
  launch.f32_output = problem.output.type == ValueType::kF32;
  return launch;
}

}  // namespace longwave
