// The embedded code objects. Each is empty for a target that it was not compiled for.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>

namespace longwave::hip {

std::span<const std::byte> longwave_step_code(std::string_view target);
std::span<const std::byte> longwave_coded_step_code(std::string_view target);
std::span<const std::byte> longwave_prefill_code(std::string_view target);
std::span<const std::byte> longwave_side_code(std::string_view target);
std::span<const std::byte> longwave_probe_code(std::string_view target);

}  // namespace longwave::hip
