#include "engine/drafts/trained_drafter.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

namespace longwave {
namespace {

using enum DraftPass;

/// A block that was trained longer runs with the rows whose draft tokens a step can check.
DraftBlock shortened(DraftBlock block) {
  block.rows = std::min(block.rows, block.first_output + kMaxDraftTokens);
  return block;
}

int length_of(const Draft& draft) { return static_cast<int>(draft.tokens.size()); }

/// It ends before a draft token whose logits were not finite.
void set_draft_token(Draft& draft, int index, TokenId token) {
  draft.draft_tokens[index] = token;
  if (token == kNonFiniteLogits) draft.count = std::min(draft.count, index);
}

}  // namespace

DraftCosts with_trained_draft(DraftCosts costs, const BackendInfo& target,
                              const DraftRunner& runner, const DraftBlock& block) {
  const auto share = [&](DraftPass pass, int rows) {
    return static_cast<float>(runner.draft_bytes(pass)) /
           static_cast<float>(target.weight_bytes_per_step) *
           (1 + static_cast<float>(rows - 1) * costs.row);
  };
  costs.draft_step = share(block.rows > 0 ? kBias : kBody, 1);
  if (block.rows > 0) costs.pause += share(kBody, shortened(block).rows);
  return costs;
}

TrainedDrafter::TrainedDrafter(DraftRunner& runner, const BackendInfo& target,
                               const DraftBlock& block, const DraftCosts& costs)
    : runner_(runner),
      max_rows_(target.max_rows),
      block_(shortened(block)),
      costs_(costs),
      readers_(target.slots),
      next_rows_(target.slots) {
  rows_.reserve(max_rows_);
  sources_.reserve(max_rows_);
  outputs_.reserve(max_rows_);
}

void TrainedDrafter::clear_step() {
  rows_.clear();
  sources_.clear();
  outputs_.clear();
}

void TrainedDrafter::add_row(const Row& row, int32_t source) {
  rows_.push_back(row);
  sources_.push_back(source);
}

void TrainedDrafter::add_output(const Draft& draft) {
  outputs_.push_back({.sampling = draft.sampling, .row = static_cast<int32_t>(rows_.size()) - 1});
}

std::span<const int32_t> TrainedDrafter::run(DraftPass pass, std::optional<DraftPass> from,
                                             int draw_offset) {
  if (rows_.empty()) return {};
  return runner_.run_draft({pass, rows_, from, sources_, outputs_, draw_offset});
}

// A chain's row pairs a position's hidden states with the token after it. So the last row of a page
// from the prefix cache may have been paired with another token, which can only cost a draft token.
void TrainedDrafter::read_step(std::span<const Row> rows, std::span<const TokenId> next_tokens) {
  for (Reader& reader : readers_) reader.last_row = kNoRow;
  clear_step();
  for (int32_t row = 0; row < std::ssize(rows); ++row) {
    if (next_tokens[row] == kNoToken) continue;
    readers_[rows[row].slot].last_row = static_cast<int32_t>(rows_.size());
    add_row({next_tokens[row], rows[row].slot, rows[row].position}, row);
  }
  run(kRead, std::nullopt);
  if (block_.rows > 0) return;
  std::iota(sources_.begin(), sources_.end(), 0);
  run(kBody, kRead);
}

int TrainedDrafter::rows_ahead() const { return std::max(block_.rows - 1, 0); }

void TrainedDrafter::assess(Draft& draft) {
  Reader& reader = readers_[draft.slot];
  for (int i = 0, made = std::exchange(reader.unsettled, 0); i < made; ++i) {
    const bool hit = reader.draft_tokens[i] == draft.tokens[reader.length + i];
    reader.rate.count(hit);
    if (!hit) break;
  }
  if (block_.rows == 0 && reader.last_row == kNoRow) return;
  reader.rate.hope_after(static_cast<float>(length_of(draft) - reader.length),
                         HitRate::kRetryTokens * (costs_.draft_step + costs_.row + costs_.pause));
  float chance = 1;
  for (int i = 0; i < (block_.rows > 0 ? block_.draft_tokens() : kMaxDraftTokens); ++i)
    draft.chances[i] = chance *= reader.rate.value();
}

void TrainedDrafter::propose(std::span<Draft> drafts) {
  block_.rows > 0 ? propose_blocks(drafts) : propose_chains(drafts);
  for (const Draft& draft : drafts) {
    if (draft.count == 0) continue;
    Reader& reader = readers_[draft.slot];
    reader.length = length_of(draft);
    reader.unsettled = draft.count;
    reader.draft_tokens = draft.draft_tokens;
  }
}

// One step, with a row for draft token `index` of each draft that has one. The row has the token
// before that, a position early, as in a chain.
void TrainedDrafter::draw_in_turn(std::span<Draft> drafts, DraftPass pass, int index,
                                  DraftPass from) {
  clear_step();
  for (size_t i = 0; i < drafts.size(); ++i) {
    const Draft& draft = drafts[i];
    if (index >= draft.count) continue;
    const TokenId before = index == 0 ? draft.tokens.back() : draft.draft_tokens[index - 1];
    add_row({before, draft.slot, length_of(draft) - 2 + index}, next_rows_[i]);
    add_output(draft);
    next_rows_[i] = pass == kBias ? next_rows_[i] + 1 : outputs_.back().row;
  }
  if (from == kFeedBack && !rows_.empty()) {
    runner_.run_draft({.pass = kFeedBack, .rows = rows_, .from = kBody, .sources = sources_});
    std::iota(sources_.begin(), sources_.end(), 0);
  }
  auto token = run(pass, from, 1).begin();
  for (Draft& draft : drafts) {
    if (index < draft.count) set_draft_token(draft, index, *token++);
  }
}

void TrainedDrafter::propose_chains(std::span<Draft> drafts) {
  for (size_t i = 0; i < drafts.size(); ++i) next_rows_[i] = readers_[drafts[i].slot].last_row;
  const DraftPass own = has(kFeedBack) ? kFeedBack : kBody;
  for (int index = 0; index < kMaxDraftTokens; ++index)
    draw_in_turn(drafts, kBody, index, index == 0 ? kRead : own);
}

// A block is whole however few of its tokens are wanted, since its rows were trained together.
void TrainedDrafter::propose_blocks(std::span<Draft> drafts) {
  const bool biased = has(kBias);
  clear_step();
  for (size_t i = 0; i < drafts.size(); ++i) {
    Draft& draft = drafts[i];
    const int first = length_of(draft) - 1;
    const int spare = max_rows_ - static_cast<int>(rows_.size());
    const int rows = std::min({block_.rows, draft.reach - first, spare});
    draft.count = std::clamp(rows - block_.first_output, 0, draft.count);
    next_rows_[i] = static_cast<int32_t>(rows_.size()) + block_.first_output;
    for (int row = 0; draft.count > 0 && row < rows; ++row) {
      add_row({row == 0 ? draft.tokens.back() : block_.mask_token, draft.slot, first + row}, 0);
      const int index = row - block_.first_output;
      if (!biased && index >= 0 && index < draft.count) add_output(draft);
    }
  }
  std::span<const int32_t> tokens = run(kBody, std::nullopt, -block_.first_output);
  if (biased) {
    for (int index = 0; index < kMaxDraftTokens; ++index) draw_in_turn(drafts, kBias, index, kBody);
    return;
  }
  for (Draft& draft : drafts) {
    const int count = draft.count;
    for (int index = 0; index < count; ++index) set_draft_token(draft, index, tokens[index]);
    tokens = tokens.subspan(count);
  }
}

}  // namespace longwave
