#include "backends/cpu/buffer.hpp"

#include <sys/mman.h>

#include <stdexcept>
#include <string>

#include "backends/cpu/host.hpp"
#include "backends/cpu/kernels/kernels.hpp"

namespace longwave::cpu {
namespace {

constexpr size_t kHugePageBytes = size_t{2} << 20;

}  // namespace

// calloc takes large blocks fresh from the system, so it need not touch them to zero them.
Allocation::Allocation(size_t bytes) {
  const size_t alignment = bytes >= 2 * kHugePageBytes ? kHugePageBytes : kCacheLineBytes;
  size_t space = bytes + alignment;
  block_.reset(std::calloc(space, 1));
  if (block_ == nullptr) {
    throw std::runtime_error("not enough memory: the system refused " +
                             format_bytes(static_cast<int64_t>(bytes)) +
                             "; lower max_seq_length or kv_cache_tokens, or raise `ulimit -v`");
  }
  data_ = block_.get();
  std::align(alignment, bytes, data_, space);
#ifdef MADV_HUGEPAGE
  if (alignment == kHugePageBytes) madvise(data_, bytes, MADV_HUGEPAGE);  // Only a hint.
#endif
}

}  // namespace longwave::cpu
