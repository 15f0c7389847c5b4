#include "transport/shm/arena.h"

#include <sys/stat.h>

#include <algorithm>

#include "util/shared_instance.h"

namespace rankfold::shm {
namespace {

constexpr size_t kMaxResidentSegments = 4;

size_t get_header_bytes(size_t slot_count) {
  return round_up(sizeof(Arena::ArenaHeader) + slot_count * sizeof(RankSlot), kHugePage);
}

}  // namespace

bool SharedErrorState::write(const Error& error) {
  auto expected = healthy;
  if (!state.compare_exchange_strong(expected, writing)) return false;
  status = error.status();
  message = decltype(message)(error.what());
  state = written;
  return true;
}

UniqueFd Arena::create(size_t slot_count, uint64_t layout) {
  UniqueFd file = create_shared_file("rankfold-segments");
  const size_t bytes = get_header_bytes(slot_count);
  grow_shared_file(file, bytes);
  new (Mapping(file, 0, sizeof(ArenaHeader)).data()) ArenaHeader{layout, bytes, bytes, {}};
  return file;
}

std::shared_ptr<Arena> Arena::open(UniqueFd file, size_t slot_count) {
  struct stat info{};
  if (fstat(file.get(), &info) != 0) throw_system_error("inspect shared memory");
  return get_shared_instance<Arena>(std::pair(info.st_dev, info.st_ino), std::move(file), slot_count);
}

Arena::Arena(UniqueFd file, size_t slot_count)
    : file_(std::move(file)), header_(file_, 0, get_header_bytes(slot_count)) {
  file_.close_on_fork();
}

Arena::SegmentAllocation& Arena::get_allocation(Extent extent) {
  return *reinterpret_cast<SegmentAllocation*>(
      mappings_.try_emplace(extent.offset, file_, extent.offset, extent.bytes).first->second.data());
}

Arena::Extent Arena::allocate(size_t bytes, size_t rank_count, bool huge_pages) {
  const std::lock_guard lock(mutex_);
  const auto reference_count = static_cast<int32_t>(rank_count);
  const auto reused = std::ranges::find_if(retired_, [&](uint64_t offset) {
    int32_t expected = SegmentAllocation::kFree;
    return mappings_.at(offset).size() == bytes &&
           get_allocation({offset, bytes}).reference_count.compare_exchange_strong(expected, reference_count);
  });
  const Extent extent{reused != retired_.end() ? *reused : header().end_of_segments.fetch_add(bytes), bytes};
  if (reused == retired_.end()) grow_shared_file(file_, extent.offset + bytes);
  SegmentAllocation& allocation = get_allocation(extent);
  if (huge_pages) collapse_into_huge_pages(reinterpret_cast<std::byte*>(&allocation), bytes);
  allocation.bytes = bytes;
  allocation.reference_count = reference_count;
  allocation.rank_count = rank_count;
  allocation.joined_count = 0;
  return extent;
}

std::byte* Arena::map(Extent extent) {
  const std::lock_guard lock(mutex_);
  retired_.erase(extent.offset);
  return reinterpret_cast<std::byte*>(&get_allocation(extent));
}

void Arena::retire(Extent extent) {
  const std::lock_guard lock(mutex_);
  retired_.insert(extent.offset);
}

void Arena::clear(Extent extent, size_t resident_bytes) {
  const std::lock_guard lock(mutex_);
  SegmentAllocation& allocation = get_allocation(extent);
  const size_t kept_bytes = retired_.size() <= kMaxResidentSegments ? resident_bytes : get_page_size();
  zero_in_place(file_, extent.offset + sizeof allocation, kept_bytes - sizeof allocation,
                reinterpret_cast<std::byte*>(&allocation + 1));
  if (discard_pages(file_, extent.offset + kept_bytes, extent.bytes - kept_bytes))
    allocation.reference_count = SegmentAllocation::kFree;
}

}  // namespace rankfold::shm
