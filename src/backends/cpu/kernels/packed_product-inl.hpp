// Packed weights times activations, with the bits of product-inl.hpp's. Highway's layer includes it
// once for each instruction set.

namespace longwave::cpu::HWY_NAMESPACE {
namespace {

using ByteTag = hn::Repartition<uint8_t, Tag>;
using WordTag = hn::RebindToUnsigned<Tag>;
using Bytes = hn::Vec<ByteTag>;
using Words = hn::Vec<WordTag>;

/// What leaves registers to widen in.
constexpr int kPairInputs = kRegisters == 32 ? 8 : 4;

/// Two steps along the rows, whose weights are the low and the high halves of these words.
template <int kInputs>
HWY_INLINE void accumulate_halves(Bytes first_row, Bytes second_row, const std::byte* const* inputs,
                                  size_t offset, Floats (&sums)[kInputs][2]) {
  const auto step = [&](Words first, Words second, size_t at) {
#pragma GCC unroll 8
    for (int i = 0; i < kInputs; ++i) {
      const Floats operand = load_as<DType::kF32>(inputs[i] + at);
      sums[i][0] = mul_add(hn::BitCast(Tag(), first), operand, sums[i][0]);
      sums[i][1] = mul_add(hn::BitCast(Tag(), second), operand, sums[i][1]);
    }
  };
  const Words first = hn::BitCast(WordTag(), first_row);
  const Words second = hn::BitCast(WordTag(), second_row);
  const Words high_half = hn::Set(WordTag(), 0xFFFF0000);
  step(hn::ShiftLeft<16>(first), hn::ShiftLeft<16>(second), offset);
  step(first & high_half, second & high_half, offset + sizeof(Floats));
}

/// A pair of rows times `count` inputs, at most kInputs. Input i's sums go to `results[i]`.
template <int kInputs = kPairInputs>
void multiply_pair(const PackedPair& pair, int groups, const std::byte* const* inputs, int count,
                   bool cold, Floats (*results)[2]) {
  if constexpr (kInputs > 1) {
    if (count < kInputs)
      return multiply_pair<kInputs - 1>(pair, groups, inputs, count, cold, results);
  }
  constexpr size_t kVector = sizeof(Floats);
  Floats sums[kInputs][2];
#pragma GCC unroll 8
  for (auto& of_input : sums) of_input[0] = of_input[1] = splat(0);

  const Bytes code_bits = hn::Set(ByteTag(), PackedPair::kCodeBits);
  const Bytes bases[2] = {hn::Set(ByteTag(), pair.bases[0]), hn::Set(ByteTag(), pair.bases[1])};
  const std::byte* spill = pair.spills;
  int next_spill = pair.first_spill;
  const std::byte* at = pair.groups;
  for (int group = 0; group < groups; ++group, at += 3 * kVector) {
    for (size_t line = 0; cold && line < 3 * kVector; line += kCacheLineBytes) {
      __builtin_prefetch(at + kPrefetchBytes + line);
    }
    const Words codes = load_bytes(WordTag(), at + 2 * kVector);
    const Words turned = hn::ShiftLeft<4>(codes) | hn::ShiftRight<28>(codes);
    Bytes first = (hn::BitCast(ByteTag(), codes) & code_bits) + bases[0];
    Bytes second = (hn::BitCast(ByteTag(), turned) & code_bits) + bases[1];
    if (HWY_UNLIKELY(group == next_spill)) {
      first = load_bytes(ByteTag(), spill);
      second = load_bytes(ByteTag(), spill + kVector);
      hwy::CopyBytes<sizeof(next_spill)>(spill + 2 * kVector, &next_spill);
      spill += PackedPair::spill_bytes(kLanes);
    }
    const Bytes lows[2] = {load_bytes(ByteTag(), at), load_bytes(ByteTag(), at + kVector)};
    const size_t offset = 4 * kVector * group;
    accumulate_halves(hn::InterleaveLower(ByteTag(), lows[0], first),
                      hn::InterleaveLower(ByteTag(), lows[1], second), inputs, offset, sums);
    accumulate_halves(hn::InterleaveUpper(ByteTag(), lows[0], first),
                      hn::InterleaveUpper(ByteTag(), lows[1], second), inputs, offset + 2 * kVector,
                      sums);
  }
#pragma GCC unroll 8
  for (int i = 0; i < kInputs; ++i) {
    results[i][0] = sums[i][0];
    results[i][1] = sums[i][1];
  }
}

/// A tile of weights stays in the nearest cache while all the inputs pass it, in even groups.
void multiply_packed(const Product& product, const PackedPair* pairs) {
  const int inputs = static_cast<int>(product.inputs.size());
  const int parts = ceil_div(inputs, kPairInputs);
  const int groups = product.cols / (4 * kLanes);
  for (int tile = 0; tile < product.rows; tile += kTileRows) {
    for (int part = 0; part < parts; ++part) {
      const int first = inputs * part / parts;
      const int count = inputs * (part + 1) / parts - first;
      for (int row = tile; row < std::min(tile + kTileRows, product.rows); row += 4) {
        Floats sums[2][kPairInputs][2];
        for (int half = 0; half < 2; ++half) {
          multiply_pair(pairs[std::min(row + 2 * half, product.rows - 1) / 2], groups,
                        &product.inputs[first], count, part == 0, sums[half]);
        }
        for (int i = 0; i < count; ++i) {
          store_sums(sums[0][i][0], sums[0][i][1], sums[1][i][0], sums[1][i][1],
                     product.out + (first + i) * product.out_stride + row);
        }
      }
    }
  }
}

}  // namespace
}  // namespace longwave::cpu::HWY_NAMESPACE
