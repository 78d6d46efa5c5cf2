// The formats of abi/kv_format.hpp on the device.
#pragma once

#include <cstddef>
#include <cstdint>

#include "abi/kv_format.hpp"
#include "kernels/layout.hpp"

namespace longwave::kernels {

static_assert(kv::kChunk == kChunkValues && kv::kSlabPositions == wave::kBlockRows);

/// Calls `visit.template operator()<type>()`.
template <class Visit>
LONGWAVE_DEVICE void with_type(kv::Type type, Visit visit) {
  switch (type) {
    case kv::Type::kBf16:
      return visit.template operator()<kv::Type::kBf16>();
    case kv::Type::kQ8:
      return visit.template operator()<kv::Type::kQ8>();
    case kv::Type::kTurbo4:
      return visit.template operator()<kv::Type::kTurbo4>();
    case kv::Type::kTurbo3:
      return visit.template operator()<kv::Type::kTurbo3>();
    default:
      return visit.template operator()<kv::Type::kTurbo2>();
  }
}

/// One position of a slab, which gives any of its chunks as bf16. A bf16 slab is swizzled rows.
template <kv::Type kType, int kHeadDim>
class SlabRow {
 public:
  /// A turbo vector has one scale, which a GEMM can apply once, in place of to every value.
  static constexpr bool kScaled = kType != kv::Type::kBf16 && kType != kv::Type::kQ8;

  LONGWAVE_DEVICE SlabRow(const std::byte* slab, int position)
      : slab_(slab), index_(position & (kv::kSlabPositions - 1)) {
    if constexpr (kScaled) scale_ = at<Bf16>(planes().scale_at(index_, 0));
  }

  [[nodiscard]] LONGWAVE_DEVICE Bf16 scale() const { return scale_; }

  [[nodiscard]] LONGWAVE_DEVICE wave::Chunk unscaled(int chunk) const {
    return dequantise(words(chunk));
  }

  /// Pair j of result e is value 2j + e of this row and of the other, unscaled. Codes are paired
  /// before they are dequantised, while they are few words.
  [[nodiscard]] LONGWAVE_DEVICE Vec<wave::Chunk, 2> beside(const SlabRow& other, int chunk) const {
    const Words own = words(chunk);
    const Words others = other.words(chunk);
    Words low;
    Words high;
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      low.at[i] = wave::low_halves(own.at[i], others.at[i]);
      high.at[i] = wave::high_halves(own.at[i], others.at[i]);
    }
    return {{dequantise(low), dequantise(high)}};
  }

  LONGWAVE_DEVICE wave::Chunk operator()(int chunk) const {
    wave::Chunk pairs = unscaled(chunk);
    if constexpr (kScaled) {
#pragma unroll
      for (uint32_t& pair : pairs.at) pair = wave::scale_pair(pair, scale_, scale_);
    }
    return pairs;
  }

  /// A chunk, with all that its even values need in the low halves, and its odd in the high.
  static constexpr int kWords = !kScaled ? 4 : kType == kv::Type::kTurbo3 ? 2 : 1;
  using Words = Vec<uint32_t, kWords>;

  [[nodiscard]] LONGWAVE_DEVICE Words words(int chunk) const {
    if constexpr (kType == kv::Type::kBf16) {
      return at<Words>(2 * (index_ * kHeadDim + wave::swizzled(index_, chunk)));
    } else if constexpr (kType == kv::Type::kQ8) {
      return dequantise_bytes(at<Vec<uint32_t, 2>>(planes().bits_at(index_, chunk)),
                              wave::to_float(at<Bf16>(planes().scale_at(index_, chunk))));
    } else if constexpr (kType == kv::Type::kTurbo4) {
      return at<Words>(planes().bits_at(index_, chunk));
    } else {
      const uint32_t fields = at<uint16_t>(planes().bits_at(index_, chunk));
      Words spread{{fields | fields >> 2 << 16}};
      if constexpr (kType == kv::Type::kTurbo3)
        spread.at[1] = at<uint8_t>(planes().signs_at(index_, chunk)) * 0x1001U;
      return spread;
    }
  }

  static LONGWAVE_DEVICE wave::Chunk dequantise(const Words& words) {
    if constexpr (kType == kv::Type::kTurbo4) {
      return levels<3, 4>(words.at[0] & 0x77777777, words.at[0]);
    } else if constexpr (kType == kv::Type::kTurbo3) {
      return levels<0, 1>(words.at[0] & 0x33333333, words.at[1]);
    } else if constexpr (kType == kv::Type::kTurbo2) {
      return levels<1, 4>(words.at[0] & 0x11111111, words.at[0]);
    } else {
      return words;
    }
  }

