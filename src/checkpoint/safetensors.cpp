#include "checkpoint/safetensors.hpp"

#include <algorithm>
#include <cstring>
#include <limits>
#include <stdexcept>
#include <string_view>
#include <utility>

#include "checkpoint/json.hpp"

namespace longwave {
namespace {

constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.

using Extent = std::pair<int64_t, int64_t>;

[[noreturn]] void throw_damaged(const std::string& origin, const std::string& fault) {
  throw std::invalid_argument(origin + " " + fault + "; download or copy it again");
}

/// The header's text. The file's tensors start where it ends.
std::string_view find_header(std::string_view file, const std::string& origin) {
  if (file.starts_with("version https://git-lfs")) {
    throw std::invalid_argument(origin + " is only a Git LFS pointer; run `git lfs pull` there");
  }
  if (file.starts_with("GGUF")) {
    throw std::invalid_argument(origin + " is a GGUF file; choose the safetensors checkpoint");
  }
  uint64_t length = 0;
  if (file.size() < sizeof(length)) throw_damaged(origin, "is truncated: it has no header");
  std::memcpy(&length, file.data(), sizeof(length));
  if (length > kMaxHeaderBytes) {
    throw_damaged(origin, "is not a safetensors file: it claims a header of " +
                              std::to_string(length) + " bytes");
  }
  if (length > file.size() - sizeof(length)) throw_damaged(origin, "is truncated in its header");
  return file.substr(sizeof(length), length);
}

/// 0 for the types that are never read here, some of which are narrower than a byte.
int64_t element_bytes(const std::string& dtype) {
  if (dtype == "U8" || dtype == "I8" || dtype == "F8_E4M3" || dtype == "F8_E8M0") return 1;
  if (dtype == "BF16" || dtype == "F16") return 2;
  return dtype == "F32" || dtype == "I32" ? 4 : 0;
}

std::vector<int64_t> read_sizes(const Fields& entry, const std::string& key) {
  const auto is_size = [](const Json& size) {
    return size.is_number_unsigned() && size.get<uint64_t>() <= std::numeric_limits<int64_t>::max();
  };
  const Json& list = entry.raw(key);
  if (!list.is_array() || !std::all_of(list.begin(), list.end(), is_size)) {
    entry.reject(key, "; it must be a list of sizes");
  }
  return list.get<std::vector<int64_t>>();
}

Extent read_extent(const Fields& entry, const StoredTensor& tensor) {
  const std::vector<int64_t> offsets = read_sizes(entry, "data_offsets");
  if (offsets.size() != 2 || offsets[0] > offsets[1]) {
    entry.reject("data_offsets", "; it must be a start and an end");
  }
  int64_t bytes = element_bytes(tensor.dtype);
  for (const int64_t size : tensor.shape) {
    if (__builtin_mul_overflow(bytes, size, &bytes)) entry.reject("shape", "; that is too large");
  }
  if (element_bytes(tensor.dtype) != 0 && bytes != offsets[1] - offsets[0]) {
    entry.reject("data_offsets", ", but its shape and type take " + std::to_string(bytes) +
                                     " bytes; the file is damaged");
  }
  return {offsets[0], offsets[1]};
}

void check_coverage(std::vector<Extent> extents, int64_t data_bytes, const std::string& origin) {
  std::ranges::sort(extents);
  int64_t covered = 0;
  for (const auto& [start, end] : extents) {
    if (start != covered) throw_damaged(origin, "has tensors that overlap or leave a gap");
    covered = end;
  }
  if (covered != data_bytes) {
    throw_damaged(origin, std::string(covered > data_bytes ? "is truncated" : "is too long") +
                              ": its header lists " + std::to_string(covered) +
                              " bytes of tensors, and it holds " + std::to_string(data_bytes));
  }
}

}  // namespace

std::map<std::string, StoredTensor> parse_safetensors(std::span<const std::byte> file,
                                                      const std::string& origin) {
  const std::string_view text =
      find_header({reinterpret_cast<const char*>(file.data()), file.size()}, origin);
  const std::span<const std::byte> data = file.subspan(sizeof(uint64_t) + text.size());
  const Json header = parse_json_object(text, "the header of " + origin);

  std::map<std::string, StoredTensor> tensors;
  std::vector<Extent> extents;
  for (const auto& item : header.items()) {
    if (item.key() == "__metadata__") continue;
    const Fields entry = Fields(header, origin).object(item.key());
    StoredTensor tensor{entry.text("dtype"), read_sizes(entry, "shape"), {}};
    const auto [start, end] = extents.emplace_back(read_extent(entry, tensor));
    // One that lies outside the file is reported below, with the totals.
    if (end <= std::ssize(data)) tensor.bytes = data.subspan(start, end - start);
    tensors.emplace(item.key(), std::move(tensor));
  }
  check_coverage(std::move(extents), std::ssize(data), origin);
  return tensors;
}

}  // namespace longwave
