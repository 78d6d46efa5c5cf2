// Words that announce themselves. A packet is a word and its round's number in one atomic store, so
// it needs no fence and no flag: it is there once it bears the number.
//
// This code runs on GPUs and on CPU threads. A `Side` gives it the machine's loads, stores and
// arithmetic; DeviceSide, in device_side.hpp, shows what one must have.
#pragma once

#include <cstdint>
#include <type_traits>

#include "mesh.hpp"

#ifdef LONGWAVE_DEVICE
#define LONGWAVE_EITHER_SIDE LONGWAVE_DEVICE
#define LONGWAVE_UNROLL _Pragma("unroll")
#define LONGWAVE_NO_UNROLL _Pragma("unroll 1")
#else
#define LONGWAVE_EITHER_SIDE inline
#define LONGWAVE_UNROLL
#define LONGWAVE_NO_UNROLL
#endif

namespace longwave::wave {

/// Adds the first `count` words, which hold values of type T, in fp32 and in order. Rounds once.
template <class Side, class T>
LONGWAVE_EITHER_SIDE uint32_t sum_in_order(const uint32_t (&words)[kMaxRanks], int count) {
  Vec<float, 2> sum = Side::unpack(T{}, words[0]);
  LONGWAVE_UNROLL
  for (int i = 1; i < kMaxRanks; ++i) {
    const Vec<float, 2> term = Side::unpack(T{}, words[i]);
    if (i < count) sum = {{sum.at[0] + term.at[0], sum.at[1] + term.at[1]}};
  }
  return Side::pack(T{}, sum.at[0], sum.at[1]);
}

/// Calls `late()`, which names a rank that is still awaited or gives -1, until it names none. Past
/// the deadline it reports that rank and returns, so that a kernel always ends.
template <class Side, class Late>
LONGWAVE_EITHER_SIDE void await_ranks(const Mesh& mesh, Late late) {
  int awaited = -1;
  const auto gave_up = [&] { return &mesh.inboxes[mesh.rank]->gave_up; };
  if (Side::wait_until([&] { return (awaited = late()) < 0; },
                       [&] { return Side::receive(gave_up()) != 0; }, mesh.deadline_ns)) {
    return;
  }
  Side::send(mesh.late_rank, static_cast<uint32_t>(awaited + 1));
  Side::send(gave_up(), uint32_t{1});
}

/// One round's packets. Two sets of slots take turns, and that is enough: nobody can finish the
/// next round, and so start the one after, until every rank has finished this one.
template <class Side>
class Packets {
 public:
  LONGWAVE_EITHER_SIDE Packets(const Mesh& mesh, uint32_t round) : mesh_(mesh), round_(round) {}

  LONGWAVE_EITHER_SIDE void send(int rank, int slot, uint32_t word) const {
    Side::send(slots_of(rank) + slot, uint64_t{round_} << 32 | word);
  }

  /// Calls `visit` for each rank, this one last. Each starts with another, to spread the load.
  template <class Visit>
  LONGWAVE_EITHER_SIDE void for_each_rank(Visit visit) const {
    int rank = mesh_.rank;
    LONGWAVE_NO_UNROLL
    do {
      rank = rank + 1 < mesh_.ranks ? rank + 1 : 0;
      visit(rank);
    } while (rank != mesh_.rank);
  }

  /// For each bit i of `wanted`, waits for slot first + i * stride, from the rank `sender(i)`.
  template <int N, class Sender>
  LONGWAVE_EITHER_SIDE void receive(int first, int stride, uint32_t wanted, Sender sender,
                                    uint32_t (&words)[N]) const {
    const uint64_t* slots = slots_of(mesh_.rank) + first;
    uint32_t missing = wanted;
    await_ranks<Side>(mesh_, [&] {
      // Polling a packet that has come would only delay the stores of those that have not. No load
      // depends on another, so all are in flight at once.
      uint64_t packets[N] = {};
      LONGWAVE_UNROLL
      for (int i = 0; i < N; ++i) {
        if ((missing >> i & 1) != 0) packets[i] = Side::receive(slots + i * stride);
      }
      LONGWAVE_UNROLL
      for (int i = 0; i < N; ++i) {
        if ((missing >> i & 1) == 0 || packets[i] >> 32 != round_) continue;
        words[i] = static_cast<uint32_t>(packets[i]);
        missing &= ~(1U << i);
      }
      return missing == 0 ? -1 : sender(Side::lowest_bit(missing));
    });
  }

  /// Gives `rank` this rank's term of word `index` of a sum.
  LONGWAVE_EITHER_SIDE void send_term(int rank, int index, uint32_t word) const {
    send(rank, mesh_.packet_slot(round_, mesh_.rank, index), word);
  }

  /// Waits for every rank's term, and adds them in rank order.
  template <class T>
  [[nodiscard]] LONGWAVE_EITHER_SIDE uint32_t sum_terms(int index) const {
    uint32_t terms[kMaxRanks] = {};
    receive(
        mesh_.packet_slot(round_, 0, index), mesh_.words, (1U << mesh_.ranks) - 1,
        [](int i) { return i; }, terms);
    return sum_in_order<Side, T>(terms, mesh_.ranks);
  }

 private:
  [[nodiscard]] LONGWAVE_EITHER_SIDE uint64_t* slots_of(int rank) const {
    return reinterpret_cast<uint64_t*>(mesh_.inboxes[rank] + 1);
  }

  const Mesh& mesh_;
  uint32_t round_;
};

}  // namespace longwave::wave
