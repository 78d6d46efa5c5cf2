#include "devices/hybrid/hybrid.hpp"

#include <algorithm>
#include <vector>

namespace longwave::hybrid {
namespace {

BackendInfo joined_info(const BackendInfo& first, const BackendInfo& last) {
  BackendInfo info = last;
  info.device_name += " and " + first.device_name;
  info.max_rows = std::min(first.max_rows, last.max_rows);
  info.slots = std::min(first.slots, last.slots);
  info.queue_depth = 1;  // The CPU needs the token that the GPU drew.
  for (size_t i = 0; i < info.kv_groups.size(); ++i) {
    info.kv_groups[i].pages = std::min(first.kv_groups[i].pages, last.kv_groups[i].pages);
    info.kv_groups[i].bytes_per_token += first.kv_groups[i].bytes_per_token;
  }
  info.sync_points += first.sync_points;
  info.kv_bytes_per_sequence += first.kv_bytes_per_sequence;
  info.first_pages = std::max(first.first_pages, last.first_pages);
  info.recent_pages = std::max(first.recent_pages, last.recent_pages);
  info.weight_bytes += first.weight_bytes;
  info.weight_bytes_per_step += first.weight_bytes_per_step;
  info.experts_per_token = std::max(first.experts_per_token, last.experts_per_token);
  info.expert_bytes += first.expert_bytes;
  info.quantised_ratio = first.quantised_ratio;
  info.notes.insert(info.notes.end(), first.notes.begin(), first.notes.end());
  return info;
}

class HybridBackend final : public Backend {
 public:
  HybridBackend(std::unique_ptr<Backend> first, std::unique_ptr<Backend> last, int hidden)
      : first_(std::move(first)),
        last_(std::move(last)),
        info_(joined_info(first_->info(), last_->info())),
        hidden_(hidden),
        residuals_(hidden_ * info_.max_rows),
        last_sampled_(info_.slots) {
    rows_.reserve(info_.max_rows);
    output_slots_.reserve(info_.max_rows);
  }

  [[nodiscard]] const BackendInfo& info() const override { return info_; }

  [[nodiscard]] ExpertStats expert_stats() const override {
    const ExpertStats first = first_->expert_stats();
    const ExpertStats last = last_->expert_stats();
    return {first.layers + last.layers, first.distinct + last.distinct};
  }

  void map_pages(int group, int slot, int first_index, std::span<const int32_t> pages) override {
    first_->map_pages(group, slot, first_index, pages);
    last_->map_pages(group, slot, first_index, pages);
  }

  void resume(int slot, int position) override {
    first_->resume(slot, position);
    last_->resume(slot, position);
  }

  void set_penalised(int slot, std::span<const PenalisedToken> penalised) override {
    last_->set_penalised(slot, penalised);
  }

  void submit(std::span<const Row> rows, std::span<const Output> outputs) override {
    rows_.assign(rows.begin(), rows.end());
    for (Row& row : rows_) {
      if (row.token == kLastSampled) row.token = std::max(0, last_sampled_[row.slot]);
    }
    first_->submit(rows_, {});
    first_->collect();
    const auto residuals = std::span(residuals_).first(rows.size() * hidden_);
    dynamic_cast<ResidualSource&>(*first_).read_residuals(residuals);
    dynamic_cast<ResidualSink&>(*last_).write_residuals(residuals);

    last_->submit(rows_, outputs);
    output_slots_.clear();
    for (const Output& output : outputs) output_slots_.push_back(rows[output.row].slot);
  }

  void draw_masked(std::span<const int32_t> outputs, std::span<const uint32_t> masks) override {
    last_->draw_masked(outputs, masks);
  }

  std::span<const int32_t> collect() override {
    const std::span<const int32_t> tokens = last_->collect();
    for (size_t i = 0; i < tokens.size(); ++i) last_sampled_[output_slots_[i]] = tokens[i];
    return tokens;
  }

  [[nodiscard]] const Logprobs& logprobs(int output) const override {
    return last_->logprobs(output);
  }

  void read_logits(std::span<float> logits) override { last_->read_logits(logits); }

  std::vector<float> survey_keys(const std::function<void()>& fill_page) override {
    std::vector<float> later;
    std::vector<float> keys = first_->survey_keys([&] { later = last_->survey_keys(fill_page); });
    first_means_ = keys.size() / kPageTokens;
    keys.insert(keys.end(), later.begin(), later.end());
    return keys;
  }

  void set_key_means(std::span<const float> means) override {
    first_->set_key_means(means.first(first_means_));
    last_->set_key_means(means.subspan(first_means_));
  }

 private:
  std::unique_ptr<Backend> first_;
  std::unique_ptr<Backend> last_;
  BackendInfo info_;
  size_t hidden_;
  size_t first_means_ = 0;
  std::vector<uint16_t> residuals_;
  std::vector<int32_t> last_sampled_;
  std::vector<Row> rows_;
  std::vector<int32_t> output_slots_;
};

}  // namespace

std::unique_ptr<Backend> join(std::unique_ptr<Backend> first, std::unique_ptr<Backend> last,
                              int hidden) {
  return std::make_unique<HybridBackend>(std::move(first), std::move(last), hidden);
}

}  // namespace longwave::hybrid
