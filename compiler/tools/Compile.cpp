// longwave-compile: the program behind `longwave compile` and the build's own kernels.
#include "Driver.hpp"

int main(int argc, char** argv) { return longwave::compiler::compileMain(argc, argv); }
