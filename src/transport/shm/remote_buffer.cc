#include "transport/shm/remote_buffer.h"

#include <sodium.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <unistd.h>

#include <array>

namespace rankfold::shm {

RemoteBuffer RemoteBuffer::make_for_cma(const std::byte* data, uint64_t& cookie_storage) {
  if (cookie_storage == 0) randombytes_buf(&cookie_storage, sizeof cookie_storage);
  return {0, data, getpid(), &cookie_storage, cookie_storage};
}

bool RemoteBuffer::read(const std::byte* source, std::span<std::byte> target) const {
  if (prctl(PR_GET_SECCOMP) > 0) return false;  // A seccomp filter might kill the process for the call.
  uint64_t remote_cookie = ~cookie;
  const std::array<iovec, 2> local_ranges{
      {{&remote_cookie, sizeof remote_cookie}, {target.data(), target.size()}}};
  const std::array<iovec, 2> remote_ranges{
      {{cookie_address, sizeof remote_cookie}, {const_cast<std::byte*>(source), target.size()}}};
  const ssize_t bytes = process_vm_readv(pid, local_ranges.data(), local_ranges.size(), remote_ranges.data(),
                                         remote_ranges.size(), 0);
  return bytes == static_cast<ssize_t>(sizeof remote_cookie + target.size()) && remote_cookie == cookie;
}

}  // namespace rankfold::shm
