#include "engine/scheduler.hpp"

#include <algorithm>
#include <cassert>
#include <stdexcept>
#include <utility>

namespace longwave {

// No more slots than rows, so that a step has room for every decoding sequence.
Scheduler::Scheduler(Backend& backend, int max_seq_length)
    : backend_(backend),
      pool_(backend.info().pages),
      page_tables_(std::min(backend.info().slots, backend.info().max_rows)),
      owners_(backend.info().queue_depth) {
  assert(pool_.free_pages() >= pages_for(max_seq_length));
  for (auto& table : page_tables_) table.reserve(pages_for(max_seq_length));
  for (auto& owners : owners_) owners.reserve(slots());
  running_.reserve(slots());
  events_.reserve(slots());
  rows_.reserve(backend.info().max_rows);
  outputs_.reserve(backend.info().max_rows);
}

RequestId Scheduler::add(Request request) {
  throw_if_failed();
  request.tokens.reserve(request.max_length);
  const RequestId id = next_id_++;
  const auto entry = sequences_.emplace(id, Sequence{.id = id, .request = std::move(request)});
  waiting_.push_back(&entry.first->second);
  return id;
}

void Scheduler::cancel(RequestId id) {
  const auto found = sequences_.find(id);
  if (found == sequences_.end()) return;
  Sequence& sequence = found->second;
  if (sequence.slot != kNoSlot) {
    vacate(sequence);
  } else {
    std::erase(waiting_, &sequence);
  }
  sequences_.erase(found);
}

std::span<const TokenEvent> Scheduler::step() {
  throw_if_failed();
  events_.clear();
  try {
    while (submitted_ - collected_ < owners_.size() && queue_step()) ++submitted_;
    if (collected_ < submitted_) collect_step();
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
    while (collected_ < submitted_) collect_step();
    map_pages(0, length);
    for (int first = 0; first < length; first += chunk_rows) {
      rows_.clear();
      outputs_.clear();
      for (int row = 0; row < std::min(chunk_rows, length - first); ++row) {
        rows_.push_back({.token = tokens[first + row], .slot = 0, .position = first + row});
        outputs_.push_back({.sampling = {}, .row = row});
      }
      backend_.submit(rows_, outputs_);
      backend_.collect();
      backend_.read_logits(logits.subspan(first * vocab, rows_.size() * vocab));
    }
    unmap_pages(0);
  } catch (const std::exception& error) {
    failure_ = error.what();
    throw;
  }
}

// After a failed step nobody knows what the cache holds, so going on could give wrong text.
void Scheduler::throw_if_failed() const {
  if (!failure_) return;
  throw std::runtime_error("the engine stopped when a step failed (" + *failure_ +
                           "); load the model again");
}

Scheduler::Turn Scheduler::next_turn() {
  const BackendInfo& info = backend_.info();
  const auto decoding = static_cast<int>(std::ranges::count_if(running_, &Sequence::decoding));
  if (info.prompt_rows == 0) return {true, info.max_rows - decoding};
  decoded_last_ = decoding == std::ssize(running_) || (decoding > 0 && !decoded_last_);
  if (decoded_last_) return {true, 0};
  return {false, decoding > 0 ? info.prompt_rows_between_decodes : info.prompt_rows};
}

bool Scheduler::queue_step() {
  grow_running();
  admit_waiting();
  if (running_.empty()) return false;

  auto& owners = owners_[submitted_ % owners_.size()];
  owners.clear();
  rows_.clear();
  outputs_.clear();
  auto [decodes, prompt_rows] = next_turn();
  for (Sequence* sequence : running_) {
    int count = decodes ? 1 : 0;
    if (!sequence->decoding()) {
      count = std::min(sequence->length() - sequence->fed, prompt_rows);
      prompt_rows -= count;
    }
    add_rows(*sequence, count, owners);
  }
  backend_.submit(rows_, outputs_);

  // The back end keeps order, so a slot can change hands as soon as its last step is queued.
  for (size_t i = running_.size(); i-- > 0;) {
    if (running_[i]->length() == running_[i]->request.max_length) vacate(*running_[i]);
  }
  return true;
}

// When the pool is dry the newest sequence gives way. It keeps its tokens and later reads them as
// a prompt, which gives the same bits.
void Scheduler::grow_running() {
  for (size_t i = 0; i < running_.size();) {
    const Sequence& sequence = *running_[i];
    if (pages_for(sequence.length()) - std::ssize(page_tables_[sequence.slot]) <= free_pages()) {
      map_pages(sequence.slot, sequence.length());
      ++i;
    } else {
      waiting_.push_front(running_.back());
      vacate(*running_.back());
      ++preemptions_;
    }
  }
}

void Scheduler::admit_waiting() {
  while (!waiting_.empty() && std::ssize(running_) < slots()) {
    Sequence& sequence = *waiting_.front();
    if (sequence.unseen > 0) return;  // Only its old slot knows those tokens yet.
    // A spare page for each that runs saves reading a prompt only to throw it out again.
    if (pages_for(sequence.length()) + std::ssize(running_) > free_pages()) return;

    const auto table = std::ranges::find_if(page_tables_, &std::vector<int32_t>::empty);
    sequence.slot = static_cast<int>(table - page_tables_.begin());
    running_.push_back(&sequence);
    waiting_.pop_front();
    map_pages(sequence.slot, sequence.length());
  }
}

void Scheduler::add_rows(Sequence& sequence, int count, std::vector<RequestId>& owners) {
  const std::vector<TokenId>& tokens = sequence.request.tokens;
  for (const int end = sequence.fed + count; sequence.fed < end; ++sequence.fed) {
    const TokenId token = sequence.fed < std::ssize(tokens) ? tokens[sequence.fed] : kLastSampled;
    rows_.push_back({.token = token, .slot = sequence.slot, .position = sequence.fed});
  }
  if (sequence.fed < sequence.length()) return;
  outputs_.push_back(
      {.sampling = sequence.request.sampling, .row = static_cast<int32_t>(rows_.size()) - 1});
  owners.push_back(sequence.id);
  ++sequence.unseen;
}

void Scheduler::collect_step() {
  const std::span<const int32_t> tokens = backend_.collect();
  const auto& owners = owners_[collected_++ % owners_.size()];
  for (size_t i = 0; i < owners.size(); ++i) {
    const auto found = sequences_.find(owners[i]);
    if (found != sequences_.end()) accept(found->second, tokens[i]);
  }
}

void Scheduler::accept(Sequence& sequence, TokenId token) {
  Request& request = sequence.request;
  TokenEvent& event = events_.emplace_back();
  event.request = sequence.id;
  if (token == kNonFiniteLogits) {
    event.finish = FinishReason::kError;
    event.error = "the model gave NaN or infinite logits at position " +
                  std::to_string(request.tokens.size() - 1) +
                  "; its weights may be damaged, so check or download them again";
  } else {
    event.token = token;
    request.tokens.push_back(token);
    --sequence.unseen;
    if (std::ranges::find(request.stop_tokens, token) != request.stop_tokens.end()) {
      event.finish = FinishReason::kStop;
    } else if (std::ssize(request.tokens) == request.max_length) {
      event.finish = FinishReason::kLength;
    }
  }
  if (event.finish != FinishReason::kNone) cancel(event.request);
}

void Scheduler::map_pages(int slot, int tokens) {
  std::vector<int32_t>& table = page_tables_[slot];
  const int mapped = static_cast<int>(table.size());
  if (mapped >= pages_for(tokens)) return;
  while (std::ssize(table) < pages_for(tokens)) table.push_back(pool_.take());
  backend_.map_pages(slot, mapped, std::span(table).subspan(mapped));
}

void Scheduler::unmap_pages(int slot) {
  pool_.give_back(page_tables_[slot]);
  page_tables_[slot].clear();
}

void Scheduler::vacate(Sequence& sequence) {
  unmap_pages(sequence.slot);
  sequence.slot = kNoSlot;
  sequence.fed = 0;
  std::erase(running_, &sequence);
}

}  // namespace longwave
