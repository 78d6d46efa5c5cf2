// The verifier's own account of a step: a sequential program, and what each task of it touches.
#pragma once

#include <string>
#include <vector>

#include "graph/program.hpp"
#include "plan/plan.hpp"

namespace longwave::proof {

inline constexpr int kBuffers = 18;

/// Its tasks write disjoint parts.
struct Statement {
  Task name;        ///< Its kind, operator and instance.
  int weight_rows;  ///< 0 where tasks take shares.
  unsigned reads;   ///< A bit for each buffer.
  unsigned writes;
  int k_splits = 1;
  int row_tiles = 0;                     ///< 0 if its tasks must take all the rows.
  const AttentionSpec* heads = nullptr;  ///< If what it touches lies by KV head.
  int exchanges_before = 0;
  /// Whether a task takes the routes that its worker kept from the statement before.
  bool keeps_routes = false;
};

/// Of the whole step, even for a piece.
std::vector<Statement> sequential_program(const Program& program, const Plan& plan);

/// What one task touches: the whole of its stage's buffers, but of those in `zoned` only the KV
/// heads, or the tiles, [first, end).
struct Footprint {
  int stage = 0;
  unsigned reads = 0;
  unsigned writes = 0;
  unsigned zoned = 0;
  int first = 0;
  int end = 0;

  [[nodiscard]] bool must_follow(const Footprint& other) const {
    unsigned shared = (writes & (other.reads | other.writes)) | (reads & other.writes);
    if (end <= other.first || other.end <= first) shared &= ~(zoned & other.zoned);
    return shared != 0 && other.stage < stage;
  }
};

Footprint footprint(const Task& task, const Statement& statement, int index);

/// Rejects `tasks` unless they do each tile or share of the stage exactly once.
void check_done_once(const Program& program, const Statement& statement,
                     const std::vector<Task>& tasks, int granule);

[[noreturn]] void reject(const std::string& reason);

}  // namespace longwave::proof
