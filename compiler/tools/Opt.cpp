// longwave-opt: mlir-opt, with the wave dialect and its passes.
#include <mlir/IR/DialectRegistry.h>
#include <mlir/Tools/mlir-opt/MlirOptMain.h>

#include "Passes.hpp"

int main(int argc, char** argv) {
  mlir::DialectRegistry registry;
  longwave::compiler::registerEverything(registry);
  return mlir::asMainReturnCode(mlir::MlirOptMain(argc, argv, "Longwave's optimiser\n", registry));
}