 private:
  static constexpr LONGWAVE_DEVICE kv::Planes planes() {
    return {kType, kHeadDim, kv::kSlabPositions};
  }

  static constexpr LONGWAVE_DEVICE wave::ByteTable table() {
    wave::ByteTable bytes{};
    for (int i = 0; i < 8; ++i) {
      const auto bits = __builtin_bit_cast(uint32_t, kv::level(kType, i));
      bytes.low[i / 4] |= (bits >> 16 & 0xFF) << i % 4 * 8;
      bytes.high[i / 4] |= (bits >> 24) << i % 4 * 8;
    }
    return bytes;
  }

  template <class T>
  [[nodiscard]] LONGWAVE_DEVICE T at(int offset) const {
    return *reinterpret_cast<const T*>(slab_ + offset);
  }

  /// Pair j's signs are bits kFirstSign + j * kSignStride of each half of `signs`.
  template <int kFirstSign, int kSignStride>
  static LONGWAVE_DEVICE wave::Chunk levels(uint32_t magnitudes, uint32_t signs) {
    constexpr wave::ByteTable kTable = table();
    wave::Chunk pairs = wave::look_up(magnitudes, kTable);
#pragma unroll
    for (int j = 0; j < 4; ++j)
      pairs.at[j] |= signs << (15 - kFirstSign - j * kSignStride) & 0x80008000;
    return pairs;
  }

  /// A byte set into the mantissa of 2^15 is a float, which spares the slow conversion unit. The
  /// offset has so few bits that its product with the scale is exact.
  static LONGWAVE_DEVICE wave::Chunk dequantise_bytes(Vec<uint32_t, 2> bytes, float scale) {
    const auto value = [&](int i) {
      const uint32_t bits = wave::with_second_byte(0x47000000, bytes.at[i / 4] ^ 0x80808080, i % 4);
      return __builtin_fmaf(wave::bit_cast<float>(bits), scale, -(0x1p15F + 128) * scale);
    };
    wave::Chunk pairs;
#pragma unroll
    for (int j = 0; j < 4; ++j) pairs.at[j] = Arch::pack_bf16(value(2 * j), value(2 * j + 1));
    return pairs;
  }

  const std::byte* slab_;
  int index_;
  Bf16 scale_{0x3F80};  // One.
};

/// One chunk's code, and its scale.
struct QuantisedChunk {
  kv::ChunkCode code;
  Bf16 scale;
};

/// One lane's chunk of a vector that a group of kLanes lanes holds. Every lane of the wave must
/// make each call but write() and the accessors.
template <int kHeadDim>
struct LaneChunk {
  static constexpr int kLanes = kHeadDim / kv::kChunk;

  float values[kv::kChunk];

  /// Even lanes have the first half of the vector, which is how RoPE's pairs leave it.
  static LONGWAVE_DEVICE int chunk() {
    return Arch::thread() % kLanes / 2 + Arch::thread() % 2 * (kLanes / 2);
  }

  static LONGWAVE_DEVICE LaneChunk of(const wave::Chunk& packed) {
    LaneChunk result;
#pragma unroll
    for (int i = 0; i < kv::kChunk; ++i) {
      result.values[i] =
          wave::to_float(Bf16{static_cast<uint16_t>(packed.at[i / 2] >> i % 2 * 16)});
    }
    return result;
  }

  [[nodiscard]] LONGWAVE_DEVICE wave::Chunk packed() const {
    wave::Chunk pairs;
#pragma unroll
    for (int j = 0; j < 4; ++j) pairs.at[j] = Arch::pack_bf16(values[2 * j], values[2 * j + 1]);
    return pairs;
  }

  /// Butterflies, which for a vector or two beat a matrix instruction's 16 rows. Each takes effect
  /// only in the groups whose `wanted` is set.
  LONGWAVE_DEVICE void rotate(bool wanted) {
    flip_signs(wanted);
    hadamard(wanted);
  }
  LONGWAVE_DEVICE void unrotate(bool wanted) {
    hadamard(wanted);
    flip_signs(wanted);
  }

