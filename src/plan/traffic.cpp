#include "plan/traffic.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <tuple>
#include <utility>
#include <vector>

#include "formats/matrix_bytes.hpp"
#include "plan/phases.hpp"

namespace longwave {
namespace {

using enum TaskKind;

constexpr int64_t kFloatBytes = 4;
// A worker of the narrow kernel reads a GEMM's input again after this many tiles.
constexpr int kNarrowPassTiles = 4;
// A compute unit's path from the L2 is about this many times its share of the memory's rate.
constexpr int kWorkerHeadroom = 3;

struct Visit {
  Task task;
  int worker;
  int turn;  // how many tasks of this operator the worker did before
};

struct Reads {
  int64_t l2 = 0;
  int64_t hbm = 0;
};

/// Empty unless the task reads weights.
struct MatrixShape {
  int rows = 0;
  int cols = 0;
  QuantisedBlock layout{};
  double experts = 1;  // that a step reads,
  int choices = 1;     // and that a row does

  [[nodiscard]] int64_t bytes(int64_t some_rows, int64_t some_cols) const {
    return std::llround(experts * static_cast<double>(matrix_bytes(layout, some_rows, some_cols)));
  }
};

MatrixShape matrix_of(const Task& task, const Program& program, int rows) {
  if (task.kind != kGemm && task.kind != kExperts) return {};
  const TiledOp& op = program.ops[task.op];
  if (!op.routing.present()) return {op.outputs, op.inputs, op.quantised};
  return {op.outputs, op.inputs, op.quantised,
          expected_experts(op.routing, rows) + op.routing.shared, op.routing.experts_per_row()};
}

/// What attention must read of a 16-bit cache.
int64_t cache_bytes(const AttentionSpec& spec, int rows, int cached_tokens) {
  return 2 * kValueBytes * rows * std::min(cached_tokens, spec.window) * spec.kv_width();
}

/// Each row's state is read and written, and the weights of the rates and decays are read.
int64_t recurrence_bytes(const DeltaNetSpec& spec, int rows, int hidden) {
  return 2 * (rows * spec.head_state_bytes() + kValueBytes * hidden) * spec.value_heads;
}

/// The reads of one die in one operator.
class DieModel {
 public:
  DieModel(const Plan& plan, const Program& program, int cached_tokens,
           std::span<const Visit> visits)
      : plan_(plan),
        program_(program),
        cached_tokens_(cached_tokens),
        matrix_(matrix_of(visits[0].task, program, plan.shape.rows)) {
    std::set<std::tuple<int, int, int>> ranges;
    int64_t footprint = 0;
    for (const auto& [task, worker, turn] : visits) {
      if (!takes_share(task.kind) &&
          ranges.emplace(int{task.k_split}, task.first, task.count).second)
        footprint += weights(task);
    }
    fits_ = footprint <= plan.topology.l2_bytes / 2;
  }

  /// Call once for each visit.
  Reads reads(const Visit& visit) {
    const Task& task = visit.task;
    if (task.kind == kExperts) return expert_reads(task);
    if (takes_share(task.kind)) return share_reads(task);
    const int64_t outputs = rows(task) * task.count * kTileRows * kFloatBytes;
    const int splits = plan_.k_splits[task.op];
    if (task.kind == kEmbed || task.kind == kInput) return {outputs / 2, outputs / 2};
    if (task.kind == kMix) {
      const int64_t reads = outputs + outputs / 2 * program_.ops[task.op].routing.experts_per_row();
      return {reads, reads};
    }
    if (matrix_.rows == 0) return {outputs * (splits + 1), outputs * (near(task) ? 1 : splits + 1)};

    const int turn = fits_ ? 0 : visit.turn;
    const int passes =
        ceil_div(task.count,
                 plan_.shape.wide ? plan_.topology.pass_wide_tiles * kWideTiles : kNarrowPassTiles);
    const int64_t input = matrix_.choices * rows(task) * cols(task) * kValueBytes;
    const bool adds = program_.ops[task.op].ending == Ending::kResidual && splits == 1;
    Reads reads{weights(task) + passes * input + (adds ? outputs : 0), adds ? outputs : 0};
    if (weights_seen_.emplace(turn, int{task.k_split}, task.first).second)
      reads.hbm += weights(task);
    if (inputs_seen_.emplace(turn, int{task.k_split}, int{task.row_tile}).second) {
      reads.hbm += fits_ ? input : passes * input;
    }
    return reads;
  }

 private:
  /// Whether the task's input was made on its own die.
  [[nodiscard]] bool near(const Task& task) const {
    return plan_.topology.dies() == 1 ||
           (plan_.sync == Sync::kHierarchical && task.wait_counter % kCounterGroup != 0);
  }

  [[nodiscard]] int64_t rows(const Task& task) const {
    if (task.row_tile == kAllRows) return plan_.shape.rows;
    return std::min(kRowTileRows, plan_.shape.rows - task.row_tile * kRowTileRows);
  }

  [[nodiscard]] int64_t cols(const Task& task) const {
    const int splits = plan_.k_splits[task.op];
    return std::min(matrix_.cols, first_col(matrix_.cols, int{task.k_split} + 1, splits)) -
           first_col(matrix_.cols, int{task.k_split}, splits);
  }

  [[nodiscard]] int64_t weights(const Task& task) const {
    return matrix_.bytes(std::min(task.count * kTileRows, matrix_.rows - task.first * kTileRows),
                         cols(task));
  }

