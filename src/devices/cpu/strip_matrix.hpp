// A GEMM's fused matrix, held quantised as the CPU's kernels read it; see QuantisedStrips.
#pragma once

#include <cstdint>
#include <span>

#include "devices/cpu/buffer.hpp"
#include "devices/cpu/kernels/kernels.hpp"
#include "devices/cpu/team.hpp"
#include "graph/fused_matrix.hpp"

namespace longwave::cpu {

class StripMatrix {
 public:
  /// The parts must have a quantised_layout() of this format. Throws as reading them does.
  StripMatrix(std::span<const Projection> parts, Ending ending, WeightFormat format, Team& team);

  static int64_t bytes(std::span<const Projection> parts, WeightFormat format);

  [[nodiscard]] WeightFormat format() const { return format_; }
  /// From a row that starts a strip.
  [[nodiscard]] QuantisedStrips strips(int first_row) const;

 private:
  struct Shape {
    Shape(std::span<const Projection> parts, WeightFormat format);

    int strips;
    int strip_blocks;
    int group_cols = ScaleGroup::kWhole;
    int strip_groups;
    int64_t strip_bytes;  ///< Of its blocks.
  };

  void write(int strip, int first_col, CodeRows& rows);

  WeightFormat format_;
  Shape shape_;
  Buffer<std::byte> blocks_;  // [strip], as is the next
  Buffer<ScaleWord> scales_;
};

}  // namespace longwave::cpu
