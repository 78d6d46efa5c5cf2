// How a device stores a model's matrices.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

namespace longwave {

enum class WeightFormat : uint8_t { kAuto, kBf16, kPacked };

inline WeightFormat parse_weight_format(const std::string& name) {
  if (name == "auto") return WeightFormat::kAuto;
  if (name == "bf16") return WeightFormat::kBf16;
  if (name == "packed") return WeightFormat::kPacked;
  throw std::invalid_argument("weights is '" + name + "'; it must be auto, bf16 or packed");
}

}  // namespace longwave
