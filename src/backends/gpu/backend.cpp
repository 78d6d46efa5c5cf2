#include "backends/gpu/backend.hpp"

#include <algorithm>
#include <bit>
#include <cassert>
#include <iomanip>
#include <sstream>
#include <stdexcept>
#include <utility>

namespace longwave::gpu {
namespace {

using kernels::kMaxRows;

// Long enough for a card that another process shares.
constexpr int64_t kDefaultDeadlineNs = 2'000'000'000;
// Left free for plans, and for the driver's own needs.
constexpr int64_t kHeadroomBytes = 256 << 20;
// One long row is cut into about this many attention items. It is no property of the card, so that
// a request's bits are not either.
constexpr int kItemsOfLongRow = 128;
// The wide kernel fetches its input in multiples of this many rows.
constexpr int kWideRowStep = 16;

std::string gigabytes(int64_t bytes) {
  std::ostringstream text;
  text << std::fixed << std::setprecision(2) << static_cast<double>(bytes) / 1e9 << " GB";
  return text.str();
}

}  // namespace

std::string unsupported(const ModelConfig& config) {
  if (config.head_dim == 64 || config.head_dim == 128) return {};
  return "the GPU kernels take head sizes 64 and 128, and this model's head_dim is " +
         std::to_string(config.head_dim);
}

Tuning default_tuning(const ModelConfig& config, bool wide) {
  // Nine rows or more keep the workers busy with no splits, until contexts are long.
  if (wide) return {.pacing = {.reserve_tiles = 4, .tiles_in_flight = 2}, .pages_per_split = 24};
  // A large model is bound by memory, which needs two tiles in flight. A small one is bound by its
  // meetings, which each tile in flight delays.
  const int64_t layer_values =
      int64_t{config.hidden} * (config.qkv_width() + config.query_width() + 3 * config.mlp);
  return {.pacing = {.reserve_tiles = 4, .tiles_in_flight = layer_values > 25'000'000 ? 2 : 1},
          .pages_per_split = layer_values > 25'000'000 ? 5 : 3};
}

GpuBackend::GpuBackend(std::unique_ptr<Driver> driver, const Model& model,
                       const BackendOptions& options)
    : driver_(std::move(driver)), config_(model.config), weights_(model.config) {
  if (const std::string reason = unsupported(config_); !reason.empty()) {
    throw std::invalid_argument(reason);
  }
  const DeviceProperties device = driver_->properties();
  if (options.workers > device.resident_workers) {
    throw std::invalid_argument(std::to_string(options.workers) +
                                " workers cannot all be resident on " + device.name +
                                ", and would wait for each other forever; ask for at most " +
                                std::to_string(device.resident_workers));
  }
  kernels::Schedule& schedule = launch_.schedule;
  schedule.workers = options.workers > 0 ? options.workers : device.resident_workers;
  schedule.deadline_ns = options.deadline_ns > 0 ? options.deadline_ns : kDefaultDeadlineNs;
  const int head_blocks = config_.kv_heads * weights_.view().group_blocks;
  launch_.buffers.max_splits = static_cast<int>(
      std::bit_floor(static_cast<unsigned>(std::max(1, kItemsOfLongRow / head_blocks))));
  tunings_ = {default_tuning(config_, false), default_tuning(config_, true)};

  info_.device = device.device;
  info_.device_name = device.name;
  info_.max_rows =
      options.max_rows > 0 ? std::min(options.max_rows, kMaxRows) : kernels::kNarrowRows;
  info_.slots = options.slots > 0 ? std::min(options.slots, kMaxRows) : kMaxRows;
  info_.queue_depth = kQueueDepth;
  info_.kv_bytes_per_token = int64_t{2 * sizeof(wave::Bf16)} * config_.layers * config_.kv_width();
  info_.weight_bytes = weights_.bytes();
  info_.weight_bytes_per_step = weights_.bytes_per_step();
  reserve_buffers(options);
  info_.pages = pages_that_fit(device, options);

  buffers_.commit(*driver_);
  kv_pool_ = driver_->allocate(info_.pages * kPageTokens * info_.kv_bytes_per_token);
  launch_.kv.values = static_cast<wave::Bf16*>(kv_pool_.get());
  launch_.kv.pages = static_cast<int32_t>(info_.pages);
  launch_.kv.page_tables = page_tables_;
  sampled_ = driver_->allocate_host(sizeof(int32_t) * kQueueDepth * kMaxRows);
  stalls_ = driver_->allocate_host(sizeof(kernels::Stall) * schedule.workers);
  schedule.stalls = static_cast<kernels::Stall*>(stalls_.get());
  std::fill_n(schedule.stalls, schedule.workers, kernels::Stall{});

  weights_.upload(*driver_, model, options.on_progress);
  launch_.model = weights_.view();
  for (kernels::Product& product : launch_.model.products) product.input = launch_.buffers.normed;
  launch_.model.products[kernels::product_index(TaskKind::kOut)].input = launch_.buffers.attended;
  launch_.model.products[kernels::product_index(TaskKind::kDown)].input = launch_.buffers.gated;
  wave::Matrix* input = wide_inputs_;
  for (int rows = kWideRowStep; rows <= kMaxRows; rows += kWideRowStep) {
    for (const kernels::Product& product : launch_.model.products) {
      driver_->upload_matrix(input++, product.input, rows, product.cols, wave::kWideRows);
    }
  }
}

void GpuBackend::reserve_buffers(const BackendOptions& options) {
  const kernels::DeviceModel& model = weights_.view();
  kernels::Buffers& buffers = launch_.buffers;
  const auto reserve_rows = [&](auto*& pointer, int64_t width) {
    buffers_.reserve(pointer, kMaxRows * width);
  };
  const int logits = model.product(TaskKind::kHead).layer_rows;
  reserve_rows(buffers.residual, model.hidden_stride);
  reserve_rows(buffers.normed, model.hidden_stride);
  for (float*& squares : squares_) reserve_rows(squares, model.hidden_stride / kTileRows);
  reserve_rows(buffers.qkv, config_.qkv_width());
  reserve_rows(buffers.partials, int64_t{config_.query_width()} * buffers.max_splits);
  reserve_rows(buffers.partial_weights, int64_t{config_.heads} * buffers.max_splits);
  reserve_rows(buffers.attended, config_.query_width());
  reserve_rows(buffers.gated, model.product(TaskKind::kDown).cols);
  reserve_rows(buffers.part_sums, int64_t{kMaxParts} * model.hidden_stride);
  reserve_rows(buffers.logits, logits);
  reserve_rows(buffers.tile_maxima, logits / kTileRows);
  buffers_.reserve(wide_inputs_, int64_t{kMaxRows / kWideRowStep} * kernels::kProducts);
  buffers_.reserve(buffers.last_tokens, info_.slots);

  const int context = options.max_seq_length > 0 ? options.max_seq_length : config_.max_positions;
  launch_.kv.table_stride = (context - 1) / kPageTokens + 1;
  buffers_.reserve(page_tables_, int64_t{info_.slots} * launch_.kv.table_stride);

  kernels::Schedule& schedule = launch_.schedule;
  const StepShape longest{.splits = buffers.max_splits, .wide = true};
  schedule.counter_count = make_plan(config_, longest, {1, schedule.workers}).counters;
  for (uint32_t** set : {&schedule.counters, &schedule.next_counters}) {
    buffers_.reserve(*set, int64_t{schedule.counter_count} * kernels::kCounterStride);
  }
}

int64_t GpuBackend::pages_that_fit(const DeviceProperties& device,
                                   const BackendOptions& options) const {
  const auto share =
      static_cast<int64_t>(options.memory_utilization * static_cast<double>(device.total_bytes));
  const int64_t budget = std::min(device.free_bytes, share);
  const int64_t fixed = weights_.bytes() + buffers_.bytes() + kHeadroomBytes;
  const int64_t page_bytes = kPageTokens * info_.kv_bytes_per_token;
  const int64_t needed = fixed + options.needed_pages * page_bytes;
  if (needed > budget) {
    throw std::runtime_error(
        "not enough memory on " + device.device + " (" + device.name + "): " + gigabytes(needed) +
        " are needed, of which the weights take " + gigabytes(weights_.bytes()) +
        " and a cache of " + std::to_string(options.needed_pages * kPageTokens) + " tokens " +
        gigabytes(options.needed_pages * page_bytes) + "; " + gigabytes(device.free_bytes) +
        " are free, and gpu_memory_utilization allows " + gigabytes(share) +
        ". Free the card, raise that share, lower max_seq_length or take a smaller model");
  }
  return std::max(options.needed_pages,
                  std::min(options.wanted_pages, (budget - fixed) / page_bytes));
}

void GpuBackend::map_pages(int slot, int first_index, std::span<const int32_t> pages) {
  driver_->upload(page_tables_ + int64_t{slot} * launch_.kv.table_stride + first_index,
                  pages.data(), pages.size_bytes());
}

const GpuBackend::DevicePlan& GpuBackend::plan_for(const StepShape& shape) {
  if (const auto found = plans_.find(shape); found != plans_.end()) return found->second;
  const Plan plan = make_plan(config_, shape, {1, launch_.schedule.workers});
  assert(plan.counters <= launch_.schedule.counter_count);
  DevicePlan laid;
  laid.tiling = plan.tiling;
  for (int worker = 0; worker < plan.workers(); ++worker) {
    laid.task_stride =
        std::max(laid.task_stride, static_cast<int>(plan.tasks_of(worker).size()) + 2);
  }
  laid.tasks.resize(static_cast<size_t>(plan.workers()) * laid.task_stride);
  for (int worker = 0; worker < plan.workers(); ++worker) {
    std::ranges::copy(plan.tasks_of(worker),
                      laid.tasks.begin() + ptrdiff_t{worker} * laid.task_stride);
  }
  const size_t bytes = std::span(laid.tasks).size_bytes();
  laid.memory = driver_->allocate(bytes);
  driver_->upload(laid.memory.get(), laid.tasks.data(), bytes);
  return plans_.emplace(shape, std::move(laid)).first->second;
}

void GpuBackend::describe_step(std::span<const Row> rows, std::span<const Output> outputs,
                               const SplitRule& rule) {
  kernels::Step& step = launch_.step;
  step.row_count = static_cast<int32_t>(rows.size());
  step.output_count = static_cast<int32_t>(outputs.size());
  step.attention_items = 0;
  for (size_t i = 0; i < rows.size(); ++i) {
    const bool follows = i > 0 && rows[i - 1].slot == rows[i].slot;
    step.rows[i] = {
        .token = rows[i].token,
        .position = rows[i].position,
        .first_item = step.attention_items,
        .slot = static_cast<uint8_t>(rows[i].slot),
        .earlier_rows = static_cast<uint8_t>(follows ? step.rows[i - 1].earlier_rows + 1 : 0),
        .splits = static_cast<uint8_t>(rule.splits(rows[i].position)),
        .output = -1};
    assert(step.rows[i].earlier_rows < kernels::kNarrowRows);
    step.attention_items += step.rows[i].splits * config_.kv_heads * launch_.model.group_blocks;
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    step.output_rows[i] = static_cast<uint8_t>(outputs[i].row);
    step.rows[outputs[i].row].output = static_cast<int8_t>(i);
    step.samplings[i] = outputs[i].sampling;
  }
  step.tokens = static_cast<int32_t*>(sampled_.get()) + submitted_ % kQueueDepth * kMaxRows;
}

void GpuBackend::enqueue(std::span<const Row> rows, std::span<const Output> outputs, bool trace) {
  assert(submitted_ - collected_ < kQueueDepth && std::ssize(rows) <= info_.max_rows);
  const bool wide = rows.size() > kernels::kNarrowRows;
  const Tuning& tuning = tunings_[wide ? 1 : 0];
  const SplitRule rule{tuning.pages_per_split, launch_.buffers.max_splits};
  StepShape shape = shape_of(rows, outputs, rule, false);
  shape.wide = wide;
  if (wide) {
    // A share with nothing to do is harmless, so a few plans serve all the wide shapes.
    shape.rows = static_cast<int>(std::bit_ceil(rows.size()));
    if (shape.outputs > 0) shape.outputs = shape.rows;
  }
  const DevicePlan& plan = plan_for(shape);
  describe_step(rows, outputs, rule);
  launch_.model.matrices = weights_.matrices(wide);
  launch_.buffers.wide_inputs =
      wide_inputs_ + (rows.size() - 1) / kWideRowStep * kernels::kProducts;
  kernels::Schedule& schedule = launch_.schedule;
  launch_.buffers.squares = squares_[wide ? 1 : 0];
  schedule.pacing = tuning.pacing;
  schedule.tiling = plan.tiling;
  schedule.tasks = static_cast<const Task*>(plan.memory.get());
  schedule.task_stride = plan.task_stride;
  if (trace) {
    if (traced_plan_ != &plan) {
      times_ = driver_->allocate(plan.tasks.size() * sizeof(kernels::TaskTimes));
    }
    traced_plan_ = &plan;
    schedule.times = static_cast<kernels::TaskTimes*>(times_.get());
  }
  driver_->launch({config_.head_dim, wide, trace}, schedule.workers, launch_);
  std::swap(schedule.counters, schedule.next_counters);
  queue_[submitted_++ % kQueueDepth] = {driver_->mark(), launch_.step.output_count};
}

void GpuBackend::submit(std::span<const Row> rows, std::span<const Output> outputs) {
  enqueue(rows, outputs, false);
}

void GpuBackend::submit_traced(std::span<const Row> rows, std::span<const Output> outputs) {
  enqueue(rows, outputs, true);
}

std::span<const int32_t> GpuBackend::collect() {
  const size_t place = collected_++ % kQueueDepth;
  driver_->wait(queue_[place].done);
  throw_if_stalled();
  // Copied, because the next step to be submitted takes this place.
  std::copy_n(static_cast<const int32_t*>(sampled_.get()) + place * kMaxRows, kMaxRows,
              tokens_.begin());
  return std::span(tokens_).first(queue_[place].outputs);
}

void GpuBackend::throw_if_stalled() const {
  // Counters are numbered in the order of the step, so the lowest is the cause of the rest.
  const std::span stalls(launch_.schedule.stalls, launch_.schedule.workers);
  const auto first = std::ranges::min_element(
      stalls, {}, [](const kernels::Stall& stall) { return stall.task.wait_counter; });
  if (first->task.count == 0) return;
  throw std::runtime_error(
      describe_stall(first->task, static_cast<int>(first - stalls.begin()), first->seen));
}

void GpuBackend::read_logits(std::span<float> logits) {
  const int64_t stride = launch_.model.product(TaskKind::kHead).layer_rows;
  for (int64_t output = 0; output < launch_.step.output_count; ++output) {
    driver_->download(&logits[output * config_.vocab], launch_.buffers.logits + output * stride,
                      config_.vocab * sizeof(float));
  }
}

std::vector<TracedTask> GpuBackend::read_trace() {
  const std::vector<Task>& tasks = traced_plan_->tasks;
  std::vector<kernels::TaskTimes> times(tasks.size());
  driver_->download(times.data(), times_.get(), std::span(times).size_bytes());
  std::vector<TracedTask> trace;
  for (size_t i = 0; i < tasks.size(); ++i) {
    if (tasks[i].count == 0) continue;
    trace.push_back({static_cast<int>(i) / traced_plan_->task_stride, tasks[i], times[i]});
  }
  return trace;
}

}  // namespace longwave::gpu
