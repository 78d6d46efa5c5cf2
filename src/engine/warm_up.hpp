// Pays at load for what a GPU would otherwise do on first use, while streams wait.
#pragma once

#include "devices/backend.hpp"

namespace longwave {

/// Runs prompts of many lengths, then a full batch, so that the driver has loaded the kernels for
/// them. Call it before the back end has any other user.
void warm_up(Backend& backend, int max_seq_length);

}  // namespace longwave
