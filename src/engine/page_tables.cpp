#include "engine/page_tables.hpp"

#include <algorithm>
#include <cassert>
#include <utility>

namespace longwave {

PageTables::PageTables(Backend& backend, int slots, int max_seq_length)
    : backend_(backend), cache_(backend.info().pages), tables_(slots) {
  assert(free_pages() >= pages_for(max_seq_length));
  for (Table& table : tables_) table.pages.reserve(pages_for(max_seq_length));
  offered_.pages.reserve(pages_for(max_seq_length));
}

PageTables::Offer PageTables::offer(std::span<const int32_t> reusable, int length) {
  const PrefixCache::Match match = cache_.find(reusable, offered_.pages);
  offered_.published = static_cast<int>(offered_.pages.size());
  offered_.prefix = match.prefix;
  return {offered_.published, pages_for(length) - offered_.published + match.idle_pages};
}

int PageTables::accept(int length) {
  const auto table =
      std::ranges::find_if(tables_, [](const Table& each) { return each.pages.empty(); });
  const auto slot = static_cast<int>(table - tables_.begin());
  std::swap(*table, offered_);
  cache_.hold(table->pages);
  while (std::ssize(table->pages) < pages_for(length)) table->pages.push_back(cache_.take());
  backend_.map_pages(slot, 0, table->pages);
  return slot;
}

bool PageTables::grow(int slot, int length) {
  std::vector<int32_t>& pages = tables_[slot].pages;
  const int mapped = static_cast<int>(pages.size());
  if (mapped >= pages_for(length)) return true;
  if (pages_for(length) - mapped > free_pages()) return false;
  while (std::ssize(pages) < pages_for(length)) pages.push_back(cache_.take());
  backend_.map_pages(slot, mapped, std::span(pages).subspan(mapped));
  return true;
}

void PageTables::publish(int slot, std::span<const int32_t> written) {
  for (Table& table = tables_[slot]; table.published < std::ssize(written) / kPageTokens;
       ++table.published) {
    const auto tokens = written.subspan(size_t{kPageTokens} * table.published).first<kPageTokens>();
    table.prefix = cache_.publish(table.prefix, tokens, table.pages[table.published]);
  }
}

void PageTables::release(int slot) {
  cache_.give_back(tables_[slot].pages);
  tables_[slot].pages.clear();
}

}  // namespace longwave
