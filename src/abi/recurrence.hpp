// Gated DeltaNet, as GPU kernels read it. Plain data, for host and device.
#pragma once

#include <cstdint>

#include "abi/operators.hpp"
#include "abi/tile.hpp"

namespace longwave::kernels {

/// Smaller heads and shorter convolutions are padded to these.
inline constexpr int kRecurrentDim = 128;
inline constexpr int kTaps = 4;

/// A query, a key and a value.
inline constexpr int kHeadChannels = 3 * kRecurrentDim;
/// A value head's state: S as [value][key], and then the convolution's last inputs, oldest first.
inline constexpr int kHeadStateFloats = kRecurrentDim * kRecurrentDim + (kTaps - 1) * kHeadChannels;

/// A DeltaNetSpec, its weights and its states.
struct DeviceRecurrence {
  float* states;                    ///< [state][instance][head][kHeadStateFloats]
  const float* convolutions;        ///< [instance][head][kTaps][kHeadChannels]
  const wave::Bf16* logit_weights;  ///< [instance][head][rate, decay][hidden_stride]
  const float* decays;              ///< [instance][head][bias, exp(decay_log) log2(e)]
  const float* norms;               ///< [instance][kRecurrentDim]
  int32_t state_heads;              ///< In all the instances.
  int32_t heads;
  int32_t group_heads;
  int32_t projected_stride;
  float query_scale;
  float inverse_value_size;
  float norm_epsilon;
  float input_epsilon;  ///< Of the norm before the projection.
  GateExponent activation;
};

/// As in Row, but every row has its sequence's `from`, which is kNoState for zeros. No two rows of
/// a sequence have one `to`.
struct alignas(8) RowStates {
  int32_t from;
  int32_t to;
};

/// What the delta rule takes of one row, for one head.
struct alignas(16) DeltaInputs {
  struct alignas(16) Scalars {
    float decay;
    float rate;
    float overlap;  ///< Of the query and the key.
    int32_t to_state;
  };

  float query[kRecurrentDim];
  float key[kRecurrentDim];
  float value[kRecurrentDim];  ///< And then the result.
  Scalars scalars;
};

/// Some rows of one sequence in a step, after `earlier` of them.
struct alignas(16) RowRun {
  int32_t first;
  int32_t rows;
  int32_t earlier;
};

/// In a large step, the workgroups that divide a head's values among them.
inline constexpr int kRecurrentParts = 4;

/// The chunked form takes up to so many rows at a time, which is the side of a matrix instruction.
inline constexpr int kChunkRows = 16;

/// What it takes of one chunk, for one head; see delta_chunks.hpp. A tile is in the order that a
/// wave's lanes hold it.
struct alignas(16) DeltaChunk {
  using Tile = wave::Bf16[kChunkRows * kChunkRows];
  static constexpr int kTiles = kRecurrentDim / kChunkRows;

  struct alignas(16) Scalars {
    int32_t first_row;
    int32_t rows;
    int32_t to_state;
    float decay;  ///< Over all its rows.
  };

  Tile keys[kTiles];     ///< [row][feature], negated, and decayed from the chunk's start.
  Tile queries[kTiles];  ///< [row][feature], decayed likewise.
  Tile values[kTiles];   ///< [feature][row]
  Tile updates[kTiles];  ///< [feature][row]: the keys, decayed to the chunk's end.
  Tile solution;         ///< [row][earlier row]
  Tile overlaps;         ///< [row][earlier row], of the query and the key.
  Scalars scalars;
};

struct alignas(16) ChunkedSequence {
  int32_t first_chunk;
  int32_t chunks;
  int32_t from_state;
};

}  // namespace longwave::kernels
