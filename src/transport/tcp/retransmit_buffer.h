#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace rankfold::tcp {

// The tail of a connection's sent bytes. A TCP reset loses what the peer's kernel had not acknowledged.
// It references the caller's buffers, and copies only what is still needed when it releases them.
class RetransmitBuffer {
 public:
  uint64_t begin() const { return begin_; }
  size_t size() const { return end_ - begin_; }
  size_t get_referenced_bytes(bool includes_stable) const;

  // A stable buffer stays unchanged until release_user_buffers(true), any other until
  // release_user_buffers(false).
  void append(std::span<const std::byte> bytes, bool is_buffer_stable);
  void keep_last(size_t bytes);
  void release_user_buffers(bool includes_stable);
  // Returns the contents, and leaves the buffer empty.
  std::vector<std::byte> extract();

 private:
  struct BufferReference {
    uint64_t position;
    std::span<const std::byte> bytes;
    bool is_buffer_stable;
  };
  void store(uint64_t position, std::span<const std::byte> bytes);
  void grow();

  uint64_t begin_ = 0;
  uint64_t end_ = 0;
  uint64_t stored_end_ = 0;
  std::vector<std::byte> ring_;
  std::vector<BufferReference> references_;
};

}  // namespace rankfold::tcp
