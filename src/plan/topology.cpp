#include "plan/topology.hpp"

#include <numeric>

#include "cards/cards.hpp"

namespace longwave {

int Topology::first_worker(int die) const {
  return std::accumulate(die_workers.begin(), die_workers.begin() + die, 0);
}

int Topology::die_of(int worker) const {
  int die = 0;
  while ((worker -= die_workers[die]) >= 0) ++die;
  return die;
}

Topology named_topology(std::string_view target) {
  const Card& card = find_card(target);
  Topology topology = Topology::even(card.dies, card.compute_units / card.dies, card.l2_bytes);
  if (card.is_nvidia()) topology.pass_wide_tiles = card.is_hopper() ? 3 : 2;
  if (card.is_hopper()) topology.narrow_rows = 16;
  return topology;
}

}  // namespace longwave
