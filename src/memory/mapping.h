// Anonymous shared memory: sealed memfds and their mappings.
#pragma once

#include <cstddef>
#include <utility>

#include "core/types.h"
#include "util/unique_fd.h"

namespace rankfold {

inline constexpr size_t kHugePage = 2 * kMiB;

size_t get_page_size();

// A sparse file that can grow but never shrink, so no process can cause SIGBUS in another.
UniqueFd create_shared_file(const char* name);
void grow_shared_file(const UniqueFd& file, size_t bytes);
// Frees a range's pages, which then read as zeros in every process. False on failure.
bool discard_pages(const UniqueFd& file, size_t offset, size_t bytes);
// Zeroes the allocated pages of a range, and skips its holes. The range is mapped at `address`.
void zero_in_place(const UniqueFd& file, size_t offset, size_t bytes, std::byte* address);

// Backs whole huge pages of a shared mapping with huge pages, if the kernel has some.
void collapse_into_huge_pages(std::byte* address, size_t bytes);
// Prefaults a range with one system call.
void populate_pages(std::byte* address, size_t bytes);

class Mapping {
 public:
  enum class Access { read_write, read_only };

  Mapping() = default;
  // Starts on a huge-page boundary.
  Mapping(const UniqueFd& file, size_t offset, size_t bytes, Access access = Access::read_write);
  Mapping(Mapping&& other) noexcept
      : address_(std::exchange(other.address_, nullptr)), bytes_(other.bytes_) {}
  Mapping& operator=(Mapping&& other) noexcept {
    std::swap(address_, other.address_);
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Mapping();

  std::byte* data() const { return address_; }
  size_t size() const { return bytes_; }

 private:
  std::byte* address_ = nullptr;
  size_t bytes_ = 0;
};

}  // namespace rankfold
