#include "devices/cpu/cpu.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <stdexcept>
#include <utility>

#include "checkpoint/float16.hpp"
#include "devices/cpu/executor.hpp"
#include "devices/cpu/host.hpp"
#include "devices/cpu/tasks.hpp"
#include "distributed/collective/peers.hpp"
#include "kv/state_pool.hpp"

namespace longwave::cpu {
namespace {

constexpr int kDefaultSlots = 8;
/// Left to activations and to the rest of the process.
constexpr int64_t kSpareBytes = int64_t{128} << 20;
/// Mixed steps come in thousands of shapes, and a plan is quick to make again.
constexpr size_t kMaxCachedPlans = 256;

/// In TaskKind's order. Only a GPU has kInput and kMix.
constexpr std::array<void (*)(const Task&, Workspace&, Scratch&), kTaskKinds> kTaskFunctions{
    run_gemm,    run_embed,           nullptr,    run_add_norm, nullptr,   run_sum,   run_gather,
    run_experts, run_projection_norm, run_append, run_attend,   run_merge, run_recur, run_sample};

std::vector<kv::Group> pools_that_fit(const Graph& graph, const BackendOptions& options,
                                      int max_rows, int64_t weight_bytes, int64_t available_bytes) {
  std::vector<kv::Group> groups = KvCache::groups_of(graph, options.kv);
  const int64_t room_bytes = available_bytes - kSpareBytes - weight_bytes;
  kv::Demand demand = demand_of(options, max_rows);
  kv::size_pools(groups, demand, room_bytes);
  const int64_t needed_bytes = kv::pool_bytes(groups);
  if (needed_bytes <= room_bytes) return groups;

  demand.wanted_pages = std::exchange(demand.needed_pages, 1);
  kv::size_pools(groups, demand, room_bytes);
  const std::string problem = kv::pool_bytes(groups) > room_bytes
                                  ? "; free some, or choose a smaller model"
                                  : " and a KV cache of " +
                                        std::to_string(options.needed_pages * kPageTokens) +
                                        " tokens " + format_bytes(needed_bytes) +
                                        "; lower max_seq_length or kv_cache_tokens to " +
                                        std::to_string(groups[0].pages * kPageTokens) + " or less";
  throw OutOfMemory("not enough memory: " + format_bytes(available_bytes) +
                    " is available, but the weights take " + format_bytes(weight_bytes) + problem);
}

/// Of what the weights and the least KV cache leave.
kv::StateRoom states_that_fit(const Graph& graph, const BackendOptions& options, int max_rows,
                              const kv::StateDemand& demand, int64_t room_bytes) {
  std::vector<kv::Group> groups = KvCache::groups_of(graph, options.kv);
  kv::size_pools(groups, demand_of(options, max_rows), 0);
  room_bytes -= kv::pool_bytes(groups);
  // With no room at all, the states are not to blame.
  if (room_bytes < 0) return {demand.slots, 0};
  const kv::StateRoom room = kv::size_states(demand, room_bytes);
  if (room.states * demand.state_bytes <= room_bytes) return room;
  const int64_t fit = room_bytes / (demand.per_slot * demand.state_bytes);
  throw OutOfMemory("not enough memory: the weights and the KV cache leave " +
                    format_bytes(room_bytes) + ", but the recurrent states of " +
                    std::to_string(room.slots) + " sequences take " +
                    format_bytes(room.states * demand.state_bytes) +
                    (fit > 0 ? "; lower max_num_batched_requests to " + std::to_string(fit)
                             : "; free some, or choose a smaller model"));
}

BackendInfo make_info(const Graph& graph, const Program& program, const BackendOptions& options,
                      const Host& host) {
  const WeightBytes weights = weight_bytes(program);
  const int max_rows = options.max_rows > 0 ? std::min(options.max_rows, kMaxRows) : kMaxRows;
  const int64_t slot_bytes = options.kv.bytes_per_slot(graph, max_rows);
  const kv::StateDemand demand{
      .state_bytes = static_cast<int64_t>(state_floats(program) * sizeof(float)),
      .slots = std::min(options.slots > 0 ? options.slots : kDefaultSlots, kMaxRows),
      .may_cut_slots = options.slots == 0 && options.spare_states,
      .per_slot = options.states_per_slot,
      .wants_spares = options.spare_states};
  const auto [slots, states] = states_that_fit(
      graph, options, max_rows, demand,
      host.available_bytes - kSpareBytes - weights.total - demand.slots * slot_bytes);
  const int64_t beside_bytes = slots * slot_bytes + states * demand.state_bytes;
  BackendInfo info{.device = "cpu",
                   .device_name = host.name,
                   .max_rows = max_rows,
                   .slots = slots,
                   .kv_groups = pools_that_fit(graph, options, max_rows, weights.total,
                                               host.available_bytes - beside_bytes),
                   .kv_bytes_per_sequence = slot_bytes,
                   .first_pages = options.kv.first_pages,
                   .recent_pages = options.kv.recent_pages,
                   .states = states,
                   .state_bytes = demand.state_bytes,
                   .weight_bytes = weights.total,
                   .weight_bytes_per_step = weights.per_step,
                   .expert_bytes = weights.expert,
                   .quantised_ratio =
                       1 + static_cast<float>(weights.saved) / static_cast<float>(weights.per_step),
                   .notes = {}};
  for (const TiledOp& op : program.ops)
    info.experts_per_token = std::max(info.experts_per_token, op.routing.top_k);
  if (slots < demand.slots) {
    info.notes.push_back("max_num_batched_requests is " + std::to_string(slots) +
                         ", since each sequence's recurrent state takes " +
                         format_bytes(demand.state_bytes));
  }
  if (states == slots && options.spare_states) {
    info.notes.emplace_back(
        "memory holds no spare recurrent state, so the prefix cache and speculation work only "
        "while fewer requests run than may");
  }
  if (!built_with_highway()) {
    info.notes.emplace_back(
        "Longwave was built without Highway, so its CPU kernels are slower, most of all on "
        "prompts; install Highway (libhwy-dev on Debian and Ubuntu) and build again");
  }
  return info;
}

/// The caller is one of the workers, so a step runs within submit() and the queue is one deep.
class CpuBackend final : public Backend, public ResidualSource {
 public:
  CpuBackend(const Graph& graph, const BackendOptions& options, const Kernels& kernels,
             const Host& host)
      : program_(fuse(graph)),
        info_(make_info(graph, program_, options, host)),
        peers_(options.peers),
        team_(options.workers > 0 ? options.workers : host.cores),
        work_(
            graph, program_,
            load_weights(program_, team_,
                         packing_lanes(options.weights, kernels, info_.weight_bytes_per_step, host),
                         options.on_progress),
            kernels, info_, options),
        executor_(team_,
                  std::chrono::nanoseconds(options.deadline_ns > 0 ? options.deadline_ns
                                                                   : kCpuDeadlineNs),
                  [this](const Task& task, int worker) {
                    kTaskFunctions[static_cast<size_t>(task.kind)](task, work_, scratch_[worker]);
                  }) {
    const Weights& weights = work_.weights;
    info_.weight_bytes_per_step -= weights.packed_away.per_step;
    info_.expert_bytes -= weights.packed_away.expert;
    // A tied embedding stays beside its packed head.
    if (program_.tied()) {
      const Matrix& head = weights.tiled[program_.head()->op].back().parts[0];
      if (std::holds_alternative<PackedMatrix>(head.values)) {
        info_.weight_bytes += static_cast<int64_t>(program_.head()->parts[0].weight.bytes());
      }
    }
    info_.weight_bytes -= weights.packed_away.total;
    info_.held_bytes =
        info_.weight_bytes + kv::pool_bytes(info_.kv_groups) + info_.states * info_.state_bytes;
    info_.sync_points = static_cast<int>(program_.stages.size());
    if (options.weights == WeightFormat::kPacked) info_.notes.push_back(describe(weights.packing));
    scratch_.reserve(team_.workers());
    for (int worker = 0; worker < team_.workers(); ++worker) {
      scratch_.emplace_back(program_, info_.max_rows, kernels);
    }
  }

