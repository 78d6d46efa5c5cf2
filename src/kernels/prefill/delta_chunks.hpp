// The delta rule in its chunked form (arXiv 2406.06484), on the matrix cores. With S the state
// before a chunk, its rows' changes and results, and the state after it, are
//   U = solution (V + keys S),   O = queries S + overlaps U,   decay S + updates U.
// Only S goes from chunk to chunk, so all else is made for every chunk at once.
#pragma once

#include <cstdint>

#include "abi/prefill_launch.hpp"
#include "kernels/recurrent/delta_net.hpp"

namespace longwave::kernels {

using SquareTiles = Arch::SquareTiles;
static_assert(SquareTiles::kSide == kChunkRows && kChunkRows * kChunkRows == Workgroup::kThreads);

/// `value_at(row, column)`, rounded.
template <class ValueAt>
LONGWAVE_DEVICE SquareTiles::Operand operand_of(ValueAt value_at) {
  SquareTiles::Operand operand;
#pragma unroll
  for (int i = 0; i < SquareTiles::kValues; i += 2) {
    operand.at[i / 2] = Arch::pack_bf16(value_at(SquareTiles::row(i), SquareTiles::column(i)),
                                        value_at(SquareTiles::row(i), SquareTiles::column(i) + 1));
  }
  return operand;
}

struct ChunkScratch {
  using Vectors = float[kChunkRows][kRecurrentDim + kBankPadding];
  using Square = float[kChunkRows][kChunkRows + 1];

  alignas(16) Vectors queries;
  alignas(16) Vectors keys;
  alignas(16) Vectors values;
  Square recalls;  ///< What a row's change loses to each earlier one's.
  Square solution;
  Square overlaps;
  float decays[kChunkRows];
  float rates[kChunkRows];
  float from_start[kChunkRows];  ///< Products of decays, as is the next.
  float to_end[kChunkRows];
};

/// kMakeChunk. Rows past the chunk's last change nothing.
class ChunkMaker {
 public:
  LONGWAVE_DEVICE ChunkMaker(const RecurrentRows& recurrent, ChunkScratch& scratch)
      : recurrent_(recurrent),
        scratch_(scratch),
        run_(Arch::global(recurrent.chunk_rows)[Arch::workgroup() / recurrent.op.heads]) {}

  LONGWAVE_DEVICE void run() const {
    load_rows();
    Workgroup::barrier();
    pair_rows(Arch::thread() / kChunkRows, Arch::thread() % kChunkRows);
    Workgroup::barrier();
    if (Arch::thread() < kChunkRows) solve(Arch::thread());
    Workgroup::barrier();
    store_tiles(*Arch::global(recurrent_.chunks + Arch::workgroup()));
  }

 private:
  [[nodiscard]] LONGWAVE_DEVICE const DeltaInputs& inputs_of(int row) const {
    const int heads = recurrent_.op.heads;
    return *Arch::global(recurrent_.inputs + int64_t{run_.first + row} * heads +
                         Arch::workgroup() % heads);
  }

  LONGWAVE_DEVICE void load_rows() const {
#pragma unroll
    for (int first = 0; first < kChunkRows; first += kTeams) {
      const int row = first + team();
      const bool within = row < run_.rows;
      const DeltaInputs& inputs = inputs_of(within ? row : 0);
      const auto copy = [&](const float* vector, float* target) {
        Four values = load<4>(vector + 4 * team_lane());
        for (float& value : values.at) value = within ? value : 0;
        reinterpret_cast<Four*>(target)[team_lane()] = values;
      };
      copy(inputs.query, scratch_.queries[row]);
      copy(inputs.key, scratch_.keys[row]);
      copy(inputs.value, scratch_.values[row]);
      if (team_lane() != 0) continue;
      scratch_.decays[row] = within ? inputs.scalars.decay : 1;
      scratch_.rates[row] = within ? inputs.scalars.rate : 0;
    }
  }

  LONGWAVE_DEVICE void pair_rows(int row, int earlier) const {
    // A product, since a quotient of two would be 0 / 0 where decays are fast.
    float decay = 1;
#pragma unroll
    for (int i = 1; i < kChunkRows; ++i) decay *= i > earlier && i <= row ? scratch_.decays[i] : 1;
    float recalled = 0;
    float asked = 0;
#pragma unroll 4
    for (int i = 0; i < kRecurrentDim / 4; ++i) {
      const Four other = reinterpret_cast<const Four*>(scratch_.keys[earlier])[i];
      const Four key = reinterpret_cast<const Four*>(scratch_.keys[row])[i];
      const Four query = reinterpret_cast<const Four*>(scratch_.queries[row])[i];
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        recalled = __builtin_fmaf(key.at[j], other.at[j], recalled);
        asked = __builtin_fmaf(query.at[j], other.at[j], asked);
      }
    }
    scratch_.recalls[row][earlier] = scratch_.rates[row] * decay * recalled;
    scratch_.overlaps[row][earlier] = earlier <= row ? decay * asked : 0;
    if (earlier == 0) scratch_.from_start[row] = decay * scratch_.decays[0];
    if (row == kChunkRows - 1) scratch_.to_end[earlier] = decay;
  }

