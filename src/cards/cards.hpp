// The one table of cards, which plans, the tile model and the compiler all start from.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace longwave {

struct Card {
  std::string_view name;
  std::string_view isa;  ///< Such as "gfx942", "sm_89" or "sm_90a".
  int dies;
  int compute_units;  ///< Of all dies.
  double gigahertz;
  double memory_terabytes_a_second;
  int64_t memory_bytes;
  int64_t l2_bytes;  ///< Of one die.
  int shared_bytes;  ///< Of one compute unit.
  int registers;     ///< Of one compute unit, in dwords.

  /// Whether copies go straight to shared memory, and matrix instructions read it there.
  [[nodiscard]] bool is_hopper() const { return isa == "sm_90a"; }
  [[nodiscard]] bool is_nvidia() const { return isa.starts_with("sm_"); }
  [[nodiscard]] bool is_geforce() const { return name.starts_with("rtx"); }
};

std::span<const Card> cards();

/// A card such as "mi300x", or an ISA such as "gfx942", which stands for its usual card. Throws
/// std::invalid_argument for any other name.
const Card& find_card(std::string_view name);

}  // namespace longwave
