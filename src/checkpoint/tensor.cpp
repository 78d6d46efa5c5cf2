#include "checkpoint/tensor.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cassert>
#include <cstring>

#include <numeric>
#include <type_traits>
#include <utility>
#include "checkpoint/float16.hpp"
#include "checkpoint/gaussian.hpp"
#include "checkpoint/quantised_view.hpp"

namespace longwave {

/// It has a list of rows, a list of columns or a product that is added, or it transposes.
struct Selection {
  Tensor source;
  std::vector<int32_t> rows;
  std::vector<int32_t> cols;
  std::vector<float> up{};    ///< [source.rows][rank], scaled.
  std::vector<float> down{};  ///< [rank][source.cols]
  bool transposes = false;
};

namespace {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

template <class Stored, class Out, class Convert>
void convert_each(const Tensor& tensor, int64_t first, std::span<Out> out, Convert convert) {
  const std::byte* source = tensor.data + first * sizeof(Stored);
  for (size_t i = 0; i < out.size(); ++i) {
    Stored stored;
    std::memcpy(&stored, source + i * sizeof(Stored), sizeof(Stored));
    out[i] = convert(stored);
  }
}

void widen_gaussian(const Gaussian& recipe, int64_t first, std::span<float> out) {
  std::array<uint16_t, 1024> buffer{};
  while (!out.empty()) {
    const auto part = std::span(buffer).first(std::min(buffer.size(), out.size()));
    fill_gaussian(recipe, first, part);
    for (size_t i = 0; i < part.size(); ++i) out[i] = bf16_to_float(part[i]);
    first += std::ssize(part);
    out = out.subspan(part.size());
  }
}

/// These two read adjacent elements, counted as they are stored.
void read_run(const Tensor& tensor, int64_t first, std::span<float> out) {
  if (tensor.data == nullptr) {
    widen_gaussian(tensor.recipe, first, out);
  } else if (tensor.dtype == DType::kBf16) {
    convert_each<uint16_t>(tensor, first, out, [](uint16_t bits) { return bf16_to_float(bits); });
  } else if (tensor.dtype == DType::kF16) {
    convert_each<uint16_t>(tensor, first, out, [](uint16_t bits) { return f16_to_float(bits); });
  } else {
    convert_each<float>(tensor, first, out, [](float value) { return value; });
  }
}

void read_run(const Tensor& tensor, int64_t first, std::span<uint16_t> out) {
  if (tensor.data == nullptr) {
    fill_gaussian(tensor.recipe, first, out);
  } else if (tensor.dtype == DType::kBf16) {
    std::memcpy(out.data(), tensor.data + first * sizeof(uint16_t), out.size_bytes());
  } else if (tensor.dtype == DType::kF16) {
    convert_each<uint16_t>(tensor, first, out,
                           [](uint16_t bits) { return float_to_bf16(f16_to_float(bits)); });
  } else {
    convert_each<float>(tensor, first, out, [](float value) { return float_to_bf16(value); });
  }
}

template <class Out>
void read_runs(const Tensor& tensor, int64_t first, std::span<Out> out);

template <class Out>
void read_sum(const Selection& sum, int64_t row, int64_t col, std::span<Out> out) {
  const int64_t cols = sum.source.cols;
  const int64_t rank = std::ssize(sum.down) / cols;
  std::vector<float> weights(out.size());
  std::vector<float> product(out.size());
  read_runs(sum.source, row * cols + col, std::span(weights));
  for (int64_t k = 0; k < rank; ++k) {
    const float up = sum.up[row * rank + k];
    const float* down = &sum.down[k * cols + col];
    for (size_t i = 0; i < out.size(); ++i) product[i] += up * down[i];
  }
  for (size_t i = 0; i < out.size(); ++i) {
    if constexpr (std::is_same_v<Out, float>) {
      out[i] = weights[i] + product[i];
    } else {
      out[i] = float_to_bf16(weights[i] + product[i]);
    }
  }
}

void read_quantised(const QuantisedView& view, int row, int col, std::span<float> out) {
  view.dequantise(row, col, out);
}

void read_quantised(const QuantisedView& view, int row, int col, std::span<uint16_t> out) {
  std::vector<float> values(out.size());
  view.dequantise(row, col, values);
  std::ranges::transform(values, out.begin(), float_to_bf16);
}

template <class Out>
void read_column(const Tensor& source, int64_t first_row, int64_t col, std::span<Out> out) {
  const size_t size = dtype_bytes(source.dtype);
  const size_t stride = (source.cols + source.row_gap) * size;
  const std::byte* from = source.data + first_row * stride + col * size;
  std::vector<std::byte> gathered(out.size() * size);
  for (size_t i = 0; i < out.size(); ++i) std::memcpy(&gathered[i * size], from + i * stride, size);
  read_run({.dtype = source.dtype, .data = gathered.data(), .recipe = {}}, 0, out);
}

/// Within one row.
template <class Out>
void read_selected(const Selection& selection, int64_t row, int64_t col, std::span<Out> out) {
  const Tensor& source = selection.source;
  if (!selection.up.empty()) return read_sum(selection, row, col, out);
  if (selection.transposes) return read_column(source, col, row, out);
  std::ranges::fill(out, Out{});
  if (selection.cols.empty()) {
    if (selection.rows[row] != kZeros)
      read_runs(source, selection.rows[row] * source.cols + col, out);
    return;
  }
  const auto cols = std::span(selection.cols).subspan(col, out.size());
  for (size_t first = 0, end = 1; first < cols.size(); first = end++) {
    if (cols[first] == kZeros) continue;
    while (end < cols.size() && cols[end] == cols[end - 1] + 1) ++end;
    read_runs(source, row * source.cols + cols[first], out.subspan(first, end - first));
  }
}

Tensor selected(Selection selection) {
  const Tensor& source = selection.source;
  Tensor tensor{.dtype = source.dtype,
                .rows = selection.rows.empty() ? source.rows : std::ssize(selection.rows),
                .cols = selection.cols.empty() ? source.cols : std::ssize(selection.cols),
                .recipe = {}};
  tensor.selection = std::make_shared<const Selection>(std::move(selection));
  return tensor;
}

std::vector<int32_t> range_of(int64_t first, int64_t count) {
  std::vector<int32_t> indices(count);
  std::iota(indices.begin(), indices.end(), static_cast<int32_t>(first));
  return indices;
}

template <class Out>
void read_runs(const Tensor& tensor, int64_t first, std::span<Out> out) {
  assert(first >= 0 && first + std::ssize(out) <= tensor.elements());
  if (tensor.row_gap == 0 && !tensor.selection && !tensor.quantised)
    return read_run(tensor, tensor.skipped + first, out);
  while (!out.empty()) {
    const int64_t count = std::min(std::ssize(out), tensor.cols - first % tensor.cols);
    const int64_t row = first / tensor.cols;
    if (tensor.quantised) {
      read_quantised(*tensor.quantised, row, first % tensor.cols, out.first(count));
    } else if (tensor.selection) {
      read_selected(*tensor.selection, row, first % tensor.cols, out.first(count));
    } else {
      read_run(tensor, tensor.skipped + first + row * tensor.row_gap, out.first(count));
    }
    first += count;
    out = out.subspan(count);
  }
}

}  // namespace

Tensor Tensor::part(int64_t first_row, int64_t row_count, int64_t first_col,
                    int64_t col_count) const {
  if (quantised) {
    return tensor_of({quantised->matrix, quantised->rows.slice(first_row, row_count),
                      quantised->cols.slice(first_col, col_count)});
  }
  if (selection) {
    return select_rows(range_of(first_row, row_count)).select_cols(range_of(first_col, col_count));
  }
  const int64_t first = first_row * (cols + row_gap) + first_col;
  Tensor view = *this;
  view.rows = row_count;
  view.cols = col_count;
  view.row_gap += cols - col_count;
  if (data != nullptr) {
    view.data += first * dtype_bytes(dtype);
  } else {
    view.skipped += first;
  }
  return view;
}

Tensor Tensor::select_rows(std::vector<int32_t> indices) const {
  if (quantised)
    return tensor_of({quantised->matrix, quantised->rows.select(indices), quantised->cols});
  return selected({*this, std::move(indices), {}});
}

Tensor Tensor::select_cols(std::vector<int32_t> indices) const {
  if (quantised)
    return tensor_of({quantised->matrix, quantised->rows, quantised->cols.select(indices)});
  return selected({*this, {}, std::move(indices)});
}

Tensor Tensor::transposed() const {
  assert(data != nullptr);
  Tensor view = selected({.source = *this, .rows = {}, .cols = {}, .transposes = true});
  std::swap(view.rows, view.cols);
  return view;
}

Tensor Tensor::plus_product(const Tensor& up, const Tensor& down, float scale) const {
  Selection sum{
      *this, {}, {}, std::vector<float>(up.elements()), std::vector<float>(down.elements())};
  read_runs(up, 0, std::span(sum.up));
  read_runs(down, 0, std::span(sum.down));
  for (float& value : sum.up) value *= scale;
  return selected(std::move(sum));
}

void read_f32(const Tensor& tensor, int64_t first, std::span<float> out) {
  read_runs(tensor, first, out);
}

void read_bf16(const Tensor& tensor, int64_t first, std::span<uint16_t> out) {
  read_runs(tensor, first, out);
}

}  // namespace longwave
