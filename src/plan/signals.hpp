// Chains placed operators together with counters.
#pragma once

#include <span>

#include "plan/placement.hpp"
#include "plan/plan.hpp"

namespace longwave {

/// Sets the plan's tasks and counters from its topology. Each operator follows the one before. A
/// worker waits before its first task of an operator, and signals after its last.
void connect(std::span<const PlacedOperator> operators, Sync sync, Plan& plan);

}  // namespace longwave
