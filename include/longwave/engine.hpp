// The engine: token ids in, token ids out.
//
// Bad input throws std::invalid_argument; a machine that cannot do what was asked (no device, too
// little memory, a device fault) throws std::runtime_error. Each message names the cause.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "longwave/expert_stats.hpp"

namespace longwave {

using TokenId = int32_t;
using RequestId = int64_t;

struct EngineOptions {
  /// "auto", "cpu", "cuda[:N]", "hip[:N]" or "emu:TARGET". One that is named is never replaced.
  std::string device = "auto";
  /// Ranks that divide the model: on the device and the next ones, or on a list, as in "cuda:0,2".
  /// Under mpirun they are its processes; see Engine::follow().
  int tensor_parallel = 1;
  /// CPU threads of each rank; 0 takes one for each core that the process may use.
  int threads = 0;
  /// Longest sequence, prompt and answer together; 0 takes the model's limit.
  int max_seq_length = 0;
  /// Sequences, and tokens, in one step; 0 takes the device's limit.
  int max_num_batched_requests = 0;
  int max_num_batched_tokens = 0;
  /// Size of the KV pool; 0 takes room for one sequence of the longest length, or what fits.
  int64_t kv_cache_tokens = 0;
  /// With no kv_cache_tokens, a GPU's pool takes all the memory that the next allows.
  bool fill_gpu_memory = false;
  /// A GPU makes its plans and loads its kernels now, so that no later step pauses for them.
  bool warm_up = false;
  /// Share of the card's memory that the engine may take.
  double gpu_memory_utilization = 0.92;
  /// Requests reuse the pages of earlier ones that started with the same tokens.
  bool enable_prefix_caching = false;
  /// How the device stores the matrices: "bf16"; "packed", the same values in about 12 bits; or
  /// "auto", which packs them where that is faster.
  std::string weights = "auto";
  /// The KV cache's types for keys and for values: "bf16", "q8_0", "turbo4", "turbo3" or "turbo2",
  /// or by layer, as in "0-1:bf16,turbo4".
  std::string cache_type_k = "bf16";
  std::string cache_type_v = "bf16";
  /// The same for layers that run on the CPU; empty takes the two above.
  std::string cache_type_k_cpu;
  std::string cache_type_v_cpu;
  /// How many of the model's last layers run on the GPU; the rest run on the CPU. -1 is all.
  int n_gpu_layers = -1;
  /// What guards a compressed cache's quality; 0 or false turns each off. A sequence's first and
  /// latest tokens are also kept in bf16, in whole pages of 64; layers at each end of the model get
  /// q8_0 unless they are named; and keys are centred.
  int kv_first_tokens = 64;
  int kv_recent_tokens = 128;
  int kv_protected_layers = 1;
  bool kv_centre_keys = true;
  /// Which GPU workers multiply which weights: "auto", "m-tile", "m-split" or "flat". Neither this
  /// nor the next two changes any result.
  std::string placement = "auto";
  /// With "m-tile", the tiles of 16 rows that read a weight together; 0 takes them all.
  int window = 0;
  /// "hierarchical" writes a die's cache back once an operator, and "flat" once for each worker.
  std::string sync = "hierarchical";
  /// What drafts tokens for a step to check, which changes no answer: "off", "ngram" for lookup in
  /// the sequence itself, "mtp" for the model's own layer for that, a draft that was trained for
  /// it, or a small model with the same tokenizer. Those two are named as the Engine's model is.
  std::string speculate = "off";
  /// A JSON object that amends the model's config.json.
  std::string hf_overrides;
  /// Called while weights load. It may throw, which abandons the load.
  std::function<void(int64_t done_bytes, int64_t total_bytes)> on_progress;
  /// The folder of a PEFT adapter, which is merged as the weights load. One that lies beside them
  /// is merged in any case.
  std::string lora{};
  /// A request gets the same bits whatever shares its steps, at some cost in speed on a GPU. The
  /// CPU always gives that.
  bool batch_invariant = false;
  /// "fp8", "int8", "int4" or "nvfp4" rounds a 16-bit checkpoint's matrices as they load. A
  /// quantised checkpoint needs none; a name that is given, as "awq", is checked against it.
  std::string quantization{};
  /// "dummy" reads only a folder's config, a draft's too, and takes seeded weights, quantised as
  /// that says. "auto" and "safetensors" read its weights.
  std::string load_format = "auto";
  /// A mixture's experts stay in the host's memory and run on the CPU, and the rest on the GPU.
  bool cpu_moe = false;
  /// The most draft tokens of a sequence that one step checks; 0 takes the limit, which is 7.
  int num_speculative_tokens = 0;
};

/// Says which tokens an answer may have, as a grammar does. Its calls are made on the engine's
/// threads while steps run. One that throws ends its request with kError, and no other.
class Constraint {
 public:
  /// Follows one answer. No two of its calls overlap.
  class Matcher {
   public:
    virtual ~Matcher() = default;
    /// Sets bit t % 32 of word t / 32 if token t may come next, and clears it otherwise.
    virtual void fill_mask(std::span<uint32_t> mask) = 0;
    virtual void advance(TokenId token) = 0;
  };

  virtual ~Constraint() = default;
  /// Several threads may call at once.
  [[nodiscard]] virtual std::unique_ptr<Matcher> start() const = 0;
};

/// They apply in this order: logit_bias, the penalties, the constraint, temperature, top-k, top-p,
/// min-p.
struct SamplingParams {
  float temperature = 1.0F;  ///< 0 is greedy.
  int top_k = 0;             ///< 0 keeps every token.
  float top_p = 1.0F;
  float min_p = 0.0F;
  std::optional<uint64_t> seed;   ///< Unset draws a fresh one.
  std::optional<int> max_tokens;  ///< Unset takes the rest of the context.
  std::vector<TokenId> stop_token_ids;
  bool ignore_eos = false;  ///< Go on past the checkpoint's end tokens.

