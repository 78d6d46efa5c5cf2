#include "devices/cpu/cpu.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <stdexcept>
#include <utility>

#include "checkpoint/float16.hpp"
#include "devices/cpu/host.hpp"
#include "devices/cpu/runner.hpp"
#include "devices/cpu/tasks.hpp"
#include "kv/state_pool.hpp"

namespace longwave::cpu {
namespace {

constexpr int kDefaultSlots = 8;
/// Left to activations and to the rest of the process.
constexpr int64_t kSpareBytes = int64_t{128} << 20;

using DraftPrograms = std::map<DraftPass, Program>;

DraftPrograms fuse_passes(const TrainedDraft* draft) {
  DraftPrograms programs;
  if (draft == nullptr) return programs;
  for (const auto& [pass, graph] : draft->passes) programs[pass] = fuse(graph);
  return programs;
}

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

BackendInfo make_info(const Graph& graph, const Program& program, const DraftPrograms& drafts,
                      const BackendOptions& options, const Host& host) {
  WeightBytes weights = weight_bytes(program);
  for (const auto& [pass, draft] : drafts) weights.total += weight_bytes(draft, &program).total;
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
class CpuBackend final : public Backend, public ResidualSource, public DraftRunner {
 public:
  /// `cached` has the layers of the cache, which are the graph's and any draft's.
  CpuBackend(const Graph& graph, const Graph& cached, const BackendOptions& options,
             const Kernels& kernels, const Host& host)
      : program_(fuse(graph)),
        draft_programs_(fuse_passes(options.draft)),
        info_(make_info(cached, program_, draft_programs_, options, host)),
        team_(options.workers > 0 ? options.workers : host.cores),
        cache_(cached.attention_layers(), options.kv, info_.kv_groups, info_.slots,
               options.max_seq_length, info_.max_rows),
        lanes_(packing_lanes(options.weights, kernels, info_.weight_bytes_per_step, host)),
        model_(program_, load_weights(program_, team_, lanes_, options.on_progress), kernels, team_,
               cache_, info_, options),
        work_(model_.work()) {
    const Weights& weights = work_.weights;
    work_.queued = {drafted_.data(), work_.tokens.data()};
    for (const auto& [pass, program] : draft_programs_) {
      Weights own = load_draft_weights(program, team_, lanes_, program_, weights);
      info_.weight_bytes -= own.packed_away.total;
      draft_bytes_[pass] = weight_bytes(program, &program_).per_step - own.packed_away.per_step;
      drafts_.try_emplace(pass, program, std::move(own), kernels, team_, cache_, info_, options);
    }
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
  }

  [[nodiscard]] const BackendInfo& info() const override { return info_; }
  [[nodiscard]] ExpertStats expert_stats() const override { return work_.expert_stats; }

  void map_pages(int group, int slot, int first_index, std::span<const int32_t> pages) override {
    std::ranges::copy(pages, cache_.page_table(group, slot) + first_index);
  }

  void resume(int slot, int position) override { cache_.resume(slot, position); }

  void set_penalised(int slot, std::span<const PenalisedToken> penalised) override {
    std::ranges::copy(penalised, work_.penalised[slot]);
    work_.penalised_counts[slot] = static_cast<int>(penalised.size());
  }

  void submit(std::span<const Row> rows, std::span<const Output> outputs) override {
    model_.run(rows, outputs);
  }

  void draw_masked(std::span<const int32_t> outputs, std::span<const uint32_t> masks) override {
    if (!masked_sampler_) masked_sampler_.emplace(work_.kernels, work_.program.vocab);
    masked_sampler_->draw(work_, outputs, masks);
  }

  std::span<const int32_t> collect() override { return model_.tokens(); }

  [[nodiscard]] const Logprobs& logprobs(int output) const override {
    return work_.logprobs[output];
  }

  void read_logits(std::span<float> logits) override { model_.read_logits(logits); }

  std::vector<float> survey_keys(const std::function<void()>& fill_page) override {
    const std::vector<AttentionSpec> layers = cache_.layers();
    const std::vector<kv::Group> one_page(info_.kv_groups.size(), {.pages = 1});
    KvCache kept = std::exchange(cache_, KvCache(layers, {}, one_page, 1, kPageTokens, 1));
    fill_page();
    std::vector<float> keys;
    for (int layer = 0; layer < std::ssize(layers); ++layer) {
      const int width = layers[layer].kv_width();
      const int size = layers[layer].head_dim;
      for (int i = 0; i < kPageTokens * width; ++i) {
        const uint16_t* head = cache_.head(0, layer, i % width / size);
        keys.push_back(bf16_to_float(head[i % size * kPageTokens + i / width]));
      }
    }
    cache_ = std::move(kept);
    return keys;
  }

  void set_key_means(std::span<const float> means) override { cache_.set_key_means(means); }

  void read_residuals(std::span<uint16_t> residuals) override {
    const size_t hidden = program_.hidden;
    for (size_t row = 0; row < residuals.size() / hidden; ++row) {
      work_.kernels.narrow({work_.residual[row], hidden}, &residuals[row * hidden]);
    }
  }

  void submit_draft(const DraftStep& step) override {
    Runner& runner = drafts_.at(step.pass);
    Workspace& work = runner.work();
    work.features = &(step.from ? drafts_.at(*step.from).work() : work_).kept;
    work.sources = step.sources;
    work.queued = work_.queued;
    runner.run(step.rows, step.outputs);
    std::ranges::copy(runner.tokens(), drafted_.begin() + step.first_place);
  }

  [[nodiscard]] QueuedTokens queued_tokens() const override { return work_.queued; }

  void read_draft_logits(DraftPass pass, std::span<float> logits) override {
    drafts_.at(pass).read_logits(logits);
  }

  [[nodiscard]] int64_t draft_bytes(DraftPass pass) const override {
    return draft_bytes_.contains(pass) ? draft_bytes_.at(pass) : 0;
  }

 private:
  Program program_;  // whose tensors are not read after loading, nor are the next ones'
  DraftPrograms draft_programs_;
  BackendInfo info_;
  Team team_;
  KvCache cache_;
  int lanes_;  // as load_weights() takes them
  Runner model_;
  Workspace& work_;  // the model's
  std::map<DraftPass, Runner> drafts_;
  std::map<DraftPass, int64_t> draft_bytes_;
  std::array<int32_t, kMostDraftRows> drafted_{};
  std::optional<MaskedSampler> masked_sampler_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(const Graph& graph, const BackendOptions& options,
                                      const Kernels& kernels) {
  const Host host = inspect_host();
  if (options.draft == nullptr)
    return std::make_unique<CpuBackend>(graph, graph, options, kernels, host);
  return std::make_unique<CpuBackend>(with_taps(graph, *options.draft),
                                      with_draft_layers(graph, *options.draft), options, kernels,
                                      host);
}

}  // namespace longwave::cpu
