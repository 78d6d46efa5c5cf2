// What `longwave plan` and `longwave trace` need of longwave._core.
#pragma once

#include <nanobind/nanobind.h>

namespace longwave {

void bind_inspection(nanobind::module_& module);

}  // namespace longwave
