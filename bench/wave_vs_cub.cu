// Times the wave library's reductions and scans beside CUB's, and its norms beside a copy.
//
// With ROCm it runs against hipCUB instead. That side is UNTESTED: it has never been built or run.
//   hipcc -x hip -std=c++20 -O3 -Iinclude bench/wave_vs_cub.cu -o wave_vs_cub && ./wave_vs_cub
#ifdef __HIP__
#include <hip/hip_runtime.h>

#include <hipcub/hipcub.hpp>
namespace peer = hipcub;
using PeerMax = hipcub::Max;
#define GPU(name) hip##name
#define PEER "hipCUB"
#else
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/warp/warp_reduce.cuh>
#include <cub/warp/warp_scan.cuh>
#include <cuda/functional>
namespace peer = cub;
#if CUB_VERSION >= 200800
using PeerMax = cuda::maximum<>;
#else
using PeerMax = cub::Max;
#endif
#define GPU(name) cuda##name
#define PEER "CUB"
#endif

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdio>
#include <functional>
#include <longwave/wave/wave.hpp>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

namespace wave = longwave::wave;
using Arch = wave::Native;

constexpr int kThreads = 256;
constexpr int kBlocks = 4224;
constexpr int kRepeats = 256;
constexpr int kSamples = 101;

void check(GPU(Error_t) error) {
  if (error != GPU(Success)) throw std::runtime_error(GPU(GetErrorString)(error));
}

template <class T>
std::shared_ptr<T> allocate(size_t count) {
  void* memory = nullptr;
  check(GPU(Malloc)(&memory, count * sizeof(T)));
  check(GPU(Memset)(memory, 0, count * sizeof(T)));
  return {static_cast<T*>(memory), [](T* freed) { static_cast<void>(GPU(Free)(freed)); }};
}

template <class T>
std::vector<T> download(const T* source, size_t count) {
  std::vector<T> values(count);
  check(GPU(GetLastError)());
  check(GPU(Memcpy)(values.data(), source, count * sizeof(T), GPU(MemcpyDeviceToHost)));
  return values;
}

/// Times the two in turn, on the device's clock. Prints both, and the peer's time over ours.
void race(const std::string& name, const std::function<void()>& ours,
          const std::function<void()>& theirs) {
  constexpr int kWarmUp = 10;
  std::array<GPU(Event_t), 2 * (kWarmUp + kSamples) + 1> events;
  for (auto& event : events) check(GPU(EventCreate)(&event));
  check(GPU(EventRecord)(events[0]));
  for (size_t i = 1; i < events.size(); ++i) {
    (i % 2 == 1 ? ours : theirs)();
    check(GPU(EventRecord)(events[i]));
  }
  check(GPU(DeviceSynchronize)());
  std::vector<float> us[2];
  for (size_t i = 2 * kWarmUp; i + 1 < events.size(); ++i) {
    float ms = 0;
    check(GPU(EventElapsedTime)(&ms, events[i], events[i + 1]));
    us[i % 2].push_back(1000 * ms);
  }
  for (auto& event : events) check(GPU(EventDestroy)(event));
  for (auto& times : us) std::sort(times.begin(), times.end());
  std::printf("%-30s %8.1f %8.1f %8.1f %8.1f %7.3f\n", name.c_str(), us[0][50], us[0][99],
              us[1][50], us[1][99], us[1][50] / us[0][50]);
}

enum Kind { kReduceToOne, kReduceToAll, kInclusive, kExclusive };

template <Kind kKind, class T, class Op>
__device__ T our_wave(T x, Op op) {
  if constexpr (kKind == kReduceToOne) return wave::reduce_to_last<Arch>(x, op);
  if constexpr (kKind == kReduceToAll) return wave::reduce<Arch>(x, op);
  if constexpr (kKind == kInclusive) return wave::inclusive_scan<Arch>(x, op);
  if constexpr (kKind == kExclusive) return wave::exclusive_scan<Arch>(x, op);
}

template <Kind kKind, class T, class Op>
__device__ T our_block(T x, Op op) {
  __shared__ wave::Block<Arch, kThreads, T> block;
  if constexpr (kKind == kReduceToOne) return block.reduce_to_first(x, op);
  if constexpr (kKind == kInclusive) return block.inclusive_scan(x, op);
  if constexpr (kKind == kExclusive) return block.exclusive_scan(x, op);
}

