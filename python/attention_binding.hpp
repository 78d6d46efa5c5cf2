// longwave._core.attention: longwave::attention on DLPack tensors.
#pragma once

#include <nanobind/nanobind.h>

namespace longwave {

void bind_attention(nanobind::module_& module);

}  // namespace longwave
