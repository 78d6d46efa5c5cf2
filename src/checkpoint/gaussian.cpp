#include "checkpoint/gaussian.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "checkpoint/float16.hpp"

namespace longwave {
namespace {

/// Solves for the upper half by Newton's method, each quantile starting from the one before.
std::vector<float> solve_standard_quantiles() {
  constexpr int kNewtonSteps = 6;
  std::vector<float> quantiles(kGaussianLevels);
  double x = 0;
  for (int level = kGaussianLevels / 2; level < kGaussianLevels; ++level) {
    const double tail = 1 - (level + 0.5) / kGaussianLevels;
    for (int step = 0; step < kNewtonSteps; ++step) {
      const double density = std::exp(-x * x / 2) / std::sqrt(2 * std::numbers::pi);
      x += (std::erfc(x / std::numbers::sqrt2) / 2 - tail) / density;
    }
    quantiles[level] = static_cast<float>(x);
    quantiles[kGaussianLevels - 1 - level] = -quantiles[level];
  }
  for (int level = 0; level < kFaintLevels; ++level) {
    quantiles[(kGaussianLevels - kFaintLevels) / 2 + level] /= kFaintLevels;
  }
  return quantiles;
}

const std::vector<float>& standard_quantiles() {
  static const std::vector<float> quantiles = solve_standard_quantiles();
  return quantiles;
}

/// The product is exact in double, so a fused multiply-add cannot change the bits.
uint16_t scaled(const Gaussian& recipe, float quantile) {
  return float_to_bf16(static_cast<float>(recipe.mean + double{recipe.stddev} * quantile));
}

}  // namespace

std::vector<uint16_t> gaussian_levels(const Gaussian& recipe) {
  std::vector<uint16_t> levels;
  levels.reserve(kGaussianLevels);
  for (const float quantile : standard_quantiles()) levels.push_back(scaled(recipe, quantile));
  return levels;
}

void fill_gaussian(const Gaussian& recipe, int64_t first, std::span<uint16_t> out) {
  const float* quantiles = standard_quantiles().data();
  // The look-ups have a loop of their own, so that the arithmetic's is vectorised.
  std::array<float, 256> drawn;
  while (!out.empty()) {
    const size_t skipped = first % 4;
    const size_t count = std::min(out.size(), drawn.size() - skipped);
    for (size_t i = 0; i < skipped + count; i += 4) {
      const uint64_t levels = gaussian_quad(recipe.seed, (first + i) / 4);
      for (size_t k = 0; k < 4; ++k) drawn[i + k] = quantiles[levels >> 16 * k & 0xFFFF];
    }
    for (size_t i = 0; i < count; ++i) out[i] = scaled(recipe, drawn[skipped + i]);
    first += static_cast<int64_t>(count);
    out = out.subspan(count);
  }
}

float largest_gaussian(const Gaussian& recipe, int64_t first, int64_t count) {
  // Values are in the order of their levels.
  uint16_t least = UINT16_MAX;
  uint16_t most = 0;
  const auto admit = [&](uint16_t level) {
    least = std::min(least, level);
    most = std::max(most, level);
  };
  const int64_t end = first + count;
  for (; first < end && first % 4 != 0; ++first) admit(gaussian_level(recipe.seed, first));
  for (; first + 4 <= end; first += 4) {
    const uint64_t levels = gaussian_quad(recipe.seed, first >> 2);
    for (int k = 0; k < 4; ++k) admit(static_cast<uint16_t>(levels >> 16 * k));
  }
  for (; first < end; ++first) admit(gaussian_level(recipe.seed, first));
  const auto magnitude = [&](uint16_t level) {
    return std::abs(bf16_to_float(scaled(recipe, standard_quantiles()[level])));
  };
  return std::max(magnitude(least), magnitude(most));
}

}  // namespace longwave
