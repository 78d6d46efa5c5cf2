// A back end whose model is a hash, and which checks the engine's side of the contract.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <deque>
#include <functional>
#include <map>
#include <set>
#include <stdexcept>
#include <utility>
#include <vector>

#include "devices/backend.hpp"
#include "kv/page_pool.hpp"

namespace longwave::test {

inline constexpr int32_t kFakeVocab = 500;
/// A sequence that holds this token gets non-finite logits.
inline constexpr int32_t kPoison = kFakeVocab;

/// Depends on every token so far, so any page that is lost, shared or stale changes the answer.
inline int32_t fake_next_token(std::span<const int32_t> sequence, uint64_t seed) {
  if (std::ranges::count(sequence, kPoison) > 0) return kNonFiniteLogits;
  uint64_t hash = seed;
  for (const int32_t token : sequence) hash = (hash + token + 1) * 0x9E3779B97F4A7C15ULL >> 1;
  return static_cast<int32_t>((hash >> 20) % kFakeVocab);
}

/// Of a sequence's last token.
inline float fake_logprob(std::span<const int32_t> sequence) {
  return static_cast<float>(fake_next_token(sequence, 0));
}

/// The first token from `token` on that the mask allows.
inline int32_t fake_masked(int32_t token, std::span<const uint32_t> mask) {
  while (token >= 0 && (mask[token / 32] >> token % 32 & 1) == 0) token = (token + 1) % kFakeVocab;
  return token;
}

class FakeBackend final : public Backend {
 public:
  FakeBackend(int slots, int max_rows, int pages, int max_seq_length, int queue_depth = 3)
      : max_seq_length_(max_seq_length),
        cache_(pages * kPageTokens),
        tables_(slots, std::vector<int32_t>(pages_for(max_seq_length), -1)),
        last_sampled_(slots),
        penalised_(slots),
        first_tokens_(slots) {
    info_.slots = slots;
    info_.max_rows = max_rows;
    info_.kv_groups = {{.pages = pages}};
    info_.queue_depth = queue_depth;
  }

  void model_costs(const StepCosts& costs) { info_.costs = costs; }

  /// As a compressed cache does, each slot keeps its own copy of the first page.
  void keep_exact_pages() {
    info_.first_pages = 1;
    info_.recent_pages = 2;
  }

  /// A second KV group. Each row checks that it still has all that a kernel may read.
  void add_window(int window, int pages) {
    info_.kv_groups.push_back({.window = window, .pages = pages});
    window_tables_ = tables_;
    window_cache_.resize(size_t{kPageTokens} * pages);
  }

  void limit_outputs(int outputs) { info_.max_outputs = outputs; }

  [[nodiscard]] const BackendInfo& info() const override { return info_; }

  void map_pages(int group, int slot, int first_index, std::span<const int32_t> pages) override {
    for (const int32_t page : pages)
      (group == 0 ? tables_ : window_tables_).at(slot).at(first_index++) = page;
  }

  void resume(int /*slot*/, int position) override {
    EXPECT_EQ(position % kPageTokens, 0);
    ++resumptions;
  }

  void set_penalised(int slot, std::span<const PenalisedToken> penalised) override {
    penalised_.at(slot) = 0;
    for (const PenalisedToken& mark : penalised) penalised_[slot] += std::max(0, mark.uses);
  }

  void submit(std::span<const Row> rows, std::span<const Output> outputs) override {
    check_step(rows, outputs);
    steps.emplace_back(rows.begin(), rows.end());
    for (const Row& row : rows) {
      cached(row.slot, row.position) =
          row.token == kLastSampled ? std::max(last_sampled_.at(row.slot), 0) : row.token;
    }
    if (!window_cache_.empty()) check_window(rows);
    EXPECT_FALSE(std::exchange(awaits_masks_, std::ranges::any_of(outputs, &Output::masked)));
    masked_.clear();
    Results& results = queue_.emplace_back();
    for (bool stands = true; const Output& output : outputs) {
      const Row& row = rows[output.row];
      std::vector<int32_t> sequence(row.position + 1);
      for (int i = 0; i <= row.position; ++i) sequence[i] = cached(row.slot, i);
      stands = !output.checks_draft || (stands && results.tokens.back() == row.token);
      int32_t token = draw(sequence, row.slot, output);
      penalised_[row.slot] += static_cast<int>(output.penalises && !output.masked && stands);
      if (errs && errs(token)) token = (token + 1) % kFakeVocab;
      if (output.masked)
        masked_[static_cast<int>(results.tokens.size())] = {row.slot, sequence, output};
      results.tokens.push_back(last_sampled_[row.slot] = token);
      sequence.push_back(output.prompt_token == kDrawnToken ? results.tokens.back()
                                                            : output.prompt_token);
      results.logprobs.emplace_back().of_token = fake_logprob(sequence);
    }
  }

