#include "memory/heap.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>
#include <sys/stat.h>

#include "util/error.h"

namespace rankfold {
namespace {

RC_GTEST_PROP(FreeList, NeverOverlapsAndMergesBackIntoOneRange, (const std::vector<uint16_t>& requests)) {
  constexpr size_t kTotal = 1 << 20;
  FreeList list;
  list.release({0, kTotal});
  std::vector<FreeList::Range> allocated;
  for (const size_t request : requests) {
    const size_t alignment = size_t{1} << request % 13;
    if (request % 3 == 0 && !allocated.empty()) {
      std::swap(allocated[request % allocated.size()], allocated.back());
      list.release(allocated.back());
      allocated.pop_back();
    } else if (const std::optional<size_t> offset = list.allocate(request + 1, alignment)) {
      const FreeList::Range range{*offset, request + 1};
      RC_ASSERT(range.offset % alignment == 0U && range.end() <= kTotal);
      for (const FreeList::Range& other : allocated)
        RC_ASSERT(range.end() <= other.offset || other.end() <= range.offset);
      allocated.push_back(range);
    }
  }
  for (const FreeList::Range& range : allocated) list.release(range);
  RC_ASSERT(list.allocate(kTotal, 1).has_value());
}

size_t get_committed_bytes(const Heap& heap) {
  struct stat info{};
  fstat(heap.view()->file().get(), &info);
  return info.st_blocks * 512;
}

TEST(Heap, ReturnsFreedPagesAndKeepsNeighbours) {
  Heap& heap = Heap::get_instance();
  const size_t before = get_committed_bytes(heap);
  std::vector<std::pair<std::byte*, size_t>> blocks;
  for (const size_t bytes : {1UL, 100UL, 3000UL, 5000UL, 100UL, 3 * kMiB, 70 * kMiB, 129UL}) {
    blocks.emplace_back(heap.allocate(bytes, true), bytes);
    std::fill_n(blocks.back().first, bytes, static_cast<std::byte>(blocks.size()));
    EXPECT_EQ(reinterpret_cast<uintptr_t>(blocks.back().first) % kCacheLine, 0);
    EXPECT_TRUE(heap.find_offset(blocks.back().first, bytes));
  }
  EXPECT_GE(get_committed_bytes(heap), before + 73 * kMiB);
  for (size_t index = 0; index < blocks.size(); ++index) {
    const auto [memory, bytes] = blocks[index];
    EXPECT_EQ(std::count(memory, memory + bytes, static_cast<std::byte>(index + 1)), bytes);
    heap.free(memory);
  }
  EXPECT_EQ(get_committed_bytes(heap), before);
}

TEST(Heap, RejectsForeignPointersAndOversizedAllocations) {
  Heap& heap = Heap::get_instance();
  std::byte* memory = heap.allocate(1000, false);
  const std::byte outside{};
  EXPECT_FALSE(heap.find_offset(&outside, 1));
  EXPECT_THROW(heap.free(&outside), Error);
  EXPECT_THROW(heap.free(memory + 128), Error);
  heap.free(memory);
  EXPECT_THROW(heap.free(memory), Error);
  EXPECT_THROW(heap.allocate(SIZE_MAX, true), Error);
}

}  // namespace
}  // namespace rankfold
