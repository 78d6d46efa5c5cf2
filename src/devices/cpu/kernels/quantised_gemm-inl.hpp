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

/// Calls visit(0), visit(1) and so on, with constants.
template <int kCount, class Visit>
[[gnu::always_inline]] inline void unrolled(const Visit& visit) {
  if constexpr (kCount > 0) {
    unrolled<kCount - 1>(visit);
    visit(std::integral_constant<int, kCount - 1>{});
  }
}

/// One block of one strip, from one of its rows on.
template <WeightFormat kFormat>
class BlockReader {
 public:
  static constexpr int kBytes = QuantisedStrips::block_bytes(kFormat);

  BlockReader(const QuantisedStrips& strips, int strip, int col)
      : codes_(strips.blocks +
               (size_t{1} * strip * strips.strip_blocks + col / wave::kBlockCols) * kBytes),
        scales_(strips.scales + size_t{1} * strip * strips.strip_groups * kTileRows),
        col_(col),
        group_shift_(strips.group_shift) {}

  void prefetch(int pair) const {
    constexpr int kPairBytes = kBytes / (kRunCols / 2);
    for (int line = 0; line < kPairBytes; line += kCacheLineBytes)
      __builtin_prefetch(codes_ + kPrefetchBytes + pair * kPairBytes + line);
  }
  void prefetch_scales() const {
    for (const int run : {0, 2}) __builtin_prefetch(words(run) + 8 * kTileRows);
  }

  /// Of column 2 * pair + kOdd of a run, times place(kRun), and with any zero point still in it.
  template <int kRun, int kOdd>
  [[nodiscard]] Floats levels(int pair, int row) const {
    if constexpr (kFormat == WeightFormat::kFp8 || kFormat == WeightFormat::kInt8) {
      const std::byte* at = codes_ + ((2 * pair + kOdd) * kRuns + kRun) * kTileRows + row;
      return kFormat == WeightFormat::kFp8 ? load_e4m3_as_f16(at)
                                           : to_floats(load_unsigned_bytes(at));
    } else {
      const Ints word = load_ints(codes_ + (pair * kTileRows + row) * sizeof(int32_t));
      if constexpr (kFormat == WeightFormat::kInt4) {
        return to_floats(shift_right<16 * kOdd>(word) & splat_int(15 << 4 * kRun));
      } else {
        alignas(16) static constexpr int8_t kDoubled[16]{0, 1,  2,  3,  4,  6,  8,  12,
                                                         0, -1, -2, -3, -4, -6, -8, -12};
        const Ints bytes =
            look_up_bytes(kDoubled, shift_right<4 * (kRun % 2)>(word) & splat_int(0x0F0F0F0F));
        constexpr int kByte = 2 * kOdd + kRun / 2;
        const Ints raised = shift_left<24 - 8 * kByte>(bytes);
        return to_floats(kByte == 0 ? raised : raised & splat_int(INT32_MIN >> 7));
      }
    }
  }

  /// What a run's sum is multiplied by.
  [[nodiscard]] Floats scale(int run, int row) const {
    const Ints word = load_words(run, row);
    const Floats scale =
        as_floats(is_integer(kFormat) ? word & splat_int(~0xFF) : word) * splat(1 / place(run));
    if constexpr (kFormat != WeightFormat::kFp4) return scale;
    const Ints fine = load_unsigned_bytes(codes_ + kBytes + (run - kRuns) * kTileRows + row);
    return scale * as_floats(shift_left<20>(fine + splat_int(kFineRebias)));
  }

  /// An even run's sum starts at this times the sum of its inputs and the next run's. That takes
  /// the zero point out of both, for far less than a subtraction from each code.
  static constexpr bool has_offset(int run) { return is_integer(kFormat) && run % 2 == 0; }
  [[nodiscard]] Floats offset(int run, int row) const {
    return to_floats(load_words(run, row) & splat_int(0xFF)) * splat(-place(run));
  }

