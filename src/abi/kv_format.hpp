// The cache's formats, down to the bit. Plain data and functions: device code includes this.
//
// A compressed vector is first rotated: fixed random signs, then a Walsh-Hadamard transform. That
// leaves its values nearly Gaussian, so one Lloyd-Max codebook serves every vector (TurboQuant).
// Codes are packed by chunks of eight values, so the bytes depend on no wave's width.
#pragma once

#include <cstdint>

#include "abi/step.hpp"

namespace longwave::kv {

enum class Type : uint8_t { kBf16, kQ8, kTurbo4, kTurbo3, kTurbo2 };

/// The two parts of a layer's cache.
inline constexpr int kKeys = 0;
inline constexpr int kValues = 1;

inline constexpr int kChunk = 8;
/// q8_0 has a scale for each block of this many values; the others have one for the vector.
inline constexpr int kQ8Block = 32;
/// A head's part of a page is a run of slabs, of this many positions each.
inline constexpr int kSlabPositions = 16;
/// Smaller magnitudes count as zero, so that a reciprocal is finite.
inline constexpr float kTiny = 1e-30F;

/// Bit i is set if value i of the chunk is negated before the transform.
constexpr uint32_t rotation_signs(int chunk) {
  uint32_t bits = static_cast<uint32_t>(chunk + 1) * 0x9E3779B1U;
  bits = (bits ^ (bits >> 15)) * 0x85EBCA6BU;
  return ((bits ^ (bits >> 13)) * 0xC2B2AE35U) >> 24;
}

/// A turbo code is a sign and one of this many magnitudes.
constexpr int magnitudes(Type type) {
  return type == Type::kTurbo4 ? 8 : type == Type::kTurbo3 ? 4 : 2;
}

/// The Lloyd-Max levels of a unit Gaussian, as scripts/lloyd_max.py derives them, rounded to bf16.
constexpr float level(Type type, int magnitude) {
  constexpr float kTurbo4[] = {0.1279296875F, 0.388671875F, 0.65625F, 0.94140625F,
                               1.2578125F,    1.6171875F,   2.0625F,  2.734375F};
  constexpr float kTurbo3[] = {0.2451171875F, 0.7578125F, 1.34375F, 2.15625F};
  constexpr float kTurbo2[] = {0.453125F, 1.5078125F};
  if (magnitude >= magnitudes(type)) return 0;
  return type == Type::kTurbo4   ? kTurbo4[magnitude]
         : type == Type::kTurbo3 ? kTurbo3[magnitude]
                                 : kTurbo2[magnitude];
}

/// Eight values' codes. Value 2j + e is at
///   q8_0    byte 2j + e of `bits`, in two's complement;
///   turbo4  nibble j + 4e of `bits`: the magnitude, and the sign above it;
///   turbo3  bits 4j + 2e of `bits` for the magnitude, and bit j + 4e of `signs`;
///   turbo2  bits 4j + 2e of `bits`: the magnitude, and the sign above it.
/// So one mask and shift finds both values of a pair that a matrix instruction takes together.
struct ChunkCode {
  uint64_t bits = 0;
  uint32_t signs = 0;
};

/// Where the codes of `positions` vectors lie: three planes, of bits, signs and bf16 scales. Within
/// a plane, four chunks of each position come in turn, which shared memory serves with few
/// conflicts. One position gives the stand-alone codec's layout.
struct Planes {
  Type type;
  int head_dim;
  int positions;

  [[nodiscard]] constexpr int chunk_bytes() const {
    return type == Type::kBf16 ? 16 : type == Type::kQ8 ? 8 : type == Type::kTurbo4 ? 4 : 2;
  }
  [[nodiscard]] constexpr int scales() const {
    return type == Type::kBf16 ? 0 : type == Type::kQ8 ? head_dim / kQ8Block : 1;
  }
  [[nodiscard]] constexpr int bits_at(int position, int chunk) const {
    return order(position, chunk) * chunk_bytes();
  }
  [[nodiscard]] constexpr int signs_at(int position, int chunk) const {
    return chunks() * chunk_bytes() + order(position, chunk);
  }
  [[nodiscard]] constexpr int scale_at(int position, int chunk) const {
    const int block = type == Type::kQ8 ? chunk / 4 : 0;
    return first_scale() + 2 * (block * positions + position);
  }
  [[nodiscard]] constexpr int bytes() const { return first_scale() + 2 * positions * scales(); }

