// A trained draft of tests/data beside its target, on "cpu" or on a GPU as in gpus.hpp.
#pragma once

#include <gmock/gmock.h>

#include <array>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <map>
#include <optional>

#include "checkpoint/json.hpp"
#include "devices/cpu/cpu.hpp"
#include "devices/gpu/backend.hpp"
#include "devices/small_model.hpp"
#include "engine/drafts/trained_drafter.hpp"
#include "models/drafts/draft_model.hpp"
#include "support/gpus.hpp"

namespace longwave::test {

inline constexpr int kDraftVocab = 83;

inline std::vector<std::string> trained_drafts() {
  return {"eagle3",
          "eagle3_specforge",
          "eagle3_deepspec",
          "eagle3_speculators",
          "eagle3_speculators_normed",
          "dflash",
          "dflash_speculators",
          "dflash_deepspec",
          "dspark",
          "dspark_specforge",
          "dspark_speculators",
          "mtp_qwen3_5",
          "mtp_qwen3_5_moe"};
}

inline bool is_mtp(const std::string& name) { return name.starts_with("mtp"); }
inline std::string path_of(const std::string& name) { return checkpoint_path("drafts/" + name); }
inline std::string target_of(const std::string& name) {
  return path_of(is_mtp(name) ? name : "target");
}

inline EngineOptions speculating_with(const std::string& name) {
  EngineOptions options;
  options.device = "cpu";
  options.threads = 1;
  options.speculate = name == "off" ? name : is_mtp(name) ? "mtp" : path_of(name);
  return options;
}

/// A copy of a draft, with a change to its config.
class AlteredDraft {
 public:
  AlteredDraft(const std::string& name, const char* patch) {
    std::filesystem::remove_all(folder_);
    std::filesystem::copy(path_of(name), folder_);
    Json config = Json::parse(std::ifstream(folder_ / "config.json"));
    config.merge_patch(Json::parse(patch));
    std::ofstream(folder_ / "config.json") << config;
  }
  AlteredDraft(const AlteredDraft&) = delete;
  AlteredDraft& operator=(const AlteredDraft&) = delete;
  ~AlteredDraft() { std::filesystem::remove_all(folder_); }

  [[nodiscard]] std::string path() const { return folder_.string(); }

 private:
  std::filesystem::path folder_ =
      std::filesystem::temp_directory_path() / ("longwave-draft-" + std::to_string(getpid()));
};

inline Request continuation(std::vector<TokenId> prompt, int new_tokens,
                            const Sampling& sampling = {}) {
  const int length = static_cast<int>(prompt.size()) + new_tokens;
  return {.tokens = std::move(prompt),
          .sampling = sampling,
          .stop_tokens = {},
          .max_length = length,
          .top_logprobs = 2};
}

using Sequences = std::vector<std::vector<TokenId>>;

inline Sequences sequences_of(std::span<const Request> requests, const Answers& answers) {
  Sequences sequences;
  for (const auto& [id, answer] : answers) {
    std::vector<TokenId>& sequence = sequences.emplace_back(requests[id].tokens);
    sequence.insert(sequence.end(), answer.tokens.begin(), answer.tokens.end());
  }
  return sequences;
}

/// Keeps the logits of every draft token.
class Recorder final : public DraftRunner {
 public:
  Recorder(Backend& backend, size_t vocab)
      : runner_(dynamic_cast<DraftRunner&>(backend)), vocab_(vocab) {}

