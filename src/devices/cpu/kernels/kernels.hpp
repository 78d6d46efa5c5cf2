// The CPU's inner loops. They are written once (the *-inl.hpp files) over a thin vector layer,
// which highway.cpp provides for each instruction set and plain.cpp for any machine.
//
// Within one set of kernels, a result's bits depend on its own operands alone: never on what else
// is in the call, or on where in the call it comes.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "abi/operators.hpp"
#include "abi/step.hpp"
#include "checkpoint/quantised_matrix.hpp"
#include "checkpoint/tensor.hpp"

namespace longwave::cpu {

inline constexpr int kCacheLineBytes = 64;
/// Lanes of the widest vector. Kernels read and write whole vectors, so buffers are padded to this.
inline constexpr int kMaxLanes = 16;

constexpr int round_up(int value, int multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

/// out[i][r] = the dot product of inputs[i] and row r of the weights.
struct Gemm {
  const std::byte* weights = nullptr;  ///< [rows, cols], of any alignment.
  int rows = 0;
  int cols = 0;
  std::span<const std::byte* const> inputs;  ///< Each padded with zeros to whole blocks.
  float* out = nullptr;                      ///< Its rows are padded to kMaxLanes.
  size_t out_stride = 0;
};

/// Two rows of packed weights. As on a GPU, a value keeps its low byte and its sign, and three bits
/// count the rest of its exponent from a base. A group is four steps along the rows, in three
/// vectors: each row's low bytes, and the codes. In each 16 bytes of a vector, byte i is of lane
/// i / 2 % 4 and step i / 8 * 2 + i % 2, which is where interleaving low and high bytes puts it.
struct PackedPair {
  /// The first row's. The second's are there once each word is rotated left by four.
  static constexpr uint8_t kCodeBits = 0x87;

  /// A group with a value below its row's base has a spill: both rows' high bytes, and then the
  /// next such group's number, or -1.
  static constexpr int spill_bytes(int lanes) { return 8 * lanes + 4; }

  const std::byte* groups = nullptr;
  const std::byte* spills = nullptr;
  int32_t first_spill = -1;
  std::array<uint8_t, 2> bases{};
};

/// Quantised weights, as strips of kTileRows rows in blocks of kBlockCols columns. A block is four
/// runs of columns, and holds the same place of every row side by side. Eight-bit codes are
/// [column of a run][run][row]. Four-bit ones are words, [pair of columns][row], whose nibbles go
/// by column and then by run; kFp4's fine scales follow them, [run][row].
struct QuantisedStrips {
  static constexpr int kRunCols = QuantisedBlock::kFineCols;
  static constexpr int kSummedCols = 2 * kRunCols;

  static constexpr int block_bytes(WeightFormat format) {
    return QuantisedBlock{format}.scale(0, 0);  // All of a GPU's block before its scales.
  }

  const std::byte* blocks = nullptr;
  const ScaleWord* scales = nullptr;  ///< [strip][group][row]
  int strip_blocks = 0;
  int strip_groups = 0;
  int group_shift = 0;  ///< A group has 2 to this power of columns.
  /// For an integer format, the sum of each kSummedCols of each input.
  const float* input_sums = nullptr;
  size_t sums_stride = 0;
};

/// One KV head's part of one page, in bf16: keys as [head_dim, kPageTokens], so that a vector holds
/// the scores of many positions, and then values as [kPageTokens, stride].
struct HeadLayout {
  int head_dim = 0;

  [[nodiscard]] size_t stride() const { return round_up(head_dim, kMaxLanes); }
  [[nodiscard]] size_t values_offset() const { return static_cast<size_t>(head_dim) * kPageTokens; }
  [[nodiscard]] size_t size() const { return values_offset() + stride() * kPageTokens; }
};

/// Softmax attention of queries that share a KV head, left unnormalised so that parts can be
/// merged.
struct Attention {
  HeadLayout layout;
  const uint16_t* head = nullptr;  ///< This head's part of page 0.
  size_t page_stride = 0;
  std::span<const int32_t> pages;
  /// For each query, how many positions of the last page it sees: at least 1, and ascending.
  std::span<const int> last_page_lengths;
  /// And how many it does not see at the start, which are behind its window. Empty is none.
  std::span<const int> unseen{};
  float soft_cap = 0;              ///< Or 0.
  const float* queries = nullptr;  ///< [queries, stride], already scaled.

  float* sums = nullptr;    ///< [queries, stride]: values times exp(score - maximum).
  float* maxima = nullptr;  ///< [queries]
  float* totals = nullptr;  ///< [queries]: the sum of exp(score - maximum).
};

/// One row of one head of a DeltaNetSpec.
struct DeltaRule {
  int key_dim = 0;
  int stride = 0;  ///< The value's size, padded to kMaxLanes.
  const float* query = nullptr;
  const float* key = nullptr;
  const float* value = nullptr;  ///< Padded with zeros.
  float decay = 0;
  float rate = 0;
  const float* before = nullptr;  ///< S, as [key_dim, stride].
  float* after = nullptr;         ///< It may be the same.
  float* result = nullptr;        ///< [stride]
};

inline constexpr int kUnpackedRows = 8;

using GemmKernel = void (*)(const Gemm&);

struct Kernels {
  const char* target = nullptr;
  /// For f32 inputs, by the weights' DType.
  std::array<GemmKernel, 3> gemm{};
  /// For bf16 inputs and weights; null unless the machine has a faster instruction for that.
  GemmKernel bf16_gemm = nullptr;
  /// For f32 inputs, and these pairs in place of the weights; null if packing would not gain.
  /// `unpacked` is scratch for kUnpackedRows rows.
  void (*packed_gemm)(const Gemm&, const PackedPair* pairs, float* unpacked) = nullptr;
  /// For f32 inputs, and these strips in place of the weights; by format, from kFp8 on.
  std::array<void (*)(const Gemm&, const QuantisedStrips&), 4> quantised_gemms{};
  int lanes = 0;  ///< Of its vectors.
  void (*attend)(const Attention&) = nullptr;
  void (*delta_rule)(const DeltaRule&) = nullptr;
  /// gate = activation(gate) * up. Both are padded.
  void (*gate)(std::span<float> gate, const float* up, Activation activation) = nullptr;
  /// values = cap tanh(values / cap). They are padded.
  void (*soft_cap)(std::span<float> values, float cap) = nullptr;
  /// Rounds to nearest even.
  void (*narrow)(std::span<const float> values, uint16_t* bf16) = nullptr;
  /// weights = exp((logits - largest) / temperature). Both are padded.
  void (*weigh)(std::span<const float> logits, float largest, float temperature,
                float* weights) = nullptr;
  /// Reads memory as fast as it can, and returns the sum. The size is a multiple of 4 * kMaxLanes.
  float (*stream)(std::span<const float> values) = nullptr;

  [[nodiscard]] auto quantised_gemm(WeightFormat format) const {
    return quantised_gemms[static_cast<int>(format) - static_cast<int>(WeightFormat::kFp8)];
  }
};

/// How far ahead of a stream of weights to prefetch. On Zen 5, 1 to 16 KB read equally fast.
inline constexpr size_t kPrefetchBytes = 4096;

/// Those that this machine can run, fastest first. The plain ones are always last.
std::vector<Kernels> available_kernels();
bool built_with_highway();

Kernels plain_kernels();
/// Defined only in a build with Highway.
std::vector<Kernels> highway_kernels();

}  // namespace longwave::cpu
