#include "plan/policy.hpp"

#include <array>
#include <stdexcept>
#include <string>

namespace longwave {
namespace {

Placement parse_placement(std::string_view name) {
  using enum Placement;
  for (const Placement placement : {kAuto, kMTile, kMSplit, kFlat}) {
    if (name == name_of(placement)) return placement;
  }
  throw std::invalid_argument("placement '" + std::string(name) +
                              "' is unknown; use auto, m-tile, m-split or flat");
}

Sync parse_sync(std::string_view name) {
  if (name == "hierarchical") return Sync::kHierarchical;
  if (name == "flat") return Sync::kFlat;
  throw std::invalid_argument("sync '" + std::string(name) +
                              "' is unknown; use hierarchical or flat");
}

}  // namespace

Policy parse_policy(std::string_view placement, int window, std::string_view sync) {
  const Policy policy{parse_placement(placement), window, parse_sync(sync)};
  if (window < 0) {
    throw std::invalid_argument("window is " + std::to_string(window) +
                                ", but must be positive, or 0 for all the row tiles");
  }
  if (window > 0 && policy.placement != Placement::kMTile) {
    throw std::invalid_argument("a window needs placement m-tile, and the placement is " +
                                std::string(placement));
  }
  return policy;
}

std::string_view name_of(Placement placement) {
  static constexpr std::array kNames = {"auto", "tall", "m-tile", "m-split", "flat"};
  return kNames.at(static_cast<size_t>(placement));
}

}  // namespace longwave
