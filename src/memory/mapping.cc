#include "memory/mapping.h"

#include <fcntl.h>
#include <linux/mman.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <format>

#include "util/error.h"

namespace rankfold {

size_t get_page_size() { return static_cast<size_t>(sysconf(_SC_PAGESIZE)); }

UniqueFd create_shared_file(const char* name) {
  UniqueFd file(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!file || fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL) != 0) {
    throw_system_error("create shared memory");
  }
  return file;
}

void grow_shared_file(const UniqueFd& file, size_t bytes) {
  // Past this limit the kernel would kill the program with SIGXFSZ.
  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  if (bytes > limit.rlim_cur) {
    throw_error(RANKFOLD_OUT_OF_MEMORY,
                "shared memory needs a file of {} bytes, but {} are allowed; raise `ulimit -f`", bytes,
                limit.rlim_cur);
  }
  // EPERM comes from the seal, if another process has grown the file further.
  if (ftruncate(file.get(), static_cast<off_t>(bytes)) != 0 && errno != EPERM)
    throw_system_error("grow shared memory");
}

bool discard_pages(const UniqueFd& file, size_t offset, size_t bytes) {
  return fallocate(file.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(offset),
                   static_cast<off_t>(bytes)) == 0;
}

void zero_in_place(const UniqueFd& file, size_t offset, size_t bytes, std::byte* address) {
  // ENXIO means that no data follows. After any other error, assume that all pages are allocated.
  const auto seek = [&](size_t position, int whence) {
    const off_t result = lseek(file.get(), static_cast<off_t>(position), whence);
    return result < 0 && whence == SEEK_DATA && errno != ENXIO ? position
                                                               : std::min<size_t>(result, offset + bytes);
  };
  for (size_t position = seek(offset, SEEK_DATA); position < offset + bytes;) {
    const size_t hole = seek(position, SEEK_HOLE);
    std::memset(address + (position - offset), 0, hole - position);
    position = seek(hole, SEEK_DATA);
  }
}

void collapse_into_huge_pages(std::byte* address, size_t bytes) {
  // The kernel collapses only ranges that have a page already.
  for (size_t position = 0; position < bytes; position += kHugePage)
    madvise(address + position, 1, MADV_POPULATE_WRITE);
  madvise(address, bytes, MADV_COLLAPSE);
}

void populate_pages(std::byte* address, size_t bytes) {
  const size_t padding = reinterpret_cast<uintptr_t>(address) % get_page_size();
  madvise(address - padding, bytes + padding, MADV_POPULATE_WRITE);
}

Mapping::Mapping(const UniqueFd& file, size_t offset, size_t bytes, Access access)
    : bytes_(round_up(bytes, get_page_size())) {
  const auto throw_map_error = [&] {
    throw_system_error(std::format("map {} bytes of shared memory", bytes));
  };
  void* reservation =
      mmap(nullptr, bytes_ + kHugePage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (reservation == MAP_FAILED) throw_map_error();
  const size_t padding = -reinterpret_cast<uintptr_t>(reservation) % kHugePage;
  address_ = static_cast<std::byte*>(reservation) + padding;
  const int protection = access == Access::read_only ? PROT_READ : PROT_READ | PROT_WRITE;
  if (mmap(address_, bytes_, protection, MAP_SHARED | MAP_FIXED, file.get(), static_cast<off_t>(offset)) ==
      MAP_FAILED) {
    munmap(reservation, bytes_ + kHugePage);
    throw_map_error();
  }
  if (padding > 0) munmap(reservation, padding);
  munmap(address_ + bytes_, kHugePage - padding);
  madvise(address_, bytes_, MADV_DONTDUMP);  // A core dump would fill in every hole.
}

Mapping::~Mapping() {
  if (address_ != nullptr) munmap(address_, bytes_);
}

}  // namespace rankfold
