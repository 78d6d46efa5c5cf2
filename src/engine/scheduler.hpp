// Turns requests into steps, and steps' results into events.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "backends/backend.hpp"
#include "kv/page_pool.hpp"
#include "longwave/engine.hpp"

namespace longwave {

/// A request that has passed its checks.
struct Request {
  std::vector<TokenId> tokens;  ///< The prompt, then the answer so far.
  Sampling sampling;
  std::vector<TokenId> stop_tokens;
  int max_length = 0;  ///< Of prompt and answer together; more than the prompt.
};

/// Serves requests in the order that they came. It keeps the back end's queue full, so it plans a
/// step before it has seen the tokens of those ahead, and drops whatever ran past a stop.
class Scheduler {
 public:
  /// The back end's pool must hold one sequence of `max_seq_length`.
  Scheduler(Backend& backend, int max_seq_length);

  RequestId add(Request request);
  void cancel(RequestId id);
  std::span<const TokenEvent> step();

  /// Fills `logits`, [tokens, vocab], feeding at most `chunk_rows` tokens a step. Needs idle().
  void score(std::span<const TokenId> tokens, int chunk_rows, std::span<float> logits);

  [[nodiscard]] bool idle() const { return sequences_.empty(); }
  [[nodiscard]] int slots() const { return static_cast<int>(page_tables_.size()); }
  [[nodiscard]] int64_t free_pages() const { return pool_.free_pages(); }
  [[nodiscard]] int64_t preemptions() const { return preemptions_; }

 private:
  static constexpr int kNoSlot = -1;

  struct Sequence {
    RequestId id = 0;
    Request request;
    int slot = kNoSlot;
    int fed = 0;     ///< Positions that its pages hold once the queued steps have run.
    int unseen = 0;  ///< Tokens that the queued steps will add.

    [[nodiscard]] int length() const { return static_cast<int>(request.tokens.size()) + unseen; }
    [[nodiscard]] bool decoding() const { return length() - fed == 1; }
  };

  /// What goes in a step.
  struct Turn {
    bool decodes;
    int prompt_rows;
  };

  void throw_if_failed() const;
  Turn next_turn();
  bool queue_step();
  void grow_running();
  void admit_waiting();
  void add_rows(Sequence& sequence, int count, std::vector<RequestId>& owners);
  void collect_step();
  void accept(Sequence& sequence, TokenId token);
  void map_pages(int slot, int tokens);
  void unmap_pages(int slot);
  void vacate(Sequence& sequence);

  Backend& backend_;
  PagePool pool_;
  std::vector<std::vector<int32_t>> page_tables_;  ///< By slot; empty where the slot is free.

  std::unordered_map<RequestId, Sequence> sequences_;
  /// Oldest first, and all that run are older than all that wait. A sequence whose last step is
  /// queued is in neither.
  std::vector<Sequence*> running_;
  std::deque<Sequence*> waiting_;

  /// A ring, with whom each output of each queued step is for.
  std::vector<std::vector<RequestId>> owners_;
  size_t submitted_ = 0;
  size_t collected_ = 0;

  std::vector<Row> rows_;
  std::vector<Output> outputs_;
  std::vector<TokenEvent> events_;
  RequestId next_id_ = 0;
  int64_t preemptions_ = 0;
  bool decoded_last_ = false;
  std::optional<std::string> failure_;
};

}  // namespace longwave
