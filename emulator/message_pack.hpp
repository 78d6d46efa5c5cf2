// Reads MessagePack, in which a code object describes its kernels.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace longwave::emu {

struct Packed {
  uint64_t number = 0;
  std::string text;
  std::vector<Packed> items;  ///< Of a map: keys and values in turn.

  /// A missing key gives an empty value.
  const Packed& operator[](std::string_view key) const {
    static const Packed missing;
    for (size_t i = 0; i + 1 < items.size(); i += 2) {
      if (items[i].text == key) return items[i + 1];
    }
    return missing;
  }
};

class Unpacker {
 public:
  explicit Unpacker(std::span<const std::byte> bytes) : rest_(bytes) {}

  Packed next(int depth = 0) {
    if (depth > kMaxDepth) fail();
    const uint64_t tag = number(1);
    if (tag < 0x80 || tag >= 0xe0) return {tag, {}, {}};
    if (tag < 0x90) return list(2 * (tag - 0x80), depth);
    if (tag < 0xa0) return list(tag - 0x90, depth);
    if (tag < 0xc0) return text(tag - 0xa0);
    if (tag <= 0xc3) return {tag == 0xc3, {}, {}};
    if (tag >= 0xcc && tag <= 0xd3) return {number(1 << (tag % 4)), {}, {}};
    if (tag >= 0xd9 && tag <= 0xdb) return text(number(1 << (tag - 0xd9)));
    if (tag >= 0xdc) return list(number(2 << (tag % 2)) * (tag >= 0xde ? 2 : 1), depth);
    fail();
  }

 private:
  static constexpr int kMaxDepth = 16;

  [[noreturn]] static void fail() {
    throw std::invalid_argument("the code object's metadata is damaged");
  }

  std::span<const std::byte> take(size_t count) {
    if (count > rest_.size()) fail();
    const auto taken = rest_.first(count);
    rest_ = rest_.subspan(count);
    return taken;
  }

  uint64_t number(size_t bytes) {
    uint64_t value = 0;
    for (const std::byte byte : take(bytes)) value = value << 8 | static_cast<uint64_t>(byte);
    return value;
  }

  Packed text(size_t length) {
    return {0, {reinterpret_cast<const char*>(take(length).data()), length}, {}};
  }

  Packed list(size_t count, int depth) {
    Packed value;
    while (count-- > 0) value.items.push_back(next(depth + 1));
    return value;
  }

  std::span<const std::byte> rest_;
};

}  // namespace longwave::emu
