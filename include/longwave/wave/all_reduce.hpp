// All-reduce over peer memory, with every link busy at once. Sums are taken in fp32 and in rank
// order, and rounded once, so both algorithms leave the same bits on every rank.
#pragma once

#include <cstddef>
#include <cstdint>

#include "packets.hpp"

namespace longwave::wave {
namespace detail {

/// Every rank sends all its words to every rank, as packets: one trip, and no fence.
template <class Side, class T>
LONGWAVE_EITHER_SIDE void one_shot(const Mesh& mesh, const Reduction& reduction, int workgroup,
                                   int first_byte) {
  auto* bytes = static_cast<std::byte*>(reduction.values) + first_byte;
  const int whole_words = (reduction.bytes - first_byte) / 4;
  const int words = (reduction.bytes - first_byte + 2) / 4;
  const int first = workgroup * Side::kThreads + Side::thread();
  const int stride = reduction.workgroups * Side::kThreads;
  const Packets<Side> packets(mesh, reduction.round);
  for (int i = first; i < words; i += stride) {
    // NOLINTBEGIN(misc-redundant-expression): the two loads differ in their types.
    const uint32_t word = i < whole_words ? Side::template load<uint32_t>(bytes + 4 * i)
                                          : Side::template load<uint16_t>(bytes + 4 * i);
    // NOLINTEND(misc-redundant-expression)
    packets.for_each_rank([&](int rank) { packets.send_term(rank, i, word); });
  }
  for (int i = first; i < words; i += stride) {
    const uint32_t sum = packets.template sum_terms<T>(i);
    if (i < whole_words) {
      Side::store(bytes + 4 * i, sum);
    } else {
      Side::store(bytes + 4 * i, static_cast<uint16_t>(sum));
    }
  }
}

/// Each rank sums one slice and hands it out: two trips, of plain chunks with a fence and a flag
/// behind them. One set of chunks is enough, since each shot's flags free the other's.
template <class Side, class T>
class TwoShot {
 public:
  LONGWAVE_EITHER_SIDE TwoShot(const Mesh& mesh, const Reduction& reduction, int workgroup)
      : mesh_(mesh),
        reduction_(reduction),
        workgroup_(workgroup),
        chunks_(reduction.bytes / static_cast<int>(sizeof(Chunk))),
        slice_((chunks_ + mesh.ranks - 1) / mesh.ranks) {}

  LONGWAVE_EITHER_SIDE void run() const {
    const int own = mesh_.rank;
    for_each_offset([&](int offset) {
      copy_for_peers(
          offset, [&](int peer) { return value(peer, offset); },
          [&](int peer) { return staged(peer, 0, own, offset); });
    });
    const bool has_terms = meet(0);
    for_each_offset([&](int offset) {
      if (!has_terms || !has(own, offset)) return;
      const Chunk sum = sum_of_terms(offset);
      for (int rank = 0; rank < mesh_.ranks; ++rank) {
        Side::store(rank == own ? value(own, offset) : staged(rank, 1, own, offset), sum);
      }
    });
    if (!meet(1)) return;
    for_each_offset([&](int offset) {
      copy_for_peers(
          offset, [&](int peer) { return staged(own, 1, peer, offset); },
          [&](int peer) { return value(peer, offset); });
    });
  }

 private:
  [[nodiscard]] LONGWAVE_EITHER_SIDE bool has(int slice, int offset) const {
    return slice < mesh_.ranks && slice * slice_ + offset < chunks_;
  }
  [[nodiscard]] LONGWAVE_EITHER_SIDE Chunk* value(int slice, int offset) const {
    return static_cast<Chunk*>(reduction_.values) + slice * slice_ + offset;
  }
  [[nodiscard]] LONGWAVE_EITHER_SIDE Chunk* staged(int rank, int shot, int sender,
                                                   int offset) const {
    auto* start = reinterpret_cast<std::byte*>(mesh_.inboxes[rank]) + mesh_.chunks_offset();
    return reinterpret_cast<Chunk*>(start) + (shot * mesh_.ranks + sender) * mesh_.slice_chunks +
           offset;
  }

