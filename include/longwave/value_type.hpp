// The types of the values in a caller's tensors.
#pragma once

#include <cstdint>

namespace longwave {

enum class ValueType : uint8_t { kBf16, kF16, kF32 };

}  // namespace longwave
