// Takes a file of kernels through every step.
#pragma once

namespace longwave::compiler {

/// Prints one JSON object for each kernel, which says how to launch it, and gives the exit status.
int compileMain(int argc, char** argv);

}  // namespace longwave::compiler
