#include "models/quantisation/tensors.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <map>
#include <string_view>

#include "abi/task.hpp"
#include "checkpoint/stored_matrix.hpp"

namespace longwave {
namespace {

using ScaleType = StoredScales::Type;

class MatrixReader {
 public:
  MatrixReader(Checkpoint& checkpoint, const std::string& module, const Shape& shape,
               const QuantisationScheme& scheme)
      : checkpoint_(checkpoint),
        stem_(module + "."),
        scheme_(scheme),
        rows_(static_cast<int>(shape[0])),
        cols_(static_cast<int>(shape[1])),
        bits_(QuantisedBlock{scheme.format}.code_bits()),
        group_rows_(ceil_div(rows_, scheme.group.rows)),
        group_cols_(ceil_div(cols_, scheme.group.cols)) {}

  Tensor read() {
    if (scheme_.maker == Maker::kAwq) return awq();
    if (scheme_.maker == Maker::kGptq || scheme_.maker == Maker::kGptqV2) return gptq();
    if (scheme_.symmetric) checkpoint_.pass_over(stem_ + "weight_zero_point");
    if (scheme_.format == WeightFormat::kFp4) return fp4();
    if (scheme_.format == WeightFormat::kFp8) return fp8();
    return has("weight_packed") ? packed_integers() : signed_bytes();
  }

 private:
  Tensor fp8() {
    // Both multiply, despite the name.
    const bool inverse = scheme_.maker == Maker::kFp8 && !has("weight_scale");
    const StoredCodes codes = take_codes("weight", "F8_E4M3", Packing::kRows, rows_, cols_);
    return stored_matrix(describe("weight", scheme_.format), codes,
                         scales_by_row(inverse ? "weight_scale_inv" : "weight_scale"));
  }

  Tensor signed_bytes() {
    const StoredCodes codes = take_codes("weight", "I8", Packing::kSignedRows, rows_, cols_);
    return stored_matrix(describe("weight", WeightFormat::kInt8), codes,
                         scales_by_row("weight_scale"),
                         scheme_.symmetric ? StoredZeros{} : byte_zeros());
  }

  Tensor packed_integers() {
    const StoredCodes codes =
        take_codes("weight_packed", "I32", Packing::kRows, rows_, words(cols_));
    checkpoint_.pass_over(stem_ + "weight_shape");
    check_groups_in_order("weight_g_idx");
    StoredZeros zeros;
    if (!scheme_.symmetric) {
      const StoredTensor* stored = checkpoint_.find(stem_ + "weight_zero_point");
      if (stored != nullptr && stored->dtype == "I8") {
        zeros = byte_zeros();
      } else {
        zeros.grid = {take("weight_zero_point", {"I32"}, {words(group_rows_), group_cols_}),
                      group_cols_, 1};
      }
    }
    return stored_matrix(describe("weight_packed", scheme_.format), codes,
                         scales_by_row("weight_scale"), zeros);
  }

  Tensor awq() {
    const StoredCodes codes = take_codes("qweight", "I32", Packing::kAwq, cols_, words(rows_));
    return stored_matrix(describe("qweight", scheme_.format), codes, scales_by_group(),
                         {Packing::kAwq, zeros_by_group()});
  }

  Tensor gptq() {
    const StoredCodes codes = take_codes("qweight", "I32", Packing::kGptq, words(cols_), rows_);
    check_groups_in_order("g_idx");
    // Version 1 stores each zero point less one, but some symmetric files that claim to do not.
    StoredZeros zeros{Packing::kGptq, zeros_by_group(), scheme_.maker == Maker::kGptq ? 1 : 0};
    return stored_matrix(describe("qweight", scheme_.format), codes, scales_by_group(),
                         scheme_.symmetric ? StoredZeros{} : zeros);
  }

