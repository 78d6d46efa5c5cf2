// Ranks that can store into each other's memory. Plain data, for host and device.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../value_type.hpp"
#include "types.hpp"

namespace longwave::wave {

inline constexpr int kMaxRanks = 8;
/// The most workgroups of one rank in a two-shot all-reduce.
inline constexpr int kMaxMeshGroups = 64;

/// How an inbox starts. Its packets follow, and then its chunks.
struct InboxHeader {
  alignas(256) uint32_t gave_up;  ///< Set by its own rank, whose later waits then end at once.
  alignas(256) uint32_t flags[2][kMaxRanks][kMaxMeshGroups];  ///< [shot][sender][workgroup]
};

/// One rank's view. Each rank has an inbox in its own memory, which starts as zeros. Ranks only
/// store across a link and only load at home, so nobody waits for a round trip.
struct Mesh {
  InboxHeader* inboxes[kMaxRanks];
  uint32_t* late_rank;  ///< Gets 1 + the rank that was still awaited at a deadline.
  int64_t deadline_ns;
  int32_t rank;
  int32_t ranks;
  int32_t words;         ///< The 32-bit words of the longest one-shot message.
  int32_t packets;       ///< At least round_packets(); the rest are the caller's.
  int32_t slice_chunks;  ///< A rank's part of the longest two-shot message.

  /// Even and odd rounds each have `words` packets from every sender, and as many for totals.
  [[nodiscard]] LONGWAVE_CONSTEXPR int round_packets() const { return 2 * (ranks + 1) * words; }
  [[nodiscard]] LONGWAVE_CONSTEXPR int packet_slot(uint32_t round, int sender, int index) const {
    return (static_cast<int>(round % 2) * (ranks + 1) + sender) * words + index;
  }
  [[nodiscard]] LONGWAVE_CONSTEXPR int total_slot(uint32_t round, int index) const {
    return packet_slot(round, ranks, index);
  }

  [[nodiscard]] LONGWAVE_CONSTEXPR size_t chunks_offset() const {
    return sizeof(InboxHeader) + (static_cast<size_t>(packets) + 31) / 32 * 32 * sizeof(uint64_t);
  }
  [[nodiscard]] LONGWAVE_CONSTEXPR size_t inbox_bytes() const {
    return chunks_offset() + sizeof(Chunk) * 2 * ranks * slice_chunks;
  }
};

/// One round: every rank's values become their sum. The ranks agree on all but the address.
struct Reduction {
  void* values;  ///< Aligned to 16 bytes.
  int32_t bytes;
  uint32_t round;  ///< Never 0. It follows the last round, which is over on this rank.
  int32_t workgroups;
  ValueType type;
  bool two_shot;
};

}  // namespace longwave::wave
