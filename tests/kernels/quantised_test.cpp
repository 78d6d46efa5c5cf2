// The compressed cache's kernels against the host's codec and the CPU back end, at both wave
// widths.
#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <numeric>
#include <random>

#include "checkpoint/float16.hpp"
#include "devices/attention_probe.hpp"
#include "devices/gpu/backend.hpp"
#include "kernels/step_rig.hpp"
#include "kv/codec.hpp"
#include "support/gpus.hpp"

namespace longwave::test {
namespace {

using enum kv::Type;

/// A layer's keys and values, as pages of codes.
struct QuantisedPages {
  static constexpr int kHeads = 16;

  QuantisedPages(kv::LayerTypes layer_types, int size, int count)
      : types(layer_types), head_dim(size), rows(count) {
    for (const int part : {kv::kKeys, kv::kValues}) {
      bytes[part].resize(pages_for(rows) * kPageTokens * kHeads *
                         kv::vector_bytes(types[part], head_dim));
    }
  }

  /// Calls `visit(offset_in_the_input, planes, position_in_slab, slab)` for each vector.
  template <class Visit>
  void for_each(Visit visit) {
    for (int64_t i = 0; i < int64_t{rows} * 2 * kHeads; ++i) {
      const int64_t row = i / (2L * kHeads);
      const int64_t part = i / kHeads % 2;
      const kv::Planes planes{types[part], head_dim, kv::kSlabPositions};
      const int64_t place =
          (row / kPageTokens * kHeads + i % kHeads) * kPageTokens + row % kPageTokens;
      visit(i * head_dim, planes, static_cast<int>(row % kv::kSlabPositions),
            &bytes[part][place / kv::kSlabPositions * planes.bytes()]);
    }
  }

  /// From [row][key, value][head][head_dim].
  void encode_on_host(std::span<const uint16_t> input) {
    std::vector<float> vector(head_dim);
    for_each([&](int64_t at, const kv::Planes& planes, int position, std::byte* slab) {
      std::ranges::transform(input.subspan(at, head_dim), vector.begin(), bf16_to_float);
      kv::rotate(vector);
      kv::encode(vector, planes, position, slab);
    });
  }

  /// By prefill's append, for a model with no queries, no norm and no RoPE.
  void encode_on(gpu::Driver& driver, std::span<const uint16_t> input) {
    std::vector<gpu::Allocation> memory;
    const auto upload = [&]<class T>(const std::vector<T>& values) {
      void* copy = memory.emplace_back(driver.allocate(std::span(values).size_bytes())).get();
      driver.upload(copy, values.data(), std::span(values).size_bytes());
      return static_cast<T*>(copy);
    };
    std::vector<Row> positions(rows);
    for (int row = 0; row < rows; ++row) positions[row].position = row;
    std::vector<int32_t> table(pages_for(rows));
    std::iota(table.begin(), table.end(), 0);
    const std::vector<kernels::KvPart> parts{{upload(bytes[0]), nullptr, nullptr, types[0]},
                                             {upload(bytes[1]), nullptr, nullptr, types[1]}};
    kernels::PrefillLaunch launch{};
    launch.factor = 1;
    launch.projected_stride = 2 * kHeads * head_dim;
    launch.attention.rope_turns = upload(std::vector<uint64_t>(head_dim / 2));
    launch.attention.rope_magnitude = 1;
    launch.attention.kv_heads = kHeads;
    launch.attention.kv.page_tables = upload(table);
    launch.attention.kv.parts = upload(parts);
    launch.rows = upload(positions);
    launch.projected =
        reinterpret_cast<wave::Bf16*>(upload(std::vector(input.begin(), input.end())));
    launch.job = kernels::RowJob::kHeads;
    launch.head_dim = head_dim;
    driver.prefill_kernels()->finish(launch, rows);
    for (const int part : {kv::kKeys, kv::kValues})
      driver.download(bytes[part].data(), parts[part].pages, bytes[part].size());
  }

  [[nodiscard]] size_t values() const { return size_t{2} * rows * kHeads * head_dim; }

