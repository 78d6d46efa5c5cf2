// What the all-reduce's protocol costs with no links: eight ranks are groups of blocks in one
// kernel on one GPU, and each round needs the sums of the one before.
#include <cuda_runtime.h>

#include <algorithm>
#include <cstdio>
#include <stdexcept>
#include <vector>

#include "longwave/wave/all_reduce.hpp"
#include "longwave/wave/device_side.hpp"

namespace {

using namespace longwave;
using Side = wave::DeviceSide<wave::Native, 256>;

constexpr int kRanks = 8;
constexpr int kMostGroups = 16;
constexpr int kMostBytes = 1 << 20;
constexpr int kRounds = 2000;

struct Job {
  wave::Mesh meshes[kRanks];
  wave::Reduction reductions[kRanks];
  int rounds;
};

// A thread reads only the values that it wrote itself, so rounds need nothing between them.
__global__ void __launch_bounds__(Side::kThreads) rounds(const __grid_constant__ Job job) {
  const int rank = blockIdx.x % kRanks;
  wave::Reduction reduction = job.reductions[rank];
  for (int i = 0; i < job.rounds; ++i, ++reduction.round) {
    wave::all_reduce<Side, wave::Bf16>(job.meshes[rank], reduction, blockIdx.x / kRanks);
  }
}

void check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

template <class T>
T* zeros(size_t bytes) {
  T* memory = nullptr;
  check(cudaMalloc(&memory, bytes));
  check(cudaMemset(memory, 0, bytes));
  return memory;
}

class Bench {
 public:
  Bench() {
    wave::Mesh mesh{};
    mesh.late_rank = zeros<uint32_t>(sizeof(uint32_t));
    mesh.deadline_ns = 2'000'000'000;
    mesh.ranks = kRanks;
    mesh.words = kMostBytes / 4;
    mesh.packets = mesh.round_packets();
    mesh.slice_chunks = kMostBytes / 16 / kRanks;
    for (auto& inbox : mesh.inboxes) inbox = zeros<wave::InboxHeader>(mesh.inbox_bytes());
    for (; mesh.rank < kRanks; ++mesh.rank) {
      job_.meshes[mesh.rank] = mesh;
      job_.reductions[mesh.rank] = {zeros<void>(kMostBytes), 0, 1, 0, ValueType::kBf16, false};
    }
    for (cudaEvent_t& event : events_) check(cudaEventCreate(&event));
  }

  /// Of one round, sorted.
  std::vector<float> microseconds(int bytes, bool two_shot) {
    const int group_bytes = Side::kThreads * (two_shot ? 16 * kRanks : 4);
    for (wave::Reduction& reduction : job_.reductions) {
      reduction.bytes = bytes;
      reduction.two_shot = two_shot;
      reduction.workgroups = std::clamp(bytes / group_bytes, 1, kMostGroups);
    }
    verify(bytes);
    std::vector<float> times(9);
    for (float& time : times) time = 1000 * run(kRounds) / kRounds;
    std::sort(times.begin(), times.end());
    return times;
  }

 private:
  /// Rank r starts with (r + 1) / 2^k. Each round after the first multiplies the sum by eight.
  void verify(int bytes) {
    constexpr int kChecked = 30;
    const auto bf16 = [](float value) { return __builtin_bit_cast(uint32_t, value) >> 16; };
    std::vector<uint16_t> values(bytes / 2);
    for (int rank = 0; rank < kRanks; ++rank) {
      for (size_t i = 0; i < values.size(); ++i) values[i] = bf16(ldexpf(rank + 1, -int(i % 61)));
      check(cudaMemcpy(job_.reductions[rank].values, values.data(), bytes, cudaMemcpyDefault));
    }
    run(kChecked);
    for (const wave::Reduction& reduction : job_.reductions) {
      check(cudaMemcpy(values.data(), reduction.values, bytes, cudaMemcpyDefault));
      for (size_t i = 0; i < values.size(); ++i) {
        if (values[i] == bf16(ldexpf(36, 3 * (kChecked - 1) - int(i % 61)))) continue;
        throw std::runtime_error("a sum is wrong");
      }
    }
  }

  float run(int count) {
    job_.rounds = count;
    void* argument = &job_;
    check(cudaEventRecord(events_[0]));
    check(cudaLaunchCooperativeKernel(reinterpret_cast<void*>(rounds),
                                      kRanks * job_.reductions[0].workgroups, Side::kThreads,
                                      &argument));
    check(cudaEventRecord(events_[1]));
    uint32_t late = 0;
    check(cudaMemcpy(&late, job_.meshes[0].late_rank, sizeof(late), cudaMemcpyDefault));
    if (late != 0) throw std::runtime_error("a rank missed its deadline");
    for (wave::Reduction& reduction : job_.reductions) reduction.round += count;
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, events_[0], events_[1]));
    return milliseconds;
  }

  Job job_{};
  cudaEvent_t events_[2]{};
};

}  // namespace

int main() try {
  Bench bench;
  std::printf("microseconds a round of bf16, eight ranks: median (least to most) of 9 runs\n");
  for (const int kibibytes : {1, 8, 16, 64, 256, 1024}) {
    std::printf("%5d KiB", kibibytes);
    for (const bool two_shot : {false, true}) {
      const std::vector<float> times = bench.microseconds(kibibytes << 10, two_shot);
      std::printf("   %s-shot %6.2f (%.2f to %.2f)", two_shot ? "two" : "one", times[4], times[0],
                  times[8]);
    }
    std::printf("\n");
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "all_reduce_latency: %s\n", error.what());
  return 1;
}