  /// A share has whole granules, and reads all the step's rows for each pass. Experts have one
  /// normed input, but each has a gated one of its own.
  Reads expert_reads(const Task& task) {
    const int granule_rows = kTileRows * (plan_.shape.wide ? kWideTiles : 1);
    const int of_expert = ceil_div(matrix_.rows, granule_rows);
    const int64_t all = std::llround(matrix_.experts * of_expert);
    const int64_t first = all * task.first / task.count;
    const int64_t end = all * (task.first + 1) / task.count;
    if (first == end) return {};
    const int64_t weights =
        (end - first) * matrix_bytes(matrix_.layout, granule_rows, matrix_.cols);
    const int64_t input = rows(task) * matrix_.cols * kValueBytes;
    const int passes =
        ceil_div(static_cast<int>(end - first),
                 plan_.shape.wide ? plan_.topology.pass_wide_tiles : kNarrowPassTiles);
    Reads reads{weights + passes * input, weights};
    const bool shared = program_.ops[task.op].operand == Operand::kNormed;
    for (int64_t expert = first / of_expert; expert * of_expert < end; ++expert)
      reads.hbm += inputs_seen_.emplace(0, shared ? 0 : expert, 0).second ? input : 0;
    return reads;
  }

  [[nodiscard]] Reads share_reads(const Task& task) const {
    int64_t cache = 0;
    int64_t made = plan_.shape.outputs * kFloatBytes * program_.vocab / kTileRows;
    if (task.kind == kRecur) {
      const DeltaNetSpec& spec = program_.recurrences[task.op];
      made = kFloatBytes * plan_.shape.rows * spec.projected_width();
      cache = recurrence_bytes(spec, plan_.shape.rows, program_.hidden);
    } else if (task.kind != kSample) {
      const AttentionSpec& spec = program_.attentions[task.op];
      made = kFloatBytes * plan_.shape.rows * plan_.shape.splits_of(spec) * spec.query_width();
      if (task.kind == kAttend) cache = cache_bytes(spec, plan_.shape.rows, cached_tokens_);
    }
    return {(cache + made) / task.count, (cache + (near(task) ? 0 : made)) / task.count};
  }

  const Plan& plan_;
  const Program& program_;
  int cached_tokens_;
  MatrixShape matrix_;
  bool fits_ = false;
  std::set<std::tuple<int, int, int>> weights_seen_;
  std::set<std::tuple<int, int, int>> inputs_seen_;
};

void count_signals(const Plan& plan, Traffic& traffic) {
  std::vector<bool> relayed(plan.counters);
  for (const Task& task : plan.tasks) {
    const bool tall = task.row_tile == kAllRows;
    const int tiles =
        ceil_div(task.first + task.count, kWideTiles) - ceil_div(task.first, kWideTiles);
    traffic.per_tile_signals +=
        takes_share(task.kind) ? 1 : tiles * (tall ? plan.shape.row_tiles() : 1);
    if (task.signal_counter == kNoCounter || task.die_quota == kStaysOnDie) continue;
    if (task.die_quota == kStraightToDevice) {
      ++traffic.cross_die_signals;
    } else {
      relayed[task.signal_counter] = true;
    }
  }
  traffic.cross_die_signals += std::count(relayed.begin(), relayed.end(), true);
}

}  // namespace

double expected_experts(const Routing& routing, int rows) {
  const double passed_over = 1 - static_cast<double>(routing.top_k) / routing.experts;
  return routing.experts * (1 - std::pow(passed_over, rows));
}

Traffic model_traffic(const Plan& plan, const Program& program, int cached_tokens) {
  Traffic traffic{.tasks = std::ssize(plan.tasks)};
  count_signals(plan, traffic);

  std::map<std::tuple<TaskKind, int, int>, std::map<int, std::vector<Visit>>> operators;
  for (int worker = 0; worker < plan.workers(); ++worker) {
    const int die = plan.topology.die_of(worker);
    for (const Task& task : plan.tasks_of(worker)) {
      std::vector<Visit>& visits = operators[{task.kind, task.op, task.instance}][die];
      const bool again = !visits.empty() && visits.back().worker == worker;
      visits.push_back({task, worker, again ? visits.back().turn + 1 : 0});
    }
  }

  std::vector<int64_t> die_bytes(plan.topology.dies());
  for (const auto& [key, dies] : operators) {
    const Task& any = dies.begin()->second.front().task;
    const MatrixShape matrix = matrix_of(any, program, plan.shape.rows);
    traffic.compulsory_bytes += matrix.bytes(matrix.rows, matrix.cols);
    if (any.kind == kAttend) {
      traffic.compulsory_bytes +=
          cache_bytes(program.attentions[any.op], plan.shape.rows, cached_tokens);
    } else if (any.kind == kRecur) {
      traffic.compulsory_bytes +=
          recurrence_bytes(program.recurrences[any.op], plan.shape.rows, program.hidden);
    }
    int64_t hbm_bytes = 0;
    std::vector<int64_t> worker_bytes(plan.workers());
    for (const auto& [die, visits] : dies) {
      DieModel model(plan, program, cached_tokens, visits);
      for (const Visit& visit : visits) {
        const Reads reads = model.reads(visit);
        worker_bytes[visit.worker] += reads.l2;
        traffic.l2_read_bytes += reads.l2;
        hbm_bytes += reads.hbm;
        die_bytes[die] += reads.hbm;
      }
    }
    traffic.hbm_read_bytes += hbm_bytes;
    traffic.bottleneck_bytes +=
        std::max(hbm_bytes, std::ranges::max(worker_bytes) * plan.workers() / kWorkerHeadroom);
  }
  traffic.busiest_die = static_cast<double>(std::ranges::max(die_bytes) * plan.topology.dies()) /
                        static_cast<double>(traffic.hbm_read_bytes);
  return traffic;
}

}  // namespace longwave
