#include "checkpoint/quantised_view.hpp"

#include <algorithm>
#include <utility>
#include <vector>

#include "checkpoint/small_floats.hpp"

namespace longwave {
namespace {

constexpr int kScaleCols = CodeRows::kScaleCols;
constexpr int kFineCols = QuantisedBlock::kFineCols;

/// Calls visit(unit, source, count) for each part of a run that lies in one unit of `width`.
template <class Visit>
void for_each_piece(const Axis& axis, int width, const Visit& visit) {
  for (const Axis::Run& run : axis.runs()) {
    for (int done = 0; done < run.count;) {
      const int index = run.first + done;
      const int count = std::min(run.count - done, width - index % width);
      visit(index / width, run.source + done, count);
      done += count;
    }
  }
}

/// Whether each unit of `width` comes from one of the matrix's groups of `group`.
bool keeps_groups(const Axis& axis, int width, int group) {
  bool kept = true;
  int last_unit = -1;
  int its_group = 0;
  for_each_piece(axis, width, [&](int unit, int source, int count) {
    if (std::exchange(last_unit, unit) != unit) its_group = source / group;
    kept = kept && source / group == its_group && (source + count - 1) / group == its_group;
  });
  return kept;
}

/// The columns that must be read of a matrix, to have all of a view's.
struct Hull {
  Hull(const Axis& cols, const QuantisedMatrix& matrix) : first(matrix.description().cols) {
    int end = 0;
    for (const Axis::Run& run : cols.runs()) {
      first = std::min(first, run.source & -CodeRows::kAlignment);
      end = std::max(end, ((run.source + run.count - 1) | (CodeRows::kAlignment - 1)) + 1);
    }
    count = std::max(0, std::min(end, matrix.description().cols) - first);
  }

  int first;
  int count;
};

/// For each unit of `width` in `size` columns, the hull's unit that it takes its scale from.
std::vector<int> units_of(const Axis& cols, const Hull& hull, int width, int size) {
  std::vector<int> units(size / width, kZeros);
  for_each_piece(cols, width, [&](int unit, int source, int /*count*/) {
    units[unit] = (source - hull.first) / width;
  });
  // A unit that is all padding must agree with whatever shares a wider group with it.
  for (int span = 2; span <= CodeRows::kAlignment / width; span *= 2) {
    for (auto group = units.begin(); group != units.end(); group += span)
      std::replace(group, group + span, kZeros, *std::max_element(group, group + span));
  }
  std::ranges::replace(units, kZeros, std::ranges::max(units));
  return units;
}

}  // namespace

int QuantisedView::shared_cols() const {
  if (format() == WeightFormat::kFp4 && !keeps_groups(cols, kFineCols, kFineCols)) return 0;
  for (const int width : {ScaleGroup::kWhole, 4 * kScaleCols, 2 * kScaleCols, kScaleCols}) {
    if (keeps_groups(cols, width, group().cols)) return width;
  }
  return 0;
}

void QuantisedView::read(int first, int count, int first_col, CodeRows& out, int to,
                         int step) const {
  const Axis slab = cols.slice(first_col, out.cols());
  const Hull hull(slab, *matrix);
  if (hull.count == 0) return;
  const int width = out.padded_cols();
  const std::vector<int> scale_units = units_of(slab, hull, kScaleCols, width);
  const std::vector<int> fine_units =
      format() == WeightFormat::kFp4 ? units_of(slab, hull, kFineCols, width) : std::vector<int>{};
  const auto copy_row = [&](CodeRows& from, int from_row, int row) {
    ScaleWord* scales = out.scales(row);
    uint8_t* codes = out.codes(row);
    std::ranges::transform(scale_units, scales,
                           [words = from.scales(from_row)](int unit) { return words[unit]; });
    std::ranges::transform(fine_units, out.fines(row),
                           [fines = from.fines(from_row)](int unit) { return fines[unit]; });
    int col = 0;
    const auto pad_to = [&](int end) {
      for (; col < end; ++col) codes[col] = scales[col / kScaleCols].zero(format());
    };
    for (const Axis::Run& run : slab.runs()) {
      pad_to(run.first);
      std::copy_n(from.codes(from_row) + run.source - hull.first, run.count, codes + col);
      col += run.count;
    }
    pad_to(width);
  };
  const Axis wanted = rows.slice(first, count);
  for (const Axis::Run& run : wanted.runs()) {
    CodeRows stored(run.count, hull.count);
    matrix->read(run.source, hull.first, stored);
    for (int row = 0; row < run.count; ++row) copy_row(stored, row, to + (run.first + row) * step);
  }
}

void QuantisedView::dequantise(int row, int first_col, std::span<float> out) const {
  std::ranges::fill(out, 0);
  const Axis wanted = cols.slice(first_col, static_cast<int>(out.size()));
  const Hull hull(wanted, *matrix);
  if (rows.source_of(row) == kZeros || hull.count == 0) return;
  CodeRows stored(1, hull.count);
  matrix->read(rows.source_of(row), hull.first, stored);
  const auto each = [&, format = format()](auto level) {
    for (const Axis::Run& run : wanted.runs()) {
      for (int i = 0, col = run.source - hull.first; i < run.count; ++i, ++col) {
        const ScaleWord word = stored.scales(0)[col / kScaleCols];
        out[run.first + i] =
            level(stored.codes(0)[col], word.zero(format), col) * word.scale(format);
      }
    }
  };
  if (format() == WeightFormat::kFp8) {
    each([](uint8_t code, int /*zero*/, int /*col*/) { return E4m3::decode(code); });
  } else if (format() == WeightFormat::kFp4) {
    each([&](uint8_t code, int /*zero*/, int col) {
      return E2m1::decode(code) * fine_to_float(stored.fines(0)[col / kFineCols]);
    });
  } else {
    each([](uint8_t code, int zero, int /*col*/) { return static_cast<float>(code - zero); });
  }
}

Tensor tensor_of(QuantisedView view) {
  Tensor tensor{.rows = view.rows.size(), .cols = view.cols.size(), .recipe = {}};
  tensor.quantised = std::make_shared<const QuantisedView>(std::move(view));
  return tensor;
}

Tensor tensor_of(const std::shared_ptr<const QuantisedMatrix>& matrix) {
  return tensor_of({matrix, Axis(matrix->description().rows), Axis(matrix->description().cols)});
}

}  // namespace longwave
