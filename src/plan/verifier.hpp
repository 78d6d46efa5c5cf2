// Proves a plan right. It shares no logic with the planner, only the format.
#pragma once

#include "graph/program.hpp"
#include "plan/plan.hpp"

namespace longwave {

/// Throws std::logic_error, naming a task, unless all of these hold:
///   - each tile and each share of the step is done exactly once;
///   - no worker can wait forever;
///   - a task happens after every earlier access that it conflicts with, in any interleaving;
///   - where the two are on different dies, a write-back lies between them.
/// Lengths only move work between the shares of one stage, and each share is taken to touch all
/// that it might, so the proof holds at any lengths. A task of experts takes its tiles of all that
/// are chosen, for all the rows, so it holds for any routing too.
void verify(const Plan& plan, const Program& program);

/// The same of pieces that run in turn, and that each exchange lies between two of them.
void verify(std::span<const Plan> pieces, const Program& program);

}  // namespace longwave
