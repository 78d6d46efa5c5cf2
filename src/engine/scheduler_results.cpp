// The scheduler's part after a step is queued: masked draws, accepting draft tokens, and events.
#include <algorithm>
#include <string>
#include <utility>

#include "engine/scheduler.hpp"

namespace longwave {
namespace {

void copy_logprobs(const Logprobs& logprobs, int top, TokenEvent& event) {
  event.logprob = logprobs.of_token;
  event.top_logprobs.reserve(top);
  for (int i = 0; i < top && logprobs.top_tokens[i] >= 0; ++i) {
    event.top_logprobs.emplace_back(logprobs.top_tokens[i], logprobs.of_top[i]);
  }
}

}  // namespace

// Null if it has ended.
Scheduler::Sequence* Scheduler::sequence_of(const Owner& owner) {
  const auto found = sequences_.find(owner.id);
  return found == sequences_.end() ? nullptr : &found->second;
}

void Scheduler::wait_for_masks(std::span<const Owner> owners) {
  mask_makers_.wait_until(patience_.limit(), [&] {
    return std::ranges::all_of(masked_, [&](int32_t output) {
      const Sequence* sequence = sequence_of(owners[output]);
      return sequence == nullptr || sequence->mask->made();
    });
  });
}

void Scheduler::draw_masked() {
  auto& owners = owners_[(submitted_ - 1) % owners_.size()];
  const Clock::time_point began = Clock::now();
  wait_for_masks(owners);
  waited_for_masks_ = Clock::now() - began;
  masks_.clear();
  size_t drawn = 0;
  for (const int32_t output : masked_) {
    Sequence* sequence = sequence_of(owners[output]);
    if (sequence == nullptr) continue;
    const Mask& mask = *sequence->mask;
    if (mask.usable()) {
      masked_[drawn++] = output;
      masks_.insert(masks_.end(), mask.words.begin(), mask.words.end());
      sequence->masks_are_slow = mask.making_time > patience_.limit();
      // A row that has moved a recurrent state on cannot be taken back.
      sequence->awaits_mask = sequence->masks_are_slow || tables_.states().recurrent();
    } else {
      owners[output].id = kNobody;
      --sequence->fed;
      --sequence->unseen;
      sequence->awaits_mask = true;
    }
  }
  backend_.draw_masked(std::span(masked_).first(drawn), masks_);
  masked_.clear();
  if (!checking_) show_step();
}

// A draft token whose row's mask is late has been reported already, and is simply fed again.
void Scheduler::draw_in_turn(std::span<const Owner> owners) {
  while (!masked_.empty()) {
    wait_for_masks(owners);
    masks_.clear();
    std::erase_if(masked_, [&](int32_t output) {
      const Sequence* sequence = sequence_of(owners[output]);
      if (sequence == nullptr || !sequence->mask->usable()) return true;
      masks_.insert(masks_.end(), sequence->mask->words.begin(), sequence->mask->words.end());
      return false;
    });
    if (masked_.empty()) return;
    backend_.draw_masked(masked_, masks_);
    const std::span<const int32_t> tokens = backend_.collect();
    for (int32_t& output : masked_) output = take_outputs(owners, output, tokens);
    std::erase(masked_, kNoOutput);
  }
}

// With no step to wait for, the caller would spin.
void Scheduler::wait_for_a_mask() {
  const auto has_mask = [](const Sequence* sequence) {
    return sequence->mask && sequence->mask->made();
  };
  mask_makers_.wait_until(MaskPatience::kLeast, [&] {
    return running_.empty() || std::ranges::any_of(running_, has_mask);
  });
}

void Scheduler::fail_broken_constraints() {
  for (size_t i = running_.size(); i-- > 0;) {
    const Sequence& sequence = *running_[i];
    if (!sequence.mask || !sequence.mask->made() || !sequence.mask->error) continue;
    TokenEvent& event = events_.emplace_back();
    event.request = sequence.id;
    event.finish = FinishReason::kError;
    event.error = "the answer's constraint failed: " + sequence.mask->error.value_or("");
    cancel(sequence.id);
  }
}

void Scheduler::collect_step() {
  const Clock::time_point began = Clock::now();
  const std::span<const int32_t> tokens = backend_.collect();
  patience_.note_step(Clock::now() - began + std::exchange(waited_for_masks_, {}));
  const auto& owners = owners_[collected_++ % owners_.size()];
  for (int i = 0; i < std::ssize(owners); ++i) {
    if (owners[i].draft_token != kNoDraft) continue;
    if (const int next = take_outputs(owners, i, tokens); next != kNoOutput)
      masked_.push_back(next);
  }
  if (!std::exchange(checking_, false)) return;
  draw_in_turn(owners);
  if (std::ranges::any_of(outputs_, &Output::masked)) show_step();
  for (const Sequence* sequence : running_) tables_.states().drop_draft(sequence->slot);
}

// Reports an output, and those after it whose draft tokens stand. Returns one that stands but is
// yet to be drawn with its mask, or kNoOutput.
int Scheduler::take_outputs(std::span<const Owner> owners, int first,
                            std::span<const int32_t> tokens) {
  for (int output = first;; ++output) {
    Sequence* sequence = sequence_of(owners[output]);
    if (sequence == nullptr) return kNoOutput;
    if (owners[output].draft_token != kNoDraft) accept_draft_token(*sequence);
    report(*sequence, owners[output], output, tokens[output]);
    const int next = output + 1;
    if (next == std::ssize(owners) || owners[next].draft_token == kNoDraft ||
        speculator_->drafter().queued_tokens().read(owners[next].draft_token) != tokens[output])
      return kNoOutput;
    if (outputs_[next].masked) return next;
  }
}

// Its row becomes one like any other, with a token to come.
void Scheduler::accept_draft_token(Sequence& sequence) {
  ++sequence.fed;
  ++sequence.unseen;
  ++draft_stats_.accepted_tokens;
  tables_.states().accept_draft_token(sequence.slot, sequence.fed, caches_prefixes_);
  publish(sequence);
}

void Scheduler::report(Sequence& sequence, const Owner& owner, int output, TokenId token) {
  TokenEvent& event = events_.emplace_back();
  event.request = sequence.id;
  event.admission = sequence.admission.value_or(Admission{});
  if (token == kNonFiniteLogits) {
    event.finish = FinishReason::kError;
    event.error = "the model gave NaN or infinite logits by position " +
                  std::to_string(sequence.request.tokens.size() - 1) +
                  "; its weights may be damaged, so check or download them again";
  } else {
    if (const int top = sequence.request.top_logprobs; top != kNoLogprobs) {
      copy_logprobs(backend_.logprobs(output), top, event);
    }
    event.in_prompt = owner.prompt_token != kDrawnToken;
    event.token = event.in_prompt ? owner.prompt_token : token;
    if (!event.in_prompt) event.finish = sequence.extend(event.token);
  }
  if (event.finish != FinishReason::kNone) {
    cancel(event.request);
  } else if (sequence.mask && !event.in_prompt) {
    mask_makers_.advance(sequence.mask, event.token);
  }
}

FinishReason Scheduler::Sequence::extend(TokenId token) {
  request.tokens.push_back(token);
  --unseen;
  if (std::ranges::find(request.stop_tokens, token) != request.stop_tokens.end()) {
    return FinishReason::kStop;
  }
  return std::ssize(request.tokens) == request.max_length ? FinishReason::kLength
                                                          : FinishReason::kNone;
}

}  // namespace longwave
