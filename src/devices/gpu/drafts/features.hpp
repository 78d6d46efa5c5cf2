// Moves features from what one step kept to where the next reads them.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "abi/draft_launch.hpp"
#include "devices/gpu/arena.hpp"
#include "devices/gpu/driver.hpp"
#include "devices/gpu/weights.hpp"

namespace longwave::gpu {

/// Queues DraftLaunch::Job::kJoin, with the table and the tokens of `launch`, for any number of
/// pieces and rows. `source_of(row)` says what each row reads.
template <class SourceOf>
void join_features(Driver& driver, kernels::DraftLaunch& launch,
                   std::span<const kernels::FeaturePiece> pieces, int rows, SourceOf source_of) {
  using kernels::DraftLaunch;
  launch.job = DraftLaunch::Job::kJoin;
  DraftLaunch::Join& join = launch.join;
  for (join.first_row = 0; join.first_row < rows; join.first_row += launch.row_count) {
    launch.row_count = std::min(DraftLaunch::kMostRows, rows - join.first_row);
    for (int i = 0; i < launch.row_count; ++i) launch.sources[i] = source_of(join.first_row + i);
    for (auto left = pieces; !left.empty(); left = left.subspan(join.piece_count)) {
      join.piece_count = std::min(DraftLaunch::kMostPieces, static_cast<int>(left.size()));
      std::copy_n(left.begin(), join.piece_count, join.pieces);
      driver.serve_draft(launch);
    }
  }
}

/// The target's residuals that a draft reads, for all the rows of a step, however many launches
/// that takes.
class Taps {
 public:
  /// Reserves their room in `arena`.
  Taps(Driver& driver, const Weights& target, int max_rows, Arena& arena);
  Taps(const Taps&) = delete;
  Taps& operator=(const Taps&) = delete;

  /// The next launches have these of the step's rows.
  void take_rows(int first, int count);
  /// Follows a launch of the step kernel, with its Buffers::residual.
  void keep_all(const float* residuals);
  /// Follows one stage of prefill, with its residual.
  void keep(const Stage& stage, const float* residual);

  [[nodiscard]] kernels::KeptRows kept() const { return {kept_, target_.program().kept_width}; }

 private:
  void add_pieces(const Stage& stage, const float* residual);
  void submit();

  Driver& driver_;
  const Weights& target_;
  float* kept_ = nullptr;
  int first_row_ = 0;
  int rows_ = 0;
  std::vector<kernels::FeaturePiece> pieces_;
  kernels::DraftLaunch launch_{};
};

}  // namespace longwave::gpu