  void submit_draft(const DraftStep& step) override {
    std::vector outputs(step.outputs.begin(), step.outputs.end());
    for (Output& output : outputs) output.token_only = screens;
    DraftStep whole = step;
    whole.outputs = outputs;
    runner_.submit_draft(whole);
    if (outputs.empty()) return;
    std::vector<float> all(outputs.size() * vocab_);
    read_draft_logits(step.pass, all);
    for (int i = 0; i < std::ssize(outputs); ++i) {
      const auto own = std::span(all).subspan(vocab_ * i, vocab_);
      logits[QueuedTokens::of_draft(step.first_place + i)].assign(own.begin(), own.end());
    }
  }
  [[nodiscard]] QueuedTokens queued_tokens() const override { return runner_.queued_tokens(); }
  void read_draft_logits(DraftPass pass, std::span<float> out) override {
    runner_.read_draft_logits(pass, out);
  }
  [[nodiscard]] int64_t draft_bytes(DraftPass pass) const override {
    return runner_.draft_bytes(pass);
  }

  std::map<TokenId, std::vector<float>> logits;  ///< By name.
  bool screens = false;  ///< Whether a GPU may screen its head, and so leave most of them wrong.

 private:
  DraftRunner& runner_;
  size_t vocab_;
};

struct Round {
  std::vector<TokenId> tokens;
  Sampling sampling{};
  std::vector<TokenId> draft_tokens{};
  std::vector<float> logits{};  ///< Of each of those.
};

struct RoundLog {
  std::vector<Round> rounds;
  size_t least_length = 0;  ///< Of a sequence that drafts.
};

/// Drafts all that it may, and notes each whole round. Seeded drafts are seldom right, so it puts
/// some tokens of any answer that it knows in the place of theirs.
class Steered final : public Drafter {
 public:
  Steered(TrainedDrafter own, const Recorder& recorder, Sequences sequences, RoundLog& log)
      : own_(std::move(own)), recorder_(recorder), sequences_(std::move(sequences)), log_(log) {}

  void read_step(std::span<const Row> rows, std::span<const TokenId> next_tokens) override {
    own_.read_step(rows, next_tokens);
  }
  [[nodiscard]] int rows_ahead() const override { return own_.rows_ahead(); }
  [[nodiscard]] QueuedTokens queued_tokens() const override { return own_.queued_tokens(); }
  void forget(int slot) override { own_.forget(slot); }

  void assess(Draft& draft) override {
    own_.assess(draft);
    for (float& chance : draft.chances) chance = chance > 0 ? 1 : 0;
  }

  void propose(std::span<Draft> drafts) override {
    for (Draft& draft : drafts) {
      if (draft.tokens.size() < log_.least_length) draft.count = 0;
    }
    own_.propose(drafts);
    for (Draft& draft : drafts) {
      if (draft.count < kMaxDraftTokens) continue;
      Round& round = log_.rounds.emplace_back(
          Round{{draft.tokens.begin(), draft.tokens.end()}, draft.sampling});
      for (const TokenId name : draft.draft_tokens) {
        round.draft_tokens.push_back(queued_tokens().read(name));
        std::ranges::copy(recorder_.logits.at(name), std::back_inserter(round.logits));
      }
      steer(draft);
    }
  }

 private:
  void steer(Draft& draft) const {
    for (const std::vector<TokenId>& known : sequences_) {
      if (known.size() < draft.tokens.size() + kMaxDraftTokens ||
          !std::ranges::equal(draft.tokens, std::span(known).first(draft.tokens.size())))
        continue;
      std::copy_n(&known[draft.tokens.size()], log_.rounds.size() % (kMaxDraftTokens + 1),
                  draft.draft_tokens.begin());
    }
  }

  TrainedDrafter own_;
  const Recorder& recorder_;
  Sequences sequences_;
  RoundLog& log_;
};

class DraftRig {
 public:
  static constexpr int kContext = 320;

  DraftRig(const std::string& name, std::string device)
      : DraftRig(load_model(target_of(name)), is_mtp(name) ? target_of(name) : path_of(name),
                 std::move(device), {}) {
    name_ = name;
  }