  [[nodiscard]] const BackendInfo& info() const override { return info_; }
  [[nodiscard]] ExpertStats expert_stats() const override { return work_.expert_stats; }

  void map_pages(int group, int slot, int first_index, std::span<const int32_t> pages) override {
    std::ranges::copy(pages, work_.cache.page_table(group, slot) + first_index);
  }

  void resume(int slot, int position) override { work_.cache.resume(slot, position); }

  void set_penalised(int slot, std::span<const PenalisedToken> penalised) override {
    std::ranges::copy(penalised, work_.penalised[slot]);
    work_.penalised_counts[slot] = static_cast<int>(penalised.size());
  }

  void submit(std::span<const Row> rows, std::span<const Output> outputs) override {
    work_.begin_step(rows, outputs);
    StepShape shape{.rows = static_cast<int>(rows.size()),
                    .outputs = static_cast<int>(outputs.size()),
                    .append_apart = true};
    for (const AttentionSpec& spec : program_.attentions) {
      for (const Row& row : rows) shape.admit(row.position, spec, kSplitRule);
    }
    const std::vector<Plan>& pieces = plan_for(shape);
    peers_ == nullptr ? executor_.run(pieces.front(), program_) : run_shard(pieces);
    outputs_ = outputs.size();
    for (size_t i = 0; i < outputs_; ++i) {
      work_.last_sampled[rows[outputs[i].row].slot] = work_.tokens[i];
    }
  }

