#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>

#include "memory/free_list.h"
#include "memory/heap_view.h"

namespace rankfold {

// This process's shared heap: memory that the ranks on its host can read and write directly.
// A forked child gets a copy-on-write mapping of it, which still shows the parent's later writes, and a new
// heap.
class Heap {
 public:
  // For objects that keep state per block. on_free() is called before the block's memory is reused.
  class FreeListener {
   public:
    virtual ~FreeListener() = default;
    virtual void on_free(FreeList::Range block) = 0;
  };

  static Heap& get_instance();

  const ProcessToken& token() const { return token_; }
  const std::shared_ptr<HeapView>& view() const { return view_; }

  std::byte* allocate(size_t bytes, bool huge_pages);
  void free(const std::byte* memory);
  void map_alias(std::byte* address, const std::byte* memory, size_t bytes);
  void unmap_alias(std::byte* address);

  // The offset of `memory` in the heap file, if all `bytes` are in it.
  std::optional<uint64_t> find_offset(const std::byte* memory, size_t bytes) const;
  // The allocated block that contains all of `range`.
  std::optional<FreeList::Range> find_block(FreeList::Range range) const;
  void add_listener(FreeListener& listener);
  void remove_listener(FreeListener& listener);

 private:
  explicit Heap(Heap* inherited);
  std::optional<uint64_t> find_offset_in_extents(const std::byte* memory, size_t bytes) const;
  size_t reserve(size_t bytes, size_t alignment);
  void release(FreeList::Range block);
  void make_private();

  static inline std::mutex instance_mutex_;
  static inline Heap* instance_ = nullptr;

  Heap* inherited_;  // The parent's heap, in a forked child.
  bool is_private_copy_ = false;
  ProcessToken token_{};
  std::shared_ptr<HeapView> view_;
  std::atomic<size_t> extent_count_{0};
  std::atomic<bool> has_aliases_{false};

  mutable std::mutex mutex_;
  std::array<FreeList, HeapView::kExtentCount> free_lists_;
  std::map<size_t, size_t> blocks_;  // Bytes, by offset.
  size_t bytes_in_use_ = 0;
  std::set<FreeListener*> listeners_;
  std::map<std::byte*, FreeList::Range, std::less<>> aliases_;
};

}  // namespace rankfold