  /// The type may differ between a wave's groups.
  [[nodiscard]] LONGWAVE_DEVICE QuantisedChunk encode(kv::Type type) const {
    float largest = 0;
#pragma unroll
    for (const float value : values) largest = __builtin_fmaxf(largest, __builtin_fabsf(value));
    // A q8_0 block's four chunks are in lanes that differ in these two bits.
    largest = __builtin_fmaxf(largest, Arch::shuffle_xor(largest, 2));
    largest = __builtin_fmaxf(largest, Arch::shuffle_xor(largest, 4));
    const Bf16 q8_scale = to_bf16(largest / 127);
    largest = wave::reduce<Lanes, kLanes>(largest, wave::Max{});
    const float inverse = inverse_of(largest);
    float squares = 0;
#pragma unroll
    for (const float value : values) squares += (value * inverse) * (value * inverse);
    squares = wave::reduce<Lanes, kLanes>(squares, wave::Sum{});

    const bool q8 = type == kv::Type::kQ8;
    const float inverse_rms = squares > 0 ? inverse * Arch::rsqrt(squares / kHeadDim) : 0;
    float scaled[kv::kChunk];
#pragma unroll
    for (int i = 0; i < kv::kChunk; ++i)
      scaled[i] = values[i] * (q8 ? inverse_of(wave::to_float(q8_scale)) : inverse_rms);
    float level_squares = 0;
    const kv::ChunkCode code = q8 ? kv::q8_code(scaled) : turbo_code(type, scaled, level_squares);
    level_squares = wave::reduce<Lanes, kLanes>(level_squares, wave::Sum{});
    return {code, q8 ? q8_scale : to_bf16(largest * __builtin_sqrtf(squares / level_squares))};
  }

  static LONGWAVE_DEVICE void write(const QuantisedChunk& quantised, kv::Type type, std::byte* slab,
                                    int position) {
    const kv::Planes planes{type, kHeadDim, kv::kSlabPositions};
    const int index = position % kv::kSlabPositions;
    std::byte* bits = slab + planes.bits_at(index, chunk());
    if (type == kv::Type::kQ8) {
      *reinterpret_cast<uint64_t*>(bits) = quantised.code.bits;
    } else if (type == kv::Type::kTurbo4) {
      *reinterpret_cast<uint32_t*>(bits) = static_cast<uint32_t>(quantised.code.bits);
    } else {
      *reinterpret_cast<uint16_t*>(bits) = static_cast<uint16_t>(quantised.code.bits);
    }
    if (type == kv::Type::kTurbo3)
      slab[planes.signs_at(index, chunk())] = static_cast<std::byte>(quantised.code.signs);
    if (chunk() % (kLanes / wave::max(1, planes.scales())) == 0) {
      *reinterpret_cast<Bf16*>(slab + planes.scale_at(index, chunk())) = quantised.scale;
    }
  }

 private:
  /// A loop, since a layer's code outgrows the instruction cache. Registers cannot be indexed, so
  /// the values move down.
  static LONGWAVE_DEVICE kv::ChunkCode turbo_code(kv::Type type, float (&scaled)[kv::kChunk],
                                                  float& level_squares) {
    kv::ChunkCode code;
#pragma unroll 1
    for (int i = 0; i < kv::kChunk; ++i) {
      kv::add_turbo_value(type, code, i, scaled[0], level_squares);
#pragma unroll
      for (int later = 1; later < kv::kChunk; ++later) scaled[later - 1] = scaled[later];
    }
    return code;
  }

  static LONGWAVE_DEVICE float inverse_of(float value) {
    return value > kv::kTiny ? Arch::reciprocal(value) : 0;
  }

  LONGWAVE_DEVICE void flip_signs(bool wanted) {
    const uint32_t signs = wanted ? kv::rotation_signs(chunk()) : 0;
#pragma unroll
    for (int i = 0; i < kv::kChunk; ++i) values[i] = (signs >> i & 1) != 0 ? -values[i] : values[i];
  }

  LONGWAVE_DEVICE void hadamard(bool wanted) {
    constexpr float kScale = kHeadDim == 64 ? 0.125F : kHeadDim == 128 ? 0.0883883476F : 0.0625F;
    static_assert(kHeadDim == 64 || kHeadDim == 128 || kHeadDim == 256);
    float x[kv::kChunk];
#pragma unroll
    for (int i = 0; i < kv::kChunk; ++i) x[i] = values[i] * kScale;
#pragma unroll
    for (int span = 1; span < kv::kChunk; span *= 2) {
#pragma unroll
      for (int i = 0; i < kv::kChunk; ++i) {
        if ((i & span) != 0) continue;
        const float sum = x[i] + x[i + span];
        x[i + span] = x[i] - x[i + span];
        x[i] = sum;
      }
    }
#pragma unroll
    for (int span = 1; span < kLanes; span *= 2) {
      const float sign = (Arch::thread() & span) != 0 ? -1.0F : 1.0F;
#pragma unroll
      for (float& value : x) value = Arch::shuffle_xor(value, span) + sign * value;
    }
#pragma unroll
    for (int i = 0; i < kv::kChunk; ++i) values[i] = wanted ? x[i] : values[i];
  }
};

}  // namespace longwave::kernels