/// Through the peer's own sum where it has one, since that may be its faster path.
template <Kind kKind, class Reduce, class Scan, int kGroups, class T, class Op>
__device__ T peers(T x, Op /*op*/) {
  const int group = threadIdx.x / (kThreads / kGroups);
  if constexpr (kKind == kReduceToOne || kKind == kReduceToAll) {
    __shared__ typename Reduce::TempStorage storage[kGroups];
    if constexpr (std::is_same_v<Op, wave::Sum>) x = Reduce(storage[group]).Sum(x);
    if constexpr (std::is_same_v<Op, wave::Max>) x = Reduce(storage[group]).Reduce(x, PeerMax{});
    if constexpr (kKind == kReduceToAll) x = wave::shuffle<Arch, Arch::kWaveSize>(x, 0);
  } else {
    __shared__ typename Scan::TempStorage storage[kGroups];
    if constexpr (std::is_same_v<Op, wave::Max>) {
      Scan(storage[group]).InclusiveScan(x, x, PeerMax{});
    } else if constexpr (kKind == kInclusive) {
      Scan(storage[group]).InclusiveSum(x, x);
    } else {
      Scan(storage[group]).ExclusiveSum(x, x);
    }
  }
  return x;
}

/// Values are small whole numbers, so both sides must give the same bits.
template <bool kOurs, bool kBlock, Kind kKind, class T, class Op>
__global__ void __launch_bounds__(kThreads) repeat(T* out, T step) {
  constexpr int kGroup = kBlock ? kThreads : Arch::kWaveSize;
  T x = static_cast<T>(static_cast<int>((threadIdx.x * 37 + blockIdx.x) % 101) - 150);
  T total = 0;
#pragma unroll 4
  for (int i = 0; i < kRepeats; ++i, x += step) {
    if constexpr (kOurs && kBlock) total += our_block<kKind>(x, Op{});
    if constexpr (kOurs && !kBlock) total += our_wave<kKind>(x, Op{});
    if constexpr (!kOurs && kBlock) {
      // Warp scans are the peer's fastest block scan for one value a thread.
      using Scan = peer::BlockScan<T, kThreads, peer::BLOCK_SCAN_WARP_SCANS>;
      total += peers<kKind, peer::BlockReduce<T, kThreads>, Scan, 1>(x, Op{});
    }
    if constexpr (!kOurs && !kBlock) {
      using Reduce = peer::WarpReduce<T, kGroup>;
      total += peers<kKind, Reduce, peer::WarpScan<T, kGroup>, kThreads / kGroup>(x, Op{});
    }
    if constexpr (kBlock) __syncthreads();
  }
  const int receiver = kOurs && !kBlock ? kGroup - 1 : 0;
  const int at = blockIdx.x * kThreads + threadIdx.x;
  if (kKind != kReduceToOne) out[at] = total;
  if (kKind == kReduceToOne && threadIdx.x % kGroup == receiver) out[at - receiver] = total;
}

template <bool kBlock, Kind kKind, class T, class Op = wave::Sum>
void compare(const std::string& what) {
  constexpr const char* kNames[] = {"reduce", "reduce to all", "scan", "exclusive scan"};
  constexpr size_t kCount = size_t{kBlocks} * kThreads;
  const std::string name = std::string(kBlock ? "block " : "wave ") + kNames[kKind] + " " + what;
  const auto out = allocate<T>(2 * kCount);
  const auto ours = [&] {
    repeat<true, kBlock, kKind, T, Op><<<kBlocks, kThreads>>>(out.get(), 1);
  };
  const auto theirs = [&] {
    repeat<false, kBlock, kKind, T, Op><<<kBlocks, kThreads>>>(out.get() + kCount, 1);
  };
  ours();
  theirs();
  const std::vector<T> results = download(out.get(), kCount);
  if (results != download(out.get() + kCount, kCount) || results == std::vector<T>(kCount)) {
    throw std::runtime_error(name + " differs from " PEER "'s");
  }
  race(name, ours, theirs);
}

