// Virtual memory management. A "physical" allocation is a block of the shared heap.
#include <sys/mman.h>

#include <bit>
#include <format>
#include <functional>
#include <map>
#include <mutex>

#include "acl_internal.h"

using namespace rankfold;
using namespace rankfold::acl;

namespace {

constexpr size_t kGranularity = size_t{2} << 20;

struct PhysicalAllocation {
  std::shared_ptr<void> memory;  // Shared with each mapping of the allocation.
  size_t bytes;
};

struct Reservation {
  size_t bytes;
  void* mapping;  // The mmap result, up to `alignment` bytes before the aligned address.
  size_t mapping_bytes;
};

struct AddressSpace {
  std::mutex mutex;
  std::map<aclrtDrvMemHandle, PhysicalAllocation> physical;
  std::map<char*, Reservation> reserved;
  std::map<char*, std::shared_ptr<void>> mapped;
};

aclError with_address_space(const std::function<void(AddressSpace&)>& body) {
  static auto* const space = new AddressSpace;
  return translate_errors([&] {
    const std::lock_guard lock(space->mutex);
    body(*space);
  });
}

size_t round_up_to_granularity(size_t bytes) {
  require(bytes > 0 && bytes <= SIZE_MAX / 2, "size={} is out of range [1, SIZE_MAX / 2]", bytes);
  return (bytes + kGranularity - 1) / kGranularity * kGranularity;
}

}  // namespace

aclError aclrtMemGetAllocationGranularity(aclrtPhysicalMemProp* /*prop*/,
                                          aclrtMemGranularityOptions /*option*/, size_t* granularity) {
  return translate_errors([&] { *require_non_null(granularity, "granularity") = kGranularity; });
}

aclError aclrtReserveMemAddress(void** address, size_t size, size_t alignment, void* expected,
                                uint64_t /*flags*/) {
  return with_address_space([&](AddressSpace& space) {
    require_non_null(address, "address");
    require(alignment == 0 || std::has_single_bit(alignment), "the alignment {} is not a power of two",
            alignment);
    alignment = round_up_to_granularity(std::max(alignment, kGranularity));
    Reservation reservation{round_up_to_granularity(size), nullptr,
                            round_up_to_granularity(size) + alignment};
    reservation.mapping = mmap(expected, reservation.mapping_bytes, PROT_NONE,
                               MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (reservation.mapping == MAP_FAILED) {
      throw Error(RANKFOLD_OUT_OF_MEMORY,
                  std::format("cannot reserve {} bytes of addresses; see `ulimit -v`", size));
    }
    char* start = static_cast<char*>(reservation.mapping) +
                  -reinterpret_cast<uintptr_t>(reservation.mapping) % alignment;
    space.reserved.emplace(start, reservation);
    *address = start;
  });
}

aclError aclrtReleaseMemAddress(void* address) {
  return with_address_space([&](AddressSpace& space) {
    const auto found = space.reserved.find(static_cast<char*>(address));
    require(found != space.reserved.end(), "{} did not come from aclrtReserveMemAddress", address);
    const auto first_mapping = space.mapped.lower_bound(found->first);
    require(first_mapping == space.mapped.end() || first_mapping->first >= found->first + found->second.bytes,
            "memory is still mapped in the range at {}; call aclrtUnmapMem first", address);
    munmap(found->second.mapping, found->second.mapping_bytes);
    space.reserved.erase(found);
  });
}

aclError aclrtMallocPhysical(aclrtDrvMemHandle* handle, size_t size, const aclrtPhysicalMemProp* /*prop*/,
                             uint64_t /*flags*/) {
  return with_address_space([&](AddressSpace& space) {
    const rankfold_config config = make_hccl_config();
    check(rankfold_malloc_configured(handle, round_up_to_granularity(size), &config));
    space.physical.emplace(*handle,
                           PhysicalAllocation{{*handle, rankfold_free}, round_up_to_granularity(size)});
  });
}

aclError aclrtFreePhysical(aclrtDrvMemHandle handle) {
  return with_address_space([&](AddressSpace& space) {
    require(space.physical.erase(handle) == 1, "{} did not come from aclrtMallocPhysical, or was freed",
            handle);
  });
}

aclError aclrtMapMem(void* address, size_t size, size_t offset, aclrtDrvMemHandle handle,
                     uint64_t /*flags*/) {
  return with_address_space([&](AddressSpace& space) {
    char* const start = static_cast<char*>(address);
    size = round_up_to_granularity(size);
    const auto physical = space.physical.find(handle);
    require(physical != space.physical.end(), "{} did not come from aclrtMallocPhysical, or was freed",
            handle);
    require(offset <= physical->second.bytes && size <= physical->second.bytes - offset,
            "size={} at offset={} exceeds the handle's {} bytes", size, offset, physical->second.bytes);
    const auto range = std::make_reverse_iterator(space.reserved.upper_bound(start));
    const bool is_reserved =
        range != space.reserved.rend() && start + size <= range->first + range->second.bytes;
    require(is_reserved, "{} bytes at {} are not in a range from aclrtReserveMemAddress", size, address);
    check(rankfold_map(start, static_cast<char*>(handle) + offset, size));
    space.mapped.emplace(start, physical->second.memory);
  });
}

aclError aclrtUnmapMem(void* address) {
  return with_address_space([&](AddressSpace& space) {
    check(rankfold_unmap(address));
    space.mapped.erase(static_cast<char*>(address));
  });
}
