// The ways in which quantisation configs name modules.
#pragma once

#include <functional>
#include <string>

namespace longwave {

/// Whether it takes in a module, such as "model.layers.0.mlp.up_proj".
using ModulePattern = std::function<bool(const std::string& module)>;

/// "re:" starts a regular expression, which must match from the name's start. Any other text is
/// some adjacent parts of the name, in which * stands for anything. Throws std::invalid_argument.
ModulePattern module_pattern(const std::string& text);

}  // namespace longwave
