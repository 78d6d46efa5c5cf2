#include "kv/codec.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <numbers>
#include <numeric>
#include <stdexcept>
#include <string>

#include "checkpoint/float16.hpp"
#include "checkpoint/tensor.hpp"

namespace longwave::kv {
namespace {

constexpr std::array<std::string_view, 5> kNames{"bf16", "q8_0", "turbo4", "turbo3", "turbo2"};

bool negated(size_t index) {
  return ((rotation_signs(static_cast<int>(index / kChunk)) >> index % kChunk) & 1U) != 0;
}

void flip_signs(std::span<float> vector) {
  for (size_t i = 0; i < vector.size(); ++i) vector[i] = negated(i) ? -vector[i] : vector[i];
}

void hadamard(std::span<float> vector) {
  const float scale = 1 / std::sqrt(static_cast<float>(vector.size()));
  for (float& value : vector) value *= scale;
  for (size_t span = 1; span < vector.size(); span *= 2) {
    for (size_t first = 0; first < vector.size(); first += 2 * span) {
      for (size_t i = first; i < first + span; ++i) {
        const float sum = vector[i] + vector[i + span];
        vector[i + span] = vector[i] - vector[i + span];
        vector[i] = sum;
      }
    }
  }
}

float largest_magnitude(std::span<const float> values) {
  float largest = 0;
  for (const float value : values) largest = std::max(largest, std::abs(value));
  return largest;
}

float inverse_of(float value) { return value > kTiny ? 1 / value : 0; }

void write_bf16(std::byte* at, float value) {
  const uint16_t bits = float_to_bf16(value);
  std::memcpy(at, &bits, sizeof(bits));
}

float read_bf16(const std::byte* at) {
  uint16_t bits = 0;
  std::memcpy(&bits, at, sizeof(bits));
  return bf16_to_float(bits);
}

/// Each byte of a turbo code's `bits`, as the two or four levels that it holds.
template <Type kType>
struct ByteLevels {
  static constexpr int kBits = kType == Type::kTurbo4 ? 4 : 2;
  std::array<std::array<float, 8 / kBits>, 256> of{};

