#include "plan/stages.hpp"

#include <algorithm>
#include <array>
#include <stdexcept>
#include <utility>

namespace longwave::proof {
namespace {

using enum TaskKind;

enum Buffer : uint32_t {
  kTokens = 1U << 0,
  kResidual = 1U << 1,
  kNormed = 1U << 2,  // with its squares, in every view
  kProjected = 1U << 3,
  kCache = 1U << 4,
  kPartials = 1U << 5,
  kAttended = 1U << 6,
  kGated = 1U << 7,
  kLogits = 1U << 8,
  kSplitSums = 1U << 9,
  kOwnLogits = 1U << 10,
  kBranch = 1U << 11,  // with its squares
  kExpertResults = 1U << 12,
  kStates = 1U << 13,
  kSides = 1U << 14,  // the two branches of a sum
  kLayerInputs = 1U << 15,
  kFeatures = 1U << 16,  // that a step keeps, or an earlier one kept
  kJoined = 1U << 17,
};
/// By Ending, and by Operand.
constexpr std::array<unsigned, 7> kResults{
    kResidual | kNormed, kBranch, kProjected, kGated, kLogits, kLayerInputs, kGated};
constexpr std::array<unsigned, 5> kOperands{0, kNormed, kAttended, kGated, kJoined};

constexpr unsigned kByHead = kProjected | kCache | kPartials | kAttended;

/// What an operator that is no GEMM reads.
unsigned inputs_of(const TiledOp& op) {
  if (op.kind == kAddNorm)
    return op.ending == Ending::kBranch ? unsigned{kSides} : kBranch | kResidual;
  if (op.kind == kInput) return kTokens | kFeatures;
  return op.ending == Ending::kLayerInputs ? kTokens | kProjected : unsigned{kTokens};
}

/// Which of queries, keys and values a row of their matrix is in, and for which KV head.
std::pair<int, int> section_and_head(int row, const AttentionSpec& c) {
  const int head = row / c.head_dim;
  if (head < c.heads) return {0, head / (c.heads / c.kv_heads)};
  return {1 + (head - c.heads) / c.kv_heads, (head - c.heads) % c.kv_heads};
}

/// `tasks` are those that cover one split of K for one row tile; `gap` names it.
void check_tiles(const Program& program, const Statement& statement, std::vector<Task> tasks,
                 Task gap, int granule) {
  const bool shares = statement.weight_rows == 0;
  int total = (statement.weight_rows + kTileRows - 1) / kTileRows;
  if (shares) total = tasks.empty() ? 1 : tasks[0].count;
  const auto reject_gap = [&](int from, int to) {
    gap.first = static_cast<uint16_t>(from);
    gap.count = static_cast<uint16_t>(shares ? total : to - from);
    reject("nobody does " + describe(gap, program));
  };
  std::ranges::sort(tasks, {}, &Task::first);
  int next = 0;
  for (const Task& task : tasks) {
    if (task.first > next) reject_gap(next, task.first);
    if (task.first < next) reject(describe(task, program) + " repeats another task's work");
    next += shares ? 1 : task.count;
    if (task.count == 0 || next > total ||
        (shares ? task.count != total : task.first % granule != 0)) {
      reject(describe(task, program) + " does not fit its stage");
    }
  }
  if (next < total) reject_gap(next, total);
}

}  // namespace

void reject(const std::string& reason) { throw std::logic_error("invalid plan: " + reason); }

std::vector<Statement> sequential_program(const Program& program, const Plan& plan) {
  const StepShape& shape = plan.shape;
  const int row_tiles = shape.wide ? (shape.rows + kRowTileRows - 1) / kRowTileRows : 0;
  std::vector<Statement> statements;
  int exchanges = 0;
  for (const Stage& stage : program.stages) {
    const auto add = [&](TaskKind kind, int rows, unsigned reads, unsigned writes) -> Statement& {
      const Task name{.kind = kind,
                      .op = static_cast<uint8_t>(stage.op),
                      .instance = static_cast<uint16_t>(stage.instance)};
      return statements.emplace_back(Statement{.name = name,
                                               .weight_rows = rows,
                                               .reads = reads,
                                               .writes = writes,
                                               .exchanges_before = exchanges});
    };
    if (stage.kind == kAttend) {
      const AttentionSpec& spec = program.attentions[stage.op];
      const bool whole_rows = spec.norm.scope == QkNorm::Scope::kProjection;
      if (whole_rows) {
        add(kProjectionNorm, 0, kProjected, kProjected);
      } else if (spec.reads_qkv()) {
        statements.back().heads = &spec;
      }
      if (shape.append_apart && !spec.borrows) add(kAppend, 0, kProjected, kCache);
      if (spec.heads == 0) continue;
      add(kAttend, 0, kProjected | kCache, kCache | kPartials | kAttended).heads = &spec;
      const unsigned gates = spec.gated ? unsigned{kProjected} : 0;
      if (shape.splits_of(spec) > 1) add(kMerge, 0, kPartials | gates, kAttended).heads = &spec;
      continue;
    }
    if (stage.kind == kRecur) {
      add(kRecur, 0, kNormed | kProjected | kStates, kStates | kAttended);
      continue;
    }
    const TiledOp& op = program.ops[stage.op];
    const bool head = op.ending == Ending::kLogits;
    if (head && shape.outputs == 0) break;
    unsigned adds_to = op.ending == Ending::kResidual ? unsigned{kResidual} : 0;
    if (op.adds_features) adds_to |= kFeatures;
    unsigned result =
        op.branch > 0 ? unsigned{kSides} : kResults.at(static_cast<size_t>(op.ending));
    if (stage.kind == kInput && op.ending == Ending::kProjected) result = kJoined;
    if (!stage.kept_at.empty()) result |= kFeatures;
    if (stage.kind != kGemm) {
      add(stage.kind, op.outputs, inputs_of(op), result);
      continue;
    }
    // Whatever the router's logits choose, the tasks of a statement write different results.
    const bool routed = op.routing.present();
    unsigned operand = kOperands.at(static_cast<size_t>(op.operand));
    if (routed) operand |= kProjected;
    if (op.ending == Ending::kLayerGated) operand |= kLayerInputs;
    if (routed && op.ending == Ending::kGated) {
      add(kExperts, 0, operand, result);
      continue;
    }
    const TaskKind kind = routed && shape.wide ? kMix : kGemm;
    if (kind == kMix) {
      add(kExperts, 0, operand, kExpertResults).keeps_routes = true;
      operand |= kExpertResults;
    }
    const int k_splits = plan.k_splits.at(stage.op);
    const bool finishes = k_splits == 1 && !op.exchanged;
    const unsigned partial = head ? kOwnLogits : kSplitSums;
    Statement& gemm = finishes ? add(kind, op.outputs, operand | adds_to, result)
                               : add(kind, op.outputs, operand, partial);
    gemm.k_splits = k_splits;
    gemm.row_tiles = routed && kind == kGemm ? 0 : row_tiles;
    gemm.keeps_routes = routed && kind == kGemm;
    if (op.exchanged) ++exchanges;
    if (!finishes)
      add(head ? kGather : kSum, head ? program.vocab : op.outputs, partial | adds_to, result);
    if (head) add(kSample, 0, kLogits, kTokens);
  }
  return statements;
}

Footprint footprint(const Task& task, const Statement& statement, int index) {
  const auto within = [&](unsigned zoned, int first, int end) {
    return Footprint{index, statement.reads, statement.writes, zoned, first, end};
  };
  if (statement.heads != nullptr && task.kind == kGemm) {
    const AttentionSpec& spec = *statement.heads;
    const auto [section, head] = section_and_head(task.first * kTileRows, spec);
    const auto [last_section, last_head] =
        section_and_head((task.first + task.count) * kTileRows - 1, spec);
    if (section == last_section) return within(kByHead, head, last_head + 1);
  } else if (statement.heads != nullptr) {
    const AttentionSpec& spec = *statement.heads;
    const int head = task.first % spec.kv_heads;
    if (task.count % spec.kv_heads == 0 && spec.heads / spec.kv_heads <= kShareHeads) {
      return within(kByHead, head, head + 1);
    }
  } else if (statement.weight_rows > 0) {
    return within(kSplitSums, task.first, task.first + task.count);
  }
  return within(0, 0, 0);
}

void check_done_once(const Program& program, const Statement& statement,
                     const std::vector<Task>& tasks, int granule) {
  bool tall = true;
  for (const Task& task : tasks) {
    if (task.k_split >= statement.k_splits ||
        (task.row_tile != kAllRows && task.row_tile >= statement.row_tiles)) {
      reject(describe(task, program) + " is no part of this step");
    }
    tall &= task.row_tile == kAllRows;
  }
  Task gap = statement.name;
  for (int k_split = 0; k_split < statement.k_splits; ++k_split) {
    gap.k_split = static_cast<uint8_t>(k_split);
    for (int row_tile = 0; row_tile < (tall ? 1 : statement.row_tiles); ++row_tile) {
      gap.row_tile = tall ? kAllRows : static_cast<uint8_t>(row_tile);
      std::vector<Task> own = tasks;
      std::erase_if(own, [&](const Task& task) {
        return task.k_split != gap.k_split ||
               (task.row_tile != kAllRows && task.row_tile != row_tile);
      });
      check_tiles(program, statement, std::move(own), gap, granule);
    }
  }
}

}  // namespace longwave::proof
