#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <memory>
#include <mutex>

#include "memory/mapping.h"

namespace rankfold {

// Random, so it also distinguishes processes in different pid namespaces.
using ProcessToken = std::array<uint64_t, 2>;

// One process's heap file, as its owner or a peer sees it.
// The file is a sequence of extents that double in size. Each is mapped on first use, and no block spans two.
class HeapView {
 public:
  static constexpr size_t kExtentCount = 20;
  static constexpr size_t kFirstExtentBytes = 64 * kMiB;
  static constexpr size_t get_extent_bytes(size_t extent) { return kFirstExtentBytes << extent; }
  static constexpr size_t get_extent_offset(size_t extent) {
    return get_extent_bytes(extent) - kFirstExtentBytes;
  }
  static constexpr size_t get_extent_index(uint64_t offset) {
    return std::bit_width(offset / kFirstExtentBytes + 1) - 1;
  }

  explicit HeapView(UniqueFd file) : file_(std::move(file)) {}

  const UniqueFd& file() const { return file_; }
  std::byte* get_mapped_extent(size_t extent) const { return bases_[extent].load(std::memory_order_acquire); }
  std::byte* get_address(uint64_t offset) {
    const size_t extent = get_extent_index(offset);
    std::byte* base = get_mapped_extent(extent);
    return (base != nullptr ? base : map_extent(extent)) + (offset - get_extent_offset(extent));
  }

  // The owner holds a POSIX lock on the file. No child inherits it, and the kernel releases it at exit or
  // exec.
  // Closing any descriptor of the file also releases it, so a process is never sent its own heap file.
  void claim_ownership();
  bool is_owner_alive() const;

 private:
  std::byte* map_extent(size_t extent);

  UniqueFd file_;
  std::array<std::atomic<std::byte*>, kExtentCount> bases_{};
  std::mutex mutex_;
  std::array<Mapping, kExtentCount> mappings_;
};

}  // namespace rankfold
