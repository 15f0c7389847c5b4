#include "memory/free_list.h"

#include <iterator>

#include "core/types.h"

namespace rankfold {

std::optional<size_t> FreeList::allocate(size_t bytes, size_t alignment) {
  auto fit = by_size_.lower_bound({bytes, 0});
  if (fit != by_size_.end() && round_up(fit->second, alignment) + bytes > fit->second + fit->first) {
    fit = by_size_.lower_bound({bytes + alignment - 1, 0});
  }
  if (fit == by_size_.end()) return std::nullopt;
  const Range hole{fit->second, fit->first};
  const Range allocated{round_up(hole.offset, alignment), bytes};
  erase(hole);
  insert({hole.offset, allocated.offset - hole.offset});
  insert({allocated.end(), hole.end() - allocated.end()});
  return allocated.offset;
}

FreeList::Range FreeList::release(Range range) {
  if (const auto next = bytes_by_offset_.find(range.end()); next != bytes_by_offset_.end()) {
    range.bytes += next->second;
    erase({next->first, next->second});
  }
  if (const auto next = bytes_by_offset_.lower_bound(range.offset); next != bytes_by_offset_.begin()) {
    const Range previous{std::prev(next)->first, std::prev(next)->second};
    if (previous.end() == range.offset) {
      range = {previous.offset, previous.bytes + range.bytes};
      erase(previous);
    }
  }
  insert(range);
  return range;
}

void FreeList::insert(Range range) {
  if (range.bytes == 0) return;
  bytes_by_offset_.emplace(range.offset, range.bytes);
  by_size_.emplace(range.bytes, range.offset);
}

void FreeList::erase(Range range) {
  bytes_by_offset_.erase(range.offset);
  by_size_.erase({range.bytes, range.offset});
}

}  // namespace rankfold