  Tensor fp4() {
    const bool model_opt = scheme_.maker == Maker::kModelOpt;
    const char* name = model_opt ? "weight" : "weight_packed";
    const StoredCodes codes = take_codes(name, "U8", Packing::kRows, rows_, ceil_div(cols_, 2));
    const bool nvidia = scheme_.group.cols == QuantisedBlock::kFineCols;
    StoredScales fines = nvidia
                             ? take_scales("weight_scale", {"F8_E4M3"}, {rows_, group_cols_})
                             : take_scales("weight_scale", {"U8", "F8_E8M0"}, {rows_, group_cols_});
    fines.grid = {fines.grid.data, group_cols_, 1};
    float scale = 1;
    if (nvidia) {
      const char* global = model_opt ? "weight_scale_2" : "weight_global_scale";
      const float stored = take_scales(global, {"F32", "BF16", "F16"}, {1}).at(0);
      scale = model_opt ? stored : 1 / stored;
      if (!std::isfinite(scale * 448)) checkpoint_.reject(stem_ + global, "makes weights infinite");
    }
    return stored_fp4_matrix(stem_ + name, rows_, cols_, codes, fines, scale);
  }

  [[nodiscard]] bool has(const char* name) const { return checkpoint_.has(stem_ + name); }
  [[nodiscard]] int words(int codes) const { return ceil_div(codes * bits_, 32); }

  [[nodiscard]] QuantisedMatrix::Description describe(const char* name, WeightFormat format) const {
    return {stem_ + name, format, rows_, cols_, scheme_.group};
  }

  const std::byte* take(const char* name, Checkpoint::Types types, const Shape& shape) {
    return checkpoint_.take_stored(stem_ + name, types, shape).bytes.data();
  }

  StoredCodes take_codes(const char* name, const char* type, Packing packing, int height,
                         int width) {
    const std::span bytes = checkpoint_.take_stored(stem_ + name, {type}, {height, width}).bytes;
    return {packing, bytes.data(), std::ssize(bytes) / height};
  }

  /// The grid's steps are left to the caller.
  StoredScales take_scales(const char* name, Checkpoint::Types types, const Shape& shape) {
    const std::map<std::string_view, ScaleType> known{
        {"BF16", ScaleType::kBf16},    {"F16", ScaleType::kF16}, {"F32", ScaleType::kF32},
        {"F8_E4M3", ScaleType::kE4m3}, {"U8", ScaleType::kE8m0}, {"F8_E8M0", ScaleType::kE8m0}};
    const StoredTensor& stored = checkpoint_.take_stored(stem_ + name, types, shape);
    const StoredScales scales{known.at(stored.dtype), {stored.bytes.data()}};
    if (!scales.all_finite(shape.size() == 1 ? shape[0] : shape[0] * shape[1]))
      checkpoint_.reject(stem_ + name, "holds a scale that is not finite");
    return scales;
  }

  StoredScales scales_by_row(const char* name) {
    const StoredScales scales =
        take_scales(name, {"F32", "BF16", "F16", "F8_E8M0", "U8"}, {group_rows_, group_cols_});
    return {scales.type, {scales.grid.data, group_cols_, 1}};
  }

  StoredScales scales_by_group() {
    const StoredScales scales = take_scales("scales", {"F16", "BF16", "F32"}, {group_cols_, rows_});
    return {scales.type, {scales.grid.data, 1, rows_}};
  }

  Grid zeros_by_group() {
    return {take("qzeros", {"I32"}, {group_cols_, words(rows_)}), 1, words(rows_)};
  }

  StoredZeros byte_zeros() {
    return {Packing::kSignedRows,
            {take("weight_zero_point", {"I8"}, {group_rows_, group_cols_}), group_cols_, 1}};
  }

  /// The config has been believed so far, but only this tensor can be relied on.
  void check_groups_in_order(const char* name) {
    if (!has(name)) return;
    const std::byte* groups = take(name, {"I32"}, {cols_});
    for (int col = 0; col < cols_; ++col) {
      int32_t group = 0;
      std::memcpy(&group, groups + col * sizeof(group), sizeof(group));
      if (group == col / scheme_.group.cols) continue;
      checkpoint_.reject(stem_ + name,
                         "scatters the groups, as desc_act does, which is not supported");
    }
  }

