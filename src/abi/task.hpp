// The plan's unit of work, as every back end reads it. Plain data: device code includes this.
#pragma once

#include <cstdint>

namespace longwave {

/// GEMMs are dealt out in tiles of this many weight rows; a matrix's last tile may be short.
inline constexpr int kTileRows = 16;

/// The wide kernel takes tiles this many at a time, so its tasks start on multiples of it.
inline constexpr int kWideTiles = 4;

/// A GEMM's columns are split between workers at multiples of this many.
inline constexpr int kSplitCols = 128;

/// The wide kernel's GEMMs may take the step's rows a tile of this many at a time.
inline constexpr int kRowTileRows = 16;
inline constexpr uint8_t kAllRows = 0x3F;

/// Where a KV head has at most this many query heads, and the shares of a GPU's kAttend or kMerge
/// are a multiple of the KV heads, share i touches only KV head i % kv_heads.
inline constexpr int kShareHeads = 8;

constexpr int ceil_div(int value, int divisor) { return (value + divisor - 1) / divisor; }

/// A worker codes this many (row, KV head) pairs for a compressed cache in the time of one.
inline constexpr int kAppendedPairs = 8;

/// How many of kAttend's `shares` append to such a cache, keeping to kShareHeads' rule.
constexpr int appending_shares(int rows, int kv_heads, int shares) {
  const int multiple = shares % kv_heads == 0 ? kv_heads : 1;
  const int wanted = ceil_div(rows * kv_heads, kAppendedPairs * multiple) * multiple;
  return wanted < shares ? wanted : shares;
}

/// A task does its part for every row, or for a tile of them. Those up to kGather take tiles of a
/// fused operator's outputs, and finish them as its Ending says.
enum class TaskKind : uint8_t {
  /// Weights times the operator's input. One that is split along K, among workers or among ranks,
  /// only writes its sums.
  kGemm,
  /// The tokens' embeddings start the residual.
  kEmbed,
  /// Rows that another part of the model has left start the residual.
  kInput,
  /// A branch, normalised.
  kAddNorm,
  /// Weighs each row's experts' results, and adds them up.
  kMix,
  /// Adds up a split GEMM's sums.
  kSum,
  /// Lays the ranks' logits side by side.
  kGather,
  /// A share of the tiles of the experts that the step's rows chose, laid end to end. Every worker
  /// has one. Those of the gates and ups work the routes out, which then serve their worker for the
  /// rest of the layer.
  kExperts,
  /// A share of the rows: normalises all of a row's queries together, and all of its keys.
  kProjectionNorm,
  /// A share of the (row, KV head) pairs: key norm and RoPE -> cache. In a plan without these,
  /// kAttend takes the step's own keys and values from the projection, and appends them itself.
  kAppend,
  /// A share of the (row, split, KV head) items: query norm and RoPE; cache -> attended for a row
  /// of one split, partials for the others.
  kAttend,
  /// A share of the (row, head) pairs: partials -> attended, for rows of several splits.
  kMerge,
  /// A share of the (sequence, value head) items of a recurrent layer. An item reads its state,
  /// takes it through the sequence's rows, and writes it where they say; projection -> attended.
  kRecur,
  /// A share of the step's outputs: logits -> tokens.
  kSample,
};

inline constexpr int kTaskKinds = static_cast<int>(TaskKind::kSample) + 1;

/// Whether a task names a share of work that the step's lengths decide, and not a range of tiles.
constexpr bool takes_share(TaskKind kind) { return kind > TaskKind::kGather; }

/// Whether Task::op counts among a program's attention operators, and not its tiled ones.
constexpr bool belongs_to_attention(TaskKind kind) {
  return kind > TaskKind::kExperts && kind < TaskKind::kRecur;
}

inline constexpr uint16_t kNoCounter = 0xFFFF;

/// Counters that serve dies come in groups: the device's, then one for each die.
inline constexpr int kCounterGroup = 16;
inline constexpr int kMaxDies = kCounterGroup - 1;

constexpr int device_counter(int die_counter) {
  return die_counter / kCounterGroup * kCounterGroup;
}

/// The two values of Task::die_quota that are no quota.
inline constexpr uint8_t kStraightToDevice = 0;  ///< Writes the die's cache back, and then adds.
inline constexpr uint8_t kStaysOnDie = 0xFF;     ///< Only adds; whoever waits is on the same die.

/// A worker runs its tasks in order: wait, work, signal. Counters start each step at zero.
struct alignas(16) Task {
  TaskKind kind = TaskKind::kEmbed;
  uint8_t op = 0;         ///< Which fused operator,
  uint16_t instance = 0;  ///< and which of the stages that run it.
  /// Tiles [first, first + count), or share `first` of `count`.
  uint16_t first = 0;
  uint16_t count = 0;
  /// Starts once this counter is at least wait_target (acquire).
  uint16_t wait_counter = kNoCounter;
  uint16_t wait_target = 0;
  /// Adds one to this counter when it is done (release).
  uint16_t signal_counter = kNoCounter;
  /// The signal counter is a die's, and takes adds with no write-back. The task that brings it to
  /// this writes the die's cache back, once for all, and adds one to device_counter().
  uint8_t die_quota = kStraightToDevice;
  uint8_t row_tile : 6 = kAllRows;
  uint8_t k_split : 2 = 0;
};
static_assert(sizeof(Task) == 16, "a worker fetches a task with one load");

inline constexpr int kMaxSplitK = 4;

/// Split i of K covers columns [first_col(i), first_col(i + 1)), as far as there are any.
constexpr int first_col(int cols, int split, int splits) {
  return ceil_div(cols, kSplitCols) * split / splits * kSplitCols;
}

}  // namespace longwave
