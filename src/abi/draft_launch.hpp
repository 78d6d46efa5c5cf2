// The argument of the kernel that carries a trained draft's features, tokens and logits from one
// step to the next, so that the host need not. Plain data, for host and device.
#pragma once

#include <cstdint>

#include "abi/queued_tokens.hpp"
#include "abi/side_launch.hpp"

namespace longwave::kernels {

/// Rows of floats that an earlier step left.
struct KeptRows {
  const float* values = nullptr;
  int32_t stride = 0;
};

/// Some adjacent values of each row, on their way to one of two targets.
struct FeaturePiece {
  KeptRows source{};            ///< With no values, it is the token's row of the table.
  const float* norm = nullptr;  ///< If it has one.
  Bf16* input = nullptr;        ///< What a step's first stages read.
  float* kept = nullptr;
  int32_t target_stride = 0;
  int32_t size = 0;
  float epsilon = 0;
};

struct DraftLaunch {
  static constexpr int kMostPieces = 8;
  static constexpr int kMostRows = 256;

  enum class Job : uint8_t {
    kJoin,        ///< A workgroup moves one piece of one row.
    kFillTokens,  ///< A thread gives one of a step's rows its token.
    kLogits,      ///< A thread finishes one logit of one output.
  };

  /// What a row of the job reads.
  struct Source {
    int32_t token;
    int32_t row;  ///< Of what was kept.
  };

  struct Join {
    RowTable table;
    int32_t table_stride;
    int32_t first_row;  ///< Of the targets.
    int32_t piece_count;
    FeaturePiece pieces[kMostPieces];
  };

  /// A head with so few columns that a thread takes a whole row.
  struct Bias {
    static constexpr int kTileRows = 64;

    const Bf16* weights;  ///< [tile][chunk][row of the tile][wave::kChunkValues]; or null.
    KeptRows inputs;      ///< [output], in whole chunks.
    /// It outgrows the L2, so each draft token starts with the columns that the last one ended on.
    bool backwards;
  };

  /// From the draft's own vocabulary to its target's.
  struct Logits {
    KeptRows own;  ///< By each source's row.
    Bias bias;
    const int32_t* places;  ///< [token]: among the draft's own, or -1. Null if they are the same.
    LogitBuffers finished;

    [[nodiscard]] constexpr int parts() const { return ceil_div(finished.stride, kSideThreads); }
  };

  Job job;
  int32_t row_count;
  QueuedTokens queued;
  Join join;
  StepRow* step_rows;
  Logits logits;
  Source sources[kMostRows];

  [[nodiscard]] constexpr int workgroups() const {
    if (job == Job::kFillTokens) return 1;
    return row_count * (job == Job::kJoin ? join.piece_count : logits.parts());
  }
};
static_assert(sizeof(DraftLaunch) <= 4096, "the most that both vendors pass to a kernel");

}  // namespace longwave::kernels
