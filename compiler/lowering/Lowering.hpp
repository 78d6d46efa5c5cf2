// From scheduled wave ops to a file that a device can load.
#pragma once

#include <mlir/IR/BuiltinOps.h>

#include <optional>
#include <string>
#include <vector>

#include "dialect/Kernel.hpp"

namespace longwave::compiler {

/// What the host must know to call a kernel.
struct Launch {
  struct Axis {
    std::string dim;  ///< If empty, the axis has one workgroup.
    int tile = 1;
  };

  std::string name;
  /// The dimensions that follow its arguments, each as an i32. Those of the grid come first.
  std::vector<std::string> sizes;
  Axis grid[3];
  int threads = 1;
  int sharedBytes = 0;
  bool sharedIsDynamic = false;  ///< Whether the launch must ask for it.
};

/// Replaces a kernel, whose barriers are in place, by an `llvm.func` with scf's loops in it.
std::optional<Launch> lowerKernel(Operation* function);

/// Writes a module of lowered kernels as a code object, as PTX, or for "cpu" as a shared library.
LogicalResult writeBinary(ModuleOp module, StringRef target, StringRef path);

}  // namespace longwave::compiler
