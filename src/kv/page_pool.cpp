#include "kv/page_pool.hpp"

#include <cassert>
#include <numeric>

namespace longwave {

PagePool::PagePool(int64_t pages) : free_(pages) { std::iota(free_.rbegin(), free_.rend(), 0); }

int32_t PagePool::take() {
  assert(!free_.empty());
  const int32_t page = free_.back();
  free_.pop_back();
  return page;
}

void PagePool::give_back(std::span<const int32_t> pages) {
  free_.insert(free_.end(), pages.rbegin(), pages.rend());
}

}  // namespace longwave
