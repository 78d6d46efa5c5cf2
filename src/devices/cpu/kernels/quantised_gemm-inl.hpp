// Quantised weights times f32 activations. Included once for each vector layer, by kernels-inl.hpp.
//
// A lane is a row of weights, so a scale serves a whole run of columns and nothing is summed across
// lanes. Each run of kRunCols has its own sum of levels times inputs, which is then scaled and
// added to the result, in order. Few inputs take their levels from registers and many from a
// buffer, by the same operations, so a result's bits do not depend on their number.

namespace longwave::cpu::LONGWAVE_TARGET {

constexpr int kRunCols = QuantisedStrips::kRunCols;
constexpr int kRuns = wave::kBlockCols / kRunCols;
constexpr int kStripVectors = kTileRows / kLanes;

[[gnu::always_inline]] inline Floats load_floats(const float* from) {
  return load_as<DType::kF32>(reinterpret_cast<const std::byte*>(from));
}

/// Goes along a strip, a block at a time. Its callers unroll their loops over runs, so that the
/// shifts and masks here are constants.
template <WeightFormat kFormat>
class BlockReader {
 public:
  BlockReader(const QuantisedStrips& strips, size_t strip)
      : codes_(strips.blocks + strip * strips.strip_blocks * kBytes),
        scales_(strips.scales + strip * strips.strip_groups * kTileRows),
        group_shift_(strips.group_shift) {}

  [[nodiscard]] size_t col() const { return col_; }

  void advance() {
    codes_ += kBytes;
    col_ += wave::kBlockCols;
    for (const int run : {0, 2}) __builtin_prefetch(words(run) + 8 * kTileRows);
  }

  // Left to itself, g++ finds that this has no effect, and drops the call.
  [[gnu::always_inline]] void prefetch(size_t pair) const {
    constexpr size_t kPairBytes = kBytes / (kRunCols / 2);
    for (size_t line = 0; line < kPairBytes; line += kCacheLineBytes)
      __builtin_prefetch(codes_ + kPrefetchBytes + pair * kPairBytes + line);
  }

  /// Of column 2 * pair + odd of a run, times place(run), and with any zero point still in it.
  [[nodiscard, gnu::always_inline]] Floats levels(int run, size_t pair, int odd, int row) const {
    if constexpr (kFormat == WeightFormat::kFp8 || kFormat == WeightFormat::kInt8) {
      const std::byte* at = codes_ + ((2 * pair + odd) * kRuns + run) * kTileRows + row;
      return kFormat == WeightFormat::kFp8 ? load_e4m3_as_f16(at)
                                           : to_floats(load_unsigned_bytes(at));
    }
    const Ints word = load_ints(codes_ + (pair * kTileRows + row) * sizeof(int32_t));
    if constexpr (kFormat == WeightFormat::kInt4)
      return to_floats(shift_right(word, 16 * odd) & splat_int(15 << 4 * run));
    alignas(16) static constexpr int8_t kDoubled[16]{0, 1,  2,  3,  4,  6,  8,  12,
                                                     0, -1, -2, -3, -4, -6, -8, -12};
    const Ints bytes =
        look_up_bytes(kDoubled, shift_right(word, run % 2 * 4) & splat_int(0x0F0F0F0F));
    const int byte = 2 * odd + run / 2;
    const Ints raised = shift_left(bytes, 24 - 8 * byte);
    return to_floats(byte == 0 ? raised : raised & splat_int(INT32_MIN >> 7));
  }

  /// What a run's sum is multiplied by.
  [[nodiscard, gnu::always_inline]] Floats scale(int run, int row) const {
    const Ints word = load_words(run, row);
    const Floats scale =
        as_floats(is_integer(kFormat) ? word & splat_int(~0xFF) : word) * splat(1 / place(run));
    if constexpr (kFormat != WeightFormat::kFp4) return scale;
    const Ints fine = load_unsigned_bytes(codes_ + kBytes + (run - kRuns) * kTileRows + row);
    return scale * as_floats(shift_left(fine + splat_int(kFineRebias), 20));
  }

  /// An even run's sum starts at this times the sum of its inputs and the next run's. That takes
  /// the zero point out of both, for far less than a subtraction from each code.
  static constexpr bool has_offset(int run) { return is_integer(kFormat) && run % 2 == 0; }
  [[nodiscard, gnu::always_inline]] Floats offset(int run, int row) const {
    return to_floats(load_words(run, row) & splat_int(0xFF)) * splat(-place(run));
  }

