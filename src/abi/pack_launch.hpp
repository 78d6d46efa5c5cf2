// The arguments of the kernels that pack weights and unpack them again. Plain data, for host and
// device.
#pragma once

#include <cstdint>

#include "abi/quantised_block.hpp"
#include "abi/side_launch.hpp"
#include "abi/tile.hpp"
#include "longwave/wave/packed.hpp"

namespace longwave::kernels {

/// What does not fit the codes, in a strip of kBlockRows rows.
struct StripSurvey {
  int32_t outliers;
  int32_t spills;
};

struct PackLaunch {
  /// A strip is surveyed or packed by this many lanes.
  static constexpr int kStripLanes = 32;
  /// A block is unpacked by this many threads.
  static constexpr int kBlockThreads = 64;

  enum class Job : uint8_t {
    kSurvey,  ///< plain -> surveys
    kPack,    ///< plain, first_spills -> blocks, spills
    kUnpack,  ///< blocks, spills -> plain
    kScreen,  ///< blocks, spills -> screen, screen_rows
  };

  Job job;
  QuantisedBlock quantised;  ///< With kUnpack, if that is what the blocks are.
  int32_t strips;
  int32_t strip_blocks;
  wave::Bf16* plain;  ///< Row-major.
  wave::PackedBlock* blocks;
  wave::Spill* spills;
  StripSurvey* surveys;         ///< [strip]
  const int32_t* first_spills;  ///< [strip]
  wave::BytePlane* screen;
  ScreenRow* screen_rows;

  [[nodiscard]] constexpr int workgroups() const {
    if (job == Job::kScreen) return strips * wave::kBlockRows / (kSideThreads / kStripLanes);
    return job == Job::kUnpack ? ceil_div(strips * strip_blocks, kSideThreads / kBlockThreads)
                               : ceil_div(strips, kSideThreads / kStripLanes);
  }
};

}  // namespace longwave::kernels
