#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <span>

namespace rankfold::shm {

// A send buffer that the receiver reads directly: in the sender's heap, which the receiver has mapped, or in
// private memory, which it reads by CMA (cross-memory attach, process_vm_readv()).
struct RemoteBuffer {
  static RemoteBuffer make_for_heap(uint64_t offset) { return {offset, nullptr, 0, nullptr, 0}; }
  // `cookie_storage` starts as 0, and must stay valid until the receiver has read the buffer.
  static RemoteBuffer make_for_cma(const std::byte* data, uint64_t& cookie_storage);

  bool is_in_heap() const { return address == nullptr; }
  // `source` is an address in the sender's process. False if the read is not permitted or the cookie differs.
  bool read(const std::byte* source, std::span<std::byte> target) const;

  uint64_t heap_offset;
  const std::byte* address;
  pid_t pid;
  // In another pid namespace, or after the sender's exit, `pid` names another process, which lacks this
  // random value.
  uint64_t* cookie_address;
  uint64_t cookie;
};

}  // namespace rankfold::shm
