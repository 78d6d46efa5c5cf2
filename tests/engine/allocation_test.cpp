#include <gtest/gtest.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <new>

#include "devices/small_model.hpp"
#include "longwave/engine.hpp"

namespace {

std::atomic<int64_t> allocations{0};

}  // namespace

// Not inlined, or the compiler would see free() take what came from operator new.
[[gnu::noinline]] void* operator new(size_t bytes) {
  ++allocations;
  if (void* block = std::malloc(bytes)) return block;
  throw std::bad_alloc();
}
[[gnu::noinline]] void* operator new(size_t bytes, const std::nothrow_t&) noexcept {
  ++allocations;
  return std::malloc(bytes);
}
[[gnu::noinline]] void operator delete(void* block) noexcept { std::free(block); }
[[gnu::noinline]] void operator delete(void* block, size_t) noexcept { std::free(block); }

namespace longwave::test {
namespace {

TEST(Allocation, NoneIsMadeForADraft) {
  EngineOptions options;
  options.device = "cpu";
  options.threads = 1;
  options.speculate = "ngram";
  options.hf_overrides = small_overrides();
  Engine engine(kSmallModel, options);
  SamplingParams greedy;
  greedy.temperature = 0;
  greedy.max_tokens = 200;

  int64_t before = 0;
  for (int run = 0; run < 2; ++run) {  // The first makes the plans.
    engine.submit(std::array{1, 2, 3}, greedy);
    before = allocations;
    while (!engine.idle()) engine.step();
  }
  EXPECT_EQ(allocations, before);
  EXPECT_GT(engine.stats().drafts.accepted_tokens, 0);
}

TEST(Allocation, NoneIsMadeForARecurrentState) {
  EngineOptions options;
  options.device = "cpu";
  options.threads = 1;
  options.speculate = "ngram";
  options.enable_prefix_caching = true;
  Engine engine(checkpoint_path("recurrent/qwen3_5"), options);
  SamplingParams greedy;
  greedy.temperature = 0;
  greedy.max_tokens = 200;

  int64_t before = 0;
  for (greedy.cache_salt = 0; greedy.cache_salt < 2; ++greedy.cache_salt) {
    engine.submit(std::array{1, 2, 3}, greedy);
    before = allocations;
    while (!engine.idle()) engine.step();
  }
  EXPECT_EQ(allocations, before);
}

TEST(Allocation, NoneIsMadeForATokenOnceThePlansAreCached) {
  EngineOptions options;
  options.device = "cpu";
  options.threads = 2;
  options.enable_prefix_caching = true;
  options.hf_overrides = small_overrides();
  Engine engine(kSmallModel, options);
  SamplingParams params;
  params.top_k = 50;
  params.top_p = 0.9F;
  params.max_tokens = 300;

  const auto allocations_in_steps = [&](unsigned seed) {
    for (const int length : {3, 70, 200}) {
      engine.submit(random_tokens(length, kSmallVocab, seed + length), params);
    }
    const int64_t before = allocations;
    while (!engine.idle()) engine.step();
    return allocations - before;
  };
  EXPECT_GT(allocations_in_steps(1), 0);
  EXPECT_EQ(allocations_in_steps(2), 0);
}

}  // namespace
}  // namespace longwave::test