  kv::LayerTypes types;
  int head_dim;
  int rows;
  std::vector<std::byte> bytes[2];
};

class Quantised : public GpuTest<std::string> {};
INSTANTIATE_TEST_SUITE_P(Gpus, Quantised,
                         testing::Values("cuda", "hip", "gfx90a", "gfx942", "gfx950"),
                         [](const auto& test) { return test.param; });

TEST_P(Quantised, BytesAreTheHostsButForTies) {
  std::mt19937 random(1);
  std::normal_distribution<float> gaussian;
  for (const int head_dim : {64, 128, 256}) {
    for (const kv::LayerTypes types : {kv::LayerTypes{kTurbo4, kTurbo3}, {kTurbo2, kQ8}}) {
      QuantisedPages expected(types, head_dim, kPageTokens + 1);
      QuantisedPages actual = expected;
      std::vector<uint16_t> input(expected.values());
      std::ranges::generate(input, [&] { return float_to_bf16(gaussian(random)); });
      expected.encode_on_host(input);
      actual.encode_on(*open(), input);
      for (const int part : {kv::kKeys, kv::kValues}) {
        const auto& bytes = expected.bytes[part];
        // A sum's order moves a value by 1e-7, and q8_0's steps are 1e-2 apart, so of some 100,000
        // values a few may round the other way.
        EXPECT_LE(std::transform_reduce(bytes.begin(), bytes.end(), actual.bytes[part].begin(), 0,
                                        std::plus{}, std::not_equal_to{}),
                  8)
            << kv::name_of(types[part]) << ", size " << head_dim;
      }
    }
  }
}

TEST_P(Quantised, ThousandsOfEqualVectorsComeBackEqualAndWhole) {
  QuantisedPages pages({kTurbo4, kTurbo4}, 128, 257);
  QuantisedPages again = pages;
  std::vector<float> ramp(pages.head_dim);
  std::iota(ramp.begin(), ramp.end(), 1.0F);
  std::vector<uint16_t> input(pages.values());
  for (size_t i = 0; i < input.size(); ++i) input[i] = float_to_bf16(ramp[i % ramp.size()]);
  pages.encode_on(*open(), input);
  again.encode_on(*open(), input);
  EXPECT_TRUE(std::ranges::equal(pages.bytes, again.bytes));

  std::vector<float> first;
  std::vector<float> decoded(ramp.size());
  int different = 0;
  pages.for_each([&](int64_t at, const kv::Planes& planes, int position, std::byte* slab) {
    kv::decode(slab, planes, position, decoded);
    if (at == 0) first = decoded;
    different += decoded == first ? 0 : 1;
  });
  EXPECT_EQ(different, 0);
  kv::unrotate(first);
  EXPECT_LT(relative_error(first, ramp), 0.12);  // Four bits cost 0.097 on average.
}

/// Runs one sequence in steps of these sizes. A step of nine is one of its rows and eight others'.
std::vector<float> probe_logits(Backend& backend, std::span<const int> steps) {
  constexpr int kWide = 9;
  backend.map_pages(0, 0, 0, std::array{3, 1, 2, 0, 7, 6, 4, 5});
  for (int slot = 1; slot < kWide; ++slot) backend.map_pages(0, slot, 0, std::array{7 + slot});
  const std::vector<TokenId> tokens = random_tokens(8 * kPageTokens, AttentionProbe::kWidth, 1);
  std::vector<float> logits;
  int position = 0;
  for (const int count : steps) {
    std::vector<Row> rows;
    std::vector<Output> outputs;
    for (int row = 0; row < count; ++row) {
      if (count == kWide && row > 0) {
        rows.push_back({row, row, 0});
        continue;
      }
      rows.push_back({tokens[position], 0, position});
      outputs.push_back({{}, row});
      ++position;
    }
    backend.submit(rows, outputs);
    backend.collect();
    const size_t done = logits.size();
    logits.resize(done + outputs.size() * AttentionProbe::kWidth);
    backend.read_logits(std::span(logits).subspan(done));
  }
  return logits;
}

// Prefill, then steps in both kernels, with first, quantised, recent and fresh positions in each.
TEST_P(Quantised, AttentionIsTheCpusWithinAHundredth) {
  constexpr std::array kSteps{64, 64, 64, 7, 1, 9};
  for (const auto& [head_dim, scheme] : {std::pair{128, kv::Scheme{{{kTurbo4, kTurbo3}}, 1, 1}},
                                         {64, kv::Scheme{{{kTurbo3, kQ8}}, 0, 0}},
                                         {64, kv::Scheme{{{kTurbo2, kTurbo4}}, 0, 2}}}) {
    const AttentionProbe probe(head_dim);
    BackendOptions options = rig_options();
    options.max_rows = kPageTokens;
    options.slots = 9;
    options.kv = scheme;
    gpu::GpuBackend backend(open(), probe.model, options);
    const std::vector<float> actual = probe_logits(backend, kSteps);
    const std::vector<float> expected =
        probe_logits(*make_backend({}, probe.model, options), kSteps);
    EXPECT_LE(largest_difference(actual, expected), 0.01) << kv::name_of(scheme.type(0, kv::kKeys));
  }
}

// Steps append across a page's end and for many sequences, and later steps read it all back.
TEST_P(Quantised, StepsAppendEveryRowAndHeadWhateverTheWorkers) {
  constexpr int kSequences = 19;
  constexpr Case kCase{"FourHeads", 64, 64, 4, 4, 64, 32, 0, 0, 1};
  const Model model = make_model(kCase);
  const auto last_logits = [&](Backend& backend) {
    backend.map_pages(0, 0, 0, std::array{0, kSequences});
    for (int slot = 1; slot < kSequences; ++slot) backend.map_pages(0, slot, 0, std::array{slot});
    std::vector<int> lengths(kSequences);
    for (const auto& [sequences, count] :
         {std::pair{1, kPageTokens - 4}, {1, 7}, {kSequences, 2}, {8, 1}}) {
      std::vector<Row> rows;
      std::vector<Output> outputs;
      for (int i = 0; i < sequences * count; ++i) {
        rows.push_back({i % kCase.vocab, i / count, lengths[i / count]++});
        if (count == 1) outputs.push_back({{}, i});
      }
      backend.submit(rows, outputs);
      backend.collect();
    }
    std::vector<float> logits(8L * kCase.vocab);
    backend.read_logits(logits);
    return logits;
  };
  for (const int recent_pages : {0, 1}) {
    BackendOptions options = rig_options();
    options.max_rows = kPageTokens;
    options.slots = kSequences;
    options.wanted_pages = options.needed_pages = kSequences + 1;
    options.max_seq_length = 2 * kPageTokens;
    options.kv = {{{kQ8, kQ8}, {kBf16, kQ8}}, 0, recent_pages};
    const std::vector<float> expected = last_logits(*make_backend({}, model, options));
    const std::vector<float> actual =
        last_logits(*std::make_unique<gpu::GpuBackend>(open(), model, options));
    EXPECT_LT(relative_error(actual, expected), kSmallModelError) << recent_pages;
    options.workers = 3;
    EXPECT_TRUE(last_logits(*std::make_unique<gpu::GpuBackend>(open(), model, options)) == actual);
  }
}

// Hopper takes six cached pages of a turbo type at once. So many values average out to a small
// output, which only a relative bound can judge.
TEST_P(Quantised, ALongSplitIsTheCpus) {
  if (emulated(gpu())) GTEST_SKIP() << "CDNA takes long splits as it does short ones";
  constexpr std::array kSteps{64, 64, 64, 64, 64, 64, 64, 7, 1, 9};
  constexpr size_t kPrefilled = 7L * kPageTokens * AttentionProbe::kWidth;
  for (const int head_dim : {64, 128}) {
    for (const kv::LayerTypes types :
         {kv::LayerTypes{kTurbo4, kTurbo3}, {kTurbo3, kTurbo2}, {kTurbo2, kTurbo4}}) {
      const AttentionProbe probe(head_dim);
      BackendOptions options = rig_options();
      options.max_rows = kPageTokens;
      options.slots = 9;
      options.kv = {{types}, 1, 1};
      gpu::GpuBackend backend(open(), probe.model, options);
      backend.megakernel().tune(backend.megakernel().tuning(kernels::kMaxRows));
      const std::vector<float> actual = probe_logits(backend, kSteps);
      const std::vector<float> expected =
          probe_logits(*make_backend({}, probe.model, options), kSteps);
      EXPECT_LT(relative_error(std::span(actual).subspan(kPrefilled),
                               std::span(expected).subspan(kPrefilled)),
                kSmallModelError)
          << kv::name_of(types[kv::kKeys]) << ", size " << head_dim;
    }
  }
}

}  // namespace
}  // namespace longwave::test