  /// `draft` is a folder, which for MTP is the target's.
  DraftRig(Model target, const std::string& draft, std::string device, const ModelOptions& loading)
      : device_(std::move(device)),
        target_(std::move(target)),
        draft_(holds_trained_draft(draft) ? load_trained_draft(draft, target_, loading)
                                          : load_mtp(draft, target_, loading)),
        options_(rig_options(device_ == "cpu" ? 2 : 0)) {
    options_.slots = 3;
    options_.states_per_slot = kMaxDraftTokens + 1;
  }

  BackendOptions& options() { return options_; }
  Recorder& recorder() { return *recorder_; }
  [[nodiscard]] const Model& target() const { return target_; }
  [[nodiscard]] const TrainedDraft& draft() const { return draft_; }
  [[nodiscard]] std::vector<Round> rounds() const { return log_.rounds; }
  [[nodiscard]] Reference reference() const { return load_reference("drafts/" + name_); }

  Scheduler& drafting(Sequences sequences = {}) {
    BackendOptions with_draft = options_;
    with_draft.draft = &draft_;
    backend_ = backend(with_draft);
    recorder_ = std::make_unique<Recorder>(*backend_, target_.vocab);
    const BackendInfo& info = backend_->info();
    const DraftCosts free{std::min(draft_costs(info).step_rows, kMostDraftRows)};
    auto steered = std::make_unique<Steered>(TrainedDrafter(*recorder_, info, draft_.block, free),
                                             *recorder_, std::move(sequences), log_);
    // On a busy machine, a late mask would cost rounds that tests count on.
    return scheduler_.emplace(*backend_, kContext, /*caches_prefixes=*/true,
                              std::make_unique<Speculator>(std::move(steered), free),
                              MaskPatience(std::chrono::minutes(1)));
  }

  Answers plain_answers(std::span<const Request> requests) {
    const auto alone = backend(options_);
    Scheduler plain(*alone, kContext);
    for (const Request& request : requests) plain.add(request);
    return finish(plain);
  }

  /// The first round after a prompt, with nothing in the prefix cache. A bias forces the last
  /// token, and a draft takes none.
  Round drafted_afresh(Scheduler& scheduler, const Round& round) {
    Request request =
        continuation({round.tokens.begin(), round.tokens.end() - 1}, 20, round.sampling);
    request.biases = {{.token = round.tokens.back(), .bias = 1e6F}};
    request.cache_salt = ++salt_;
    log_ = {{}, round.tokens.size()};
    const RequestId id = scheduler.add(request);
    while (log_.rounds.empty() && !scheduler.idle()) scheduler.step();
    scheduler.cancel(id);
    EXPECT_EQ(log_.rounds.at(0).tokens, round.tokens);
    return log_.rounds.at(0);
  }

  /// By the logit rule. Both must rule out the same tokens.
  void expect_near(std::vector<float> logits, std::vector<float> expected) const {
    ASSERT_EQ(logits.size(), expected.size());
    for (size_t i = 0; i < logits.size(); ++i)
      ASSERT_EQ(logits[i] == -INFINITY, expected[i] == -INFINITY) << "token " << i % kDraftVocab;
    std::erase(logits, -INFINITY);
    std::erase(expected, -INFINITY);
    const double error = rms_error(logits, expected);
    EXPECT_LE(error, reference().tolerance());
    std::printf("%.2f times the error of its makers' code in bf16\n",
                error / reference().bf16_error);
  }

  void expect_makers_logits() {
    expect_near(drafted_afresh(drafting(), {reference().tokens}).logits, reference().logits);
  }

 private:
  [[nodiscard]] std::unique_ptr<Backend> backend(const BackendOptions& options) const {
    if (device_ == "cpu") return cpu::make_backend(target_, options);
    return std::make_unique<gpu::GpuBackend>(open_gpu(device_), target_, options);
  }

  std::string name_;
  std::string device_;
  Model target_;
  DraftModel draft_;
  BackendOptions options_;
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<Recorder> recorder_;
  std::optional<Scheduler> scheduler_;
  RoundLog log_;
  uint64_t salt_ = 0;
};

}  // namespace longwave::test
