#include "memory/heap.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <format>
#include <iterator>

#include "util/error.h"
#include "util/secret.h"

namespace rankfold {
namespace {

// Two cache lines, as processors fetch them in pairs.
constexpr size_t kMinBlockBytes = 2 * kCacheLine;

size_t get_host_memory_bytes() {
  struct sysinfo host{};
  sysinfo(&host);
  return (host.totalram + host.totalswap) * host.mem_unit;
}

// In steps, because a signal rolls back the whole fallocate(), and a frequent one could prevent progress.
void commit_pages(const UniqueFd& file, FreeList::Range block) {
  for (size_t offset = block.offset; offset < block.end();) {
    const size_t bytes = std::min(kHugePage, block.end() - offset);
    if (fallocate(file.get(), 0, static_cast<off_t>(offset), static_cast<off_t>(bytes)) == 0) {
      offset += bytes;
    } else if (errno != EINTR) {
      throw_system_error(std::format("allocate {} bytes of shared memory", block.bytes));
    }
  }
}

bool map_fixed(std::byte* address, const UniqueFd& file, FreeList::Range range, int sharing) {
  return mmap(address, range.bytes, PROT_READ | PROT_WRITE, sharing | MAP_FIXED | MAP_NORESERVE, file.get(),
              static_cast<off_t>(range.offset)) != MAP_FAILED;
}

}  // namespace

Heap& Heap::get_instance() {
  static const int atfork_status = pthread_atfork(
      [] {
        instance_mutex_.lock();
        if (instance_ != nullptr) instance_->mutex_.lock();
      },
      [] {
        if (instance_ != nullptr) instance_->mutex_.unlock();
        instance_mutex_.unlock();
      },
      [] {
        if (instance_ != nullptr) {
          instance_->make_private();
          instance_->mutex_.unlock();
        }
        instance_mutex_.unlock();
      });
  if (atfork_status != 0) throw_error(RANKFOLD_OUT_OF_MEMORY, "cannot register fork handlers");
  const std::lock_guard lock(instance_mutex_);
  if (instance_ == nullptr || instance_->is_private_copy_) instance_ = new Heap(instance_);
  return *instance_;
}

Heap::Heap(Heap* inherited)
    : inherited_(inherited), view_(std::make_shared<HeapView>(create_shared_file("rankfold-heap"))) {
  std::memcpy(token_.data(), Secret::generate_random_bytes().data(), sizeof token_);
  view_->claim_ownership();
}

void Heap::make_private() {
  if (std::exchange(is_private_copy_, true)) return;
  for (size_t extent = 0; extent < extent_count_; ++extent) {
    if (std::byte* base = view_->get_mapped_extent(extent)) {
      const FreeList::Range range{HeapView::get_extent_offset(extent), HeapView::get_extent_bytes(extent)};
      if (!map_fixed(base, view_->file(), range, MAP_PRIVATE)) mprotect(base, range.bytes, PROT_READ);
      madvise(base, range.bytes, MADV_DONTDUMP);
    }
  }
  for (const auto& [address, range] : aliases_) {
    if (!map_fixed(address, view_->file(), range, MAP_PRIVATE)) mprotect(address, range.bytes, PROT_READ);
  }
}

size_t Heap::reserve(size_t bytes, size_t alignment) {
  const std::lock_guard lock(mutex_);
  for (size_t extent = 0; extent < HeapView::kExtentCount; ++extent) {
    if (HeapView::get_extent_bytes(extent) < bytes) continue;
    if (view_->get_mapped_extent(extent) == nullptr) {
      if (extent >= extent_count_) {
        grow_shared_file(view_->file(), HeapView::get_extent_offset(extent + 1));
        extent_count_ = extent + 1;
      }
      view_->get_address(HeapView::get_extent_offset(extent));
      free_lists_[extent].release({HeapView::get_extent_offset(extent), HeapView::get_extent_bytes(extent)});
    }
    if (const std::optional<size_t> offset = free_lists_[extent].allocate(bytes, alignment)) {
      blocks_.emplace(*offset, bytes);
      bytes_in_use_ += bytes;
      return *offset;
    }
  }
  throw_error(RANKFOLD_OUT_OF_MEMORY, "the shared heap has no free range of {} bytes", bytes);
}

std::byte* Heap::allocate(size_t bytes, bool huge_pages) {
  if (const std::lock_guard lock(mutex_);
      bytes > get_host_memory_bytes() - std::min(bytes_in_use_, get_host_memory_bytes())) {
    throw_error(RANKFOLD_OUT_OF_MEMORY,
                "cannot allocate {} bytes: this host has {}, and the shared heap holds {}", bytes,
                get_host_memory_bytes(), bytes_in_use_);
  }
  const bool uses_huge_pages = huge_pages && bytes >= kHugePage / 2;
  const size_t alignment = uses_huge_pages            ? kHugePage
                           : bytes >= get_page_size() ? get_page_size()
                                                      : kMinBlockBytes;
  bytes = round_up(std::max<size_t>(bytes, 1), alignment);
  const FreeList::Range block{reserve(bytes, alignment), bytes};
  std::byte* memory = view_->get_address(block.offset);
  if (uses_huge_pages) collapse_into_huge_pages(memory, bytes);
  try {
    commit_pages(view_->file(), block);  // Lack of memory is then an error here, not SIGBUS later.
  } catch (const Error&) {
    free(memory);
    throw;
  }
  return memory;
}

void Heap::free(const std::byte* memory) {
  const std::optional<uint64_t> offset = find_offset_in_extents(memory, 1);
  if (!offset && inherited_ != nullptr) return inherited_->free(memory);
  const std::lock_guard lock(mutex_);
  const auto block = offset ? blocks_.find(*offset) : blocks_.end();
  if (block == blocks_.end()) {
    throw_invalid_argument("{} is not the start of a block of the shared heap, or was freed already",
                           static_cast<const void*>(memory));
  }
  if (!is_private_copy_) release({block->first, block->second});
  blocks_.erase(block);
}

// Also returns to the kernel the pages that `block` was the last to use.
void Heap::release(FreeList::Range block) {
  for (FreeListener* listener : listeners_) listener->on_free(block);
  bytes_in_use_ -= block.bytes;
  const FreeList::Range hole = free_lists_[HeapView::get_extent_index(block.offset)].release(block);
  const size_t page = get_page_size();
  const size_t begin = std::max(round_up(hole.offset, page), block.offset / page * page);
  const size_t end = std::min(hole.end() / page * page, round_up(block.end(), page));
  if (begin < end) {
    discard_pages(view_->file(), begin, end - begin);
  }
}

std::optional<FreeList::Range> Heap::find_block(FreeList::Range range) const {
  const std::lock_guard lock(mutex_);
  const auto next = blocks_.upper_bound(range.offset);
  if (next == blocks_.begin()) return std::nullopt;
  const FreeList::Range block{std::prev(next)->first, std::prev(next)->second};
  return range.end() <= block.end() ? std::optional(block) : std::nullopt;
}

void Heap::add_listener(FreeListener& listener) {
  const std::lock_guard lock(mutex_);
  listeners_.insert(&listener);
}

void Heap::remove_listener(FreeListener& listener) {
  const std::lock_guard lock(mutex_);
  listeners_.erase(&listener);
}

void Heap::map_alias(std::byte* address, const std::byte* memory, size_t bytes) {
  const std::optional<uint64_t> offset = find_offset_in_extents(memory, bytes);
  if (!offset || bytes == 0 ||
      (*offset | bytes | reinterpret_cast<uintptr_t>(address)) % get_page_size() != 0) {
    throw_invalid_argument(
        "cannot map {} bytes from {} at {}: only whole pages of the shared heap can be mapped, at a "
        "page-aligned address",
        bytes, static_cast<const void*>(memory), static_cast<void*>(address));
  }
  const std::lock_guard lock(mutex_);
  if (const auto next = aliases_.lower_bound(address + bytes);
      next != aliases_.begin() && std::prev(next)->first + std::prev(next)->second.bytes > address) {
    throw_invalid_argument("heap memory is mapped at {} already; unmap it first",
                           static_cast<void*>(std::prev(next)->first));
  }
  if (!map_fixed(address, view_->file(), {*offset, bytes}, MAP_SHARED)) throw_system_error("map heap memory");
  aliases_.emplace(address, FreeList::Range{*offset, bytes});
  has_aliases_ = true;
}

void Heap::unmap_alias(std::byte* address) {
  const std::lock_guard lock(mutex_);
  const auto alias = aliases_.find(address);
  if (alias == aliases_.end())
    throw_invalid_argument("no heap memory is mapped at {}", static_cast<void*>(address));
  if (mmap(address, alias->second.bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE,
           -1, 0) == MAP_FAILED) {
    throw_system_error("unmap heap memory");
  }
  aliases_.erase(alias);
  has_aliases_ = !aliases_.empty();
}

std::optional<uint64_t> Heap::find_offset_in_extents(const std::byte* memory, size_t bytes) const {
  for (size_t extent = 0, count = extent_count_; extent < count; ++extent) {
    const std::byte* base = view_->get_mapped_extent(extent);
    const size_t extent_offset = reinterpret_cast<uintptr_t>(memory) - reinterpret_cast<uintptr_t>(base);
    const size_t extent_size = HeapView::get_extent_bytes(extent);
    if (base != nullptr && extent_offset < extent_size && bytes <= extent_size - extent_offset)
      return HeapView::get_extent_offset(extent) + extent_offset;
  }
  return std::nullopt;
}

std::optional<uint64_t> Heap::find_offset(const std::byte* memory, size_t bytes) const {
  const std::optional<uint64_t> extent_offset = find_offset_in_extents(memory, bytes);
  if (extent_offset || !has_aliases_) return extent_offset;
  const std::lock_guard lock(mutex_);
  auto alias = aliases_.upper_bound(memory);
  if (alias == aliases_.begin()) return std::nullopt;
  --alias;
  // Adjacent aliases count as one range if they are also adjacent in the file.
  const std::byte* start = alias->first;
  FreeList::Range run{alias->second.offset, 0};
  for (; alias != aliases_.end() && alias->first == start + run.bytes && alias->second.offset == run.end() &&
         HeapView::get_extent_index(run.end()) == HeapView::get_extent_index(run.offset);
       ++alias) {
    run.bytes += alias->second.bytes;
    if (memory + bytes <= start + run.bytes) return run.offset + static_cast<size_t>(memory - start);
  }
  return std::nullopt;
}

}  // namespace rankfold