 private:
  [[nodiscard]] constexpr int chunks() const { return positions * head_dim / kChunk; }
  [[nodiscard]] constexpr int order(int position, int chunk) const {
    return ((chunk >> 2) * positions + position) * 4 + (chunk & 3);
  }
  [[nodiscard]] constexpr int first_scale() const {
    return chunks() * (chunk_bytes() + (type == Type::kTurbo3 ? 1 : 0));
  }
};

constexpr int vector_bytes(Type type, int head_dim) {
  return type == Type::kBf16 ? 2 * head_dim : Planes{type, head_dim, 1}.bytes();
}

/// Adds value `i` of a chunk, in units of its vector's rms, to the code, and its level's square to
/// `level_squares`.
template <Type kType>
constexpr void add_turbo_value(ChunkCode& code, int i, float value, float& level_squares) {
  const uint32_t sign = value < 0 ? 1 : 0;
  const float size = value < 0 ? -value : value;
  uint32_t magnitude = 0;
  float chosen = level(kType, 0);
  for (int next = 1; next < magnitudes(kType); ++next) {
    if (size <= (level(kType, next - 1) + level(kType, next)) / 2) continue;
    magnitude = next;
    chosen = level(kType, next);
  }
  level_squares += chosen * chosen;
  const int paired = (i >> 1) + (i & 1) * 4;
  if (kType == Type::kTurbo4) code.bits |= (magnitude | sign << 3) << 4 * paired;
  if (kType == Type::kTurbo3) code.bits |= magnitude << 2 * i;
  if (kType == Type::kTurbo3) code.signs |= sign << paired;
  if (kType == Type::kTurbo2) code.bits |= (magnitude | sign << 1) << 2 * i;
}

constexpr void add_turbo_value(Type type, ChunkCode& code, int i, float value,
                               float& level_squares) {
  if (type == Type::kTurbo4) return add_turbo_value<Type::kTurbo4>(code, i, value, level_squares);
  if (type == Type::kTurbo3) return add_turbo_value<Type::kTurbo3>(code, i, value, level_squares);
  add_turbo_value<Type::kTurbo2>(code, i, value, level_squares);
}

/// Codes eight values that are in units of their block's scale, the bf16 nearest to a 127th of its
/// largest magnitude.
constexpr ChunkCode q8_code(const float (&values)[kChunk]) {
  ChunkCode code;
  for (int i = 0; i < kChunk; ++i) {
    const float value = values[i] > -127 ? (values[i] < 127 ? values[i] : 127) : -127;
    const auto rounded = static_cast<int32_t>(value + (value < 0 ? -0.5F : 0.5F));
    code.bits |= uint64_t{static_cast<uint8_t>(rounded)} << 8 * i;
  }
  return code;
}

/// Which pages a query reads as bf16 though their type is compressed. Every position is quantised
/// as it is appended; a slot also keeps these few pages exact, in a ring of its own.
struct ExactRule {
  int32_t first_pages = 0;
  int32_t recent_pages = 0;  ///< The query's own included.
  int32_t ring_pages = 0;    ///< The recent ones, and room for as far as one step can move on.

  [[nodiscard]] constexpr int first_recent(int position) const {
    return position / kPageTokens + 1 - recent_pages;
  }
  /// The same, less the first pages, which are not in the ring.
  [[nodiscard]] constexpr int first_in_ring(int position) const {
    return first_recent(position) > first_pages ? first_recent(position) : first_pages;
  }
  [[nodiscard]] constexpr bool exact(int page, int position) const {
    return page < first_pages || page >= first_recent(position);
  }
  [[nodiscard]] constexpr int slot_pages() const { return first_pages + ring_pages; }
  /// Among a slot's exact pages.
  [[nodiscard]] constexpr int place(int page) const {
    return page < first_pages ? page : first_pages + page % ring_pages;
  }
};

}  // namespace longwave::kv
