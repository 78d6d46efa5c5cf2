// Runs a checking kernel on one device.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "abi/amd_runtime.hpp"
#include "selftest/job.hpp"

namespace longwave::selftest {

struct Call {
  std::string kernel;
  int workgroups = 1;
  int threads = kThreads;
  int variant = 0;
  int count = 0;
};

class Rig {
 public:
  Rig(int lanes, int die_count, std::span<const MatrixShape> shapes = kCdnaShapes)
      : wave_size(lanes), dies(die_count), matrix_shapes(shapes) {}
  virtual ~Rig() = default;

  /// `out` goes to the device too, and comes back as the kernel left it.
  virtual void run(const Call& call, std::span<const std::byte> in, std::span<std::byte> out) = 0;

  /// The kernel's output, which starts as `count` zeros.
  template <class Out, class In>
  std::vector<Out> results(const Call& call, const std::vector<In>& in, size_t count) {
    std::vector<Out> out(count);
    run(call, std::as_bytes(std::span(in)), std::as_writable_bytes(std::span(out)));
    return out;
  }

  const int wave_size;
  const int dies;
  const std::span<const MatrixShape> matrix_shapes;
};

/// These throw std::runtime_error if the device cannot run the kernels.
std::unique_ptr<Rig> make_cuda_rig(int device_index);
std::unique_ptr<Rig> make_amd_rig(std::unique_ptr<hip::Runtime> runtime);

}  // namespace longwave::selftest
