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

}  // namespace

DraftCosts with_trained_draft(DraftCosts costs, const BackendInfo& target,
                              const DraftRunner& runner, const DraftBlock& block) {
  const auto share = [&](DraftPass pass, int rows) {
    return static_cast<float>(runner.draft_bytes(pass)) /
           static_cast<float>(target.weight_bytes_per_step) *
           (1 + static_cast<float>(rows - 1) * costs.row);
  };
  costs.step_rows = std::min(costs.step_rows, kMostDraftRows);
  // A GPU's launches take about as long as its pause.
  const DraftPass each = block.rows > 0 ? kBias : kBody;
  costs.draft_step = runner.draft_bytes(each) > 0 ? share(each, 1) + costs.pause : 0;
  if (block.rows > 0) costs.pause += share(kBody, shortened(block).rows);
  return costs;
}

TrainedDrafter::TrainedDrafter(DraftRunner& runner, const BackendInfo& target,
                               const DraftBlock& block, const DraftCosts& costs)
    : runner_(runner),
      max_rows_(std::min(target.max_rows, kMostDraftRows)),
      block_(shortened(block)),
      costs_(costs),
      readers_(target.slots),
      next_rows_(target.slots) {
  rows_.reserve(target.max_rows);
  sources_.reserve(target.max_rows);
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

void TrainedDrafter::add_output(Draft& draft, int index, int draw_offset) {
  draft.draft_tokens[index] = QueuedTokens::of_draft(drafted_ + static_cast<int>(outputs_.size()));
  outputs_.push_back({.sampling = draft.sampling,
                      .row = static_cast<int32_t>(rows_.size()) - 1,
                      .token_only = true,
                      .draw_offset = static_cast<int8_t>(draw_offset)});
}

void TrainedDrafter::submit(DraftPass pass, std::optional<DraftPass> from) {
  if (rows_.empty()) return;
  runner_.submit_draft({pass, rows_, from, sources_, outputs_, drafted_});
  drafted_ += static_cast<int>(outputs_.size());
}

// A chain's row pairs a position's hidden states with the token after it. So the last row of a page
// from the prefix cache may have been paired with another token, which can only cost a draft token.
// Rows that prove wrong are read too, and are overwritten as the target's are.
void TrainedDrafter::read_step(std::span<const Row> rows, std::span<const TokenId> next_tokens) {
  for (Reader& reader : readers_) reader.rows = 0;
  clear_step();
  for (int32_t row = 0; row < std::ssize(rows); ++row) {
    if (Reader& reader = readers_[rows[row].slot]; reader.rows++ == 0) {
      reader.first_row = row;
      reader.first_position = rows[row].position;
    }
    add_row({next_tokens[row], rows[row].slot, rows[row].position}, row);
  }
  submit(kRead, std::nullopt);
  if (block_.rows == 0) submit(kBody, kRead);
}

int TrainedDrafter::rows_ahead() const { return std::max(block_.rows - 1, 0); }

void TrainedDrafter::assess(Draft& draft) {
  Reader& reader = readers_[draft.slot];
  const int made = std::min(std::exchange(reader.unsettled, 0), length_of(draft) - reader.length);
  for (int i = 0; i < made; ++i) {
    const bool hit =
        queued_tokens().read(reader.draft_tokens[i]) == draft.tokens[reader.length + i];
    reader.rate.count(hit);
    if (!hit) break;
  }
  if (block_.rows == 0 && reader.rows == 0) return;
  reader.rate.hope_after(static_cast<float>(length_of(draft) - reader.length),
                         HitRate::kRetryTokens * (costs_.draft_step + costs_.row + costs_.pause));
  float chance = 1;
  for (int i = 0; i < (block_.rows > 0 ? block_.draft_tokens() : kMaxDraftTokens); ++i)
    draft.chances[i] = chance *= reader.rate.value();
}

void TrainedDrafter::propose(std::span<Draft> drafts) {
  drafted_ = 0;
  for (Reader& reader : readers_) reader.unsettled = 0;  // Their names are given out again.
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
    Draft& draft = drafts[i];
    if (index >= draft.count) continue;
    const TokenId before = index == 0 ? draft.tokens.back() : draft.draft_tokens[index - 1];
    add_row({before, draft.slot, length_of(draft) - 2 + index}, next_rows_[i]);
    add_output(draft, index, 1);
    next_rows_[i] = pass == kBias ? next_rows_[i] + 1 : outputs_.back().row;
  }
  if (from == kFeedBack && !rows_.empty()) {
    runner_.submit_draft({.pass = kFeedBack, .rows = rows_, .from = kBody, .sources = sources_});
    std::iota(sources_.begin(), sources_.end(), 0);
  }
  submit(pass, from);
}

void TrainedDrafter::propose_chains(std::span<Draft> drafts) {
  for (size_t i = 0; i < drafts.size(); ++i) {
    const Reader& reader = readers_[drafts[i].slot];
    const int last_right = length_of(drafts[i]) - 2 - reader.first_position;
    if (last_right < 0 || last_right >= reader.rows) drafts[i].count = 0;
    next_rows_[i] = reader.first_row + last_right;
  }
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
      if (!biased && index >= 0 && index < draft.count)
        add_output(draft, index, -block_.first_output);
    }
  }
  submit(kBody, std::nullopt);
  for (int index = 0; biased && index < kMaxDraftTokens; ++index)
    draw_in_turn(drafts, kBias, index, kBody);
}

}  // namespace longwave
