// Synthetic weights. A value is a hash of its index looked up in a table, so any device makes any
// part of a tensor, and all get the same bits.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "checkpoint/tensor.hpp"

namespace longwave {

inline constexpr int kGaussianLevels = 1 << 16;
/// This many levels about the middle are drawn in towards it. Trained weights have more values that
/// are tiny beside their neighbours than a Gaussian has, and those cost packed weights time.
inline constexpr int kFaintLevels = 16;

/// The bf16 bits of the distribution's quantiles at (i + 1/2) / kGaussianLevels.
std::vector<uint16_t> gaussian_levels(const Gaussian& recipe);

/// The levels of elements [4 * quad, 4 * quad + 4), from the low bits up: one SplitMix64 output.
constexpr uint64_t gaussian_quad(uint64_t seed, uint64_t quad) {
  uint64_t bits = seed + (quad + 1) * 0x9E3779B97F4A7C15ULL;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9ULL;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBULL;
  return bits ^ (bits >> 31);
}

/// Which level the element at `index` takes.
constexpr uint16_t gaussian_level(uint64_t seed, uint64_t index) {
  return static_cast<uint16_t>(gaussian_quad(seed, index / 4) >> (16 * (index % 4)));
}

/// The bf16 bits of elements [first, first + out.size()).
void fill_gaussian(const Gaussian& recipe, int64_t first, std::span<uint16_t> out);

/// The largest magnitude of `count` elements from `first`, far sooner than by making them.
float largest_gaussian(const Gaussian& recipe, int64_t first, int64_t count);

}  // namespace longwave
