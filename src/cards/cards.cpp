#include "cards/cards.hpp"

#include <stdexcept>
#include <string>

namespace longwave {
namespace {

constexpr int64_t kGiB = 1 << 30;
constexpr int64_t kMiB = 1 << 20;
constexpr int kKiB = 1 << 10;

// The first card of each ISA stands for it.
constexpr Card kCards[] = {
    {"h100", "sm_90a", 1, 132, 1.755, 3.35, 80 * kGiB, 50 * kMiB, 227 * kKiB, 64 * kKiB},
    {"h200", "sm_90a", 1, 132, 1.755, 4.8, 141 * kGiB, 50 * kMiB, 227 * kKiB, 64 * kKiB},
    {"a100", "sm_80", 1, 108, 1.41, 2.039, 80 * kGiB, 40 * kMiB, 163 * kKiB, 64 * kKiB},
    {"rtx4090", "sm_89", 1, 128, 2.52, 1.008, 24 * kGiB, 72 * kMiB, 99 * kKiB, 64 * kKiB},
    {"l40s", "sm_89", 1, 142, 2.52, 0.864, 48 * kGiB, 96 * kMiB, 99 * kKiB, 64 * kKiB},
    {"b200", "sm_100", 1, 148, 1.965, 8, 180 * kGiB, 126 * kMiB, 227 * kKiB, 64 * kKiB},
    {"rtx5090", "sm_120", 1, 170, 2.41, 1.792, 32 * kGiB, 96 * kMiB, 99 * kKiB, 64 * kKiB},
    {"mi210", "gfx90a", 1, 104, 1.7, 1.6, 64 * kGiB, 8 * kMiB, 64 * kKiB, 128 * kKiB},
    {"mi300x", "gfx942", 8, 304, 2.1, 5.3, 192 * kGiB, 4 * kMiB, 64 * kKiB, 128 * kKiB},
    {"mi300a", "gfx942", 6, 228, 2.1, 5.3, 128 * kGiB, 4 * kMiB, 64 * kKiB, 128 * kKiB},
    {"mi350x", "gfx950", 8, 256, 2.2, 8, 288 * kGiB, 4 * kMiB, 160 * kKiB, 128 * kKiB},
    {"mi355x", "gfx950", 8, 256, 2.4, 8, 288 * kGiB, 4 * kMiB, 160 * kKiB, 128 * kKiB},
};

}  // namespace

std::span<const Card> cards() { return kCards; }

const Card& find_card(std::string_view name) {
  std::string names;
  for (const Card& target : kCards) {
    if (target.name == name || target.isa == name) return target;
    if (target.is_hopper() && name == "sm_90") return target;
    names += std::string(target.name) + ", ";
  }
  const bool rdna = name.starts_with("gfx1") || name.starts_with("rdna");
  throw std::invalid_argument("target '" + std::string(name) + "' is " +
                              (rdna ? "RDNA, and the AMD kernels need CDNA" : "unknown") +
                              "; use one of " + names +
                              "gfx90a, gfx942, gfx950, sm_80, sm_89, sm_90, sm_100, sm_120");
}

}  // namespace longwave
