// The ring that feeds flash attention its keys and values, where all the waves fill it.
#pragma once

#include <cstdint>

#include "abi/heads.hpp"
#include "abi/tile.hpp"

namespace longwave::wave {

/// Delivers blocks of one head in the order that a core takes them: the last keys, then for each
/// earlier block its keys and the later block's values, then the first values. Keys come in
/// kKeyParts: 2 for a halved head, whose own half is the first. A block is [token][feature],
/// swizzled as a tile is, and tokens past the end repeat the last. Pages must hold a multiple of 16
/// tokens. A Workgroup has kWaves, kTileValues, a barrier and a Load. Every thread makes each call.
template <class Workgroup, class Value, int kHeadDim, int kKeyParts = 1, bool kPrefetch = true>
class HeadStream {
 public:
  static constexpr int kTokens = Workgroup::kTileValues / kHeadDim;

  /// Half of gfx942's LDS, so that a second workgroup can hide this one's softmax.
  static constexpr int kSlots = 4;
  struct alignas(16) Ring {
    Value slots[kSlots][kTokens * kHeadDim];
  };

  LONGWAVE_DEVICE HeadStream(Ring& ring, const HeadTensor& keys, const HeadTensor& values)
      : ring_(ring), keys_(keys), values_(values) {}

  /// Every block of the range before must have been taken.
  LONGWAVE_DEVICE void open(const TokenRange& range) {
    range_ = range;
    blocks_ = (range.count - 1) / kTokens + 1;
    taken_ = 0;
#pragma unroll 1
    for (int ahead = 0; ahead < kAhead; ++ahead) request(ahead);
  }

  /// A block lasts until the next call of either.
  LONGWAVE_DEVICE const Value* take_keys(int /*part*/ = 0) { return take(); }
  LONGWAVE_DEVICE const Value* take_values() { return take(); }

 private:
  LONGWAVE_DEVICE const Value* take() {
    if constexpr (!kPrefetch) request(0);
    if (kPrefetch && taken_ + kAhead <= kParts * blocks_) {
      Load::template await_all_but<(kSlots - 2) * kWaveBytes>();
    } else {
      Load::template await_all_but<0>();
    }
    // Now every wave's part has landed, and every wave is done with the slot before.
    Workgroup::barrier();
    if constexpr (kPrefetch) request(kAhead);
    ++taken_;
    return ring_.slots[slot_++ % kSlots];
  }

  using Load = typename Workgroup::Load;
  static constexpr int kParts = kKeyParts + 1;
  static constexpr int kAhead = kPrefetch ? kSlots - 1 : 0;
  static constexpr int kWaveTokens = kTokens / Workgroup::kWaves;
  static constexpr uint32_t kTokenBytes = kHeadDim * sizeof(Value);
  static constexpr int kWaveBytes = kWaveTokens * kTokenBytes;

  LONGWAVE_DEVICE void request(int ahead) {
    const int turn = taken_ + ahead;
    if (turn >= kParts * blocks_) return;
    // The first block has no values to follow it, so they are the last turn.
    const bool last = turn == kParts * blocks_ - 1;
    const int place = turn < kKeyParts ? turn : turn + 1;
    const int done = Workgroup::reread(static_cast<int>(static_cast<uint32_t>(place) / kParts));
    const int part = place - done * kParts;
    const bool values = last || part == kKeyParts;
    const int block = blocks_ - done - (values ? 0 : 1);
    const int head =
        kKeyParts == 1 ? range_.head : Workgroup::reread(values ? range_.head : range_.head ^ part);
    const HeadTensor& source = Workgroup::reread(values ? values_ : keys_);

    const int own = Workgroup::wave() * kWaveTokens;
    const int first = wave::min(block * kTokens + own, range_.count - 1);
    const uint32_t last_line = wave::min(kWaveTokens, range_.count - first) - 1;
    const bool paged = range_.pages != nullptr;
    const int outer =
        paged ? Workgroup::load_constant(range_.pages + first / source.tokens) : range_.outer;
    const int token = paged ? first % source.tokens : range_.first + first;
    const Value* base = static_cast<const Value*>(source.data) + outer * source.outer_stride +
                        token * source.token_stride + head * source.head_stride;
    const auto stride = static_cast<uint32_t>(source.token_stride * sizeof(Value));
    const uint32_t swizzle = source.swizzled ? 0 : 7;
    Load::template start<kWaveBytes>(
        ring_.slots[(slot_ + ahead) % kSlots] + own * kHeadDim, base, [&](uint32_t at) {
          const uint32_t line = at / kTokenBytes;
          const uint32_t turn_bytes = ((own + line) & swizzle) * sizeof(Chunk);
          return wave::min(line, last_line) * stride + (at % kTokenBytes ^ turn_bytes);
        });
  }

  Ring& ring_;
  const HeadTensor& keys_;
  const HeadTensor& values_;
  TokenRange range_{};
  int blocks_ = 0;
  int taken_ = 0;
  uint32_t slot_ = 0;
};

/// The same for keys and values that no copy can fetch. `rows(part, token, take)` calls
/// `take(chunk, values)` for each Chunk of one key (part 0), value, or other half of a key.
template <class Workgroup, class Value, int kHeadDim, int kKeyParts, class Rows>
class RowStream {
 public:
  static constexpr int kTokens = Workgroup::kTileValues / kHeadDim;
  using Ring = typename HeadStream<Workgroup, Value, kHeadDim, kKeyParts>::Ring;

  LONGWAVE_DEVICE RowStream(Ring& ring, const Rows& rows, int tokens)
      : ring_(ring), rows_(rows), tokens_(tokens), block_((tokens - 1) / kTokens + 1) {}

  /// A block's values are made with its keys, and wait in the ring for their turn.
  LONGWAVE_DEVICE const Value* take_keys(int key_part) {
    if (key_part > 0) return ring_.slots[key_part];
    --block_;
    Workgroup::barrier();
    if (const int part = Workgroup::thread() / kTokens; part <= kKeyParts) {
      const int row = Workgroup::thread() % kTokens;
      Value* target = ring_.slots[part == 1 ? values_slot(block_) : part / 2] + row * kHeadDim;
      rows_(part, wave::min(block_ * kTokens + row, tokens_ - 1),
            [&](int chunk, const Chunk& values) {
              *reinterpret_cast<Chunk*>(target + swizzled(row, chunk)) = values;
            });
    }
    Workgroup::barrier();
    return ring_.slots[0];
  }

  LONGWAVE_DEVICE const Value* take_values() { return ring_.slots[values_slot(--values_block_)]; }

 private:
  static LONGWAVE_DEVICE int values_slot(int block) { return 2 + block % 2; }

  Ring& ring_;
  Rows rows_;
  int tokens_;
  int block_;
  int values_block_ = block_;
};

/// The query head that has `part` of the same halved head.
LONGWAVE_DEVICE int query_part(const HeadTensor& queries, int kv_heads, int head, int part) {
  if (part == 0) return head;
  const int group = queries.heads / kv_heads;
  return head / group % 2 == 0 ? head + group : head - group;
}

}  // namespace longwave::wave