  void draw_masked(std::span<const int32_t> outputs, std::span<const uint32_t> masks) override {
    if (!masked_sampler_) masked_sampler_.emplace(work_.kernels, work_.program.vocab);
    masked_sampler_->draw(work_, outputs, masks);
  }

  std::span<const int32_t> collect() override { return std::span(work_.tokens).first(outputs_); }

  [[nodiscard]] const Logprobs& logprobs(int output) const override {
    return work_.logprobs[output];
  }

  void read_logits(std::span<float> logits) override {
    const size_t vocab = program_.vocab;
    for (size_t i = 0; i < outputs_; ++i) std::copy_n(work_.logits[i], vocab, &logits[i * vocab]);
  }

  std::vector<float> survey_keys(const std::function<void()>& fill_page) override {
    const std::vector<AttentionSpec> layers = work_.cache.layers();
    const std::vector<kv::Group> one_page(info_.kv_groups.size(), {.pages = 1});
    KvCache kept = std::exchange(work_.cache, KvCache(layers, {}, one_page, 1, kPageTokens, 1));
    fill_page();
    std::vector<float> keys;
    for (int layer = 0; layer < std::ssize(layers); ++layer) {
      const int width = layers[layer].kv_width();
      const int size = layers[layer].head_dim;
      for (int i = 0; i < kPageTokens * width; ++i) {
        const uint16_t* head = work_.cache.head(0, layer, i % width / size);
        keys.push_back(bf16_to_float(head[i % size * kPageTokens + i / width]));
      }
    }
    work_.cache = std::move(kept);
    return keys;
  }

  void set_key_means(std::span<const float> means) override { work_.cache.set_key_means(means); }

  void read_residuals(std::span<uint16_t> residuals) override {
    const size_t hidden = program_.hidden;
    for (size_t row = 0; row < residuals.size() / hidden; ++row) {
      work_.kernels.narrow({work_.residual[row], hidden}, &residuals[row * hidden]);
    }
  }

 private:
  void run_shard(std::span<const Plan> pieces) {
    const auto rows = static_cast<int>(work_.rows.size());
    work_.exchange = peers_->begin_step(program_, rows, static_cast<int>(work_.outputs.size()));
    // Two shots would spare links that threads do not have, and make each wait for every word.
    work_.exchange.two_shot = false;
    peers_->together([&] {
      for (int piece = 0; piece < std::ssize(pieces); ++piece) {
        if (piece > 0) peers_->communicate_after(piece - 1, work_.exchange, program_, rows);
        executor_.run(pieces[piece], program_);
      }
      peers_->throw_if_late();
    });
  }

  /// One piece, unless a library carries a shard's sums.
  const std::vector<Plan>& plan_for(const StepShape& shape) {
    if (const auto found = plans_.find(shape); found != plans_.end()) return found->second;
    if (plans_.size() == kMaxCachedPlans) plans_.clear();
    const Topology topology = Topology::even(1, team_.workers());
    return plans_[shape] = collective::plan_step(program_, shape, topology, {}, peers_);
  }

  Program program_;  // whose tensors are not read after loading
  BackendInfo info_;
  collective::Peers* peers_;
  Team team_;
  Workspace work_;
  std::vector<Scratch> scratch_;  ///< By worker.
  Executor executor_;
  std::map<StepShape, std::vector<Plan>> plans_;
  size_t outputs_ = 0;
  std::optional<MaskedSampler> masked_sampler_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(const Graph& graph, const BackendOptions& options,
                                      const Kernels& kernels) {
  return std::make_unique<CpuBackend>(graph, options, kernels, inspect_host());
}

}  // namespace longwave::cpu
