#include "engine/page_tables.hpp"

#include <algorithm>
#include <cassert>
#include <limits>
#include <utility>

namespace longwave {
namespace {

constexpr int32_t kNoPage = PrefixCache::kNoPage;
constexpr int64_t kMost = std::numeric_limits<int64_t>::max();

PrefixCache::PageTokens page_of(std::span<const int32_t> tokens, int index) {
  return tokens.subspan(size_t{kPageTokens} * index).first<kPageTokens>();
}

}  // namespace

PageTables::PageTables(Backend& backend, int slots, int max_seq_length, bool slides)
    : backend_(backend), slots_(slots), states_(backend.info().states, slots) {
  const BackendInfo& info = backend.info();
  assert(info.longest_sequence(max_seq_length) == max_seq_length);
  for (const kv::Group& group : info.kv_groups) {
    const int window = slides ? group.window : kNoWindow;
    groups_.push_back({PrefixCache(group.pages), window, kv::most_pages(window, info.max_rows, 0)});
  }
  const auto reserve = [&](Slot& slot) {
    slot.tables.resize(groups_.size());
    for (Table& table : slot.tables) table.pages.reserve(pages_for(max_seq_length));
  };
  std::ranges::for_each(slots_, reserve);
  reserve(offered_);
}

int64_t PageTables::free_pages() const {
  int64_t fewest = kMost;
  for (const Group& group : groups_) fewest = std::min(fewest, group.cache.free_pages());
  return fewest;
}

int64_t PageTables::pages(int slot) const {
  int64_t fewest = kMost;
  for (const Table& table : slots_[slot].tables) fewest = std::min(fewest, std::ssize(table.pages));
  return fewest;
}

// A prompt has its whole reach from the start, so it needs no more pages as it moves on.
int64_t PageTables::end_page(const Group& group, const Slot& slot, int position, int length) {
  const int first = first_kept_page(std::max(position, slot.cached * kPageTokens), group.window);
  return std::min(pages_for(length), first + group.reach);
}

int PageTables::find_cached(std::span<const int32_t> reusable, PrefixCache::Prefix root) {
  const PrefixCache& names = groups_[0].cache;
  const std::vector<int32_t>& chain = offered_.tables[0].pages;
  names.find(reusable, offered_.tables[0].pages, root);
  auto cached = static_cast<int>(chain.size());
  start_.found = cached;
  start_.through_found = cached > 0 ? names.through(chain.back()) : root;
  for (size_t g = 1; g < groups_.size(); ++g) offered_.tables[g].pages.assign(cached, kNoPage);

  // Going back from the end, a missing page or state moves the start to that page.
  for (int index = cached - 1; index >= 0; --index) {
    if (index + 1 == cached && !states_.can_resume(names.through(chain[index]))) cached = index;
    const PrefixCache::Prefix before = index > 0 ? names.through(chain[index - 1]) : root;
    for (size_t g = 1; g < groups_.size(); ++g) {
      if (index < first_kept_page(cached * kPageTokens, groups_[g].window)) continue;
      int32_t& page = offered_.tables[g].pages[index];
      page = groups_[g].cache.look_up(before, page_of(reusable, index));
      if (page == kNoPage) cached = index;
    }
  }
  return cached;
}

// A compressed cache's first pages are written again, whatever the window.
bool PageTables::needs(const Group& group, int index) const {
  return index < backend_.info().first_pages ||
         index >= first_kept_page(offered_.cached * kPageTokens, group.window);
}

PageTables::Offer PageTables::offer(std::span<const int32_t> reusable, int length, uint64_t salt) {
  const PrefixCache::Prefix root = PrefixCache::root_of(salt);
  const int cached = offered_.published = offered_.cached = find_cached(reusable, root);
  offered_.prefix =
      cached > 0 ? groups_[0].cache.through(offered_.tables[0].pages[cached - 1]) : root;
  int64_t spare = kMost;
  for (size_t g = 0; g < groups_.size(); ++g) {
    const Group& group = groups_[g];
    std::vector<int32_t>& pages = offered_.tables[g].pages;
    pages.resize(cached);
    int64_t cost = end_page(group, offered_, 0, length) - cached;
    for (int index = 0; index < cached; ++index) {
      if (!needs(group, index)) {
        pages[index] = kNoPage;
      } else if (pages[index] == kNoPage || group.cache.idle(pages[index])) {
        ++cost;
      }
    }
    spare = std::min(spare, group.cache.free_pages() - cost);
  }
  if (!states_.recurrent()) return {cached, spare, cached};
  start_.length = length;
  start_.reusable = static_cast<int>(reusable.size()) / kPageTokens;
  start_.cached = cached;
  start_.through_cached = offered_.prefix;
  return {cached, states_.must_wait(start_) ? -1 : spare, start_.found};
}

int PageTables::accept(int length) {
  const auto vacant =
      std::ranges::find_if(slots_, [](const Slot& each) { return each.tables[0].pages.empty(); });
  const auto slot = static_cast<int>(vacant - slots_.begin());
  for (int g = 0; g < std::ssize(groups_); ++g) {
    Group& group = groups_[g];
    std::vector<int32_t>& pages = offered_.tables[g].pages;
    for (const int32_t& page : pages) {
      if (page != kNoPage) group.cache.hold({&page, 1});
    }
    pages.resize(end_page(group, offered_, 0, length), kNoPage);
    for (int index = 0; index < std::ssize(pages); ++index) {
      if (pages[index] == kNoPage && needs(group, index)) pages[index] = group.cache.take();
    }
    for (auto run = pages.begin(); run != pages.end();) {
      const auto end = std::find(run, pages.end(), kNoPage);
      if (run != end)
        backend_.map_pages(g, slot, static_cast<int>(run - pages.begin()), {run, end});
      run = std::find_if(end, pages.end(), [](int32_t page) { return page != kNoPage; });
    }
  }
  std::swap(*vacant, offered_);
  states_.admit(slot, start_);
  return slot;
}

void PageTables::give_back(Group& group, Table& table, int end) {
  for (int index = end - 1; index >= table.passed; --index) {
    const int32_t page = std::exchange(table.pages[index], kNoPage);
    if (page != kNoPage) group.cache.give_back({&page, 1});
  }
  table.passed = std::max(table.passed, end);
}

bool PageTables::grow(int slot, int position, int length) {
  Slot& own = slots_[slot];
  bool fits = true;
  for (size_t g = 0; g < groups_.size(); ++g) {
    Group& group = groups_[g];
    give_back(group, own.tables[g], first_kept_page(position, group.window));
    fits = fits && end_page(group, own, position, length) - std::ssize(own.tables[g].pages) <=
                       group.cache.free_pages();
  }
  if (!fits) return false;
  for (int g = 0; g < std::ssize(groups_); ++g) {
    std::vector<int32_t>& pages = own.tables[g].pages;
    const auto mapped = static_cast<int>(pages.size());
    const int64_t end = end_page(groups_[g], own, position, length);
    if (mapped >= end) continue;
    while (std::ssize(pages) < end) pages.push_back(groups_[g].cache.take());
    backend_.map_pages(g, slot, mapped, std::span(pages).subspan(mapped));
  }
  return true;
}

// A page falls behind a window no sooner than a page after it was filled, so it is still here.
void PageTables::publish(int slot, std::span<const int32_t> written) {
  for (Slot& own = slots_[slot]; own.published < std::ssize(written) / kPageTokens;
       ++own.published) {
    const PrefixCache::Prefix before = own.prefix;
    for (size_t g = groups_.size(); g-- > 0;) {
      own.prefix = groups_[g].cache.publish(before, page_of(written, own.published),
                                            own.tables[g].pages[own.published]);
    }
    states_.publish(slot, own.published + 1, own.prefix);
  }
}

void PageTables::release(int slot) {
  states_.release(slot);
  for (size_t g = 0; g < groups_.size(); ++g) {
    Table& table = slots_[slot].tables[g];
    give_back(groups_[g], table, static_cast<int>(table.pages.size()));
    table.pages.clear();
    table.passed = 0;
  }
}

}  // namespace longwave
