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

}  // namespace longwave