  constexpr ByteLevels() {
    for (int byte = 0; byte < 256; ++byte) {
      for (int i = 0; i < 8 / kBits; ++i) {
        const int field = byte >> i * kBits & ((1 << kBits) - 1);
        const float size = level(kType, field % magnitudes(kType));
        of[byte][i] = field >= magnitudes(kType) ? -size : size;
      }
    }
  }
};

template <Type kType>
void decode_as(const std::byte* codes, const Planes& planes, int position, std::span<float> out) {
  static constexpr ByteLevels<kType> kLevels;
  for (int chunk = 0; chunk < planes.head_dim / kChunk; ++chunk) {
    const auto* bits = reinterpret_cast<const uint8_t*>(codes + planes.bits_at(position, chunk));
    const float scale = read_bf16(codes + planes.scale_at(position, chunk));
    const int signs =
        kType == Type::kTurbo3 ? std::to_integer<int>(codes[planes.signs_at(position, chunk)]) : 0;
    for (int i = 0; i < kChunk; ++i) {
      const int paired = i / 2 + i % 2 * 4;
      float value = 0;
      if constexpr (kType == Type::kQ8) {
        value = static_cast<int8_t>(bits[i]);
      } else if constexpr (kType == Type::kTurbo4) {
        value = kLevels.of[bits[paired / 2]][paired % 2];
      } else {
        value = kLevels.of[bits[i / 4]][i % 4] * static_cast<float>(1 - 2 * (signs >> paired & 1));
      }
      out[chunk * kChunk + i] = value * scale;
    }
  }
}

}  // namespace

Type parse_type(std::string_view name) {
  if (name == "f16" || name == "auto" || name == "bfloat16") return Type::kBf16;
  const auto* found = std::ranges::find(kNames, name);
  if (found != kNames.end()) return static_cast<Type>(found - kNames.begin());
  throw std::invalid_argument("'" + std::string(name) +
                              "' is no KV cache type; choose bf16, q8_0, turbo4, turbo3 or turbo2");
}

std::string_view name_of(Type type) { return kNames.at(static_cast<size_t>(type)); }

void check_head_dim(Type type, int head_dim) {
  if (type == Type::kBf16) return;
  if (head_dim >= kQ8Block && head_dim <= kMostHeadDim &&
      std::has_single_bit(static_cast<unsigned>(head_dim)))
    return;
  throw std::invalid_argument(std::string(name_of(type)) +
                              " takes head sizes 32, 64, 128, 256 and 512, not " +
                              std::to_string(head_dim) + "; use bf16");
}

void rotate(std::span<float> vector) {
  flip_signs(vector);
  hadamard(vector);
}

void unrotate(std::span<float> vector) {
  hadamard(vector);
  flip_signs(vector);
}

std::vector<float> rotation_matrix(int head_dim) {
  const auto size = static_cast<size_t>(head_dim);
  std::vector<float> matrix(size * size, 1 / std::sqrt(static_cast<float>(size)));
  for (size_t i = 0; i < matrix.size(); ++i) {
    if ((std::popcount(i / size & i % size) % 2 == 1) != negated(i % size)) matrix[i] = -matrix[i];
  }
  return matrix;
}

void encode(std::span<const float> rotated, const Planes& planes, int position, std::byte* codes) {
  const auto code_chunks = [&](int first, int count, float factor, auto code_of) {
    for (int chunk = first; chunk < first + count; ++chunk) {
      float values[kChunk];
      for (int i = 0; i < kChunk; ++i) values[i] = rotated[chunk * kChunk + i] * factor;
      const ChunkCode code = code_of(values);
      std::memcpy(codes + planes.bits_at(position, chunk), &code.bits, planes.chunk_bytes());
      if (planes.type == Type::kTurbo3)
        codes[planes.signs_at(position, chunk)] = static_cast<std::byte>(code.signs);
    }
  };
  if (planes.type == Type::kQ8) {
    for (int first = 0; first < planes.head_dim; first += kQ8Block) {
      std::byte* scale = codes + planes.scale_at(position, first / kChunk);
      write_bf16(scale, largest_magnitude(rotated.subspan(first, kQ8Block)) / 127);
      code_chunks(first / kChunk, kQ8Block / kChunk, inverse_of(read_bf16(scale)), q8_code);
    }
    return;
  }
  // Relative to the largest, so that the squares of very large values stay finite.
  const float largest = largest_magnitude(rotated);
  const float inverse = inverse_of(largest);
  float squares = 0;
  for (const float value : rotated) squares += (value * inverse) * (value * inverse);
  const float inverse_rms =
      squares > 0 ? inverse * std::sqrt(static_cast<float>(planes.head_dim) / squares) : 0;
  float level_squares = 0;
  code_chunks(0, planes.head_dim / kChunk, inverse_rms, [&](const auto& values) {
    ChunkCode code;
    for (int i = 0; i < kChunk; ++i)
      add_turbo_value(planes.type, code, i, values[i], level_squares);
    return code;
  });
  // The levels fall a little short of the vector's length, and the scale makes that good.
  write_bf16(codes + planes.scale_at(position, 0), largest * std::sqrt(squares / level_squares));
}

void decode(const std::byte* codes, const Planes& planes, int position, std::span<float> rotated) {
  const auto decoder = planes.type == Type::kQ8       ? decode_as<Type::kQ8>
                       : planes.type == Type::kTurbo4 ? decode_as<Type::kTurbo4>
                       : planes.type == Type::kTurbo3 ? decode_as<Type::kTurbo3>
                                                      : decode_as<Type::kTurbo2>;
  decoder(codes, planes, position, rotated);
}

Codec::Codec(Type type, int head_dim, bool qjl) : planes_{type, head_dim, 1} {
  if (type == Type::kBf16)
    throw std::invalid_argument("bf16 is no codec; choose q8_0, turbo4, turbo3 or turbo2");
  check_head_dim(type, head_dim);
  if (!qjl) return;
  projection_.resize(static_cast<size_t>(head_dim) * head_dim);
  read_f32({.rows = head_dim, .cols = head_dim, .recipe = {.seed = 1, .stddev = 1}}, 0,
           projection_);
}

size_t Codec::vector_bytes() const {
  return planes_.bytes() + (projection_.empty() ? 0 : sizeof(uint16_t) + planes_.head_dim / 8);
}

void Codec::encode(std::span<const float> vector, std::byte* codes) const {
  std::array<float, kMostHeadDim> rotated_values{};
  const auto rotated = std::span(rotated_values).first(vector.size());
  std::ranges::copy(vector, rotated.begin());
  rotate(rotated);
  kv::encode(rotated, planes_, 0, codes);
  if (projection_.empty()) return;

  std::array<float, kMostHeadDim> error_values{};
  const auto error = std::span(error_values).first(vector.size());
  kv::decode(codes, planes_, 0, error);
  std::ranges::transform(rotated, error, error.begin(), std::minus());
  const auto dot = [&](const float* other) {
    return std::inner_product(error.begin(), error.end(), other, 0.0, std::plus<double>(),
                              std::multiplies<double>());
  };
  std::byte* extra = codes + planes_.bytes();
  write_bf16(extra, static_cast<float>(std::sqrt(dot(error.data()))));
  std::byte* signs = extra + sizeof(uint16_t);
  std::fill_n(signs, vector.size() / 8, std::byte{});
  for (size_t row = 0; row < vector.size(); ++row) {
    if (dot(&projection_[row * vector.size()]) < 0) signs[row / 8] |= std::byte{1} << row % 8;
  }
}

void Codec::decode(const std::byte* codes, std::span<float> vector) const {
  kv::decode(codes, planes_, 0, vector);
  if (!projection_.empty()) {
    const std::byte* extra = codes + planes_.bytes();
    const float weight = std::sqrt(std::numbers::pi_v<float> / 2) /
                         static_cast<float>(vector.size()) * read_bf16(extra);
    for (size_t row = 0; row < vector.size(); ++row) {
      const bool negative =
          (std::to_integer<int>(extra[sizeof(uint16_t) + row / 8]) >> row % 8 & 1) != 0;
      for (size_t i = 0; i < vector.size(); ++i) {
        vector[i] += (negative ? -weight : weight) * projection_[row * vector.size() + i];
      }
    }
  }
  unrotate(vector);
}

}  // namespace longwave::kv
