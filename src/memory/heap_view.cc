#include "memory/heap_view.h"

#include <fcntl.h>

#include "util/error.h"

namespace rankfold {
namespace {

flock make_file_lock() {
  flock lock{};
  lock.l_type = F_WRLCK;
  lock.l_whence = SEEK_SET;
  return lock;
}

}  // namespace

std::byte* HeapView::map_extent(size_t extent) {
  const std::lock_guard lock(mutex_);
  if (bases_[extent] == nullptr) {
    mappings_[extent] = Mapping(file_, get_extent_offset(extent), get_extent_bytes(extent));
    bases_[extent] = mappings_[extent].data();
  }
  return bases_[extent];
}

void HeapView::claim_ownership() {
  flock lock = make_file_lock();
  if (fcntl(file_.get(), F_SETLK, &lock) != 0) throw_system_error("lock the shared heap");
}

bool HeapView::is_owner_alive() const {
  flock lock = make_file_lock();
  return fcntl(file_.get(), F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
}

}  // namespace rankfold