  /// One column of (I + recalls)^-1 diag(rates), by forward substitution.
  LONGWAVE_DEVICE void solve(int column) const {
    float solution[kChunkRows];
#pragma unroll
    for (int row = 0; row < kChunkRows; ++row) {
      solution[row] = row == column ? scratch_.rates[row] : 0;
#pragma unroll
      for (int earlier = 0; earlier < row; ++earlier)
        solution[row] -= scratch_.recalls[row][earlier] * solution[earlier];
      scratch_.solution[row][column] = solution[row];
    }
  }

  LONGWAVE_DEVICE void store_tiles(DeltaChunk& chunk) const {
    const ChunkScratch& s = scratch_;
    const auto fill = [](DeltaChunk::Tile& tile, auto value_at) {
      store(tile + Arch::lane() * SquareTiles::kValues, operand_of(value_at));
    };
#pragma unroll 1
    for (int tile = Arch::wave(); tile < DeltaChunk::kTiles; tile += Workgroup::kWaves) {
      const int first = tile * kChunkRows;
      fill(chunk.keys[tile],
           [&](int row, int i) { return -s.from_start[row] * s.keys[row][first + i]; });
      fill(chunk.queries[tile],
           [&](int row, int i) { return s.from_start[row] * s.queries[row][first + i]; });
      fill(chunk.values[tile], [&](int i, int row) { return s.values[row][first + i]; });
      fill(chunk.updates[tile],
           [&](int i, int row) { return s.to_end[row] * s.keys[row][first + i]; });
    }
    if (Arch::wave() == 0) fill(chunk.solution, [&](int row, int i) { return s.solution[row][i]; });
    if (Arch::wave() == 1) fill(chunk.overlaps, [&](int row, int i) { return s.overlaps[row][i]; });
    if (Arch::thread() != 0) return;
    store(&chunk.scalars,
          DeltaChunk::Scalars{run_.first, run_.rows, inputs_of(run_.rows - 1).scalars.to_state,
                              s.from_start[kChunkRows - 1]});
  }

  const RecurrentRows& recurrent_;
  ChunkScratch& scratch_;
  RowRun run_;
};

/// kScanChunks. A wave takes one tile of a head's values through a sequence's chunks, with that
/// part of S, transposed, in its registers. No wave needs another.
class ChunkScan {
 public:
  /// That work, of each workgroup. A sequence has too few tiles for more.
  static constexpr int kWaves = DeltaChunk::kTiles / kRecurrentParts;

  LONGWAVE_DEVICE explicit ChunkScan(const PrefillLaunch& launch)
      : recurrent_(launch.recurrent),
        head_{recurrent_.op, launch.instance,
              Arch::workgroup() / kRecurrentParts % recurrent_.op.heads},
        tile_(Arch::workgroup() % kRecurrentParts * kWaves + Arch::wave()) {}

  LONGWAVE_DEVICE void run() {
    constexpr int kFetchedAhead = 4;
    const int heads = recurrent_.op.heads;
    const ChunkedSequence sequence =
        Arch::global(recurrent_.chunked)[Arch::workgroup() / kRecurrentParts / heads];
    const auto chunk = [&](int index) {
      const int own = sequence.first_chunk + wave::min(index, sequence.chunks - 1);
      return recurrent_.chunks + int64_t{own} * heads + head_.head;
    };
    if (sequence.from_state != kNoState) {
      for_each_pair(head_.state(sequence.from_state), [](const float* place, float* pair) {
        const Vec<float, 2> stored = load<2>(place);
        pair[0] = stored.at[0];
        pair[1] = stored.at[1];
      });
    }
    load_readers(*chunk(0));
    load_writers(*chunk(0));
#pragma unroll 1
    for (int index = 0; index < sequence.chunks; ++index) {
      if (Arch::workgroup() % kRecurrentParts == 0)
        Arch::fetch_to_cache(chunk(index + kFetchedAhead), sizeof(DeltaChunk),
                             kWaves * Arch::kWaveSize);
      advance(*chunk(index + 1));
    }
  }