 private:
  static constexpr size_t kBytes = QuantisedStrips::block_bytes(kFormat);

  /// Codes are converted where they lie, and this power of two is made up for in the scale.
  static constexpr float place(int run) {
    if (kFormat == WeightFormat::kInt4) return static_cast<float>(1 << 4 * run);
    return kFormat == WeightFormat::kFp4 ? 0x1p25F : kFormat == WeightFormat::kFp8 ? 0x1p-8F : 1;
  }

  [[nodiscard]] const ScaleWord* words(int run) const {
    return scales_ + ((col_ + run / 2 * 2 * kRunCols) >> group_shift_) * kTileRows;
  }
  [[nodiscard]] Ints load_words(int run, int row) const {
    return load_ints(reinterpret_cast<const std::byte*>(words(run) + row));
  }

  const std::byte* codes_;
  const ScaleWord* scales_;
  int group_shift_;
  size_t col_ = 0;
};

/// Where one input's values and results are.
struct InputRow {
  InputRow() = default;
  InputRow(const Gemm& gemm, const QuantisedStrips& strips, int input, int strip)
      : values(reinterpret_cast<const float*>(gemm.inputs[input])),
        sums(strips.input_sums + input * strips.sums_stride),
        out(gemm.out + input * gemm.out_stride + strip * kTileRows) {}

  [[nodiscard]] Floats start(Floats offset, size_t col) const {
    return offset * splat(sums[col / QuantisedStrips::kSummedCols]);
  }

