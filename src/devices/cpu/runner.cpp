#include "devices/cpu/runner.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "devices/cpu/tasks.hpp"
#include "distributed/collective/peers.hpp"

namespace longwave::cpu {
namespace {

/// Mixed steps come in thousands of shapes, and a plan is quick to make again.
constexpr size_t kMaxCachedPlans = 256;

/// In TaskKind's order. Only a GPU has kMix.
constexpr std::array<void (*)(const Task&, Workspace&, Scratch&), kTaskKinds> kTaskFunctions{
    run_gemm,    run_embed,           run_input,  run_add_norm, nullptr,   run_sum,   run_gather,
    run_experts, run_projection_norm, run_append, run_attend,   run_merge, run_recur, run_sample};

}  // namespace

Runner::Runner(const Program& program, Weights weights, const Kernels& kernels, Team& team,
               KvCache& cache, const BackendInfo& limits, const BackendOptions& options)
    : peers_(options.peers),
      work_(program, std::move(weights), kernels, cache, limits, options),
      executor_(
          team,
          std::chrono::nanoseconds(options.deadline_ns > 0 ? options.deadline_ns : kCpuDeadlineNs),
          [this](const Task& task, int worker) {
            kTaskFunctions[static_cast<size_t>(task.kind)](task, work_, scratch_[worker]);
          }) {
  scratch_.reserve(team.workers());
  for (int worker = 0; worker < team.workers(); ++worker)
    scratch_.emplace_back(program, limits.max_rows, kernels);
}

void Runner::run(std::span<const Row> rows, std::span<const Output> outputs) {
  work_.begin_step(rows, outputs);
  StepShape shape{.rows = static_cast<int>(rows.size()),
                  .outputs = static_cast<int>(outputs.size()),
                  .append_apart = true};
  for (const AttentionSpec& spec : work_.program.attentions) {
    for (const Row& row : rows) shape.admit(row.position, spec, kSplitRule);
  }
  const std::vector<Plan>& pieces = plan_for(shape);
  peers_ == nullptr ? executor_.run(pieces.front(), work_.program) : run_shard(pieces);
  for (size_t i = 0; i < outputs.size(); ++i)
    work_.last_sampled[rows[outputs[i].row].slot] = work_.tokens[i];
}

void Runner::read_logits(std::span<float> logits) const {
  const size_t vocab = work_.program.vocab;
  for (size_t i = 0; i < work_.outputs.size(); ++i)
    std::copy_n(work_.logits[i], vocab, &logits[i * vocab]);
}

void Runner::run_shard(std::span<const Plan> pieces) {
  const Program& program = work_.program;
  const auto rows = static_cast<int>(work_.rows.size());
  work_.exchange = peers_->begin_step(program, rows, static_cast<int>(work_.outputs.size()));
  // Two shots would spare links that threads do not have, and make each wait for every word.
  work_.exchange.two_shot = false;
  peers_->together([&] {
    for (int piece = 0; piece < std::ssize(pieces); ++piece) {
      if (piece > 0) peers_->communicate_after(piece - 1, work_.exchange, program, rows);
      executor_.run(pieces[piece], program);
    }
    peers_->throw_if_late();
  });
}

// One piece, unless a library carries a shard's sums.
const std::vector<Plan>& Runner::plan_for(const StepShape& shape) {
  if (const auto found = plans_.find(shape); found != plans_.end()) return found->second;
  if (plans_.size() == kMaxCachedPlans) plans_.clear();
  const Topology topology = Topology::even(1, static_cast<int>(scratch_.size()));
  return plans_[shape] = collective::plan_step(work_.program, shape, topology, {}, peers_);
}

}  // namespace longwave::cpu
