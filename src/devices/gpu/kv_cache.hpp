// The GPU's KV cache: its pages, its page tables and, if it is compressed, what guards its quality.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "abi/launch.hpp"
#include "devices/gpu/arena.hpp"
#include "devices/gpu/driver.hpp"
#include "graph/program.hpp"
#include "kv/pools.hpp"
#include "kv/scheme.hpp"

namespace longwave::gpu {

/// One for each attention operator.
using KvPools = std::array<kernels::KvPool, kernels::kMaxAttentions>;

class KvCache {
 public:
  /// Reserves all but the pages in `arena`.
  KvCache(Driver& driver, const Graph& graph, const Program& program, kv::Scheme scheme, int slots,
          int max_seq_length, Arena& arena);
  KvCache(const KvCache&) = delete;
  KvCache& operator=(const KvCache&) = delete;

  /// Call once the arena is on the device.
  void allocate(std::span<const kv::Group> groups);

  [[nodiscard]] const KvPools& view() const { return view_; }
  /// A trained draft's layers lie after the model's, in bf16, and take the first group's pages.
  [[nodiscard]] KvPools view_of_draft(const Program& pass) const;
  /// As Backend's.
  void map_pages(int group, int slot, int first_index, std::span<const int32_t> pages);
  void resume(int slot, int position);

  /// The same memory as one page of bf16, and the keys in that, [layer][position][kv_width].
  [[nodiscard]] KvPools survey_view() const;
  std::vector<float> read_survey_keys();
  void set_key_means(std::span<const float> means);

 private:
  /// Of all the layers' keys, or values, at one position.
  [[nodiscard]] int64_t kv_width() const { return first_features_.back(); }
  [[nodiscard]] bool caches(const Stage& stage) const {
    return stage.kind == TaskKind::kAttend && !program_.attentions[stage.op].borrows;
  }
  [[nodiscard]] int32_t* page_table(int group, int slot) const {
    return page_tables_ + (int64_t{group} * slots_ + slot) * table_stride_;
  }

  Driver& driver_;
  const Program& program_;
  kv::Scheme scheme_;
  int slots_;
  int table_stride_;
  std::vector<int64_t> first_features_;  // of each layer among those, and then their count
  Allocation pages_;
  KvPools view_{};
  kernels::KvPool draft_pool_{};
  int32_t* page_tables_ = nullptr;
  kernels::KvPart* parts_ = nullptr;
  std::byte* exact_ = nullptr;
  float* means_ = nullptr;
};

}  // namespace longwave::gpu
