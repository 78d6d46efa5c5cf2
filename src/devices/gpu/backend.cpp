#include "devices/gpu/backend.hpp"

#include <algorithm>
#include <cassert>
#include <iomanip>
#include <sstream>
#include <stdexcept>
#include <utility>

#include "kv/state_pool.hpp"

namespace longwave::gpu {
namespace {

using kernels::kMaxRows;

// Left free for plans, and for the kernels that the driver loads on first use.
constexpr int64_t kHeadroomBytes = 384 << 20;
// GEMMs reach their full rate at about this many rows; more would only take scratch.
constexpr int kDefaultChunkRows = 2048;
constexpr int kMostChunkRows = 16384;
constexpr int kDefaultSlots = 256;

std::string gigabytes(int64_t bytes) {
  std::ostringstream text;
  text << std::fixed << std::setprecision(2) << static_cast<double>(bytes) / 1e9 << " GB";
  return text.str();
}

// With a compressed cache each slot has pages of its own, and a step gains nothing past 64.
int slots_of(const BackendOptions& options) {
  if (options.slots > 0) return std::min(options.slots, kMostSlots);
  return options.kv.compresses() ? kMaxRows : kDefaultSlots;
}

int max_outputs_of(const BackendOptions& options) { return std::max(kMaxRows, slots_of(options)); }

int context_of(const Graph& graph, const BackendOptions& options) {
  return options.max_seq_length > 0 ? options.max_seq_length : graph.max_positions;
}

int max_rows_of(const BackendOptions& options) {
  return options.max_rows > 0 ? std::min(options.max_rows, kMostChunkRows) : kDefaultChunkRows;
}

}  // namespace

GpuBackend::GpuBackend(std::shared_ptr<Driver> driver, const Graph& graph,
                       const BackendOptions& options)
    : driver_(std::move(driver)),
      graph_(
          with_halved_heads(options.draft != nullptr ? with_taps(graph, *options.draft) : graph)),
      program_(with_tap_stages(fuse(graph_))),
      batch_invariant_(options.batch_invariant),
      compresses_(options.kv.compresses()),
      decodes_apart_(options.decodes_apart),
      host_experts_(options.host_experts),
      weights_(program_, max_rows_of(options),
               options.weights.value_or(gains_by_packing(program_, driver_->properties())
                                            ? WeightFormat::kPacked
                                            : WeightFormat::kBf16)),
      megakernel_(*driver_, program_, weights_, options, max_outputs_of(options), buffers_),
      cache_(*driver_, graph_, program_, options.kv, slots_of(options), context_of(graph_, options),
             buffers_),
      logits_processing_(*driver_, graph_.vocab, slots_of(options), context_of(graph_, options),
                         buffers_) {
  const DeviceProperties device = driver_->properties();
  info_.device = device.device;
  info_.device_name = device.name;
  info_.max_rows = max_rows_of(options);
  info_.max_outputs = max_outputs_of(options);
  if (!batch_invariant_) info_.same_bits_rows = kernels::kNarrowRows;
  // A limit that the user set stands in for the budget of time.
  if (options.max_rows == 0) info_.costs = step_costs(program_, graph_, device);
  info_.slots = slots_of(options);
  info_.queue_depth = host_experts_ ? 1 : kQueueDepth;
  info_.sync_points = static_cast<int>(program_.stages.size());
  info_.state_bytes =
      int64_t{sizeof(float)} * kernels::kHeadStateFloats * weights_.view().recurrence.state_heads;
  info_.kv_groups = kv::groups_of(graph_, options.kv);
  info_.kv_bytes_per_sequence = options.kv.bytes_per_slot(graph_, kernels::kNarrowRows);
  info_.first_pages = options.kv.first_pages;
  info_.recent_pages = options.kv.recent_pages;
  if (info_.max_rows > kernels::kNarrowRows || host_experts_)
    prefill_ = std::make_unique<Prefill>(*driver_, program_, weights_, options, info_.max_rows,
                                         info_.slots, buffers_);
  if (options.draft != nullptr) add_draft(*options.draft, options);
  size_pools(options, device);  // Throws now if even the least would not fit.
  weights_.upload(*driver_, options.on_progress);
  if (draft_) draft_->upload(options.on_progress);
  size_pools(options, device);
  info_.held_bytes =
      held_bytes() + kv::pool_bytes(info_.kv_groups) + info_.states * info_.state_bytes;
  info_.weight_bytes = weight_bytes();
  info_.weight_bytes_per_step = weights_.bytes_per_step();
  info_.expert_bytes = weights_.expert_bytes();
  for (const TiledOp& op : program_.ops)
    info_.experts_per_token = std::max(info_.experts_per_token, op.routing.top_k);
  if (host_experts_) {
    const HostExperts::Bytes bytes = host_experts_->bytes();
    info_.weight_bytes += bytes.total;
    info_.weight_bytes_per_step += bytes.per_step;
    info_.expert_bytes = bytes.expert;
  }
  if (options.weights == WeightFormat::kPacked) info_.notes.push_back(describe(weights_.packing()));

  buffers_.commit(*driver_);
  cache_.allocate(info_.kv_groups);
  if (info_.states > 0) {
    states_ = driver_->allocate(info_.states * info_.state_bytes);
    driver_->clear(states(), info_.states * info_.state_bytes);
  }
  sampled_ = driver_->allocate_host(sizeof(int32_t) * kQueueDepth * info_.max_outputs);
  logprobs_ = driver_->allocate_host(sizeof(Logprobs) * kQueueDepth * info_.max_outputs);
  megakernel_.bind(cache_.view(), states());
  if (draft_) draft_->bind(cache_);
  if (options.plans_ahead) megakernel_.plan_ahead(info_.slots, context_of(graph_, options));
}

void GpuBackend::add_draft(const TrainedDraft& draft, const BackendOptions& options) {
  const TrainedDraft padded = with_kernel_heads(draft);
  info_.kv_groups = kv::groups_of(with_draft_layers(graph_, padded), options.kv);
  draft_ = std::make_unique<LoadedDraft>(*driver_, padded, weights_, options, info_, buffers_);
}

int64_t GpuBackend::weight_bytes() const {
  return weights_.bytes() + (draft_ ? draft_->total(&PassRunner::weight_bytes) : 0);
}

int64_t GpuBackend::loading_bytes() const {
  return std::max(weights_.loading_bytes(), draft_ ? draft_->total(&PassRunner::loading_bytes) : 0);
}

int64_t GpuBackend::held_bytes() const {
  return weight_bytes() + buffers_.bytes() + (prefill_ ? prefill_->own_bytes() : 0) +
         (draft_ ? draft_->total(&PassRunner::own_bytes) : 0);
}

void GpuBackend::size_pools(const BackendOptions& options, const DeviceProperties& device) {
  const auto share =
      static_cast<int64_t>(options.memory_utilization * static_cast<double>(device.total_bytes));
  const int64_t budget = std::min(device.free_bytes, share);
  int64_t fixed = held_bytes() + kHeadroomBytes;
  if (info_.state_bytes > 0) {
    kv::size_pools(info_.kv_groups, demand_of(options, info_.max_rows), 0);
    // Each sequence takes three states in all, so a default must not ask for too many.
    const kv::StateRoom room =
        kv::size_states({.state_bytes = info_.state_bytes,
                         .slots = options.slots > 0 ? slots_of(options) : kMaxRows,
                         .may_cut_slots = options.slots == 0 && options.spare_states,
                         .per_slot = options.states_per_slot,
                         .wants_spares = options.spare_states},
                        budget - fixed - kv::pool_bytes(info_.kv_groups));
    info_.slots = room.slots;
    info_.states = room.states;
  }
  const int64_t state_bytes = info_.states * info_.state_bytes;
  fixed += state_bytes;
  kv::size_pools(info_.kv_groups, demand_of(options, info_.max_rows), budget - fixed);
  const int64_t cache_bytes = kv::pool_bytes(info_.kv_groups);
  // What loading takes is free again before the buffers and the cache are taken.
  const int64_t needed =
      std::max(fixed + cache_bytes, weight_bytes() + loading_bytes() + kHeadroomBytes);
  if (needed <= budget) return;
  throw OutOfMemory(
      "not enough memory on " + device.device + " (" + device.name + "): " + gigabytes(needed) +
      " are needed, of which the weights take " + gigabytes(weight_bytes()) + " and a cache of " +
      std::to_string(info_.pages() * kPageTokens) + " tokens " + gigabytes(cache_bytes) +
      (state_bytes > 0
           ? ", beside " + gigabytes(state_bytes) +
                 " of recurrent states for max_num_batched_requests " + std::to_string(info_.slots)
           : "") +
      "; " + gigabytes(device.free_bytes) + " are free, and gpu_memory_utilization allows " +
      gigabytes(share) +
      ". Free the card, raise that share, lower max_seq_length, leave some layers to "
      "the CPU with n_gpu_layers or a mixture's experts with cpu_moe, or take a smaller model");
}

int32_t* GpuBackend::sampled(uint64_t step) const {
  return static_cast<int32_t*>(sampled_.get()) + step % kQueueDepth * info_.max_outputs;
}

Logprobs* GpuBackend::logprobs_of(uint64_t step) const {
  return static_cast<Logprobs*>(logprobs_.get()) + step % kQueueDepth * info_.max_outputs;
}

void GpuBackend::run(std::span<const Row> rows, std::span<const Output> outputs, int first_row,
                     int first_output) {
  const Megakernel::Target target{sampled(submitted_), first_output};
  Taps* taps = draft_ ? &draft_->taps() : nullptr;
  if (taps != nullptr) taps->take_rows(first_row, static_cast<int>(rows.size()));
  if (!host_experts_ && (!prefill_ || Megakernel::takes(rows))) {
    megakernel_.submit(rows, outputs, target, queued_tokens());
    if (taps != nullptr) taps->keep_all(megakernel_.residuals());
    return;
  }
  int split_rows = compresses_ ? 0 : leading_rows(rows, kernels::kNarrowRows);
  if (batch_invariant_) split_rows = static_cast<int>(rows.size());
  const Prefill::Step step{rows, outputs, split_rows, megakernel_.tuning(kMaxRows).pages_per_split,
                           taps};
  const kernels::LogitBuffers& buffers = megakernel_.logit_buffers();
  const float* residuals = prefill_->submit(step, cache_.view(), states(), buffers.last_tokens);
  if (std::ssize(outputs) > kMaxRows && first_output == 0 && prefill_->takes_head()) {
    prefill_->submit_head(step, buffers, target.tokens);
  } else {
    megakernel_.submit_head(residuals, rows, outputs, target);
  }
}

// The decoding rows go through the megakernel, as many at a time as it takes, and then the prompts.
void GpuBackend::run_apart(std::span<const Row> rows, std::span<const Output> outputs) {
  const int decoding = leading_rows(rows, 1);
  int first_output = 0;
  for (int first = 0; first < std::ssize(rows);) {
    const int end =
        first < decoding ? std::min(first + kMaxRows, decoding) : static_cast<int>(rows.size());
    part_outputs_.clear();
    for (const Output& output : outputs.subspan(first_output)) {
      if (output.row >= end) break;
      part_outputs_.emplace_back(output).row -= first;
    }
    run(rows.subspan(first, end - first), part_outputs_, first, first_output);
    first_output += static_cast<int>(part_outputs_.size());
    first = end;
  }
}

void GpuBackend::submit(std::span<const Row> rows, std::span<const Output> outputs) {
  assert(submitted_ - collected_ < kQueueDepth && std::ssize(rows) <= info_.max_rows);
  const bool takes_input = program_.stages.front().kind == TaskKind::kInput;
  const std::span<const Row> fed = takes_input ? numbered(rows, numbered_rows_) : rows;
  // Only the megakernel decodes from a compressed cache.
  const bool apart = (compresses_ && !host_experts_ && !Megakernel::takes(rows)) ||
                     (decodes_apart_ && std::ssize(rows) > kernels::kNarrowRows);
  apart ? run_apart(fed, outputs) : run(fed, outputs, 0, 0);
  logits_processing_.submit(megakernel_.logit_buffers(), rows, outputs, sampled(submitted_),
                            logprobs_of(submitted_), queued_tokens());
  queue_[submitted_++ % kQueueDepth] = {driver_->record_event(), outputs.size()};
}

void GpuBackend::draw_masked(std::span<const int32_t> outputs, std::span<const uint32_t> masks) {
  if (collected_ == submitted_) --collected_;
  if (outputs.empty()) return;
  logits_processing_.draw_masked(outputs, masks);
  queue_[(submitted_ - 1) % kQueueDepth].done = driver_->record_event();
}

std::span<const int32_t> GpuBackend::collect() {
  const QueuedStep& step = queue_[collected_ % kQueueDepth];
  driver_->wait(step.done);
  // Copied, because the next step to be submitted takes this place.
  std::copy_n(sampled(collected_++), step.outputs, tokens_.begin());
  megakernel_.throw_if_stalled();
  if (draft_) draft_->throw_if_stalled();
  return std::span(tokens_).first(step.outputs);
}

std::vector<float> GpuBackend::survey_keys(const std::function<void()>& fill_page) {
  megakernel_.bind(cache_.survey_view(), states());
  fill_page();
  megakernel_.bind(cache_.view(), states());
  return cache_.read_survey_keys();
}

}  // namespace longwave::gpu
