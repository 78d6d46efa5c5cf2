#include "distributed/ranks/parallel.hpp"

#include <algorithm>
#include <stdexcept>
#include <string>
#include <utility>

#include "devices/cpu/cpu.hpp"
#include "devices/gpu/backend.hpp"
#include "graph/shard.hpp"

namespace longwave::parallel {
namespace {

class ThreadedRanks final : public Backend {
 public:
  ThreadedRanks(Drivers drivers, const GroupOptions& mesh, const Graph& graph,
                const BackendOptions& options)
      : whole_(graph), group_(std::move(drivers), mesh), shards_(group_.ranks()) {
    group_.run([&](int rank) {
      BackendOptions own = options;
      own.on_progress = [&](int64_t done_bytes, int64_t total_bytes) {
        if (group_.broken()) throw collective::PeerFailed();
        if (rank == 0 && options.on_progress) options.on_progress(done_bytes, total_bytes);
      };
      shards_[rank] = load_shard(group_, rank, shard(graph, rank, group_.ranks()), own);
    });
    info_ = shards_[0]->info();
    info_.device_name += ", " + std::to_string(group_.ranks()) + " ranks";
    for (const auto& each : std::span(shards_).subspan(1)) {
      const BackendInfo& other = each->info();
      join_limits(info_, other);
      // Sizes are those in rank 0's memory, which sets the pace. Emulated devices have one name.
      if (other.device != info_.device || other.device.starts_with("emu")) continue;
      info_.weight_bytes += other.weight_bytes;
      info_.weight_bytes_per_step += other.weight_bytes_per_step;
      info_.expert_bytes += other.expert_bytes;
      info_.held_bytes += other.held_bytes;
      for (size_t i = 0; i < other.kv_groups.size(); ++i)
        info_.kv_groups[i].bytes_per_token += other.kv_groups[i].bytes_per_token;
      info_.kv_bytes_per_sequence += other.kv_bytes_per_sequence;
      info_.state_bytes += other.state_bytes;
    }
  }

  [[nodiscard]] const BackendInfo& info() const override { return info_; }
  [[nodiscard]] ExpertStats expert_stats() const override { return shards_[0]->expert_stats(); }

  void map_pages(int group, int slot, int first_index, std::span<const int32_t> pages) override {
    for (const auto& each : shards_) each->map_pages(group, slot, first_index, pages);
  }

  void resume(int slot, int position) override {
    for (const auto& each : shards_) each->resume(slot, position);
  }

  void set_penalised(int slot, std::span<const PenalisedToken> penalised) override {
    for (const auto& each : shards_) each->set_penalised(slot, penalised);
  }

  void submit(std::span<const Row> rows, std::span<const Output> outputs) override {
    const auto job = [&](int rank) { shards_[rank]->submit(rows, outputs); };
    group_.run(std::cref(job));
  }

  void draw_masked(std::span<const int32_t> outputs, std::span<const uint32_t> masks) override {
    for (const auto& shard : shards_) shard->draw_masked(outputs, masks);
  }

  std::span<const int32_t> collect() override {
    for (const auto& each : std::span(shards_).subspan(1)) each->collect();
    return shards_[0]->collect();
  }

  [[nodiscard]] const Logprobs& logprobs(int output) const override {
    return shards_[0]->logprobs(output);
  }

  void read_logits(std::span<float> logits) override { shards_[0]->read_logits(logits); }

  std::vector<float> survey_keys(const std::function<void()>& fill_page) override {
    return join_keys(survey_from(0, fill_page), whole_, group_.ranks());
  }

  void set_key_means(std::span<const float> means) override {
    for (int rank = 0; rank < group_.ranks(); ++rank) {
      shards_[rank]->set_key_means(shard_of_means(means, whole_, rank, group_.ranks()));
    }
  }

 private:
  std::vector<float> survey_from(int rank, const std::function<void()>& fill_page) {
    std::vector<float> later;
    std::vector<float> keys = shards_[rank]->survey_keys([&] {
      if (rank + 1 == group_.ranks()) return fill_page();
      later = survey_from(rank + 1, fill_page);
    });
    keys.insert(keys.end(), later.begin(), later.end());
    return keys;
  }

  Graph whole_;
  Group group_;
  std::vector<std::unique_ptr<Backend>> shards_;
  BackendInfo info_;
};

}  // namespace

std::unique_ptr<Backend> load_shard(Group& group, int rank_in_group, const Graph& own,
                                    BackendOptions options) {
  options.peers = &group.peers(rank_in_group);
  if (!group.driver(rank_in_group)) return cpu::make_backend(own, options);
  return std::make_unique<gpu::GpuBackend>(group.driver(rank_in_group), own, options);
}

std::unique_ptr<Backend> make_backend(Drivers drivers, const Links& links, const Graph& graph,
                                      const BackendOptions& options) {
  const Program first = fuse(shard(graph, 0, static_cast<int>(drivers.size())));
  const GroupOptions mesh{.links = links, .deadline_ns = options.deadline_ns, .shard = &first};
  return std::make_unique<ThreadedRanks>(std::move(drivers), mesh, graph, options);
}

void join_limits(BackendInfo& first, const BackendInfo& other) {
  first.slots = std::min(first.slots, other.slots);
  first.states = std::min(first.states, other.states);
  for (size_t i = 0; i < first.kv_groups.size(); ++i) {
    first.kv_groups[i].pages = std::min(first.kv_groups[i].pages, other.kv_groups[i].pages);
  }
}

std::vector<float> join_keys(std::span<const float> keys, const Graph& whole, int ranks) {
  const std::vector<AttentionSpec> layers = whole.attention_layers();
  const std::vector<AttentionSpec> own_layers = shard(whole, 0, ranks).attention_layers();
  std::vector<float> joined;
  size_t taken = 0;  // of each rank's
  for (size_t layer = 0; layer < layers.size(); ++layer) {
    const AttentionSpec& spec = layers[layer];
    const size_t width = own_layers[layer].kv_width();
    for (int position = 0; position < kPageTokens; ++position, taken += width) {
      joined.resize(joined.size() + spec.kv_width());
      for (int rank = 0; rank < ranks; ++rank) {
        const int first = first_kv_head(spec, rank, ranks) * spec.head_dim;
        std::copy_n(&keys[keys.size() / ranks * rank + taken], width,
                    joined.end() - spec.kv_width() + first);
      }
    }
  }
  return joined;
}

std::vector<float> shard_of_means(std::span<const float> means, const Graph& whole, int rank,
                                  int ranks) {
  const std::vector<AttentionSpec> layers = whole.attention_layers();
  const std::vector<AttentionSpec> own_layers = shard(whole, rank, ranks).attention_layers();
  std::vector<float> own;
  for (size_t layer = 0; layer < layers.size(); ++layer) {
    const AttentionSpec& spec = layers[layer];
    const int first = first_kv_head(spec, rank, ranks) * spec.head_dim;
    const auto part = means.subspan(first, own_layers[layer].kv_width());
    own.insert(own.end(), part.begin(), part.end());
    means = means.subspan(spec.kv_width());
  }
  return own;
}

}  // namespace longwave::parallel
