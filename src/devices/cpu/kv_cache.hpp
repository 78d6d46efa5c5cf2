// The CPU's KV cache. A page holds every layer of its group, so only the pages in use are
// committed.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "abi/step.hpp"
#include "devices/cpu/buffer.hpp"
#include "devices/cpu/kernels/kernels.hpp"
#include "graph/graph.hpp"
#include "kv/pools.hpp"
#include "kv/scheme.hpp"

namespace longwave::cpu {

/// A layer of bf16 keys and values lies as the attention kernel reads it. In any other layer, a
/// compressed part is centred and rotated, and a page is dequantised to that layout as it is read.
class KvCache {
 public:
  KvCache(std::vector<AttentionSpec> layers, kv::Scheme scheme, std::span<const kv::Group> groups,
          int slots, int max_seq_length, int step_rows);

  /// As kv::groups_of(), but with this layout's padding.
  static std::vector<kv::Group> groups_of(const Graph& graph, const kv::Scheme& scheme);

  [[nodiscard]] const std::vector<AttentionSpec>& layers() const { return specs_; }
  [[nodiscard]] size_t page_stride(int layer) const {
    return pools_[specs_[layer].kv_group].pages.stride();
  }
  [[nodiscard]] int32_t* page_table(int group, int slot) { return pools_[group].tables[slot]; }
  [[nodiscard]] bool rotated(int layer, int part) const {
    return scheme_.type(layer, part) != kv::Type::kBf16;
  }
  [[nodiscard]] bool plain(int layer) const {
    return !rotated(layer, kv::kKeys) && !rotated(layer, kv::kValues);
  }

  /// Of a plain layer.
  [[nodiscard]] uint16_t* head(int32_t page, int layer, int kv_head) {
    return pools_[specs_[layer].kv_group].pages[page] + layers_[layer].first +
           kv_head * layers_[layer].head_size;
  }

  /// [layer][kv_width]
  void set_key_means(std::span<const float> means) {
    key_means_.assign(means.begin(), means.end());
  }

  /// What is taken off a head's keys, if they are rotated().
  [[nodiscard]] const float* key_mean(int layer, int kv_head) const {
    return &key_means_[layers_[layer].means_before +
                       static_cast<size_t>(kv_head) * specs_[layer].head_dim];
  }

  /// Of a layer that is not plain. It overwrites `vector`.
  void append(const Row& row, int layer, int kv_head, int part, std::span<float> vector);
  /// The first `count` positions of a slot's page `index`, as the query at `row` sees them.
  void dequantise(const Row& row, int index, int count, int layer, int kv_head, uint16_t* head);
  /// As Backend's.
  void resume(int slot, int position);

 private:
  struct Layer {
    size_t first;  // in a page, in 16-bit words, as is the size
    size_t head_size;
    size_t heads_before;  // in earlier layers, as is the next
    size_t means_before;
  };

  struct Pool {
    Buffer<uint16_t> pages;
    Buffer<int32_t> tables;
  };

  [[nodiscard]] std::byte* quantised(int slot, int index, int layer, int kv_head, int part);
  [[nodiscard]] uint16_t* exact(int slot, int index, int layer, int kv_head, int part);
  void dequantise_into_ring(int slot, int index, int layer, int kv_head, int part);

  std::vector<AttentionSpec> specs_;
  kv::Scheme scheme_;
  kv::ExactRule rule_;
  std::vector<Layer> layers_;
  std::vector<Pool> pools_;
  size_t heads_ = 0;              // of all layers
  Buffer<uint16_t> exact_{0, 0};  // [slot, layer and head, part and place][position][feature]
  std::vector<float> key_means_;
};

}  // namespace longwave::cpu
