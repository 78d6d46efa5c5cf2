// Flash attention on its own: softmax(scale Q K^T) V, forward, for tensors on an NVIDIA GPU.
#pragma once

#include <cstdint>
#include <optional>

#include "value_type.hpp"

namespace longwave {

/// Device memory as [outer][token][head][feature], with the features adjacent. Strides are in
/// values. The address and the strides must be multiples of 16 bytes.
struct HeadsView {
  void* data = nullptr;
  ValueType type = ValueType::kBf16;
  int64_t outers = 1;
  int64_t tokens = 0;
  int64_t heads = 0;
  int64_t head_dim = 0;  ///< 64 or 128.
  int64_t outer_stride = 0;
  int64_t token_stride = 0;
  int64_t head_stride = 0;
};

/// By default each outer index is a sequence. The arrays, in device memory, say otherwise.
struct AttentionProblem {
  HeadsView query;   ///< bf16 or f16. Each key head serves a run of as many query heads.
  HeadsView key;     ///< Of the query's type, as is the value.
  HeadsView value;   ///< Of the key's shape.
  HeadsView output;  ///< Of the query's shape; of its type, or f32.
  /// The queries are their sequence's last positions, and see no later key. A query that sees no
  /// key at all gets zeros.
  bool causal = false;
  std::optional<float> scale;  ///< Positive; unset is 1 / sqrt(head_dim).

  /// [sequences + 1]: the queries have one outer index, and each sequence runs up to the next
  /// start.
  const int32_t* query_starts = nullptr;
  int sequences = 0;                     ///< Needed only with query_starts.
  const int32_t* key_starts = nullptr;   ///< The same for keys and values.
  const int32_t* key_lengths = nullptr;  ///< [sequences]: whatever lies past these is ignored.
  /// [sequences][page_table_width]: an outer index of keys and values is a page, of a multiple of
  /// 16 tokens. Needs key_lengths.
  const int32_t* page_table = nullptr;
  int page_table_width = 0;
};

/// Queues the work on `stream`, a cudaStream_t of the device that holds the tensors. It allocates
/// nothing and can be captured in a graph. Throws std::invalid_argument, naming the tensor, for a
/// problem that breaks the rules above, and std::runtime_error if the device cannot run it.
void attention(const AttentionProblem& problem, void* stream = nullptr);

}  // namespace longwave
