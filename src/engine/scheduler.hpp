// Turns requests into steps, and steps' results into events.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "devices/backend.hpp"
#include "engine/drafts/speculator.hpp"
#include "engine/masks.hpp"
#include "engine/page_tables.hpp"
#include "engine/request.hpp"
#include "longwave/engine.hpp"

namespace longwave {

/// Serves requests in the order that they came. It keeps the back end's queue full, so it plans a
/// step before it has seen the tokens of those ahead, and drops whatever ran past a stop.
///
/// A step that checks draft tokens is the exception, and runs alone: they follow from the last
/// token, and the next step from how many were right. A draft token stands if it is the token drawn
/// before it, and a draw depends on logits, seed and position alone, so every answer is that of
/// plain decoding. A trained draft reads each step as soon as it is queued, which keeps the device
/// busy while the host finds out, and its draft tokens go to the next step unseen.
///
/// A constrained sequence's mask follows from its last token, so it is made while the next step
/// runs, and that step's draw waits for it. If it is late, the row is taken back and fed again once
/// the mask is there; the other rows go on. The rows of its draft tokens are drawn in turn after
/// their step, each once the one before stands, so no matcher ever rolls back.
class Scheduler {
 public:
  /// The back end's pool must hold one sequence of `max_seq_length`.
  Scheduler(Backend& backend, int max_seq_length, bool caches_prefixes = false,
            std::unique_ptr<Speculator> speculator = nullptr,
            MaskPatience patience = MaskPatience());

  RequestId add(Request request);
  void cancel(RequestId id);
  std::span<const TokenEvent> step();

  /// Fills `logits`, [tokens, vocab], feeding at most `chunk_rows` tokens a step. Needs idle().
  void score(std::span<const TokenId> tokens, int chunk_rows, std::span<float> logits);

  [[nodiscard]] bool idle() const { return sequences_.empty(); }
  [[nodiscard]] int slots() const { return tables_.slots(); }
  [[nodiscard]] int64_t free_pages() const { return tables_.free_pages(); }
  [[nodiscard]] int64_t preemptions() const { return preemptions_; }
  [[nodiscard]] EngineStats stats() const;

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr int kNoSlot = -1;
  static constexpr TokenId kNoDraft = -1;
  static constexpr int kNoOutput = -1;
  static constexpr RequestId kNobody = -1;

  struct Sequence {
    RequestId id = 0;
    Request request;
    int prompt_length = 0;
    Clock::time_point added;
    std::optional<Admission> admission{};  ///< Its first.
    int slot = kNoSlot;
    /// Positions that its pages hold once the queued steps have run, less draft tokens.
    int fed = 0;
    int cached = 0;  ///< Where `fed` skips to, once the slot has its exact first pages.
    int unseen = 0;  ///< Tokens that the queued steps will add.
    int scored = 0;  ///< Rows of the prompt that have been asked for their next token's logprob.
    bool bars_stops = false;  ///< Whether its slot's penalties do.
    bool sits_out = false;    ///< Of the step being made.
    std::shared_ptr<Mask> mask{};
    bool awaits_mask = true;  ///< Whether its next row is fed only once its mask is made.
    bool masks_are_slow = false;

    [[nodiscard]] int length() const { return static_cast<int>(request.tokens.size()) + unseen; }
    [[nodiscard]] bool decoding() const { return length() - fed == 1; }
    [[nodiscard]] bool scoring() const {
      return request.scores_prompt && scored + 1 < prompt_length;
    }
    /// Takes the oldest of the unseen tokens.
    FinishReason extend(TokenId token);
  };

  /// Whom an output of a queued step is for.
  struct Owner {
    RequestId id;
    TokenId prompt_token;            ///< As in Output.
    TokenId draft_token = kNoDraft;  ///< Its row's token, or its name, if that was drafted.
  };

  void throw_if_failed() const;
  void fill_queue();
  bool queue_step();
  void grow_running();
  void admit_waiting();
  void send_penalties(Sequence& sequence);
  bool prepare(Sequence& sequence);
  [[nodiscard]] std::span<const TokenId> reusable_tokens(const Sequence& sequence) const;
  [[nodiscard]] bool another_will_publish(uint64_t salt, std::span<const TokenId> tokens,
                                          int page) const;
  [[nodiscard]] int exact_first_tokens() const;
  void skip_cached(Sequence& sequence);
  [[nodiscard]] int prompt_rows_for(const Sequence& sequence, int rows, int outputs) const;
  void add_prompt_rows(int rows, std::vector<Owner>& owners);
  void add_rows(Sequence& sequence, int count, std::vector<Owner>& owners);
  [[nodiscard]] static int draft_room(const Sequence& sequence);
  bool choose_drafts();
  void make_drafts();
  void add_draft(const Sequence& sequence, const Draft& draft, std::vector<Owner>& owners);
  void show_step();
  void publish(const Sequence& sequence);
  [[nodiscard]] Sequence* sequence_of(const Owner& owner);
  void wait_for_masks(std::span<const Owner> owners);
  void draw_masked();
  void draw_in_turn(std::span<const Owner> owners);
  void wait_for_a_mask();
  void fail_broken_constraints();
  void collect_step();
  int take_outputs(std::span<const Owner> owners, int first, std::span<const int32_t> tokens);
  void accept_draft_token(Sequence& sequence);
  void report(Sequence& sequence, const Owner& owner, int output, TokenId token);
  void vacate(Sequence& sequence);

  Backend& backend_;
  PageTables tables_;
  bool caches_prefixes_;

  std::unordered_map<RequestId, Sequence> sequences_;
  /// Oldest first, and all that run are older than all that wait. A sequence whose last step is
  /// queued is in neither.
  std::vector<Sequence*> running_;
  std::map<RequestId, Sequence*> waiting_;

  std::vector<std::vector<Owner>> owners_;  ///< A ring of the queued steps.
  size_t submitted_ = 0;
  size_t collected_ = 0;

  std::unique_ptr<Speculator> speculator_;
  std::vector<Draft> drafts_;  ///< One for each that runs.
  bool checking_ = false;      ///< Whether the queue holds a step with draft tokens.
  DraftStats draft_stats_;

  MaskMakers mask_makers_;
  MaskPatience patience_;
  Clock::duration waited_for_masks_{};
  std::vector<int32_t> masked_;  ///< The newest step's outputs that are yet to be drawn.
  std::vector<uint32_t> masks_;

  std::vector<Sequence*> prompts_;  ///< Those that read one in the step being made.
  std::vector<Row> rows_;
  std::vector<TokenId> next_tokens_;  ///< After each of them; a name, if the step draws it.
  std::vector<Output> outputs_;
  std::vector<TokenEvent> events_;
  RequestId next_id_ = 0;
  int64_t preemptions_ = 0;
  std::optional<std::string> failure_;
};

}  // namespace longwave
