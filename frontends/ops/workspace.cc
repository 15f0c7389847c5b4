#include "workspace.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

namespace rankfold::ops {
namespace {

struct Block {
  size_t bytes;
  size_t offset;
  bool operator<(const Block& other) const {
    return std::pair(bytes, offset) < std::pair(other.bytes, other.offset);
  }
};

class Arena {
 public:
  explicit Arena(AllocationPolicy policy) : policy_(policy) {}
  size_t bytes() const { return end_; }

  Block allocate(size_t bytes) {
    const auto fit = by_size_.lower_bound({bytes, 0});
    if (fit == by_size_.end()) {
      const size_t offset =
          policy_ == AllocationPolicy::coalesce_blocks ? remove_free_predecessor(end_) : end_;
      end_ = offset + bytes;
      return {bytes, offset};
    }
    const Block block = *fit;
    remove(block);
    if (policy_ < AllocationPolicy::split_blocks || block.bytes == bytes) return block;
    add({block.bytes - bytes, block.offset + bytes});
    return {bytes, block.offset};
  }

  void deallocate(Block block) {
    if (policy_ == AllocationPolicy::no_reuse) return;
    if (policy_ == AllocationPolicy::coalesce_blocks) {
      size_t end = block.offset + block.bytes;
      if (const auto next = by_offset_.find(end); next != by_offset_.end()) {
        const Block successor{next->second, end};
        remove(successor);
        end += successor.bytes;
      }
      block.offset = remove_free_predecessor(block.offset);
      block.bytes = end - block.offset;
    }
    add(block);
  }

 private:
  void add(Block block) { by_size_.insert(block), by_offset_[block.offset] = block.bytes; }
  void remove(Block block) { by_size_.erase(block), by_offset_.erase(block.offset); }

  // Removes the free block that ends at `offset` and returns its start. Returns `offset` if there is none.
  size_t remove_free_predecessor(size_t offset) {
    auto previous = by_offset_.lower_bound(offset);
    if (previous == by_offset_.begin()) return offset;
    --previous;
    const Block block{previous->second, previous->first};
    if (block.offset + block.bytes != offset) return offset;
    remove(block);
    return block.offset;
  }

  AllocationPolicy policy_;
  std::set<Block> by_size_;  // Free blocks.
  std::map<size_t, size_t> by_offset_;
  size_t end_ = 0;
};

}  // namespace

WorkspaceLayout plan_workspace(std::span<const Lifetime> lifetimes, AllocationPolicy policy) {
  Arena arena(policy);
  WorkspaceLayout layout;
  std::multimap<size_t, Block> live;  // Keyed by the block's last step.
  for (const Lifetime& lifetime : lifetimes) {
    for (; !live.empty() && live.begin()->first < lifetime.first; live.erase(live.begin()))
      arena.deallocate(live.begin()->second);
    const Block block = arena.allocate(align_up(std::max<size_t>(lifetime.bytes, 1)));
    live.emplace(lifetime.last, block);
    layout.offsets.push_back(block.offset);
  }
  layout.bytes = arena.bytes();
  return layout;
}

}  // namespace rankfold::ops