 private:
  using Operand = SquareTiles::Operand;
  using Sums = float[SquareTiles::kValues];
  static constexpr int kTiles = DeltaChunk::kTiles;

  static LONGWAVE_DEVICE Operand load_tile(const DeltaChunk::Tile& tile) {
    return load<SquareTiles::kValues / 2>(reinterpret_cast<const uint32_t*>(tile) +
                                          Arch::lane() * SquareTiles::kValues / 2);
  }

  static LONGWAVE_DEVICE Operand rounded(const Sums& sums) {
    Operand operand;
#pragma unroll
    for (int i = 0; i < SquareTiles::kValues; i += 2)
      operand.at[i / 2] = Arch::pack_bf16(sums[i], sums[i + 1]);
    return operand;
  }

  LONGWAVE_DEVICE void load_readers(const DeltaChunk& chunk) {
    values_ = load_tile(chunk.values[tile_]);
#pragma unroll
    for (int i = 0; i < kTiles; ++i) {
      keys_[i] = load_tile(chunk.keys[i]);
      queries_[i] = load_tile(chunk.queries[i]);
    }
  }

  LONGWAVE_DEVICE void load_writers(const DeltaChunk& chunk) {
    scalars_ = load<4>(reinterpret_cast<const uint32_t*>(&chunk.scalars));
    solution_ = load_tile(chunk.solution);
    overlaps_ = load_tile(chunk.overlaps);
#pragma unroll
    for (int i = 0; i < kTiles; ++i) updates_[i] = load_tile(chunk.updates[i]);
  }

  /// Each half of the next chunk is on its way while the other half of this one is used.
  LONGWAVE_DEVICE void advance(const DeltaChunk& next) {
    Sums errors;
    Sums results = {};
#pragma unroll
    for (int i = 0; i < SquareTiles::kValues; ++i)
      errors[i] = wave::to_float({static_cast<uint16_t>(values_.at[i / 2] >> i % 2 * 16)});
#pragma unroll
    for (int i = 0; i < kTiles; ++i) {
      const Operand state = rounded(state_[i]);
      SquareTiles::multiply(errors, state, keys_[i]);
      SquareTiles::multiply(results, state, queries_[i]);
    }
    load_readers(next);

    const auto scalars = wave::bit_cast<DeltaChunk::Scalars>(scalars_);
    Sums solved = {};
    SquareTiles::multiply(solved, rounded(errors), solution_);
    const Operand changes = rounded(solved);
    SquareTiles::multiply(results, changes, overlaps_);
#pragma unroll
    for (int i = 0; i < kTiles; ++i) {
      for (float& value : state_[i]) value *= scalars.decay;
      SquareTiles::multiply(state_[i], changes, updates_[i]);
    }
    load_writers(next);

#pragma unroll
    for (int i = 0; i < SquareTiles::kValues; ++i) {
      const int64_t row = scalars.first_row + SquareTiles::column(i);
      DeltaInputs& inputs = recurrent_.inputs[row * recurrent_.op.heads + head_.head];
      if (SquareTiles::column(i) < scalars.rows)
        store(inputs.value + tile_ * kChunkRows + SquareTiles::row(i), results[i]);
    }
    if (scalars.to_state == kNoState) return;
    for_each_pair(head_.state(scalars.to_state), [](float* place, const float* pair) {
      store(place, Vec<float, 2>{{pair[0], pair[1]}});
    });
  }

  template <class Visit>
  LONGWAVE_DEVICE void for_each_pair(float* state, Visit visit) {
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
#pragma unroll
      for (int i = 0; i < SquareTiles::kValues; i += 2) {
        visit(state + (tile_ * kChunkRows + SquareTiles::row(i)) * kRecurrentDim +
                  tile * kChunkRows + SquareTiles::column(i),
              state_[tile] + i);
      }
    }
  }

  const RecurrentRows& recurrent_;
  RecurrentHead head_;
  int tile_;
  Sums state_[kTiles] = {};
  Operand values_{};
  Operand keys_[kTiles] = {};
  Operand queries_[kTiles] = {};
  Operand solution_{};
  Operand overlaps_{};
  Operand updates_[kTiles] = {};
  wave::Chunk scalars_{};
};

LONGWAVE_DEVICE void scan_chunks(const PrefillLaunch& launch) {
  if (Arch::wave() < ChunkScan::kWaves) ChunkScan(launch).run();
}

}  // namespace longwave::kernels
