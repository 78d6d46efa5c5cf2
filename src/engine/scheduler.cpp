#include "engine/scheduler.hpp"

#include <algorithm>
#include <cassert>
#include <stdexcept>
#include <utility>

#include "engine/step_budget.hpp"

namespace longwave {

// No more slots than rows, so that a step has room for every decoding sequence.
Scheduler::Scheduler(Backend& backend, int max_seq_length, bool caches_prefixes,
                     std::unique_ptr<Speculator> speculator, MaskPatience patience)
    : backend_(backend),
      tables_(backend, std::min(backend.info().slots, backend.info().max_rows), max_seq_length),
      caches_prefixes_(caches_prefixes),
      owners_(backend.info().queue_depth),
      speculator_(std::move(speculator)),
      patience_(patience) {
  const int outputs = std::min(backend.info().max_rows, backend.info().max_outputs);
  for (auto& owners : owners_) owners.reserve(outputs);
  running_.reserve(slots());
  prompts_.reserve(slots());
  drafts_.reserve(slots());
  events_.reserve(outputs);
  rows_.reserve(backend.info().max_rows);
  outputs_.reserve(backend.info().max_rows);
  next_tokens_.reserve(backend.info().max_rows);
}

RequestId Scheduler::add(Request request) {
  throw_if_failed();
  // So that no step allocates for it. One that must wait gets its room when it is admitted.
  if (std::ssize(sequences_) < slots()) request.tokens.reserve(request.max_length);
  const RequestId id = next_id_++;
  const auto prompt_length = static_cast<int>(request.tokens.size());
  const auto entry = sequences_.emplace(id, Sequence{.id = id,
                                                     .request = std::move(request),
                                                     .prompt_length = prompt_length,
                                                     .added = Clock::now()});
  waiting_.emplace(id, &entry.first->second);
  return id;
}

void Scheduler::cancel(RequestId id) {
  const auto found = sequences_.find(id);
  if (found == sequences_.end()) return;
  Sequence& sequence = found->second;
  if (sequence.slot != kNoSlot) {
    vacate(sequence);
  } else {
    waiting_.erase(id);
  }
  sequences_.erase(found);
}

std::span<const TokenEvent> Scheduler::step() {
  throw_if_failed();
  events_.clear();
  try {
    fail_broken_constraints();
    fill_queue();
    if (!masked_.empty() && collected_ + 1 == submitted_) {
      draw_masked();
      fill_queue();
    }
    const bool ran_alone = checking_;
    collected_ < submitted_ ? collect_step() : wait_for_a_mask();
    // A GPU would otherwise stand idle while the caller handles the tokens.
    if (ran_alone && owners_.size() > 1) fill_queue();
  } catch (const std::exception& error) {
    failure_ = error.what();
    throw;
  }
  return events_;
}

void Scheduler::score(std::span<const TokenId> tokens, int chunk_rows, std::span<float> logits) {
  assert(idle());
  throw_if_failed();
  const int length = static_cast<int>(tokens.size());
  const size_t vocab = logits.size() / tokens.size();
  try {
    while (collected_ < submitted_) {
      if (!masked_.empty() && collected_ + 1 == submitted_) draw_masked();
      collect_step();
    }
    tables_.offer({}, length);
    const int slot = tables_.accept(length);
    for (int first = 0; first < length; first += chunk_rows) {
      tables_.grow(slot, first, length);
      rows_.clear();
      outputs_.clear();
      for (int row = 0; row < std::min(chunk_rows, length - first); ++row) {
        rows_.push_back({.token = tokens[first + row], .slot = slot, .position = first + row});
        outputs_.push_back({.sampling = {}, .row = row});
      }
      tables_.states().route(rows_, /*saves=*/false);
      backend_.submit(rows_, outputs_);
      backend_.collect();
      backend_.read_logits(logits.subspan(first * vocab, rows_.size() * vocab));
    }
    tables_.release(slot);
  } catch (const std::exception& error) {
    failure_ = error.what();
    throw;
  }
}

EngineStats Scheduler::stats() const {
  return {.running = std::ssize(sequences_) - std::ssize(waiting_),
          .waiting = std::ssize(waiting_),
          .held_kv_tokens = tables_.held_pages() * kPageTokens,
          .preemptions = preemptions_,
          .drafts = draft_stats_,
          .experts = backend_.expert_stats()};
}

// After a failed step nobody knows what the cache holds, so going on could give wrong text.
void Scheduler::throw_if_failed() const {
  if (!failure_) return;
  throw std::runtime_error("the engine stopped when a step failed (" + *failure_ +
                           "); load the model again");
}

void Scheduler::fill_queue() {
  while (!checking_ && masked_.empty() && submitted_ - collected_ < owners_.size() && queue_step())
    ++submitted_;
}

bool Scheduler::queue_step() {
  grow_running();
  admit_waiting();
  for (Sequence* sequence : running_) sequence->sits_out = !prepare(*sequence);
  if (std::ranges::all_of(running_, &Sequence::sits_out)) return false;
  const bool drafting = choose_drafts();
  if (drafting && collected_ < submitted_) return false;
  if (drafting) make_drafts();

  auto& owners = owners_[submitted_ % owners_.size()];
  owners.clear();
  rows_.clear();
  next_tokens_.clear();
  outputs_.clear();
  StepBudget budget(backend_.info());
  prompts_.clear();
  for (size_t i = 0; i < running_.size(); ++i) {
    Sequence& sequence = *running_[i];
    if (sequence.sits_out) continue;
    if (sequence.decoding()) {
      budget.add_decoding_row(sequence.fed, sequence.request.streamed);
      add_rows(sequence, 1, owners);
      if (drafting) add_draft(sequence, drafts_[i], owners);
    } else {
      budget.add_prompt(sequence.fed);
      prompts_.push_back(&sequence);
    }
  }
  add_prompt_rows(budget.prompt_rows(), owners);
  backend_.submit(rows_, outputs_);
  if (masked_.empty()) show_step();
  tables_.states().end_step();

  // The back end keeps order, so pages can be shared, and a slot can change hands, as soon as the
  // step that writes them is queued.
  for (size_t i = running_.size(); i-- > 0;) {
    publish(*running_[i]);
    // A masked row may have to be fed again.
    const bool is_last = running_[i]->length() == running_[i]->request.max_length;
    if (is_last && !running_[i]->mask) vacate(*running_[i]);
  }
  return true;
}

// When the pool is dry the newest sequence gives way. It keeps its tokens, and later reads as a
// prompt those that the prefix cache no longer has.
void Scheduler::grow_running() {
  for (size_t i = 0; i < running_.size();) {
    if (tables_.grow(running_[i]->slot, running_[i]->fed, running_[i]->length())) {
      ++i;
    } else {
      waiting_.emplace(running_.back()->id, running_.back());
      vacate(*running_.back());
      ++preemptions_;
    }
  }
}

void Scheduler::admit_waiting() {
  while (!waiting_.empty() && std::ssize(running_) < slots()) {
    Sequence& sequence = *waiting_.begin()->second;
    if (sequence.unseen > 0) return;  // Only its old slot knows those tokens yet.
    const std::span<const TokenId> reusable = reusable_tokens(sequence);
    const PageTables::Offer offer =
        tables_.offer(reusable, sequence.length(), sequence.request.cache_salt);
    // A spare page for each that runs saves a prefill only to throw it out again.
    if (offer.spare_pages < std::ssize(running_)) return;
    if (another_will_publish(sequence.request.cache_salt, reusable, offer.found_pages)) return;

    sequence.slot = tables_.accept(sequence.length());
    sequence.cached = offer.cached_pages * kPageTokens;
    if (speculator_) speculator_->drafter().forget(sequence.slot);
    running_.push_back(&sequence);
    waiting_.erase(waiting_.begin());
    sequence.request.tokens.reserve(sequence.request.max_length);
    send_penalties(sequence);
    if (sequence.admission) continue;
    if (const Request& request = sequence.request; request.constraint) {
      sequence.mask = mask_makers_.start(request.constraint, request.mask_words);
    }
    sequence.admission = {
        .cached_tokens = std::max(0, sequence.cached - exact_first_tokens()),
        .queued_seconds = std::chrono::duration<double>(Clock::now() - sequence.added).count()};
  }
}

void Scheduler::send_penalties(Sequence& sequence) {
  const Request& request = sequence.request;
  sequence.bars_stops = request.bars_stops();
  if (request.penalises()) {
    backend_.set_penalised(sequence.slot, request.penalised(sequence.prompt_length));
  }
}

// Returns whether the sequence can join the next step.
bool Scheduler::prepare(Sequence& sequence) {
  skip_cached(sequence);
  if (sequence.bars_stops && sequence.length() >= sequence.request.min_length) {
    if (sequence.unseen > 0) return false;  // Its new penalties must count those tokens.
    send_penalties(sequence);
  }
  if (!sequence.mask) return true;
  if (sequence.length() == sequence.request.max_length) return false;
  return !sequence.awaits_mask || (sequence.unseen == 0 && sequence.mask->usable());
}

// The last token is always read, for its logits. So are the pages that a compressed cache will keep
// exact for the answer, and the rows that still owe a logprob.
std::span<const TokenId> Scheduler::reusable_tokens(const Sequence& sequence) const {
  if (!caches_prefixes_) return {};
  int pages =
      static_cast<int>(pages_for(sequence.length())) - std::max(1, backend_.info().recent_pages);
  if (sequence.scoring()) pages = std::min(pages, sequence.scored / kPageTokens);
  if (pages <= backend_.info().first_pages) return {};
  return std::span(sequence.request.tokens).first(size_t{kPageTokens} * pages);
}

// The choices of one prompt arrive together. Waiting a step for the first beats reading it again.
bool Scheduler::another_will_publish(uint64_t salt, std::span<const TokenId> tokens,
                                     int page) const {
  const size_t length = size_t{kPageTokens} * (page + 1);
  return tokens.size() >= length && std::ranges::any_of(running_, [&](const Sequence* other) {
           const std::span<const TokenId> theirs = other->request.tokens;
           return other->request.cache_salt == salt &&
                  tables_.published_pages(other->slot) <= page && theirs.size() >= length &&
                  std::ranges::equal(theirs.first(length), tokens.first(length));
         });
}

int Scheduler::exact_first_tokens() const { return backend_.info().first_pages * kPageTokens; }

// A compressed cache keeps a sequence's first pages exact in its slot, so those are read again.
void Scheduler::skip_cached(Sequence& sequence) {
  if (sequence.fed >= sequence.cached || sequence.fed < exact_first_tokens()) return;
  sequence.fed = sequence.cached;
  backend_.resume(sequence.slot, sequence.fed);
}

int Scheduler::prompt_rows_for(const Sequence& sequence, int rows, int outputs) const {
  if (outputs == 0) return 0;
  const bool skips = sequence.cached > std::max(sequence.fed, exact_first_tokens());
  const int end = skips ? exact_first_tokens() : sequence.length();
  const int count = std::min(end - sequence.fed, rows);
  if (!sequence.scoring()) return count;
  const int without_outputs = std::min(count, sequence.scored - sequence.fed);
  return without_outputs + std::min(count - without_outputs, outputs);
}

void Scheduler::add_prompt_rows(int rows, std::vector<Owner>& owners) {
  for (Sequence* sequence : prompts_) {
    const int outputs = backend_.info().max_outputs - static_cast<int>(outputs_.size());
    const int count = prompt_rows_for(*sequence, rows, outputs);
    add_rows(*sequence, count, owners);
    rows -= count;
  }
}

void Scheduler::add_rows(Sequence& sequence, int count, std::vector<Owner>& owners) {
  const Request& request = sequence.request;
  const auto add_output = [&](TokenId prompt_token) {
    const bool masked = prompt_token == kDrawnToken && sequence.mask;
    if (masked) masked_.push_back(static_cast<int32_t>(outputs_.size()));
    outputs_.push_back({.sampling = prompt_token == kDrawnToken ? request.sampling : Sampling{},
                        .row = static_cast<int32_t>(rows_.size()) - 1,
                        .penalties = request.penalties,
                        .penalises = prompt_token == kDrawnToken && request.penalises(),
                        .masked = masked,
                        .top_logprobs = request.top_logprobs,
                        .prompt_token = prompt_token,
                        .token_only = true});
    owners.push_back({sequence.id, prompt_token});
  };
  for (const int end = sequence.fed + count; sequence.fed < end; ++sequence.fed) {
    const bool known = sequence.fed < std::ssize(request.tokens);
    rows_.push_back({.token = known ? request.tokens[sequence.fed] : kLastSampled,
                     .slot = sequence.slot,
                     .position = sequence.fed});
    const bool next_known = sequence.fed + 1 < std::ssize(request.tokens);
    next_tokens_.push_back(next_known ? request.tokens[sequence.fed + 1]
                                      : QueuedTokens::of_output(static_cast<int>(outputs_.size())));
    if (sequence.scoring() && sequence.scored == sequence.fed) {
      add_output(request.tokens[++sequence.scored]);
    }
  }
  tables_.states().route(std::span(rows_).last(count), caches_prefixes_);
  if (sequence.fed < sequence.length()) return;
  add_output(kDrawnToken);
  ++sequence.unseen;
}

// A step's rows all have one list of penalties, which changes at min_length.
int Scheduler::draft_room(const Sequence& sequence) {
  if (sequence.sits_out || sequence.masks_are_slow) return 0;
  const Request& request = sequence.request;
  return (sequence.bars_stops ? request.min_length : request.max_length) - sequence.length() - 1;
}

// While a prompt is being prefilled, there are no rows to spare.
bool Scheduler::choose_drafts() {
  if (!speculator_ || !std::ranges::all_of(running_, &Sequence::decoding)) return false;
  drafts_.clear();
  for (const Sequence* sequence : running_) {
    const Request& request = sequence->request;
    drafts_.push_back({.slot = sequence->slot,
                       .tokens = request.tokens,
                       .sampling = request.sampling,
                       .room = draft_room(*sequence)});
  }
  return speculator_->choose(drafts_);
}

// Nobody is preempted for a draft token. Nor can a row be taken back once draft tokens follow it,
// so its mask must be made.
void Scheduler::make_drafts() {
  Drafter& drafter = speculator_->drafter();
  const Clock::time_point deadline = Clock::now() + patience_.limit();
  for (size_t i = 0; i < running_.size(); ++i) {
    Draft& draft = drafts_[i];
    if (const Mask* mask = running_[i]->mask.get(); mask != nullptr && draft.count > 0) {
      mask_makers_.wait_until(deadline - Clock::now(), [&] { return mask->made(); });
      if (!mask->usable()) draft.count = 0;
    }
    const auto length = static_cast<int>(draft.tokens.size());
    const int ahead = draft.count > 0 ? std::min(draft.room, drafter.rows_ahead()) : 0;
    tables_.grow(draft.slot, length - 1, length + std::max(draft.count, ahead));
    draft.reach = static_cast<int>(tables_.pages(draft.slot)) * kPageTokens;
    draft.count = std::min(draft.count, draft.reach - length);
    draft.count = tables_.states().reserve_draft(draft.slot, draft.count);
  }
  drafter.propose(drafts_);
}

// A wrong draft token stays in the pages, past `fed`, until a later row overwrites it. A compressed
// cache's ring of exact pages has room for one step's advance, so that row still finds its own.
void Scheduler::add_draft(const Sequence& sequence, const Draft& draft,
                          std::vector<Owner>& owners) {
  if (draft.count == 0) return tables_.states().drop_draft(sequence.slot);
  Output output = outputs_.back();
  output.checks_draft = true;
  for (int i = 0; i < draft.count; ++i) {
    rows_.push_back({draft.draft_tokens[i], sequence.slot, sequence.fed + i});
    next_tokens_.push_back(QueuedTokens::of_output(static_cast<int>(outputs_.size())));
    ++output.row;
    outputs_.push_back(output);
    owners.push_back({sequence.id, kDrawnToken, draft.draft_tokens[i]});
  }
  tables_.states().route_draft(sequence.slot, std::span(rows_).last(draft.count));
  checking_ = true;
  ++draft_stats_.count;
  draft_stats_.drafted_tokens += draft.count;
}

// Every draw of the newest step must be queued.
void Scheduler::show_step() {
  if (speculator_) speculator_->drafter().read_step(rows_, next_tokens_);
}

void Scheduler::publish(const Sequence& sequence) {
  if (!caches_prefixes_) return;
  const std::span<const TokenId> known = sequence.request.tokens;
  tables_.publish(sequence.slot, known.first(std::min<size_t>(sequence.fed, known.size())));
}

void Scheduler::vacate(Sequence& sequence) {
  tables_.release(sequence.slot);
  if (speculator_) speculator_->drafter().forget(sequence.slot);
  sequence.slot = kNoSlot;
  sequence.fed = 0;
  std::erase(running_, &sequence);
}

}  // namespace longwave
