#include "devices/gpu/megakernel.hpp"

#include <algorithm>
#include <cassert>
#include <numeric>
#include <stdexcept>

#include "devices/gpu/all_reduce.hpp"
#include "devices/gpu/lowering.hpp"

namespace longwave::gpu {
namespace {

using kernels::Batch;
using kernels::kMaxOps;
using kernels::kMaxRows;
using kernels::kNarrowRows;

int checked_workers(const DeviceProperties& device, int asked) {
  if (asked <= device.resident_workers) return asked > 0 ? asked : device.resident_workers;
  throw std::invalid_argument(std::to_string(asked) + " workers cannot all be resident on " +
                              device.name +
                              ", and would wait for each other forever; ask for at most " +
                              std::to_string(device.resident_workers));
}

void admit(StepShape& shape, const Program& program, int position, int pages_per_split) {
  for (const AttentionSpec& spec : program.attentions)
    shape.admit(position, spec, {pages_per_split, max_splits(spec)});
}

bool has_experts(const Program& program) {
  return std::ranges::any_of(program.ops, &Routing::present, &TiledOp::routing);
}

int64_t keys_of(std::span<const Row> rows) {
  int64_t keys = 0;
  for (const Row& row : rows) keys += row.position;
  return keys;
}

Batch least_batch(const Program& program, const Topology& topology, int rows) {
  if (rows <= kNarrowRows) return Batch::kNarrow;
  return rows <= topology.narrow_rows && !has_experts(program) ? Batch::kDouble : Batch::kWide;
}

}  // namespace

StepShape decode_shape(const Program& program, const Topology& topology, int rows,
                       int cached_tokens) {
  const Batch batch = least_batch(program, topology, rows);
  StepShape shape{.rows = rows, .outputs = rows, .wide = batch == Batch::kWide};
  admit(shape, program, cached_tokens, pages_per_split(program, batch, false));
  return shape;
}

Megakernel::Megakernel(Driver& driver, const Program& program, const Weights& weights,
                       const BackendOptions& options, int max_outputs, Arena& arena)
    : driver_(driver),
      program_(program),
      head_(program.head() != nullptr ? head_of(program) : Program{}),
      weights_(weights),
      policy_(options.policy),
      peers_(options.peers),
      batch_invariant_(options.batch_invariant),
      needs_full_kernels_(has_experts(program) || needs_extended_kernels(program) ||
                          std::ranges::any_of(program.stages, &Tensor::present, &Stage::sinks)),
      descriptors_(driver, arena) {
  const DeviceProperties device = driver.properties();
  for (const Batch batch : {Batch::kNarrow, Batch::kDouble, Batch::kWide}) {
    variants_[static_cast<int>(batch)].tuning =
        default_tuning(program, device,
                       {.batch = batch,
                        .quantised = options.kv.compresses(),
                        .has_turbo4 = options.kv.has(kv::Type::kTurbo4),
                        .packed = weights.packs(),
                        .quantised_weights = weights.has_quantised()});
  }
  kernels::Schedule& schedule = launch_.schedule;
  choose_workers(options.workers);
  has_hopper_kernels_ = device.has_hopper_kernels;
  if (has_hopper_kernels_ && !options.kv.compresses()) topology_.narrow_rows = kernels::kDoubleRows;
  schedule.shares = kernels::Divisor::of(schedule.workers);
  schedule.slot_bytes = round_up(weights.deepest_tile_bytes(), 1024);
  schedule.deadline_ns = options.deadline_ns > 0 ? options.deadline_ns : device.deadline_ns();
  stalls_ = driver.allocate_host(sizeof(kernels::Stall) * schedule.workers);
  schedule.stalls = static_cast<kernels::Stall*>(stalls_.get());
  std::fill_n(schedule.stalls, schedule.workers, kernels::Stall{});

  reserve_buffers(max_outputs, std::max(max_outputs, options.slots), arena);
}

Batch Megakernel::batch_of(int rows) const {
  return batch_invariant_ ? Batch::kWide : least_batch(program_, topology_, rows);
}

void Megakernel::choose_workers(int asked) {
  const DeviceProperties device = driver_.properties();
  kernels::Schedule& schedule = launch_.schedule;
  workgroups_ = schedule.workers = checked_workers(device, asked);
  topology_ = Topology::even(1, schedule.workers, device.l2_bytes);
  if (device.die_workers.empty()) return;

  // Only a launch that fills the device is sure to put a known number on each die.
  workgroups_ = device.resident_workers;
  std::array<int, kernels::kDieIds> taken{};
  for (size_t die = 0, left = schedule.workers; left > 0;
       die = (die + 1) % device.die_workers.size()) {
    if (taken[die] == device.die_workers[die]) continue;
    ++taken[die];
    --left;
  }
  std::partial_sum(taken.begin(), taken.end(), schedule.first_workers + 1);
  topology_.die_workers.assign(taken.begin(), taken.end());
  std::erase(topology_.die_workers, 0);
}

void Megakernel::reserve_buffers(int max_outputs, int slots, Arena& arena) {
  const kernels::DeviceModel& model = weights_.view();
  int projected = 0;
  int gated = 0;
  int branch_rows = kMaxRows;
  int views = 0;
  for (const kernels::DeviceOp& op : model.ops) {
    projected = std::max(projected, projected_floats(op));
    if ((op.ending == Ending::kGated && !op.routed) || op.gates_layer)
      gated = std::max(gated, op.output_stride);
    if (op.ending == Ending::kBranch) branch_rows = std::max(branch_rows, op.first_result_row);
    views = std::max<int>(views, op.views);
    if (op.ending != Ending::kResidual) continue;
    // A tap has rows of its own in each buffer that a residual fills.
    branch_rows = std::max(branch_rows, op.first_result_row);
    views = std::max(views, op.first_result_row / kMaxRows);
  }
  int heads = 0;
  int split_heads = 0;
  StepShape longest{.wide = true};
  for (const AttentionSpec& spec : program_.attentions) {
    heads = std::max(heads, spec.heads);
    split_heads = std::max(split_heads, spec.heads * max_splits(spec));
    longest.splits = longest.window_splits = std::max(longest.splits, max_splits(spec));
  }
  const int64_t head_dim = head_dim_of(program_);

  kernels::Buffers& buffers = launch_.buffers;
  const auto reserve_rows = [&](auto*& pointer, int64_t width) {
    arena.reserve(pointer, kMaxRows * width);
  };
  const int64_t with_branches = int64_t{1 + branch_rows / kMaxRows} * model.hidden_stride;
  reserve_rows(buffers.residual, with_branches);
  reserve_rows(buffers.normed, int64_t{1 + views} * model.hidden_stride);
  for (Variant& variant : variants_) reserve_rows(variant.squares, with_branches / kTileRows);
  arena.reserve(buffers.projected, projected);
  reserve_rows(buffers.layer_inputs, model.layer_inputs.width);
  reserve_rows(buffers.partials, split_heads * head_dim);
  reserve_rows(buffers.partial_weights, split_heads);
  reserve_rows(buffers.attended,
               std::max<int64_t>(heads * head_dim,
                                 int64_t{model.recurrence.heads} * kernels::kRecurrentDim));
  reserve_rows(buffers.gated, gated);
  reserve_rows(buffers.split_sums, int64_t{kMaxSplitK} * model.hidden_stride);
  if (const kernels::DeviceRouting& routing = model.routing; routing.experts > 0) {
    reserve_rows(buffers.expert_gated, int64_t{routing.all_experts} * routing.channel_stride);
    reserve_rows(buffers.expert_results, int64_t{kernels::kMostChoices} * model.hidden_stride);
    reserve_rows(buffers.choices, kernels::kMostChoices);
  }
  logit_buffers_.vocab = model.vocab;
  logit_buffers_.stride = model.logit_stride;
  const int64_t logits = int64_t{max_outputs} * model.logit_stride;
  arena.reserve(logit_buffers_.logits, logits);
  arena.reserve(logit_buffers_.tile_maxima, logits / kTileRows);
  arena.reserve(logit_buffers_.last_tokens, slots);
  arena.reserve(barrier_word_, 1);
  arena.reserve(buffers.screen_bounds, 1);
  arena.reserve(wide_inputs_, int64_t{kMaxRows / wave::kInputRowStep} * kMaxOps);
  arena.reserve(row_tile_inputs_, int64_t{kMaxRows / kRowTileRows} * kMaxOps);

  kernels::Schedule& schedule = launch_.schedule;
  schedule.counter_count =
      make_plan(program_, longest, topology_, policy_).counters + kernels::kDieIds;
  for (uint32_t** set : {&schedule.counters, &schedule.next_counters}) {
    arena.reserve(*set, int64_t{schedule.counter_count} * kernels::kCounterStride);
  }
}

void Megakernel::bind(const KvPools& pools, float* states) {
  launch_.model = weights_.view();
  launch_.model.recurrence.states = states;
  launch_.buffers.last_tokens = logit_buffers_.last_tokens;
  launch_.buffers.expert_counters = weights_.expert_counters();
  for (size_t op = 0; op < pools.size(); ++op) launch_.model.attentions[op].kv = pools[op];
  bind_inputs();
  // A descriptor's upload does not wait for the queue, where its room may not be cleared yet.
  driver_.wait(driver_.record_event());
}

void Megakernel::bind_inputs() {
  const kernels::Buffers& buffers = launch_.buffers;
  for (int op = 0; op < std::ssize(program_.ops); ++op) {
    const Operand operand = program_.ops[op].operand;
    if ((launch_.model.gemm_ops >> op & 1) == 0) continue;
    kernels::DeviceOp& gemm = launch_.model.ops[op];
    gemm.input = buffers.normed + int64_t{program_.ops[op].view} * kMaxRows * gemm.cols;
    if (operand == Operand::kAttended) gemm.input = buffers.attended;
    if (operand == Operand::kGated) gemm.input = buffers.gated;
    if (operand == Operand::kJoined) gemm.input = weights_.joined().values;
    int cols = gemm.cols;
    if (operand == Operand::kGated && gemm.routed) {
      gemm.input = buffers.expert_gated;
      cols = launch_.model.routing.all_experts * launch_.model.routing.channel_stride;
    }
    for (int64_t tile = 0; tile < kMaxRows / kRowTileRows; ++tile) {
      const int64_t first = tile * kRowTileRows;
      driver_.upload_matrix(wide_inputs_ + tile * kMaxOps + op, gemm.input, first + kRowTileRows,
                            cols, wave::kWideRows);
      driver_.upload_matrix(row_tile_inputs_ + tile * kMaxOps + op, gemm.input + first * cols,
                            kRowTileRows, cols, wave::kWideRows);
    }
  }
}

bool Megakernel::takes(std::span<const Row> rows) {
  for (size_t i = kNarrowRows; i < rows.size(); ++i) {
    if (rows[i].slot == rows[i - kNarrowRows].slot) return false;
  }
  return rows.size() <= kMaxRows;
}

bool Megakernel::takes_blocks(std::span<const Row> rows) const {
  const int grouped = grouped_kernel(rows);
  if (grouped < 0) return false;
  const int most = rows_of_item({launch_.model.attentions, program_.attentions.size()},
                                kernels::kStepVariants[grouped].query_groups());
  return leading_rows(rows, most) == std::ssize(rows);
}

void Megakernel::tune(const Tuning& tuning) {
  for (Variant& variant : variants_) variant.tuning = tuning;
}

const Megakernel::DevicePlan& Megakernel::plan_for(const Program& program, StepShape shape) {
  shape.quantised = quantised();
  if (shape.wide) {
    // A share with nothing to do is harmless, so a few plans serve all the wide shapes.
    shape.rows = round_up(shape.rows, kRowTileRows);
    if (shape.outputs > 0) shape.outputs = shape.rows;
  }
  const std::pair key{shape, &program == &head_};
  if (const auto found = plans_.find(key); found != plans_.end()) return found->second;
  const std::vector<Plan> pieces =
      collective::plan_step(program, shape, topology_, policy_, peers_);
  const Plan& plan = pieces.front();

  DevicePlan laid;
  laid.k_splits = plan.k_splits;
  laid.pieces = static_cast<int>(pieces.size());
  for (const Plan& piece : pieces) {
    assert(piece.counters + kernels::kDieIds <= launch_.schedule.counter_count);
    for (const Task& task : piece.tasks) {
      if (task.kind == TaskKind::kAttend) laid.attention_shares[task.op] = task.count;
      if (task.kind == TaskKind::kGemm && task.row_tile != kAllRows) laid.takes_row_tiles = true;
    }
    for (int worker = 0; worker < plan.workers(); ++worker) {
      laid.task_stride =
          std::max(laid.task_stride, static_cast<int>(piece.tasks_of(worker).size()) + 2);
    }
  }
  for (const Plan& piece : pieces) {
    for (int worker = 0; worker < plan.workers(); ++worker) {
      laid.tasks.resize(laid.tasks.size() + laid.task_stride);
      std::ranges::copy(piece.tasks_of(worker), laid.tasks.end() - laid.task_stride);
    }
  }
  const size_t bytes = std::span(laid.tasks).size_bytes();
  laid.memory = driver_.allocate(bytes);
  driver_.upload(laid.memory.get(), laid.tasks.data(), bytes);
  return plans_.emplace(key, std::move(laid)).first->second;
}

void Megakernel::plan_ahead(int slots, int max_seq_length) {
  for (int rows = 1; rows <= std::clamp(slots, kNarrowRows, kMaxRows); ++rows) {
    StepShape shape{.rows = rows, .outputs = rows, .wide = is_wide(rows)};
    plan_for(head_, shape);
    // Splits only double, so steps of a quarter meet every count.
    for (int length = 1;; length = std::min(max_seq_length, length + length / 4 + kPageTokens)) {
      admit(shape, program_, length - 1, tuning(rows).pages_per_split);
      for (const int outputs : {1, rows}) {
        shape.outputs = outputs;
        plan_for(program_, shape);
      }
      if (length == max_seq_length) break;
    }
  }
}

void Megakernel::launch(const Program& program, std::span<const Row> rows,
                        std::span<const Output> outputs, Target target, QueuedTokens queued) {
  kernels::DeviceModel& model = launch_.model;
  StepShape shape{.rows = static_cast<int>(rows.size()),
                  .outputs = static_cast<int>(outputs.size()),
                  .wide = is_wide(static_cast<int>(rows.size()))};
  const Variant& variant = variant_for(shape.rows);
  const std::span attentions(model.attentions, &program == &head_ ? 0 : program.attentions.size());
  if (!attentions.empty()) {
    for (const Row& row : rows) admit(shape, program, row.position, variant.tuning.pages_per_split);
  }
  const DevicePlan& plan = plan_for(program, shape);

  kernels::Step& step = launch_.step;
  const int kernel = kernel_for(rows, attentions);
  const kernels::StepVariant& traits = kernels::kStepVariants[kernel];
  step = descriptors_.describe(rows, outputs, attentions,
                               {variant.tuning.pages_per_split, traits.query_groups()});
  if (std::ranges::any_of(rows, QueuedTokens::is_name, &Row::token)) fill_tokens(queued);
  step.rounds_sums = batch_invariant_ ? 1 : 0;
  step.tokens = target.tokens + target.first_output;
  const int64_t first_logit = int64_t{target.first_output} * model.logit_stride;
  launch_.buffers.logits = logit_buffers_.logits + first_logit;
  launch_.buffers.tile_maxima = logit_buffers_.tile_maxima + first_logit / kTileRows;
  for (size_t op = 0; op < attentions.size(); ++op) {
    if (attentions[op].borrows) continue;
    step.appending_shares[op] =
        appending_shares(shape.rows, attentions[op].kv_heads, plan.attention_shares[op]);
  }
  model.matrices = weights_.matrices(shape.wide);
  const bool screens =
      model.screen != nullptr && std::ranges::all_of(outputs, needs_only_the_largest);
  model.screened_op = screens ? program.head()->op : kernels::kNoOp;
  for (size_t op = 0; op < plan.k_splits.size(); ++op)
    model.ops[op].k_splits = static_cast<int16_t>(plan.k_splits[op]);
  launch_.buffers.wide_inputs = wide_inputs_ + (rows.size() - 1) / wave::kInputRowStep * kMaxOps;
  launch_.buffers.row_tile_inputs = plan.takes_row_tiles ? row_tile_inputs_ : nullptr;
  launch_.buffers.squares = variant.squares;

  kernels::Schedule& schedule = launch_.schedule;
  schedule.pacing = variant.tuning.pacing_for(shape.rows, attentions.empty() ? 0 : keys_of(rows));
  schedule.task_stride = plan.task_stride;
  if (tracing_ && traced_plan_ != &plan) {
    times_ = driver_.allocate(plan.tasks.size() * sizeof(kernels::TaskTimes));
    traced_plan_ = &plan;
  }
  schedule.times = tracing_ ? static_cast<kernels::TaskTimes*>(times_.get()) : nullptr;
  if (peers_ == nullptr) return launch_pieces(program, plan, kernel);
  launch_.exchange = peers_->begin_step(program, shape.rows, shape.outputs);
  peers_->together([&] { launch_pieces(program, plan, kernel); });
}

int Megakernel::find_kernel(std::span<const Row> rows, kernels::Extent extent) const {
  return kernels::find_variant(head_dim_of(program_), batch_of(static_cast<int>(rows.size())),
                               quantised(), extent);
}

int Megakernel::grouped_kernel(std::span<const Row> rows) const {
  return has_hopper_kernels_ ? find_kernel(rows, kernels::Extent::kGrouped) : -1;
}

int Megakernel::kernel_for(std::span<const Row> rows,
                           std::span<const kernels::DeviceAttention> attentions) const {
  using enum kernels::Extent;
  // While there are workers to spare, it is quicker to read a cache again.
  const bool reads_again = leading_rows(rows, rows_of_item(attentions, 1)) < std::ssize(rows);
  if (const int grouped = grouped_kernel(rows);
      grouped >= 0 && (sees_ahead(attentions) || (reads_again && keys_of(rows) >= kFarKeys)))
    return grouped;
  return find_kernel(rows, tracing_ || needs_full_kernels_ ? kFull : kLean);
}

void Megakernel::fill_tokens(QueuedTokens queued) {
  kernels::DraftLaunch fill{};
  fill.job = kernels::DraftLaunch::Job::kFillTokens;
  fill.row_count = launch_.step.row_count;
  fill.queued = queued;
  fill.step_rows = const_cast<kernels::StepRow*>(launch_.step.rows);
  driver_.serve_draft(fill);
}

void Megakernel::launch_pieces(const Program& program, const DevicePlan& plan, int kernel) {
  kernels::Schedule& schedule = launch_.schedule;
  const int rows = launch_.step.row_count;
  for (int piece = 0; piece < plan.pieces; ++piece) {
    if (piece > 0) peers_->communicate_after(piece - 1, launch_.exchange, program, rows);
    schedule.tasks = static_cast<const Task*>(plan.memory.get()) +
                     ptrdiff_t{piece} * schedule.workers * plan.task_stride;
    driver_.launch(kernel, workgroups_, launch_);
    std::swap(schedule.counters, schedule.next_counters);
  }
}

void Megakernel::submit(std::span<const Row> rows, std::span<const Output> outputs, Target target,
                        QueuedTokens queued) {
  assert(takes(rows));
  launch_.model.table = weights_.view().table;
  launch(program_, rows, outputs, target, queued);
}

void Megakernel::submit_head(const float* residuals, std::span<const Row> rows,
                             std::span<const Output> outputs, Target target) {
  launch_.model.table = {nullptr, {}, residuals};
  std::array<Row, kMaxRows> head_rows{};
  std::array<Output, kMaxRows> head_outputs{};
  while (!outputs.empty()) {
    const int count = std::min(kMaxRows, static_cast<int>(outputs.size()));
    for (int i = 0; i < count; ++i) {
      const Row& row = rows[outputs[i].row];
      head_rows[i] = {.token = outputs[i].row, .slot = row.slot, .position = row.position};
      head_outputs[i] = outputs[i];
      head_outputs[i].row = i;
    }
    launch(head_, std::span(head_rows).first(count), std::span(head_outputs).first(count), target);
    outputs = outputs.subspan(count);
    target.first_output += count;
    // Ranks have one set of slots for logits, which all must have read before any sends more.
    if (!outputs.empty() && peers_ != nullptr && peers_->communicator() == nullptr)
      all_reduce(driver_, *peers_, barrier_word_, 1, ValueType::kF32);
  }
}

void Megakernel::throw_if_stalled() const {
  if (peers_ != nullptr) peers_->throw_if_late();
  // Counters are numbered in the order of the step, so the lowest is the cause of the rest.
  const std::span stalls(launch_.schedule.stalls, launch_.schedule.workers);
  const auto first = std::ranges::min_element(
      stalls, {}, [](const kernels::Stall& stall) { return stall.task.wait_counter; });
  if (first->task.count == 0) return;
  throw std::runtime_error(
      describe_stall(first->task, program_, static_cast<int>(first - stalls.begin()), first->seen));
}

std::vector<TracedTask> Megakernel::read_trace() {
  const std::vector<Task>& tasks = traced_plan_->tasks;
  std::vector<kernels::TaskTimes> times(tasks.size());
  driver_.download(times.data(), times_.get(), std::span(times).size_bytes());
  std::vector<TracedTask> trace;
  for (size_t i = 0; i < tasks.size(); ++i) {
    if (tasks[i].count == 0) continue;
    trace.push_back({static_cast<int>(i) / traced_plan_->task_stride, tasks[i], times[i]});
  }
  return trace;
}

}  // namespace longwave::gpu