 private:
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
  int col_;
  int group_shift_;
};

/// Where one input's values and results are.
struct InputRow {
  InputRow() = default;
  InputRow(const Gemm& gemm, const QuantisedStrips& strips, int input, int strip)
      : values(reinterpret_cast<const float*>(gemm.inputs[input])),
        sums(strips.input_sums + input * strips.sums_stride),
        out(gemm.out + input * gemm.out_stride + strip * kTileRows) {}

  [[nodiscard]] Floats start(Floats offset, int col) const {
    return offset * splat(sums[col / QuantisedStrips::kSummedCols]);
  }
  void add(Floats sum, Floats scale, int row) const {
    const Floats before = load_as<DType::kF32>(reinterpret_cast<const std::byte*>(out + row));
    store(mul_add(sum, scale, before), out + row);
  }

  const float* values;
  const float* sums;
  float* out;
};

/// The four runs of a block go side by side, which hides the latency of their sums.
template <WeightFormat kFormat, int kInputs>
[[gnu::flatten]] void multiply_from_registers(const Gemm& gemm, const QuantisedStrips& strips,
                                              int strip) {
  using Reader = BlockReader<kFormat>;
  constexpr int kVectors = kInputs == 1 ? std::min(2, kStripVectors) : 1;
  InputRow inputs[kInputs];
  for (int i = 0; i < kInputs; ++i) inputs[i] = {gemm, strips, i, strip};
  for (int col = 0, cols = gemm.cols; col < cols; col += wave::kBlockCols) {
    const Reader block(strips, strip, col);
    block.prefetch_scales();
    for (int top = 0; top < kTileRows; top += kVectors * kLanes) {
      Floats sums[kRuns][kVectors][kInputs];
      const auto for_each_sum = [&](const auto& visit) {
        unrolled<kRuns>([&](auto run) {
          unrolled<kVectors>([&](auto vector) {
            unrolled<kInputs>([&](auto i) {
              visit(run, top + vector * kLanes, inputs[i], sums[run][vector][i]);
            });
          });
        });
      };
      for_each_sum([&](int run, int row, const InputRow& input, Floats& sum) {
        sum = Reader::has_offset(run) ? input.start(block.offset(run, row), col + run * kRunCols)
                                      : splat(0);
      });
#pragma GCC unroll 1
      for (int pair = 0; pair < kRunCols / 2; ++pair) {
        block.prefetch(pair);
        unrolled<2>([&](auto odd) {
          for_each_sum([&](auto run, int row, const InputRow& input, Floats& sum) {
            const float* values = input.values + col + 2 * pair;
            sum = mul_add(block.template levels<run, odd>(pair, row),
                          splat(values[run * kRunCols + odd]), sum);
          });
        });
      }
      for_each_sum([&](int run, int row, const InputRow& input, Floats sum) {
        input.add(sum, block.scale(run, row), row);
      });
    }
  }
}

struct UnpackedRun {
  alignas(kCacheLineBytes) float levels[kRunCols][kTileRows];
  float scales[kTileRows];
  float offsets[kTileRows];
};

template <WeightFormat kFormat>
[[gnu::flatten]] void unpack_block(const BlockReader<kFormat>& block, UnpackedRun* runs) {
  block.prefetch_scales();
  for (int row = 0; row < kTileRows; row += kLanes) {
    for (int pair = 0; pair < kRunCols / 2; ++pair) {
      block.prefetch(pair);
      unrolled<2 * kRuns>([&](auto i) {
        store(block.template levels<i / 2, i % 2>(pair, row),
              &runs[i / 2].levels[2 * pair + i % 2][row]);
      });
    }
    unrolled<kRuns>([&](int run) {
      store(block.scale(run, row), &runs[run].scales[row]);
      if (block.has_offset(run)) store(block.offset(run, row), &runs[run].offsets[row]);
    });
  }
}

