// The formats of abi/kv_format.hpp on the host: the CPU back end's codec, and the kernels'
// reference.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>
#include <vector>

#include "abi/kv_format.hpp"

namespace longwave::kv {

inline constexpr int kMostHeadDim = 512;

/// Throws std::invalid_argument for a name that is no type. "f16" is taken as bf16.
Type parse_type(std::string_view name);
std::string_view name_of(Type type);

/// Throws std::invalid_argument unless `type` can take vectors of this size.
void check_head_dim(Type type, int head_dim);

/// The rotation by butterflies, and its inverse.
void rotate(std::span<float> vector);
void unrotate(std::span<float> vector);
/// The same rotation as a row-major matrix.
std::vector<float> rotation_matrix(int head_dim);

/// One vector that is already rotated, to and from its place among the planes at `codes`.
void encode(std::span<const float> rotated, const Planes& planes, int position, std::byte* codes);
void decode(const std::byte* codes, const Planes& planes, int position, std::span<float> rotated);

/// Codes vectors on their own, rotation included.
class Codec {
 public:
  /// With `qjl`, a vector also keeps the norm of its error and the signs of a random projection of
  /// it, which makes inner products unbiased, at the price of more variance.
  Codec(Type type, int head_dim, bool qjl);

  [[nodiscard]] size_t vector_bytes() const;
  void encode(std::span<const float> vector, std::byte* codes) const;
  void decode(const std::byte* codes, std::span<float> vector) const;

 private:
  Planes planes_;
  std::vector<float> projection_;  // [head_dim][head_dim], or empty
};

}  // namespace longwave::kv
