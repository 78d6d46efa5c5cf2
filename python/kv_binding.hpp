// longwave._core.Codec: the KV codecs on NumPy arrays.
#pragma once

#include <nanobind/nanobind.h>

namespace longwave {

void bind_kv(nanobind::module_& module);

}  // namespace longwave
