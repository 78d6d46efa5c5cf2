// How a config says that one matrix is quantised.
#pragma once

#include <cstdint>

#include "checkpoint/quantised_matrix.hpp"

namespace longwave {

/// Whose names and packing the tensors have.
enum class Maker : uint8_t { kFp8, kCompressedTensors, kAwq, kGptq, kGptqV2, kModelOpt };

struct QuantisationScheme {
  Maker maker = Maker::kFp8;
  WeightFormat format = WeightFormat::kFp8;
  ScaleGroup group{};  ///< With kFp4, it has 16 columns for NVFP4 and 32 for MXFP4.
  bool symmetric = true;
};

}  // namespace longwave
