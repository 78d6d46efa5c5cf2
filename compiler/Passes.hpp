// The compiler's steps as MLIR passes, and what a tool must register to run them.
#pragma once

namespace mlir {
class DialectRegistry;
}

namespace longwave::compiler {

/// The wave dialect and its passes, with all of MLIR's own.
void registerEverything(mlir::DialectRegistry& registry);

}  // namespace longwave::compiler
