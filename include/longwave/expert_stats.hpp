// What the steps of a mixture of experts have read.
#pragma once

#include <cstdint>

namespace longwave {

/// Totals so far. Their ratio is the distinct experts that a layer reads in a step.
struct ExpertStats {
  int64_t layers = 0;    ///< One for each layer of experts in each step.
  int64_t distinct = 0;  ///< The experts that some row chose in those, shared ones aside.
};

}  // namespace longwave