/// What fills the registers, with a few left for operands.
constexpr int kUnpackedInputs = std::min(8, kRegisters * 3 / 4 / kStripVectors);

/// For `count` inputs, at most kInputs. The runs start at `col`.
template <int kInputs = kUnpackedInputs>
void multiply_unpacked(std::span<const UnpackedRun> runs, bool offsets, int col,
                       const InputRow* inputs, int count) {
  if constexpr (kInputs > 1) {
    if (count < kInputs) return multiply_unpacked<kInputs - 1>(runs, offsets, col, inputs, count);
  }
  const auto load = [](const float* from) {
    return load_as<DType::kF32>(reinterpret_cast<const std::byte*>(from));
  };
  for (const UnpackedRun& run : runs) {
    Floats sums[kInputs][kStripVectors];
    const auto for_each_sum = [&](const auto& visit) __attribute__((always_inline)) {
#pragma GCC unroll 8
      for (int i = 0; i < kInputs; ++i) {
#pragma GCC unroll 4
        for (int v = 0; v < kStripVectors; ++v) visit(v * kLanes, inputs[i], sums[i][v]);
      }
    };
    const bool offset = offsets && col % QuantisedStrips::kSummedCols == 0;
    for_each_sum([&](int row, const InputRow& input, Floats& sum) {
      sum = offset ? input.start(load(run.offsets + row), col) : splat(0);
    });
#pragma GCC unroll 2
    for (size_t step = 0; step < kRunCols; ++step) {
      for_each_sum([&](int row, const InputRow& input, Floats& sum) {
        sum = mul_add(load(run.levels[step] + row), splat(input.values[col + step]), sum);
      });
    }
    for_each_sum([&](int row, const InputRow& input, Floats sum) {
      input.add(sum, load(run.scales + row), row);
    });
    col += kRunCols;
  }
}

/// Some blocks are unpacked into the nearest cache, and all the inputs pass them in even groups.
template <WeightFormat kFormat>
void multiply_from_buffer(const Gemm& gemm, const QuantisedStrips& strips, int strip) {
  constexpr int kSlabCols = 4 * wave::kBlockCols;
  UnpackedRun runs[kSlabCols / kRunCols];
  const int inputs = static_cast<int>(gemm.inputs.size());
  const int groups = ceil_div(inputs, kUnpackedInputs);
  for (int col = 0; col < gemm.cols; col += kSlabCols) {
    const int blocks = ceil_div(std::min(kSlabCols, gemm.cols - col), wave::kBlockCols);
    for (int block = 0; block < blocks; ++block)
      unpack_block<kFormat>({strips, strip, col + block * wave::kBlockCols}, runs + block * kRuns);
    for (int group = 0; group < groups; ++group) {
      const int first = inputs * group / groups;
      const int count = inputs * (group + 1) / groups - first;
      InputRow rows[kUnpackedInputs];
      for (int i = 0; i < count; ++i) rows[i] = {gemm, strips, first + i, strip};
      multiply_unpacked(std::span(runs, blocks * kRuns), is_integer(kFormat), col, rows, count);
    }
  }
}

template <WeightFormat kFormat>
void multiply_quantised(const Gemm& gemm, const QuantisedStrips& strips) {
  const size_t inputs = gemm.inputs.size();
  const auto multiply_strip = inputs == 1   ? multiply_from_registers<kFormat, 1>
                              : inputs == 2 ? multiply_from_registers<kFormat, 2>
                                            : multiply_from_buffer<kFormat>;
  for (int strip = 0; strip * kTileRows < gemm.rows; ++strip) {
    for (size_t i = 0; i < inputs; ++i)
      std::fill_n(gemm.out + i * gemm.out_stride + strip * kTileRows, kTileRows, 0.0F);
    multiply_strip(gemm, strips, strip);
  }
}

}  // namespace longwave::cpu::LONGWAVE_TARGET