  /// Divides the positive logits, and multiplies the others, of the prompt's and answer's tokens.
  float repetition_penalty = 1.0F;
  float presence_penalty = 0.0F;   ///< Taken from the logit of each token in the answer,
  float frequency_penalty = 0.0F;  ///< and for each time that it is there.
  std::map<TokenId, float> logit_bias;

  /// Asks for each token's log-probability, and those of this many of the likeliest, up to 20. They
  /// are the model's own, before any of the settings above.
  std::optional<int> logprobs;
  bool prompt_logprobs = false;  ///< The same for the prompt's tokens after its first.

  int min_tokens = 0;  ///< No end or stop token is drawn until the answer has these.
  std::shared_ptr<const Constraint> constraint{};
  /// Only requests with the same salt share the prefix cache's pages. Its top bit is ignored.
  uint64_t cache_salt = 0;
  /// Whether its tokens are read as they come. Steps are cut short for such answers alone.
  bool streamed = true;
};

enum class FinishReason : uint8_t { kNone, kStop, kLength, kError };

/// How a request joined the batch.
struct Admission {
  int cached_tokens = 0;  ///< Of its prompt, that the prefix cache saved it from reading.
  double queued_seconds = 0;
};

/// One token of one request.
struct TokenEvent {
  RequestId request = 0;
  TokenId token = 0;  ///< With kStop, the end token itself; with kError, meaningless.
  FinishReason finish = FinishReason::kNone;
  std::string error;
  bool in_prompt = false;  ///< With prompt_logprobs, these come before the answer's.
  float logprob = 0;
  std::vector<std::pair<TokenId, float>> top_logprobs;  ///< The likeliest first.
  Admission admission;
};

/// Speculation so far. A draft is the tokens that one step checks for one request.
struct DraftStats {
  int64_t count = 0;
  int64_t drafted_tokens = 0;
  int64_t accepted_tokens = 0;
};

struct EngineStats {
  int64_t running = 0;  ///< Requests, as is the next.
  int64_t waiting = 0;
  int64_t held_kv_tokens = 0;  ///< In whole pages; those that are only cached do not count.
  int64_t preemptions = 0;     ///< So far.
  DraftStats drafts{};
  ExpertStats experts{};
};

/// Layers that attend to one window share a pool of the KV cache.
struct KvGroup {
  int window = 0;  ///< 0 is the whole context.
  int64_t bytes_per_token = 0;
  int64_t tokens = 0;
};

struct EngineInfo {
  std::string device;       ///< As EngineOptions spells it: "cpu", "cuda:0".
  std::string device_name;  ///< For people: "NVIDIA H100 80GB HBM3".
  int vocab_size = 0;
  int max_seq_length = 0;
  int max_num_batched_requests = 0;
  std::vector<TokenId> eos_token_ids;
  int64_t weight_bytes = 0;
  int64_t weight_bytes_per_step = 0;  ///< What a decode step of one row must read of them.
  int64_t kv_cache_tokens = 0;        ///< Of the first group.
  int64_t kv_bytes_per_token = 0;     ///< Of all the groups.
  int64_t kv_bytes_per_sequence = 0;  ///< Beside the pool: a compressed cache's exact pages.
  /// What the user should be told: a GPU passed over, a context cut to fit, slow kernels.
  std::vector<std::string> notes;
  std::vector<KvGroup> kv_groups{};  ///< The widest window first.
  int experts_per_token = 0;         ///< That a router chooses; 0 for a dense model.
  int64_t expert_bytes = 0;          ///< What a step reads for one more expert in every layer.
  int64_t state_bytes = 0;           ///< Of one sequence's recurrent layers, if the model has any.

  /// What a decode step reads of the cache, for a sequence of `tokens`. A recurrent state is also
  /// written, and counts twice.
  [[nodiscard]] int64_t kv_read_bytes(int tokens) const {
    int64_t bytes = 2 * state_bytes;
    for (const KvGroup& group : kv_groups) {
      bytes += group.bytes_per_token *
               (group.window > 0 && group.window < tokens ? group.window : tokens);
    }
    return bytes;
  }
};

/// One model on one device. Use it from one thread at a time.
class Engine {
 public:
  /// `model` is a checkpoint's folder, or "synthetic:NAME".
  explicit Engine(const std::string& model, const EngineOptions& options = {});
  ~Engine();
  Engine(Engine&&) noexcept;
  Engine& operator=(Engine&&) noexcept;

  /// Under mpirun, rank 0 makes the Engine, and every process for which follows() holds calls
  /// follow() instead. That runs its shard of the model until rank 0's process ends.
  static bool follows(const EngineOptions& options);
  static void follow(const std::string& model, const EngineOptions& options);

  /// Queues a request. It joins the batch between steps, once there is room.
  RequestId submit(std::span<const TokenId> prompt, const SamplingParams& params = {});

  /// Ends a request and frees its pages; no more events come for it. A finished one is ignored.
  void cancel(RequestId request);

  /// Whether every request has finished or was cancelled.
  [[nodiscard]] bool idle() const;

  /// Waits for one step and returns its tokens, valid until the next call. A step that only reads
  /// prompts has none, and one that checks a draft may have several of a request, in order. Later
  /// steps are already queued on a GPU when it returns.
  std::span<const TokenEvent> step();

  /// Logits after each token, [tokens, vocab], in chunks or one token a step. Needs idle().
  std::vector<float> logits(std::span<const TokenId> tokens, bool stepwise = false);

  [[nodiscard]] const EngineInfo& info() const;
  [[nodiscard]] EngineStats stats() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace longwave
