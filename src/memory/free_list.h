#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <set>
#include <utility>

namespace rankfold {

// Best-fit allocation of offsets, in logarithmic time.
class FreeList {
 public:
  struct Range {
    size_t offset;
    size_t bytes;
    size_t end() const { return offset + bytes; }
  };

  std::optional<size_t> allocate(size_t bytes, size_t alignment);
  // Returns the free range that results from merging `range` with its neighbours.
  Range release(Range range);

 private:
  void insert(Range range);
  void erase(Range range);

  std::map<size_t, size_t> bytes_by_offset_;
  std::set<std::pair<size_t, size_t>> by_size_;
};

}  // namespace rankfold
