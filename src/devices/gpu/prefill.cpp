#include "devices/gpu/prefill.hpp"

#include <algorithm>
#include <ranges>
#include <tuple>
#include <utility>

#include "devices/gpu/all_reduce.hpp"
#include "devices/gpu/lowering.hpp"
#include "devices/gpu/step_descriptor.hpp"
#include "plan/phases.hpp"

namespace longwave::gpu {

using kernels::GemmEnding;
using kernels::RowJob;

namespace {

/// Splitting a GEMM pays only until its tiles fill the card, which is before this.
constexpr int kMostSplitRows = 512 * kMaxSplitK;

/// Of the cache, while a step of decoding rows finishes its heads. More gains nothing.
constexpr int kPrefetchBytes = 10 << 20;

constexpr int kMostSharedRows = 256;
constexpr int kHeadValuesAtOnce = 2048;  // by one workgroup

/// Whether its sums are its results, so that a GEMM can finish them itself.
bool is_bare(const TiledOp& op) { return !op.has_bias && op.factor == 1 && !op.exchanged; }

const float* vector_of(const float* vectors, const kernels::DeviceOp& op, const Stage& stage) {
  return vectors != nullptr ? vectors + int64_t{stage.instance} * op.rows : nullptr;
}

/// How many of the first stages every row needs. Past the last keys and values, or the last state,
/// only outputs and taps do.
size_t count_for_every_row(std::span<const Stage> stages) {
  const auto last = std::ranges::find_if(std::views::reverse(stages), takes_share, &Stage::kind);
  return last == stages.rend() ? stages.size() : last.base() - stages.begin();
}

bool is_kept(const Stage& stage) { return !stage.kept_at.empty(); }

}  // namespace

Prefill::Prefill(Driver& driver, const Program& program, const Weights& weights,
                 const BackendOptions& options, int max_rows, int slots, Arena& arena)
    : driver_(driver),
      kernels_(driver.prefill_kernels()),
      program_(program),
      weights_(weights),
      peers_(options.peers),
      wide_splits_(options.batch_invariant ? choose_k_splits(program, {.wide = true})
                                           : std::vector(program.ops.size(), kAnyOrder)),
      attention_(driver, *kernels_, {weights.view().attentions, program.attentions.size()},
                 head_dim_of(program), max_rows, slots, arena),
      host_experts_(options.host_experts) {
  const kernels::DeviceModel& model = weights.view();
  const int64_t rows = max_rows;
  arena.reserve(launch_.residual, rows * model.hidden_stride);
  const int views = std::ranges::max(model.ops, {}, &kernels::DeviceOp::views).views;
  arena.reserve(launch_.normed, (1 + views) * rows * model.hidden_stride);
  launch_.view_rows = max_rows;
  if (std::ranges::any_of(program.ops, &TiledOp::branch))
    arena.reserve(launch_.side, rows * model.hidden_stride);
  arena.reserve(launch_.layer_inputs, rows * model.layer_inputs.width);
  arena.reserve(launch_.scales, rows + kScalePadding);
  std::array<int, kProjections> outputs{model.hidden_stride};
  int inputs = model.hidden_stride;
  int64_t values = 0;
  for (int op = 0; op < std::ssize(program.ops); ++op) {
    if (program.ops[op].kind != TaskKind::kGemm || program.ops[op].ending == Ending::kLogits)
      continue;
    if (program.ops[op].routing.present()) continue;
    for (const int lending : {0, program.ops[op].lending})
      outputs.at(lending) = std::max(outputs.at(lending), model.ops[op].rows);
    inputs = std::max(inputs, model.ops[op].cols);
    values = std::max(values, weights.stack(op).instance_values());
  }
  for (int i = 0; i < kProjections; ++i) arena.reserve(projections_.at(i), rows * outputs.at(i));
  // Attention's output is there too, in its turn, and so is the head's input.
  arena.reserve(launch_.gated, rows * inputs);
  sum_count_ =
      std::max(attention_.least_scratch_floats(),
               std::clamp<int64_t>(kMostSplitRows, rows, rows * kMaxSplitK) * model.hidden_stride);
  arena.reserve(sums_, sum_count_);
  if ((weights.packs() || weights.has_quantised()) && !kernels_->abilities().unpacks)
    arena.reserve(unpacked_, values);
  if (model.routing.experts > 0)
    experts_ = std::make_unique<PrefillExperts>(*kernels_, weights, max_rows,
                                                options.batch_invariant, arena);
  arena.reserve(
      launch_.sinks,
      rows * std::ranges::max(model.attentions, {}, &kernels::DeviceAttention::heads).heads);
  if (model.recurrence.heads > 0)
    recurrence_ = std::make_unique<PrefillRecurrence>(driver, *kernels_, model.recurrence.heads,
                                                      max_rows, options.batch_invariant, arena);
  arena.reserve(device_rows_, rows);
  arena.reserve(device_outputs_, rows);
  launch_.head_dim = head_dim_of(program);
  launch_.inverse_hidden = model.inverse_hidden;
  launch_.hidden_stride = model.hidden_stride;
}

void Prefill::run(RowJob job, int row_shares) {
  launch_.job = job;
  launch_.row_shares = row_shares;
  kernels_->finish(launch_, (end_row_ - launch_.first_row) * row_shares);
}

LargeGemm Prefill::gemm_of(const Stage& stage, int rows) {
  const kernels::DeviceOp& op = weights_.view().ops[stage.op];
  const MatrixStack& stack = weights_.stack(stage.op);
  LargeGemm gemm{nullptr, nullptr, nullptr, rows, op.rows, op.cols};
  if (op.format(stage.instance) != WeightFormat::kBf16 && unpacked_ == nullptr) {
    gemm.blocks = stack.blocks_of(stage.instance);
    gemm.format = op.block_format(stage.instance);
  } else {
    gemm.weights = stack.plain_instance(driver_, stage.instance, unpacked_);
  }
  gemm.wide_splits = wide_splits_[stage.op];
  return gemm;
}

wave::Bf16* Prefill::view_of(const TiledOp& op) const {
  return launch_.normed + int64_t{op.view} * launch_.view_rows * launch_.hidden_stride;
}

void Prefill::take_projected_as_it_is() {
  launch_.bias = nullptr;
  launch_.factor = 1;
  launch_.scaled = false;
  launch_.splits = 0;
}

GemmEnding Prefill::multiply(const Stage& stage) {
  const TiledOp& op = program_.ops[stage.op];
  const kernels::DeviceOp& lowered = weights_.view().ops[stage.op];
  launch_.projected_stride = lowered.rows;
  launch_.bias = vector_of(lowered.bias, lowered, stage);
  launch_.factor = lowered.factor;
  launch_.scaled = op.normalises;
  launch_.gate = lowered.gate;
  launch_.gated_stride = lowered.output_stride;

  const int64_t first = launch_.first_row;
  LargeGemm gemm = gemm_of(stage, end_row_ - launch_.first_row);
  gemm.input = op.operand == Operand::kNormed ? view_of(op) : launch_.gated;
  if (op.operand == Operand::kJoined) gemm.input = weights_.joined().values;
  gemm.input += first * gemm.cols;
  const Stage& next = &stage == &program_.stages.back() ? stage : *(&stage + 1);
  const bool attends = next.kind == TaskKind::kAttend;
  launch_.projected =
      projections_.at(attends && !program_.attentions[next.op].borrows ? op.lending : 0);
  gemm.output = launch_.projected + first * gemm.outputs;
  // Attention takes the room of the splits before it reads its gates.
  const bool has_gates = attends && program_.attentions[next.op].gated;
  if (!op.exchanged && !has_gates) gemm.sums = {sums_, static_cast<size_t>(sum_count_)};
  // Adding skips a rounding that the wide kernel makes.
  if (is_bare(op) && op.ending == Ending::kResidual && !launch_.scaled &&
      gemm.wide_splits == kAnyOrder) {
    gemm.ending = GemmEnding::kAdds;
    gemm.result = launch_.residual + first * gemm.outputs;
  } else if (is_bare(op) && op.ending == Ending::kGated && launch_.scaled &&
             gemm.outputs == 2 * launch_.gated_stride) {
    gemm.ending = GemmEnding::kGates;
    gemm.result = launch_.gated + first * launch_.gated_stride;
    gemm.gate = lowered.gate;
    gemm.scales = launch_.scales + first;
  }
  const GemmOutcome outcome = kernels_->multiply(gemm);
  launch_.sums = sums_;
  launch_.splits = outcome.splits;
  launch_.split_stride = gemm.rows * gemm.outputs;
  if (op.exchanged) sum_over_ranks(gemm.output, int64_t{gemm.rows} * gemm.outputs);
  return outcome.ending;
}

void Prefill::run_experts_on_host(int layer) {
  const int64_t stride = launch_.hidden_stride;
  const int64_t first = launch_.first_row * stride;
  host_residuals_.resize(end_row_ * stride - first);
  host_sums_.resize(host_residuals_.size());
  driver_.download(host_residuals_.data(), launch_.residual + first,
                   std::span(host_residuals_).size_bytes());
  host_experts_->run(layer, host_residuals_, host_sums_, launch_.hidden_stride);
  driver_.upload(launch_.projected + first, host_sums_.data(), std::span(host_sums_).size_bytes());
}

void Prefill::run_experts(const Stage& down) {
  const kernels::DeviceOp& op = weights_.view().ops[down.op];
  const Stage& gate_up = *(&down - 1);
  kernels::PrefillLaunch routed = launch_;
  routed.normed = view_of(program_.ops[gate_up.op]);
  host_experts_ ? run_experts_on_host(down.layer)
                : experts_->submit(gate_up, down, routed, end_row_);
  take_projected_as_it_is();
  launch_.projected_stride = op.rows;
  launch_.factor = op.factor;
  if (!op.exchanged) return;
  sum_over_ranks(launch_.projected + int64_t{launch_.first_row} * op.rows,
                 int64_t{end_row_ - launch_.first_row} * op.rows);
}

// Projections and branches are left as they are, for the next stage's first job.
void Prefill::run_tiled(const Stage& stage) {
  if (program_.ops[stage.op].tap > 0) return;
  const Ending ending = program_.ops[stage.op].ending;
  GemmEnding done = GemmEnding::kStores;
  if (program_.ops[stage.op].routing.present()) {
    if (ending == Ending::kGated) return;
    run_experts(stage);
  } else if (stage.kind == TaskKind::kGemm) {
    done = multiply(stage);
  }
  if (ending == Ending::kResidual) finish_residual(stage, done == GemmEnding::kAdds);
  if (ending == Ending::kGated && done != GemmEnding::kGates) run(RowJob::kGate);
  if (ending == Ending::kBranch && program_.ops[stage.op].branch > 0) finish_side(stage);
  if (ending == Ending::kLayerInputs) {
    take_branch_norm(stage, weights_.view().ops[stage.op].norms.branch);
    run(RowJob::kLayerInputs);
  }
  launch_.layer = stage.layer;
  if (ending == Ending::kLayerGated) run(RowJob::kLayerGate);
}

void Prefill::take_branch_norm(const Stage& stage, const float* weights) {
  const kernels::DeviceOp& op = weights_.view().ops[stage.op];
  launch_.branch_norm = vector_of(weights, op, stage);
  launch_.branch_epsilon = op.epsilon;
  launch_.branch_factor = op.factor;
}

// The next GEMM overwrites a side, so it cannot wait for the stage that adds the two.
void Prefill::finish_side(const Stage& stage) {
  const Stage* sum = &stage;
  while (sum->kind != TaskKind::kAddNorm) ++sum;
  const kernels::DeviceOp::OfNorms& norms = weights_.view().ops[sum->op].norms;
  const bool first = program_.ops[stage.op].branch == 1;
  take_branch_norm(*sum, first ? norms.branch : norms.more);
  run(first ? RowJob::kFirstSide : RowJob::kSecondSide);
  take_projected_as_it_is();
}

void Prefill::finish_residual(const Stage& stage, bool added) {
  const kernels::DeviceOp& op = weights_.view().ops[stage.op];
  const kernels::DeviceOp::OfNorms norms =
      stage.kind == TaskKind::kGemm ? kernels::DeviceOp::OfNorms{} : op.norms;
  const bool first = &stage == &program_.stages.front();
  if (first) launch_.factor = op.factor;
  take_branch_norm(stage, norms.branch);
  // A residual's norms differ only in their weights.
  const Norm& norm = stage.more_norms.empty() ? stage.next_norm : stage.more_norms.front();
  launch_.normalises = norm.present();
  launch_.next_epsilon = norm.epsilon;
  launch_.next_norm = vector_of(op.next_norm, op, stage);
  launch_.views = static_cast<int32_t>(stage.more_norms.size());
  launch_.more_norms = norms.more + int64_t{stage.instance} * op.views * op.rows;
  launch_.residual_factor =
      norms.residual_factors != nullptr ? norms.residual_factors + stage.instance : nullptr;
  run(first ? RowJob::kEmbed : added ? RowJob::kNorm : RowJob::kResidual);
}

void Prefill::sum_over_ranks(wave::Bf16* sums, int64_t count) {
  if (peers_->communicator() != nullptr) return peers_->communicator()->sum_bf16(sums, count);
  // The all-reduces of ranks that are ahead can keep this one's kernels off a card that they share.
  if (divided_) driver_.wait(driver_.record_event());
  all_reduce(driver_, *peers_, sums, count, ValueType::kBf16);
}

void Prefill::run_attention(const Stage& stage, const kernels::KvPool& pool, bool attends) {
  launch_.attention = weights_.view().attentions[stage.op];
  launch_.attention.kv = pool;
  launch_.attention.projected_stride = launch_.projected_stride;
  launch_.instance = stage.instance;
  const int projection = (&program_.owner_of_keys(stage) - 1)->op;
  launch_.fresh = {projections_.at(program_.ops[projection].lending) +
                       program_.attentions[stage.op].query_width(),
                   weights_.view().ops[projection].rows};
  if (launch_.attention.projection_norms != nullptr) {
    run(RowJob::kProjectionNorm);
    take_projected_as_it_is();
  }
  // Few rows leave the card room to take a row's heads all at once.
  const bool shares_rows = pool.parts == nullptr && end_row_ <= kMostSharedRows;
  run(RowJob::kHeads,
      shares_rows ? std::clamp(launch_.projected_stride / kHeadValuesAtOnce, 1, 4) : 1);
  if (attends) attention_.attend(stage.op, launch_);
  if (pool.parts != nullptr) {
    const auto borrows_it = [&](const Stage& later) {
      return later.kind == TaskKind::kAttend && later.kv_layer == stage.kv_layer;
    };
    if (std::any_of(&stage + 1, program_.head(), borrows_it)) launch_.fresh = {};
    run(RowJob::kKeepExact);
  }
  if (attends && launch_.attention.gated) run(RowJob::kAttentionGate);
}

const float* Prefill::submit(const Step& step, const KvPools& pools, float* states,
                             const int32_t* last_tokens) {
  if (recurrence_) {
    kernels::DeviceRecurrence op = weights_.view().recurrence;
    op.states = states;
    recurrence_->describe(step.rows, op);
  }
  driver_.upload(device_rows_, step.rows.data(), step.rows.size_bytes());
  attention_.describe(step.rows, step.split_rows, step.pages_per_split,
                      {sums_, static_cast<size_t>(sum_count_)});
  launch_.table = weights_.view().table;
  launch_.layers = weights_.view().layer_inputs;
  launch_.rows = device_rows_;
  launch_.last_tokens = last_tokens;
  launch_.first_row = 0;
  end_row_ = launch_.row_count = static_cast<int>(step.rows.size());
  launch_.prefetch_bytes =
      std::ssize(step.outputs) == end_row_ ? kPrefetchBytes / end_row_ & -16 : 0;

  const auto stages = std::span(program_.stages)
                          .first(program_.stages.size() - (program_.head() != nullptr ? 1 : 0));
  const auto tail = stages.subspan(count_for_every_row(stages));
  const bool taps_tail = step.taps != nullptr && std::ranges::any_of(tail, is_kept);
  for (const Stage& stage : stages.first(stages.size() - tail.size())) {
    if (stage.kind == TaskKind::kRecur) {
      recurrence_->submit(launch_, stage.instance);
    } else if (stage.kind == TaskKind::kAttend) {
      const bool wanted = &stage + 1 != tail.data() || !step.outputs.empty() || taps_tail;
      run_attention(stage, pools[stage.op], wanted && program_.attentions[stage.op].heads > 0);
    } else {
      run_tiled(stage);
      if (step.taps != nullptr && is_kept(stage)) step.taps->keep(stage, launch_.residual);
    }
  }
  run_tail(tail, step, taps_tail);
  return launch_.residual;
}

// A GEMM's bits can follow from its count of rows, so the outputs' rows keep their own launches
// when a tap needs the others too. The parts take turns, since stages share buffers.
void Prefill::run_tail(std::span<const Stage> tail, const Step& step, bool tapped) {
  const int first = step.outputs.empty() ? 0 : step.outputs.front().row;
  const int end = step.outputs.empty() ? 0 : step.outputs.back().row + 1;
  const std::array<std::pair<int, int>, 3> parts{
      {{first, end}, {0, first}, {end, launch_.row_count}}};
  const auto leaves_no_sums = [&](const Stage& stage) {
    const TiledOp& op = program_.ops[stage.op];
    return op.ending == Ending::kResidual || (op.ending == Ending::kGated && !op.routing.present());
  };
  while (!tail.empty()) {
    const std::span turn(tail.begin(), std::ranges::find_if(tail, leaves_no_sums) + 1);
    for (const auto& part : std::span(parts).first(tapped ? parts.size() : 1)) {
      std::tie(launch_.first_row, end_row_) = part;
      if (launch_.first_row == end_row_) continue;
      for (const Stage& stage : turn) run_tiled(stage);
    }
    if (tapped && is_kept(turn.back())) step.taps->keep(turn.back(), launch_.residual);
    tail = tail.subspan(turn.size());
  }
}

bool Prefill::takes_head() const {
  const TiledOp& head = program_.ops[program_.head()->op];
  return kernels_->abilities().ends_gemms && !head.exchanged && !head.has_bias;
}

void Prefill::submit_head(const Step& step, const kernels::LogitBuffers& buffers, int32_t* tokens) {
  const auto count = static_cast<int>(step.outputs.size());
  head_outputs_.clear();
  for (int i = 0; i < count; ++i)
    head_outputs_.push_back({step_output(step.rows, step.outputs, i), step.outputs[i].row,
                             needs_only_the_largest(step.outputs[i])});
  driver_.upload(device_outputs_, head_outputs_.data(), std::span(head_outputs_).size_bytes());
  launch_.head = {device_outputs_, buffers, tokens, weights_.view().logit_cap};
  launch_.factor = weights_.view().ops[program_.head()->op].factor;
  launch_.first_row = 0;
  end_row_ = count;

  run(RowJob::kHeadInput);
  LargeGemm gemm = gemm_of(*program_.head(), count);
  gemm.input = launch_.gated;
  gemm.ending = GemmEnding::kSums;
  gemm.result = buffers.logits;
  kernels_->multiply(gemm);
  run(RowJob::kLogits);
}

}  // namespace longwave::gpu
