#include "graph/fused_matrix.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "checkpoint/quantised_view.hpp"

namespace longwave {
namespace {

/// Whether, in every strip, the even rows lie in one group of one part, and the odd rows too.
bool parities_share_scales(std::span<const Projection> parts, Ending ending) {
  const int rows = fused_rows(parts);
  using Group = std::pair<const Tensor*, int>;
  std::array<Group, 2> shared{};
  for (int64_t row = 0; row < rows; ++row) {
    if (row % wave::kBlockRows == 0) shared = {};
    const MatrixRow from = fused_row(parts, ending, row);
    const QuantisedView& view = *from.tensor->quantised;
    const int source = view.rows.source_of(static_cast<int>(from.row));
    if (source == kZeros) continue;
    const Group group{from.tensor, source / view.group().rows};
    const Group before = std::exchange(shared[row % 2], group);
    if (before.first != nullptr && before != group) return false;
  }
  return true;
}

}  // namespace

int fused_rows(std::span<const Projection> parts) {
  int64_t rows = 0;
  for (const Projection& part : parts) rows += part.weight.rows;
  return static_cast<int>(rows);
}

MatrixRow fused_row(std::span<const Projection> parts, Ending ending, int64_t row,
                    Tensor Projection::* member) {
  if (ending == Ending::kGated) return {&(parts[row % 2].*member), row / 2};
  size_t part = 0;
  for (; part + 1 < parts.size() && row >= parts[part].weight.rows; ++part)
    row -= parts[part].weight.rows;
  return {&(parts[part].*member), row};
}

QuantisedBlock quantised_layout(std::span<const Projection> parts, Ending ending) {
  QuantisedBlock layout;
  for (const Projection& part : parts) {
    const QuantisedView* view = part.weight.quantised.get();
    const int shared_cols = view != nullptr ? view->shared_cols() : 0;
    if (shared_cols == 0) return {};
    layout.span = std::max(layout.span,
                           shared_cols < wave::kBlockCols ? ScaleSpan::kHalfRow : ScaleSpan::kRow);
    if (!is_quantised(layout.format)) layout.format = view->format();
    if (layout.format == view->format()) continue;
    if (!is_integer(layout.format) || !is_integer(view->format())) return {};
    layout.format = WeightFormat::kInt8;
  }
  if (layout.span == ScaleSpan::kRow && parities_share_scales(parts, ending))
    layout.span = ScaleSpan::kParity;
  return layout;
}

}  // namespace longwave