  void draw_masked(std::span<const int32_t> outputs, std::span<const uint32_t> masks) override {
    const bool in_turn = !std::exchange(awaits_masks_, false);
    if (in_turn) queue_.push_back(collected_);
    EXPECT_EQ(queued(), 1);
    for (const int32_t output : outputs) {
      const Masked& masked = masked_.at(output);
      int32_t& token = queue_.back().tokens[output];
      EXPECT_EQ(masked.output.checks_draft, in_turn);
      token = fake_masked(draw(masked.sequence, masked.slot, masked.output), masks);
      last_sampled_[masked.slot] = token;
      penalised_[masked.slot] += static_cast<int>(masked.output.penalises);
      masks = masks.subspan(mask_words(kFakeVocab));
      masked_.erase(output);
    }
    EXPECT_TRUE(masks.empty());
    for (const auto& [output, masked] : masked_)
      rows_taken_back += static_cast<int>(!in_turn && !masked.output.checks_draft);
  }

  std::span<const int32_t> collect() override {
    if (broken) throw std::runtime_error("the card fell out");
    EXPECT_FALSE(awaits_masks_ && queued() == 1);
    collected_ = queue_.at(0);
    queue_.pop_front();
    return collected_.tokens;
  }

  [[nodiscard]] const Logprobs& logprobs(int output) const override {
    return collected_.logprobs.at(output);
  }

  /// One "logit" for each output: its token.
  void read_logits(std::span<float> logits) override {
    EXPECT_EQ(queued(), 0);
    ASSERT_EQ(logits.size(), collected_.tokens.size());
    std::ranges::copy(collected_.tokens, logits.begin());
  }

  /// It has no keys.
  std::vector<float> survey_keys(const std::function<void()>& /*fill_page*/) override { return {}; }
  void set_key_means(std::span<const float> /*means*/) override {}

  [[nodiscard]] int queued() const { return static_cast<int>(queue_.size()); }

  bool broken = false;
  std::function<bool(int32_t)> errs;  ///< As a draft model: which tokens it gets wrong.
  int resumptions = 0;
  int rows_taken_back = 0;
  std::vector<std::vector<Row>> steps;

 private:
  struct Masked {
    int slot;
    std::vector<int32_t> sequence;
    Output output;
  };

  struct Results {
    std::vector<int32_t> tokens;
    std::vector<Logprobs> logprobs;
  };

  [[nodiscard]] int32_t draw(std::span<const int32_t> sequence, int slot,
                             const Output& output) const {
    return fake_next_token(sequence,
                           output.sampling.seed + (output.penalises ? penalised_[slot] : 0));
  }

  void check_step(std::span<const Row> rows, std::span<const Output> outputs) const {
    EXPECT_LT(queued(), info_.queue_depth);
    EXPECT_TRUE(!rows.empty() && std::ssize(rows) <= info_.max_rows) << rows.size();
    EXPECT_LE(std::ssize(outputs), info_.max_outputs);
    EXPECT_TRUE(std::ranges::is_sorted(outputs, {}, &Output::row));
    std::set<int32_t> slots;
    for (size_t i = 0; i < rows.size(); ++i) {
      EXPECT_LT(rows[i].position, max_seq_length_);
      if (slots.insert(rows[i].slot).second) continue;
      EXPECT_EQ(rows[i].slot, rows[i - 1].slot);
      EXPECT_EQ(rows[i].position, rows[i - 1].position + 1);
      EXPECT_NE(rows[i].token, kLastSampled);
    }
  }

  int32_t& cached(int slot, int position) {
    if (position < info_.first_pages * kPageTokens) return first_tokens_.at(slot)[position];
    const int32_t page = tables_.at(slot).at(position / kPageTokens);
    return cache_.at(page * kPageTokens + position % kPageTokens);
  }

  void check_window(std::span<const Row> rows) {
    const auto held = [&](int slot, int position) -> int32_t& {
      return window_cache_.at(window_tables_.at(slot).at(position / kPageTokens) * kPageTokens +
                              position % kPageTokens);
    };
    const auto mark = [&](int slot, int position) {
      return cached(slot, position) + (kPoison + 1) * position;
    };
    for (const Row& row : rows) held(row.slot, row.position) = mark(row.slot, row.position);
    for (size_t i = 0; i < rows.size(); ++i) {
      if (i > 0 && rows[i - 1].slot == rows[i].slot) continue;
      const int first = first_kept_page(rows[i].position, info_.kv_groups[1].window) * kPageTokens;
      for (int position = first; position <= rows[i].position; ++position) {
        ASSERT_EQ(held(rows[i].slot, position), mark(rows[i].slot, position))
            << position << " for " << rows[i].position;
      }
    }
  }

  BackendInfo info_;
  int max_seq_length_;
  std::vector<int32_t> cache_;
  std::vector<std::vector<int32_t>> tables_;
  std::vector<int32_t> window_cache_;
  std::vector<std::vector<int32_t>> window_tables_;
  std::vector<int32_t> last_sampled_;
  std::vector<int> penalised_;  // by slot: the uses in all its marks, which amend the seed
  std::vector<std::array<int32_t, kPageTokens>> first_tokens_;
  std::deque<Results> queue_;
  Results collected_;
  std::map<int, Masked> masked_;  // of the newest step, by output
  bool awaits_masks_ = false;
};

}  // namespace longwave::test
