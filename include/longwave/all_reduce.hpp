// All-reduce on its own, among the devices of one machine. For use inside a kernel of your own, see
// wave/all_reduce.hpp.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "value_type.hpp"

namespace longwave {

/// How the ranks are joined. The defaults are those of eight MI300X.
struct Links {
  /// Each rank has one link, to a switch. Otherwise ranks are joined to each other.
  bool through_switch = false;
  /// A partial mesh's links; empty is a full mesh.
  std::vector<std::pair<int, int>> pairs{};
  double bytes_per_second = 45.5e9;  ///< Of one link, in one direction.
};

enum class AllReduceAlgorithm : uint8_t {
  kAuto,  ///< Whichever the links make faster at this length. The bits are the same.
  kOneShot,
  kTwoShot,
};

struct AllReduceOptions {
  std::optional<Links> links;  ///< Unset takes a switch for NVIDIA, and a full mesh for the rest.
  /// How long a rank waits for another; 0 takes 2 s on a GPU and 60 s on the CPU.
  double deadline_seconds = 0;
};

/// Use it from one thread at a time.
class AllReduce {
 public:
  /// 2 to 8 ranks. `device` is "cpu", for threads; "cuda[:N]" or "hip[:N]", for that GPU and the
  /// next ones; or a GPU for each rank, as in "cuda:0,2". Throws as Engine does.
  AllReduce(const std::string& device, int ranks, const AllReduceOptions& options = {});
  ~AllReduce();
  AllReduce(AllReduce&&) noexcept;
  AllReduce& operator=(AllReduce&&) noexcept;

  /// values[r] is `count` values in rank r's memory, aligned to 16 bytes and no longer being
  /// written. On return each holds the sum, taken in fp32 in rank order and rounded once. Throws
  /// std::runtime_error if a rank misses the deadline, and from then on.
  void sum(std::span<void* const> values, int64_t count, ValueType type,
           AllReduceAlgorithm algorithm = AllReduceAlgorithm::kAuto);

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace longwave
