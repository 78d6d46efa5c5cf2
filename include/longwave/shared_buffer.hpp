// Memory that the host and an MI300A's GPU both use in place.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

namespace longwave {

/// The host and the device reach these bytes at one address, and in one memory, so nothing is ever
/// copied. Each sees the other's stores from a kernel's start and end. They start unspecified.
class SharedBuffer {
 public:
  /// `device` is spelt as EngineOptions::device. Throws std::runtime_error for one that has a
  /// memory of its own, where every access would cross a bus.
  SharedBuffer(const std::string& device, size_t bytes);
  ~SharedBuffer();
  SharedBuffer(SharedBuffer&&) noexcept;
  SharedBuffer& operator=(SharedBuffer&&) noexcept;

  [[nodiscard]] std::span<std::byte> bytes() const;

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace longwave
