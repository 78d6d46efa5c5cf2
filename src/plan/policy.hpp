// How a plan places its work and orders it. No choice here changes a bit of the result.
#pragma once

#include <cstdint>
#include <string_view>

namespace longwave {

/// Who multiplies which weights with which rows. The three that cut the rows into tiles are those
/// that Fleet (Chowdhary et al., arXiv 2604.15379) compares.
enum class Placement : uint8_t {
  kAuto,    ///< Whichever of the others the traffic model prefers.
  kTall,    ///< A die owns some weights, and a worker takes every row for its part of them.
  kMTile,   ///< A die owns some weights; neighbours read the same ones, for different row tiles.
  kMSplit,  ///< A die owns a row tile, so several dies fetch each weight.
  kFlat,    ///< Tiles go to the workers in the order of their launch, blind to dies.
};

enum class Sync : uint8_t {
  kHierarchical,  ///< A die writes its cache back once an operator, if another die needs it at all.
  kFlat,          ///< Every worker does so for itself.
};

struct Policy {
  Placement placement = Placement::kAuto;
  int window = 0;  ///< With kMTile, the row tiles that read a weight together; 0 is all of them.
  Sync sync = Sync::kHierarchical;
};

/// From the options' spellings. Throws std::invalid_argument.
Policy parse_policy(std::string_view placement, int window, std::string_view sync);

std::string_view name_of(Placement placement);

}  // namespace longwave
