// Moves large arrays to the device: threads fill one pinned buffer while the other is copied.
// Where the device shares the host's memory, they fill the array itself.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <span>

#include "checkpoint/tensor.hpp"
#include "devices/gpu/driver.hpp"

namespace longwave::gpu {

/// In bf16, and with zeros past the tensor's rows and columns.
void read_padded_row(const Tensor& tensor, int64_t row, std::span<uint16_t> values);

class Uploader {
 public:
  /// Writes all of one row. It is called from several threads at once.
  using FillRow = std::function<void(int64_t row, std::span<uint16_t> values)>;
  using Progress = std::function<void(int64_t done_bytes, int64_t total_bytes)>;

  Uploader(Driver& driver, int64_t total_bytes, Progress on_progress);

  /// Returns once the device has the matrix.
  void upload(void* target, int64_t rows, int cols, const FillRow& fill);
  void upload(void* target, int64_t rows, int cols, const Tensor& padded);
  /// Adds to the total that progress is reported against.
  void expect_more(int64_t bytes) { total_bytes_ += bytes; }

 private:
  Driver& driver_;
  int64_t total_bytes_;
  int64_t done_bytes_ = 0;
  int64_t buffer_bytes_;
  bool in_place_;
  Progress on_progress_;
  std::array<Allocation, 2> buffers_;
};

}  // namespace longwave::gpu