  Checkpoint& checkpoint_;
  std::string stem_;
  QuantisationScheme scheme_;
  int rows_;
  int cols_;
  int bits_;
  int group_rows_;  // how many groups there are down the matrix,
  int group_cols_;  // and across it
};

bool ends_with_any(std::string_view name, std::initializer_list<std::string_view> ends) {
  return std::ranges::any_of(ends, [&](std::string_view end) { return name.ends_with(end); });
}

}  // namespace

bool holds_quantised(const Checkpoint& checkpoint, const std::string& module) {
  const StoredTensor* weight = checkpoint.find(module + ".weight");
  if (weight == nullptr)
    return checkpoint.has(module + ".qweight") || checkpoint.has(module + ".weight_packed");
  return weight->dtype != "BF16" && weight->dtype != "F16" && weight->dtype != "F32";
}

Tensor take_quantised(Checkpoint& checkpoint, const std::string& module, const Shape& shape,
                      const QuantisationScheme& scheme) {
  return MatrixReader(checkpoint, module, shape, scheme).read();
}

std::vector<Tensor> take_mxfp4_stack(Checkpoint& checkpoint, const std::string& name,
                                     const Shape& shape, int parts) {
  constexpr int64_t kGroupCols = 32;
  const std::string blocks = name + "_blocks";
  const auto [count, rows, cols] = std::array{shape[0], shape[1], shape[2]};
  if (cols % kGroupCols != 0) {
    checkpoint.reject(blocks, "has groups of 32 columns, but config.json calls for " +
                                  std::to_string(cols) + " columns");
  }
  const int64_t groups = cols / kGroupCols;
  const std::byte* codes =
      checkpoint.take_stored(blocks, {"U8"}, {count, rows, groups, kGroupCols / 2}).bytes.data();
  const std::byte* scales =
      checkpoint.take_stored(name + "_scales", {"U8", "F8_E8M0"}, {count, rows, groups})
          .bytes.data();
  if (!StoredScales{ScaleType::kE8m0, {scales}}.all_finite(count * rows * groups))
    checkpoint.reject(name + "_scales", "holds a scale that is not finite");
  std::vector<Tensor> matrices;
  for (int64_t i = 0; i < count * parts; ++i) {
    const int64_t first_row = i / parts * rows + i % parts;
    matrices.push_back(
        stored_fp4_matrix(blocks, static_cast<int>(rows / parts), static_cast<int>(cols),
                          {Packing::kRows, codes + first_row * cols / 2, parts * cols / 2},
                          {ScaleType::kE8m0, {scales + first_row * groups, parts * groups, 1}}, 1));
  }
  return matrices;
}

std::vector<std::string> pass_over_extras(Checkpoint& checkpoint) {
  bool activations = false;
  bool cache = false;
  for (const std::string& name : checkpoint.left_over()) {
    const bool of_activations =
        ends_with_any(name, {".input_scale", ".input_zero_point", ".input_global_scale",
                             ".activation_scale", ".output_scale", ".q_scale", ".prob_scale"});
    const bool of_cache = ends_with_any(name, {".k_scale", ".v_scale", ".kv_scale", ".k_zero_point",
                                               ".v_zero_point", ".k_bias", ".v_bias"});
    // AutoGPTQ gave every matrix a bias, of zeros where the model has none.
    const bool idle_bias = name.ends_with(".bias") &&
                           std::ranges::all_of(checkpoint.find(name)->bytes,
                                               [](std::byte b) { return b == std::byte{}; });
    if (of_activations || of_cache || idle_bias) checkpoint.pass_over(name);
    activations = activations || of_activations;
    cache = cache || of_cache;
  }
  std::vector<std::string> notes;
  if (activations)
    notes.emplace_back(
        "the checkpoint's scales for activations are not used: only weights are quantised");
  if (cache) {
    notes.emplace_back(
        "the checkpoint's scales for the KV cache are not used: cache_type_k and cache_type_v "
        "choose its types");
  }
  return notes;
}

}  // namespace longwave
