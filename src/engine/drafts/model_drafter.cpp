#include "engine/drafts/model_drafter.hpp"

#include <algorithm>
#include <utility>

#include "kv/page_pool.hpp"

namespace longwave {
namespace {

/// After a draft that was right throughout, the model has yet to read its last draft token and the
/// token that followed.
constexpr int kUsualUnread = 2;

}  // namespace

ModelDrafter::ModelDrafter(std::unique_ptr<Backend> backend, const Limits& limits,
                           const DraftCosts& costs)
    : backend_(std::move(backend)),
      limits_(limits),
      costs_(costs),
      // It may have to read any length of a sequence at once.
      tables_(*backend_, limits.slots, limits.context, /*slides=*/false),
      readers_(limits.slots) {
  rows_.reserve(backend_->info().max_rows);
  outputs_.reserve(limits.slots);
}

void ModelDrafter::assess(Draft& draft) {
  Reader& reader = readers_[draft.slot];
  settle(reader, draft.tokens);
  const auto length = static_cast<int>(draft.tokens.size());
  const auto unread = static_cast<float>(length - reader.read);
  const float reading = unread * costs_.row * costs_.draft_step;
  if (reading >= static_cast<float>(draft.room)) return;  // The answer is too short to repay it.

  reader.rate.hope_after(
      unread, reading + HitRate::kRetryTokens * (costs_.draft_step + costs_.row + costs_.pause));

  float chance = 1;
  for (int i = 0; i < longest_draft(reader, length); ++i) {
    draft.chances[i] = chance *= reader.rate.value();
  }
}

// The model read each draft token but the last, so it keeps those that were right. A late mask can
// end a step at one of them, which it must then read again.
void ModelDrafter::settle(Reader& reader, std::span<const TokenId> tokens) {
  const std::span draft_tokens(reader.draft_tokens.data(), std::exchange(reader.unsettled, 0));
  for (const TokenId& draft_token : draft_tokens) {
    const bool hit = draft_token == tokens[reader.read];
    reader.rate.count(hit);
    if (!hit || &draft_token == &draft_tokens.back() || reader.read + 1 == std::ssize(tokens))
      return;
    ++reader.read;
  }
}

int ModelDrafter::longest_draft(const Reader& reader, int length) const {
  const int64_t held_pages = reader.slot == kNoSlot ? 0 : tables_.pages(reader.slot);
  const int64_t positions =
      std::min<int64_t>(limits_.context, (held_pages + tables_.free_pages()) * kPageTokens);
  return static_cast<int>(std::clamp<int64_t>(positions - length, 0, kMaxDraftTokens));
}

void ModelDrafter::propose(std::span<Draft> drafts) {
  int steps = 0;
  for (Draft& draft : drafts) {
    Reader& reader = readers_[draft.slot];
    make_room(reader, draft);
    if (draft.count > 0) catch_up(reader, draft.tokens);
    steps = std::max(steps, draft.count);
  }
  for (int submitted = 0, collected = 0; collected < steps;) {
    if (submitted < steps && submitted - collected < backend_->info().queue_depth) {
      submit_draft_step(drafts, submitted++);
    } else {
      collect_draft_step(drafts, collected++);
    }
  }
  for (Draft& draft : drafts) {
    // A token that only pads the draft model's vocabulary, or its logits were not finite.
    const auto unusable = [&](TokenId token) { return token < 0 || token >= limits_.vocab; };
    const std::span draft_tokens(draft.draft_tokens.data(), draft.count);
    Reader& reader = readers_[draft.slot];
    reader.draft_tokens = draft.draft_tokens;
    draft.count =
        static_cast<int>(std::ranges::find_if(draft_tokens, unusable) - draft_tokens.begin());
    reader.unsettled = draft.count;
    if (draft.count < std::ssize(draft_tokens)) reader.rate.count(false);
  }
}

// Those before it in the batch may have taken the pages that assess() saw.
void ModelDrafter::make_room(Reader& reader, Draft& draft) {
  const auto length = static_cast<int>(draft.tokens.size());
  draft.count = std::min(draft.count, longest_draft(reader, length));
  if (draft.count == 0) return;
  if (reader.slot == kNoSlot) {
    tables_.offer({}, length);
    reader.slot = tables_.accept(length);
  }
  tables_.grow(reader.slot, 0, length + draft.count);
}

void ModelDrafter::add_unread(Reader& reader, std::span<const TokenId> tokens) {
  for (; reader.read < std::ssize(tokens); ++reader.read) {
    const TokenId token = tokens[reader.read];
    rows_.push_back({token < limits_.vocab ? token : 0, reader.slot, reader.read});
  }
}

void ModelDrafter::route_states() {
  for (size_t i = 0; i < rows_.size(); ++i) {
    Row& row = rows_[i];
    const int ring = row.slot * kStatesPerSlot;
    const bool last = i + 1 == rows_.size() || rows_[i + 1].slot != row.slot;
    row.from_state = ring + row.position % kStatesPerSlot;
    row.to_state = last ? ring + (row.position + 1) % kStatesPerSlot : kNoState;
  }
}

// Leaves no more unread than can share a step with the other sequences.
void ModelDrafter::catch_up(Reader& reader, std::span<const TokenId> tokens) {
  const size_t chunk = backend_->info().max_rows;
  while (std::ssize(tokens) - reader.read > kUsualUnread) {
    rows_.clear();
    add_unread(reader, tokens.first(std::min(reader.read + chunk, tokens.size() - 1)));
    route_states();
    backend_->submit(rows_, {});
    backend_->collect();
  }
}

void ModelDrafter::submit_draft_step(std::span<const Draft> drafts, int index) {
  rows_.clear();
  outputs_.clear();
  for (const Draft& draft : drafts) {
    if (index >= draft.count) continue;
    Reader& reader = readers_[draft.slot];
    if (index == 0) {
      add_unread(reader, draft.tokens);
    } else {
      rows_.push_back({kLastSampled, reader.slot, reader.read + index - 1});
    }
    outputs_.push_back({.sampling = draft.sampling,
                        .row = static_cast<int32_t>(rows_.size()) - 1,
                        .token_only = true});
  }
  route_states();
  backend_->submit(rows_, outputs_);
}

void ModelDrafter::collect_draft_step(std::span<Draft> drafts, int index) {
  auto token = backend_->collect().begin();
  for (Draft& draft : drafts) {
    if (index < draft.count) draft.draft_tokens[index] = *token++;
  }
}

void ModelDrafter::forget(int slot) {
  if (readers_[slot].slot != kNoSlot) tables_.release(readers_[slot].slot);
  readers_[slot] = {};
}

}  // namespace longwave
