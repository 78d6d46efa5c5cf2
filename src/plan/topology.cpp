#include "plan/topology.hpp"

#include <array>
#include <numeric>
#include <stdexcept>
#include <string>

namespace longwave {
namespace {

struct Card {
  std::string_view name;
  int dies;
  int workers_per_die;
  int64_t l2_mebibytes;
};

constexpr std::array<Card, 10> kCards{{{"h100", 1, 132, 50},
                                       {"h200", 1, 132, 50},
                                       {"mi210", 1, 104, 8},
                                       {"mi300x", 8, 38, 4},
                                       {"mi300a", 6, 38, 4},
                                       {"mi350x", 8, 32, 4},
                                       {"mi355x", 8, 32, 4},
                                       {"gfx90a", 1, 104, 8},
                                       {"gfx942", 8, 38, 4},
                                       {"gfx950", 8, 32, 4}}};

}  // namespace

int Topology::first_worker(int die) const {
  return std::accumulate(die_workers.begin(), die_workers.begin() + die, 0);
}

int Topology::die_of(int worker) const {
  int die = 0;
  while ((worker -= die_workers[die]) >= 0) ++die;
  return die;
}

Topology named_topology(std::string_view target) {
  std::string names;
  for (const Card& card : kCards) {
    if (card.name == target) {
      return Topology::even(card.dies, card.workers_per_die, card.l2_mebibytes << 20);
    }
    names += (names.empty() ? "" : ", ") + std::string(card.name);
  }
  const bool rdna = target.starts_with("gfx1") || target.starts_with("rdna");
  throw std::invalid_argument("target '" + std::string(target) + "' is " +
                              (rdna ? "RDNA, and the AMD kernels need CDNA" : "unknown") +
                              "; use one of " + names);
}

}  // namespace longwave
