#include "devices/cpu/kv_cache.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "checkpoint/float16.hpp"
#include "kv/codec.hpp"

namespace longwave::cpu {
namespace {

size_t part_bytes(kv::Type type, int head_dim) {
  return size_t{kPageTokens} * kv::vector_bytes(type, head_dim);
}

/// In 16-bit words.
size_t head_size(const AttentionSpec& spec, const kv::Scheme& scheme, int layer) {
  const kv::Type keys = scheme.type(layer, kv::kKeys);
  const kv::Type values = scheme.type(layer, kv::kValues);
  if (keys == kv::Type::kBf16 && values == kv::Type::kBf16) return HeadLayout{spec.head_dim}.size();
  return (part_bytes(keys, spec.head_dim) + part_bytes(values, spec.head_dim)) / sizeof(uint16_t);
}

}  // namespace

KvCache::KvCache(std::vector<AttentionSpec> layers, kv::Scheme scheme,
                 std::span<const kv::Group> groups, int slots, int max_seq_length, int step_rows)
    : specs_(std::move(layers)), scheme_(std::move(scheme)), rule_(scheme_.exact_rule(step_rows)) {
  std::vector<size_t> page_words(groups.size());
  size_t largest_head = 0;
  for (int layer = 0; layer < std::ssize(specs_); ++layer) {
    const AttentionSpec& spec = specs_[layer];
    layers_.push_back(
        {page_words[spec.kv_group], head_size(spec, scheme_, layer), heads_, key_means_.size()});
    page_words[spec.kv_group] += layers_.back().head_size * spec.kv_heads;
    heads_ += spec.kv_heads;
    key_means_.resize(key_means_.size() + spec.kv_width());
    largest_head = std::max<size_t>(largest_head, spec.head_dim);
  }
  for (size_t group = 0; group < groups.size(); ++group) {
    pools_.push_back({Buffer<uint16_t>(groups[group].pages, page_words[group]),
                      Buffer<int32_t>(slots, SplitRule::pages(max_seq_length))});
  }
  if (scheme_.compresses())
    exact_ = {slots * heads_ * 2 * rule_.slot_pages(), kPageTokens * largest_head};
}

std::vector<kv::Group> KvCache::groups_of(const Graph& graph, const kv::Scheme& scheme) {
  std::vector<kv::Group> groups;
  groups.reserve(graph.kv_windows.size());
  for (const int window : graph.kv_windows) groups.push_back({.window = window});
  int layer = 0;
  for (const AttentionSpec& spec : graph.attention_layers()) {
    const size_t page_bytes = head_size(spec, scheme, layer++) * sizeof(uint16_t) * spec.kv_heads;
    groups[spec.kv_group].bytes_per_token += static_cast<int64_t>(page_bytes / kPageTokens);
  }
  return groups;
}

std::byte* KvCache::quantised(int slot, int index, int layer, int kv_head, int part) {
  auto* keys = reinterpret_cast<std::byte*>(
      head(page_table(specs_[layer].kv_group, slot)[index], layer, kv_head));
  return keys + part * part_bytes(scheme_.type(layer, kv::kKeys), specs_[layer].head_dim);
}

uint16_t* KvCache::exact(int slot, int index, int layer, int kv_head, int part) {
  if (!rotated(layer, part))
    return reinterpret_cast<uint16_t*>(quantised(slot, index, layer, kv_head, part));
  const size_t owner = (slot * heads_ + layers_[layer].heads_before + kv_head) * 2 + part;
  return exact_[owner * rule_.slot_pages() + rule_.place(index)];
}

void KvCache::append(const Row& row, int layer, int kv_head, int part, std::span<float> vector) {
  const int index = row.position / kPageTokens;
  const int place = row.position % kPageTokens;
  if (rotated(layer, part)) {
    const float* mean = key_mean(layer, kv_head);
    // What is quantised is what a bf16 cache would hold, as on a GPU.
    for (size_t i = 0; i < vector.size(); ++i) {
      vector[i] = bf16_to_float(float_to_bf16(vector[i])) - (part == kv::kKeys ? mean[i] : 0);
    }
    kv::rotate(vector);
    kv::encode(vector, {scheme_.type(layer, part), specs_[layer].head_dim, kPageTokens}, place,
               quantised(row.slot, index, layer, kv_head, part));
    if (!rule_.exact(index, row.position)) return;
  }
  std::ranges::transform(
      vector, exact(row.slot, index, layer, kv_head, part) + place * vector.size(), float_to_bf16);
}

void KvCache::dequantise(const Row& row, int index, int count, int layer, int kv_head,
                         uint16_t* head) {
  const HeadLayout layout{specs_[layer].head_dim};
  const size_t size = layout.head_dim;
  std::array<float, kv::kMostHeadDim> decoded{};
  std::array<uint16_t, kv::kMostHeadDim> narrowed{};
  for (const int part : {kv::kKeys, kv::kValues}) {
    const bool decodes = rotated(layer, part) && !rule_.exact(index, row.position);
    const std::byte* codes = quantised(row.slot, index, layer, kv_head, part);
    const uint16_t* kept = decodes ? nullptr : exact(row.slot, index, layer, kv_head, part);
    for (int place = 0; place < count; ++place) {
      if (decodes) {
        kv::decode(codes, {scheme_.type(layer, part), specs_[layer].head_dim, kPageTokens}, place,
                   decoded);
        std::transform(decoded.begin(), decoded.begin() + size, narrowed.begin(),
                       [](float value) { return float_to_bf16(value); });
      }
      const uint16_t* vector = decodes ? narrowed.data() : kept + place * size;
      if (part == kv::kValues) {
        std::copy_n(vector, size, head + layout.values_offset() + place * layout.stride());
      } else {
        for (size_t i = 0; i < size; ++i) head[i * kPageTokens + place] = vector[i];
      }
    }
  }
}

void KvCache::resume(int slot, int position) {
  for (int index = rule_.first_in_ring(position); index < position / kPageTokens; ++index) {
    for (int layer = 0; layer < std::ssize(layers_); ++layer) {
      for (int kv_head = 0; kv_head < specs_[layer].kv_heads; ++kv_head) {
        for (const int part : {kv::kKeys, kv::kValues}) {
          if (rotated(layer, part)) dequantise_into_ring(slot, index, layer, kv_head, part);
        }
      }
    }
  }
}

void KvCache::dequantise_into_ring(int slot, int index, int layer, int kv_head, int part) {
  const int size = specs_[layer].head_dim;
  std::array<float, kv::kMostHeadDim> decoded{};
  for (int place = 0; place < kPageTokens; ++place) {
    kv::decode(quantised(slot, index, layer, kv_head, part),
               {scheme_.type(layer, part), size, kPageTokens}, place, decoded);
    std::transform(decoded.begin(), decoded.begin() + size,
                   exact(slot, index, layer, kv_head, part) + ptrdiff_t{place} * size,
                   [](float value) { return float_to_bf16(value); });
  }
}

}  // namespace longwave::cpu
