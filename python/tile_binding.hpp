// The tile model's part of the Python module.
#pragma once

#include <nanobind/nanobind.h>

namespace longwave {

void bind_tiles(nanobind::module_& module);

}  // namespace longwave
