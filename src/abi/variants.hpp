// The precompiled step kernels. The build, the drivers and the planner all read this one table.
// Shapes, weight formats and attention's options are run-time values, and add no kernel; a target
// should have at most about 30.
#pragma once

#include <cstdint>

namespace longwave::kernels {

/// kDouble is the narrow kernel with two groups of rows. It is built for Hopper alone, since no
/// other card has shown that it pays.
enum class Batch : uint8_t { kNarrow, kDouble, kWide };
enum class Cache : uint8_t { kPlain, kQuantised };
/// A full kernel has tracing, attention's sinks, and experts unless it is double.
/// A lean one is spared their code, which a small model's step would feel.
/// A grouped one is full, and has a shorter ring, so that more of a sequence's rows can share one
/// read of a long cache. Only Hopper has those two.
enum class Extent : uint8_t { kLean, kFull, kGrouped };
/// Whose targets have it, if a build takes only a sample for them.
enum class Sample : uint8_t { kOut, kAmd, kNvidia };

/// The full kernels for this head size are extended, with what only the newest families need:
/// recurrent layers, attention's gates, heads in two halves, and more ways to write the residual.
inline constexpr int kExtendedHeadDim = 256;

/// Of eight queries each, in an item of attention. Registers hold no more: on a compressed cache,
/// each wave has the sums of whole heads.
constexpr int most_query_groups(int head_dim, Cache cache) {
  return cache == Cache::kQuantised || head_dim == kExtendedHeadDim ? 2 : 4;
}

struct StepVariant {
  int head_dim;
  Batch batch;
  Cache cache;
  Extent extent;
  Sample sample;

  [[nodiscard]] constexpr bool quantised() const { return cache == Cache::kQuantised; }
  [[nodiscard]] constexpr bool full() const { return extent != Extent::kLean; }
  [[nodiscard]] constexpr int query_groups() const {
    return extent == Extent::kGrouped ? most_query_groups(head_dim, cache) : 1;
  }
};

// cmake/Variants.cmake reads these rows, so keep one to a line.
// clang-format off
inline constexpr StepVariant kStepVariants[] = {
    {64, Batch::kNarrow, Cache::kPlain, Extent::kLean, Sample::kNvidia},
    {64, Batch::kNarrow, Cache::kPlain, Extent::kFull, Sample::kAmd},
    {64, Batch::kNarrow, Cache::kQuantised, Extent::kLean, Sample::kOut},
    {64, Batch::kNarrow, Cache::kQuantised, Extent::kFull, Sample::kAmd},
    {64, Batch::kDouble, Cache::kPlain, Extent::kLean, Sample::kOut},
    {64, Batch::kDouble, Cache::kPlain, Extent::kFull, Sample::kOut},
    {64, Batch::kWide, Cache::kPlain, Extent::kLean, Sample::kOut},
    {64, Batch::kWide, Cache::kPlain, Extent::kFull, Sample::kAmd},
    {64, Batch::kWide, Cache::kQuantised, Extent::kLean, Sample::kOut},
    {64, Batch::kWide, Cache::kQuantised, Extent::kFull, Sample::kAmd},
    {128, Batch::kNarrow, Cache::kPlain, Extent::kLean, Sample::kOut},
    {128, Batch::kNarrow, Cache::kPlain, Extent::kFull, Sample::kAmd},
    {128, Batch::kNarrow, Cache::kQuantised, Extent::kLean, Sample::kOut},
    {128, Batch::kNarrow, Cache::kQuantised, Extent::kFull, Sample::kAmd},
    {128, Batch::kDouble, Cache::kPlain, Extent::kLean, Sample::kOut},
    {128, Batch::kDouble, Cache::kPlain, Extent::kFull, Sample::kNvidia},
    {128, Batch::kWide, Cache::kPlain, Extent::kLean, Sample::kOut},
    {128, Batch::kWide, Cache::kPlain, Extent::kFull, Sample::kAmd},
    {128, Batch::kWide, Cache::kQuantised, Extent::kLean, Sample::kOut},
    {128, Batch::kWide, Cache::kQuantised, Extent::kFull, Sample::kAmd},
    {256, Batch::kNarrow, Cache::kPlain, Extent::kLean, Sample::kOut},
    {256, Batch::kNarrow, Cache::kPlain, Extent::kFull, Sample::kOut},
    {256, Batch::kNarrow, Cache::kQuantised, Extent::kLean, Sample::kOut},
    {256, Batch::kNarrow, Cache::kQuantised, Extent::kFull, Sample::kNvidia},
    {256, Batch::kDouble, Cache::kPlain, Extent::kLean, Sample::kOut},
    {256, Batch::kDouble, Cache::kPlain, Extent::kFull, Sample::kOut},
    {256, Batch::kWide, Cache::kPlain, Extent::kLean, Sample::kOut},
    {256, Batch::kWide, Cache::kPlain, Extent::kFull, Sample::kNvidia},
    {256, Batch::kWide, Cache::kQuantised, Extent::kLean, Sample::kOut},
    {256, Batch::kWide, Cache::kQuantised, Extent::kFull, Sample::kOut},
    {64, Batch::kNarrow, Cache::kPlain, Extent::kGrouped, Sample::kOut},
    {128, Batch::kNarrow, Cache::kPlain, Extent::kGrouped, Sample::kOut},
    {256, Batch::kNarrow, Cache::kPlain, Extent::kGrouped, Sample::kOut},
    {128, Batch::kNarrow, Cache::kQuantised, Extent::kGrouped, Sample::kNvidia},
};
// clang-format on

inline constexpr int kStepVariantCount = sizeof(kStepVariants) / sizeof(StepVariant);

/// Its place in the table, or -1.
constexpr int find_variant(int head_dim, Batch batch, bool quantised, Extent extent) {
  for (int i = 0; i < kStepVariantCount; ++i) {
    const StepVariant& row = kStepVariants[i];
    if (row.head_dim == head_dim && row.batch == batch && row.quantised() == quantised &&
        row.extent == extent)
      return i;
  }
  return -1;
}

/// The least head size that has kernels and holds `head_dim`; 0 if none does.
constexpr int kernel_head_dim(int head_dim) {
  int least = 0;
  for (const StepVariant& row : kStepVariants) {
    if (row.head_dim >= head_dim && (least == 0 || row.head_dim < least)) least = row.head_dim;
  }
  return least;
}

/// Expands `each(size)` for every head size of the table, for the kernels that are not steps.
#define LONGWAVE_FOR_EACH_HEAD_DIM(each) each(64) each(128) each(256)

#define LONGWAVE_COUNT(size) listed += row.head_dim == (size) ? 1 : 0;
static_assert([] {
  int listed = 0;
  for (const StepVariant& row : kStepVariants) {
    LONGWAVE_FOR_EACH_HEAD_DIM(LONGWAVE_COUNT)
  }
  return listed == kStepVariantCount;
}());
#undef LONGWAVE_COUNT

}  // namespace longwave::kernels
