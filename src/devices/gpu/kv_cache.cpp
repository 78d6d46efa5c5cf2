#include "devices/gpu/kv_cache.hpp"

#include <algorithm>
#include <utility>

#include "checkpoint/float16.hpp"
#include "graph/heads.hpp"

namespace longwave::gpu {
namespace {

/// Of one layer's keys, or values.
int64_t page_bytes(const AttentionSpec& spec, kv::Type type) {
  return int64_t{kPageTokens} * spec.kv_heads * kv::vector_bytes(type, spec.head_dim);
}

int64_t page_values(const AttentionSpec& spec) {
  return int64_t{2} * kPageTokens * spec.kv_width();
}

/// Where the cache has a feature of the model's keys; and the other way round.
int cached_feature(const AttentionSpec& spec, int feature) {
  return spec.halved ? halved_feature(feature, spec.head_dim) : feature;
}

}  // namespace

KvCache::KvCache(Driver& driver, const Graph& graph, const Program& program, kv::Scheme scheme,
                 int slots, int max_seq_length, Arena& arena)
    : driver_(driver),
      program_(program),
      scheme_(std::move(scheme)),
      slots_(slots),
      table_stride_(SplitRule::pages(max_seq_length - 1)),
      first_features_{0} {
  const std::vector<AttentionSpec> layers = graph.attention_layers();
  for (const AttentionSpec& spec : layers) first_features_.push_back(kv_width() + spec.kv_width());
  arena.reserve(page_tables_, std::ssize(graph.kv_windows) * slots * table_stride_);
  if (!scheme_.compresses()) return;
  // Prefill keeps only a chunk's last pages, so the megakernel's rows set the ring's size.
  for (kernels::KvPool& pool : view_) pool.exact = scheme_.exact_rule(kernels::kNarrowRows);
  arena.reserve(exact_, slots * scheme_.bytes_per_slot(graph, kernels::kNarrowRows));
  arena.reserve(parts_, 2 * std::ranges::count(program.stages, TaskKind::kAttend, &Stage::kind));
  arena.reserve(means_, kv_width());
}

void KvCache::allocate(std::span<const kv::Group> groups) {
  const int64_t survey_bytes = int64_t{2} * kPageTokens * kv_width() * int64_t{sizeof(wave::Bf16)};
  pages_ = driver_.allocate(std::max(survey_bytes, kv::pool_bytes(groups)));

  std::vector<kernels::KvPart> parts;
  std::vector<std::array<kernels::KvPart, 2>> of_layers(first_features_.size());
  kernels::KvPart next{static_cast<std::byte*>(pages_.get()), exact_, nullptr, {}};
  for (int op = 0; op < std::ssize(program_.attentions); ++op) {
    const AttentionSpec& spec = program_.attentions[op];
    kernels::KvPool& pool = view_[op];
    pool.values = reinterpret_cast<wave::Bf16*>(next.pages);
    pool.page_tables = page_table(spec.kv_group, 0);
    pool.pages = pool.instance_pages = static_cast<int32_t>(groups[spec.kv_group].pages);
    pool.table_stride = table_stride_;
    if (parts_ != nullptr) pool.parts = parts_ + parts.size();
    for (const Stage* stage : program_.instances(op, /*of_attention=*/true)) {
      std::array<kernels::KvPart, 2>& of_layer = of_layers[stage->kv_layer];
      if (spec.borrows) {
        parts.insert(parts.end(), of_layer.begin(), of_layer.end());
        pool.values = reinterpret_cast<wave::Bf16*>(of_layer[kv::kKeys].pages);
        pool.instance_pages = 0;
        continue;
      }
      for (const int part : {kv::kKeys, kv::kValues}) {
        next.type = scheme_.type(stage->kv_layer, part);
        const bool compressed = next.type != kv::Type::kBf16;
        next.means =
            compressed && part == kv::kKeys ? means_ + first_features_[stage->kv_layer] : nullptr;
        parts.push_back(of_layer[part] = next);
        next.pages += pool.pages * page_bytes(spec, next.type);
        if (compressed)
          next.exact += page_bytes(spec, kv::Type::kBf16) * slots_ * pool.exact.slot_pages();
      }
    }
  }
  if (parts_ != nullptr) driver_.upload(parts_, parts.data(), std::span(parts).size_bytes());
  const auto pages = static_cast<int32_t>(groups[0].pages);
  draft_pool_ = {reinterpret_cast<wave::Bf16*>(next.pages),
                 page_table(0, 0),
                 pages,
                 pages,
                 table_stride_,
                 {},
                 nullptr};
}

KvPools KvCache::view_of_draft(const Program& pass) const {
  KvPools pools{};
  kernels::KvPool next = draft_pool_;
  for (int op = 0; op < std::ssize(pass.attentions); ++op) {
    pools[op] = next;
    next.values += std::ssize(pass.instances(op, /*of_attention=*/true)) * next.pages *
                   page_values(pass.attentions[op]);
  }
  return pools;
}

void KvCache::map_pages(int group, int slot, int first_index, std::span<const int32_t> pages) {
  driver_.upload(page_table(group, slot) + first_index, pages.data(), pages.size_bytes());
}

void KvCache::resume(int slot, int position) {
  for (int op = 0; op < std::ssize(program_.attentions); ++op) {
    const AttentionSpec& spec = program_.attentions[op];
    const kernels::DequantiseLaunch launch{
        .kv = view_[op],
        .instances = static_cast<int>(program_.instances(op, /*of_attention=*/true).size()),
        .kv_heads = spec.kv_heads,
        .head_dim = spec.head_dim,
        .slot = slot,
        .first_page = std::max(view_[op].exact.first_in_ring(position),
                               first_kept_page(position, spec.window)),
        .end_page = position / kPageTokens};
    if (!spec.borrows && launch.first_page < launch.end_page) driver_.dequantise(launch);
  }
}

KvPools KvCache::survey_view() const {
  KvPools pools{};
  auto* values = static_cast<wave::Bf16*>(pages_.get());
  for (int op = 0; op < std::ssize(program_.attentions); ++op) {
    const AttentionSpec& spec = program_.attentions[op];
    const std::vector<const Stage*> instances = program_.instances(op, /*of_attention=*/true);
    pools[op] = {values, view_[op].page_tables, 1, spec.borrows ? 0 : 1, table_stride_, {},
                 nullptr};
    const Stage& owner = program_.owner_of_keys(*instances[0]);
    pools[op].values = pools[owner.op].values + owner.instance * page_values(spec);
    if (!spec.borrows) values += std::ssize(instances) * page_values(spec);
  }
  return pools;
}

std::vector<float> KvCache::read_survey_keys() {
  const KvPools pools = survey_view();
  std::vector<float> keys;
  for (const Stage& stage : program_.stages) {
    if (!caches(stage)) continue;
    const AttentionSpec& spec = program_.attentions[stage.op];
    const int size = spec.head_dim;
    std::vector<uint16_t> page(page_values(spec));
    driver_.download(page.data(), pools[stage.op].values + stage.instance * page.size(),
                     std::span(page).size_bytes());
    for (int position = 0; position < kPageTokens; ++position) {
      for (int feature = 0; feature < spec.kv_width(); ++feature) {
        const int i = cached_feature(spec, feature);
        const int row = i / size * 2 * kPageTokens + position;
        keys.push_back(bf16_to_float(page[row * size + (i % size ^ position % 8 * kv::kChunk)]));
      }
    }
  }
  return keys;
}

void KvCache::set_key_means(std::span<const float> means) {
  if (means_ == nullptr) return;
  std::vector<float> cached;
  for (const Stage& stage : program_.stages) {
    if (!caches(stage)) continue;
    const AttentionSpec& spec = program_.attentions[stage.op];
    for (int i = 0; i < spec.kv_width(); ++i)
      cached.push_back(means[first_features_[stage.kv_layer] + cached_feature(spec, i)]);
  }
  driver_.upload(means_, cached.data(), std::span(cached).size_bytes());
}

}  // namespace longwave::gpu