  const float* values;
  const float* sums;
  float* out;
};

/// kVectors of a block's rows, from `top`. Its runs go side by side, which hides their latency.
template <WeightFormat kFormat, int kInputs, int kVectors>
[[gnu::always_inline]] inline void multiply_runs(const BlockReader<kFormat>& block, int top,
                                                 const InputRow (&inputs)[kInputs]) {
  constexpr int kChains = kInputs * kVectors;
  const auto row_of = [top](int chain) { return top + chain % kVectors * kLanes; };
  Floats sums[kRuns][kChains];
#pragma GCC unroll 16
  for (int i = 0; i < kRuns * kChains; ++i) {
    const int run = i / kChains;
    const int chain = i % kChains;
    sums[run][chain] = block.has_offset(run)
                           ? inputs[chain / kVectors].start(block.offset(run, row_of(chain)),
                                                            block.col() + run * kRunCols)
                           : splat(0);
  }
#pragma GCC unroll 1
  for (size_t pair = 0; pair < kRunCols / 2; ++pair) {
    block.prefetch(pair);
#pragma GCC unroll 32
    for (int i = 0; i < 2 * kRuns * kChains; ++i) {
      const int odd = i / (kRuns * kChains);
      const int run = i / kChains % kRuns;
      const int chain = i % kChains;
      const float* values = inputs[chain / kVectors].values + block.col() + 2 * pair;
      sums[run][chain] = mul_add(block.levels(run, pair, odd, row_of(chain)),
                                 splat(values[run * kRunCols + odd]), sums[run][chain]);
    }
  }
#pragma GCC unroll 4
  for (int chain = 0; chain < kChains; ++chain) {
    float* out = inputs[chain / kVectors].out + row_of(chain);
    Floats total = load_floats(out);
#pragma GCC unroll 4
    for (int run = 0; run < kRuns; ++run)
      total = mul_add(sums[run][chain], block.scale(run, row_of(chain)), total);
    store(total, out);
  }
}

template <WeightFormat kFormat, int kInputs>
void multiply_from_registers(const Gemm& gemm, const QuantisedStrips& strips, int strip) {
  constexpr int kVectors = kInputs == 1 ? std::min(2, kStripVectors) : 1;
  InputRow inputs[kInputs];
  for (int i = 0; i < kInputs; ++i) inputs[i] = {gemm, strips, i, strip};
  const size_t cols = gemm.cols;
  for (BlockReader<kFormat> block(strips, strip); block.col() < cols; block.advance()) {
#pragma GCC unroll 1
    for (int top = 0; top < kTileRows; top += kVectors * kLanes)
      multiply_runs<kFormat, kInputs, kVectors>(block, top, inputs);
  }
}

struct UnpackedRun {
  alignas(kCacheLineBytes) float levels[kRunCols][kTileRows];
  float scales[kTileRows];
  float offsets[kTileRows];
};

template <WeightFormat kFormat>
void unpack_block(BlockReader<kFormat> block, UnpackedRun* runs) {
  for (int row = 0; row < kTileRows; row += kLanes) {
#pragma GCC unroll 1
    for (size_t pair = 0; pair < kRunCols / 2; ++pair) {
      block.prefetch(pair);
#pragma GCC unroll 8
      for (int i = 0; i < 2 * kRuns; ++i)
        store(block.levels(i / 2, pair, i % 2, row), &runs[i / 2].levels[2 * pair + i % 2][row]);
    }
#pragma GCC unroll 4
    for (int run = 0; run < kRuns; ++run) {
      store(block.scale(run, row), &runs[run].scales[row]);
      if (block.has_offset(run)) store(block.offset(run, row), &runs[run].offsets[row]);
    }
  }
}

/// What fills the registers, with a few left for operands.
constexpr int kUnpackedInputs = std::min(8, kRegisters * 3 / 4 / kStripVectors);

/// For `count` inputs, at most kInputs. The runs start at `col`.
template <int kInputs = kUnpackedInputs>
void multiply_unpacked(std::span<const UnpackedRun> runs, bool offsets, size_t col,
                       const InputRow* inputs, int count) {
  if constexpr (kInputs > 1) {
    if (count < kInputs) return multiply_unpacked<kInputs - 1>(runs, offsets, col, inputs, count);
  }
  constexpr int kChains = kInputs * kStripVectors;
  const auto row_of = [](int chain) { return chain % kStripVectors * kLanes; };
  for (const UnpackedRun& run : runs) {
    const bool offset = offsets && col % QuantisedStrips::kSummedCols == 0;
    Floats sums[kChains];
#pragma GCC unroll 32
    for (int i = 0; i < kChains; ++i) {
      sums[i] = offset ? inputs[i / kStripVectors].start(load_floats(run.offsets + row_of(i)), col)
                       : splat(0);
    }
#pragma GCC unroll 2
    for (size_t step = 0; step < kRunCols; ++step) {
#pragma GCC unroll 32
      for (int i = 0; i < kChains; ++i) {
        sums[i] = mul_add(load_floats(run.levels[step] + row_of(i)),
                          splat(inputs[i / kStripVectors].values[col + step]), sums[i]);
      }
    }
#pragma GCC unroll 32
    for (int i = 0; i < kChains; ++i) {
      float* out = inputs[i / kStripVectors].out + row_of(i);
      store(mul_add(sums[i], load_floats(run.scales + row_of(i)), load_floats(out)), out);
    }
    col += kRunCols;
  }
}

/// Some blocks are unpacked into the nearest cache, and all the inputs pass them in even groups.
template <WeightFormat kFormat>
void multiply_from_buffer(const Gemm& gemm, const QuantisedStrips& strips, int strip) {
  UnpackedRun runs[4 * kRuns];
  const size_t cols = gemm.cols;
  const int inputs = static_cast<int>(gemm.inputs.size());
  const int groups = ceil_div(inputs, kUnpackedInputs);
  for (BlockReader<kFormat> block(strips, strip); block.col() < cols;) {
    const size_t col = block.col();
    size_t unpacked = 0;
    for (; unpacked < std::size(runs) && block.col() < cols; unpacked += kRuns, block.advance())
      unpack_block(block, runs + unpacked);
    for (int group = 0; group < groups; ++group) {
      const int first = inputs * group / groups;
      const int count = inputs * (group + 1) / groups - first;
      InputRow rows[kUnpackedInputs];
      for (int i = 0; i < count; ++i) rows[i] = {gemm, strips, first + i, strip};
      multiply_unpacked({runs, unpacked}, is_integer(kFormat), col, rows, count);
    }
  }
}

template <WeightFormat kFormat>
void multiply_quantised(const Gemm& gemm, const QuantisedStrips& strips) {
  const size_t inputs = gemm.inputs.size();
  const auto multiply_strip = inputs == 1   ? multiply_from_registers<kFormat, 1>
                              : inputs == 2 ? multiply_from_registers<kFormat, 2>
                              : inputs == 3 ? multiply_from_registers<kFormat, 3>
                                            : multiply_from_buffer<kFormat>;
  for (int strip = 0; strip * kTileRows < gemm.rows; ++strip) {
    for (size_t i = 0; i < inputs; ++i)
      std::fill_n(gemm.out + i * gemm.out_stride + strip * kTileRows, kTileRows, 0.0F);
    multiply_strip(gemm, strips, strip);
  }
}

}  // namespace longwave::cpu::LONGWAVE_TARGET