template <bool kBlock>
void compare_all() {
  compare<kBlock, kReduceToOne, float>("f32 sum");
  if constexpr (!kBlock) compare<kBlock, kReduceToAll, float>("f32 sum");
  compare<kBlock, kReduceToOne, float, wave::Max>("f32 max");
  compare<kBlock, kReduceToOne, double>("f64 sum");
  compare<kBlock, kReduceToOne, int32_t>("i32 sum");
  compare<kBlock, kReduceToOne, int64_t>("i64 sum");
  compare<kBlock, kInclusive, float>("f32 sum");
  compare<kBlock, kInclusive, float, wave::Max>("f32 max");
  compare<kBlock, kInclusive, int64_t>("i64 sum");
  compare<kBlock, kExclusive, float>("f32 sum");
  compare<kBlock, kExclusive, int32_t>("i32 sum");
}

__global__ void fill(wave::Bf16* values) {
  const unsigned at = blockIdx.x * kThreads + threadIdx.x;
  values[at] = wave::narrow<Arch, wave::Bf16>(static_cast<float>(at * 2654435761U >> 22) / 256 - 2);
}

/// The matrix is far larger than the L2, so caches are cold. Its first row is the weight and bias.
void compare_norms() {
  using Shape = wave::RowShape<wave::Bf16>;
  constexpr int kRows = 32768;
  constexpr int kColumns = 4096;
  constexpr size_t kCount = size_t{kRows} * kColumns;
  const auto input = allocate<wave::Bf16>(kCount);
  const auto output = allocate<wave::Bf16>(kCount);
  wave::Bf16* in = input.get();
  wave::Bf16* out = output.get();
  fill<<<kCount / kThreads, kThreads>>>(in);
  const auto row = [](const wave::Bf16* first) {
    std::vector<double> values;
    for (const wave::Bf16 x : download(first, kColumns))
      values.push_back(std::bit_cast<float>(uint32_t{x.bits} << 16));
    return values;
  };
  const std::vector<double> weight = row(in);
  const std::vector<double> x = row(in + kCount - kColumns);
  double mean = 0;
  double square = 0;
  double exponentials = 0;
  for (const double value : x) {
    mean += value / kColumns;
    square += value * value / kColumns;
    exponentials += std::exp(value);
  }
  const auto time_norm = [&](const std::string& name, auto launch, auto expected) {
    launch();
    const std::vector<double> y = row(out + kCount - kColumns);
    for (int i = 0; i < kColumns; ++i) {
      // One rounding to bf16, and fp32's error before it.
      if (std::abs(y[i] - expected(i)) <= std::abs(expected(i)) / 255 + 1e-6) continue;
      throw std::runtime_error(name + " is wrong in column " + std::to_string(i));
    }
    race(name, launch,
         [&] { check(GPU(MemcpyAsync)(out, in, 2 * kCount, GPU(MemcpyDeviceToDevice))); });
  };
  std::printf(
      "\n%d x %d bf16 beside a copy of its %zu MB; the ratio is the share of copy bandwidth\n",
      kRows, kColumns, 2 * kCount / 1000000);
  time_norm(
      "RMSNorm",
      [&] { wave::rms_norm<Shape><<<kRows, Shape::kThreads>>>(out, in, in, kColumns, 0); },
      [&](int i) { return x[i] / std::sqrt(square) * weight[i]; });
  time_norm(
      "LayerNorm",
      [&] { wave::layer_norm<Shape><<<kRows, Shape::kThreads>>>(out, in, in, in, kColumns, 0); },
      [&](int i) { return ((x[i] - mean) / std::sqrt(square - mean * mean) + 1) * weight[i]; });
  time_norm(
      "softmax", [&] { wave::softmax<Shape><<<kRows, Shape::kThreads>>>(out, in, kColumns); },
      [&](int i) { return std::exp(x[i]) / exponentials; });
}

}  // namespace

int main() try {
  int devices = 0;
  if (const auto error = GPU(GetDeviceCount)(&devices); error != GPU(Success) || devices == 0) {
    std::printf("skipped: no GPU (%s)\n", GPU(GetErrorString)(error));
    return 0;
  }
  std::printf("measured, us for %d calls in each of %d blocks of %d; above 1 we are faster\n",
              kRepeats, kBlocks, kThreads);
  std::printf("%-30s %8s %8s %8s %8s %7s\n", "", "p50", "p99", PEER, "p99", "ratio");
  compare_all<false>();
  compare_all<true>();
  compare_norms();
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