  /// A workgroup has the same offsets in every slice, and on every rank.
  template <class Visit>
  LONGWAVE_EITHER_SIDE void for_each_offset(Visit visit) const {
    const int stride = reduction_.workgroups * Side::kThreads;
    for (int i = workgroup_ * Side::kThreads + Side::thread(); i < slice_; i += stride) visit(i);
  }

  template <class From, class To>
  LONGWAVE_EITHER_SIDE void copy_for_peers(int offset, From from, To to) const {
    Chunk chunks[kMaxRanks] = {};
    LONGWAVE_UNROLL
    for (int peer = 0; peer < kMaxRanks; ++peer) {
      if (peer == mesh_.rank || !has(peer, offset)) continue;
      chunks[peer] = Side::template load<Chunk>(from(peer));
    }
    LONGWAVE_UNROLL
    for (int peer = 0; peer < kMaxRanks; ++peer) {
      if (peer != mesh_.rank && has(peer, offset)) Side::store(to(peer), chunks[peer]);
    }
  }

  [[nodiscard]] LONGWAVE_EITHER_SIDE Chunk sum_of_terms(int offset) const {
    const int own = mesh_.rank;
    uint32_t terms[4][kMaxRanks] = {};
    LONGWAVE_UNROLL
    for (int rank = 0; rank < kMaxRanks; ++rank) {
      if (rank >= mesh_.ranks) continue;
      const auto chunk = Side::template load<Chunk>(rank == own ? value(own, offset)
                                                                : staged(own, 0, rank, offset));
      LONGWAVE_UNROLL
      for (int i = 0; i < 4; ++i) terms[i][rank] = chunk.at[i];
    }
    Chunk sum;
    LONGWAVE_UNROLL
    for (int i = 0; i < 4; ++i) sum.at[i] = sum_in_order<Side, T>(terms[i], mesh_.ranks);
    return sum;
  }

  /// With the same workgroup of every rank, whose stores this one then sees. A thread takes a rank,
  /// and gets false if it gave up on that.
  LONGWAVE_EITHER_SIDE bool meet(int shot) const {
    const auto flag = [&](int rank, int sender) {
      return &mesh_.inboxes[rank]->flags[shot][sender][workgroup_];
    };
    Side::barrier();
    for (int rank = Side::thread(); rank < mesh_.ranks; rank += Side::kThreads) {
      Side::release();  // Pairs with the acquire below, on that rank.
      Side::send(flag(rank, mesh_.rank), reduction_.round);
    }
    bool heard = true;
    for (int rank = Side::thread(); rank < mesh_.ranks && heard; rank += Side::kThreads) {
      await_ranks<Side>(mesh_, [&] {
        heard = Side::receive(flag(mesh_.rank, rank)) == reduction_.round;
        return heard ? -1 : rank;
      });
      Side::acquire();
    }
    Side::barrier();
    return heard;
  }

  const Mesh& mesh_;
  const Reduction& reduction_;
  int workgroup_;
  int chunks_;
  int slice_;
};

}  // namespace detail

/// Every thread of reduction.workgroups workgroups calls this, on every rank, and all must be
/// resident at once. The message holds values of type T, and must fit the mesh.
template <class Side, class T>
LONGWAVE_EITHER_SIDE void all_reduce(const Mesh& mesh, const Reduction& reduction, int workgroup) {
  if (reduction.two_shot) detail::TwoShot<Side, T>(mesh, reduction, workgroup).run();
  // What is left past the last whole chunk goes as packets.
  const int done = reduction.two_shot ? reduction.bytes & -static_cast<int>(sizeof(Chunk)) : 0;
  detail::one_shot<Side, T>(mesh, reduction, workgroup, done);
}

/// The same, for the type that the reduction names.
template <class Side>
LONGWAVE_EITHER_SIDE void all_reduce(const Mesh& mesh, const Reduction& reduction, int workgroup) {
  if (reduction.type == ValueType::kBf16) {
    all_reduce<Side, Bf16>(mesh, reduction, workgroup);
  } else if (reduction.type == ValueType::kF16) {
    all_reduce<Side, F16>(mesh, reduction, workgroup);
  } else {
    all_reduce<Side, float>(mesh, reduction, workgroup);
  }
}

}  // namespace longwave::wave
