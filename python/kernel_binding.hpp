// What kernel writers use: the wave library's checks, and the emulator.
#pragma once

#include <nanobind/nanobind.h>

namespace longwave {

void bind_kernel_tools(nanobind::module_& module);

}  // namespace longwave
