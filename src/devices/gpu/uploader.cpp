#include "devices/gpu/uploader.hpp"

#include <algorithm>
#include <future>
#include <thread>
#include <utility>
#include <vector>

namespace longwave::gpu {
namespace {

constexpr int64_t kBufferBytes = 64 << 20;
constexpr int64_t kBytesPerThread = 1 << 20;

/// One thread cannot fault a mapped file in as fast as the bus can take it away.
void fill_rows(std::span<uint16_t> buffer, int64_t first_row, int cols,
               const Uploader::FillRow& fill) {
  const int64_t rows = std::ssize(buffer) / cols;
  const int64_t parts =
      std::clamp<int64_t>(static_cast<int64_t>(buffer.size_bytes()) / kBytesPerThread, 1,
                          std::max(1U, std::thread::hardware_concurrency()));
  const auto fill_part = [&](int64_t part) {
    for (int64_t row = rows * part / parts; row < rows * (part + 1) / parts; ++row) {
      fill(first_row + row, buffer.subspan(row * cols, cols));
    }
  };
  // Futures, since a fill may throw.
  std::vector<std::future<void>> others;
  for (int64_t part = 1; part < parts; ++part)
    others.push_back(std::async(std::launch::async, fill_part, part));
  fill_part(0);
  for (std::future<void>& other : others) other.get();
}

}  // namespace

void read_padded_row(const Tensor& tensor, int64_t row, std::span<uint16_t> values) {
  const int64_t cols = row < tensor.rows ? tensor.cols : 0;
  if (cols > 0) read_bf16(tensor, row * cols, values.first(cols));
  std::ranges::fill(values.subspan(cols), 0);
}

Uploader::Uploader(Driver& driver, int64_t total_bytes, Progress on_progress)
    : driver_(driver),
      total_bytes_(total_bytes),
      buffer_bytes_(std::min(total_bytes, kBufferBytes)),
      in_place_(driver.properties().shares_host_memory),
      on_progress_(std::move(on_progress)) {
  if (!in_place_)
    buffers_ = {driver.allocate_host(buffer_bytes_), driver.allocate_host(buffer_bytes_)};
}

void Uploader::upload(void* target, int64_t rows, int cols, const FillRow& fill) {
  const int64_t batch_rows = buffer_bytes_ / (cols * int64_t{sizeof(uint16_t)});
  Driver::Event copied = driver_.record_event();
  if (in_place_) driver_.wait(copied);  // The target may still be being cleared.
  for (int64_t first = 0; first < rows; first += batch_rows) {
    uint16_t* place = static_cast<uint16_t*>(target) + first * cols;
    const std::span values(in_place_ ? place : static_cast<uint16_t*>(buffers_[0].get()),
                           std::min(batch_rows, rows - first) * cols);
    fill_rows(values, first, cols, fill);
    if (!in_place_) driver_.upload(place, values.data(), values.size_bytes());
    driver_.wait(std::exchange(copied, driver_.record_event()));
    std::swap(buffers_[0], buffers_[1]);
    done_bytes_ += static_cast<int64_t>(values.size_bytes());
    if (on_progress_) on_progress_(done_bytes_, total_bytes_);
  }
  driver_.wait(copied);
}

void Uploader::upload(void* target, int64_t rows, int cols, const Tensor& padded) {
  upload(target, rows, cols,
         [&](int64_t row, std::span<uint16_t> values) { read_padded_row(padded, row, values); });
}

}  // namespace longwave::gpu
