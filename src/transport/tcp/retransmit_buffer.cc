#include "transport/tcp/retransmit_buffer.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

namespace rankfold::tcp {
namespace {

// Calls `visit` on the one or two contiguous runs of `ring` that hold stream positions [begin, end).
void for_each_run(std::vector<std::byte>& ring, uint64_t begin, uint64_t end, auto visit) {
  for (uint64_t position = begin; position < end;) {
    const size_t offset = position & (ring.size() - 1);
    const std::span run(ring.data() + offset, std::min<size_t>(end - position, ring.size() - offset));
    visit(position, run);
    position += run.size();
  }
}

}  // namespace

size_t RetransmitBuffer::get_referenced_bytes(bool includes_stable) const {
  size_t total = 0;
  for (const BufferReference& reference : references_)
    total += includes_stable || !reference.is_buffer_stable ? reference.bytes.size() : 0;
  return total;
}

void RetransmitBuffer::append(std::span<const std::byte> bytes, bool is_buffer_stable) {
  if (bytes.empty()) return;
  if (BufferReference* last = references_.empty() ? nullptr : &references_.back();
      last != nullptr && last->is_buffer_stable == is_buffer_stable &&
      last->position + last->bytes.size() == end_ &&
      last->bytes.data() + last->bytes.size() == bytes.data()) {
    last->bytes = {last->bytes.data(), last->bytes.size() + bytes.size()};
  } else {
    references_.push_back({end_, bytes, is_buffer_stable});
  }
  end_ += bytes.size();
}

void RetransmitBuffer::keep_last(size_t bytes) {
  begin_ = end_ - std::min(bytes, size());
  std::erase_if(references_, [&](BufferReference& reference) {
    const size_t dropped_bytes =
        std::min<size_t>(begin_ - std::min(begin_, reference.position), reference.bytes.size());
    reference = {reference.position + dropped_bytes, reference.bytes.subspan(dropped_bytes),
                 reference.is_buffer_stable};
    return reference.bytes.empty();
  });
}

void RetransmitBuffer::release_user_buffers(bool includes_stable) {
  std::erase_if(references_, [&](const BufferReference& reference) {
    if (reference.is_buffer_stable && !includes_stable) return false;
    if (ring_.size() < size()) grow();
    store(reference.position, reference.bytes);
    return true;
  });
}

void RetransmitBuffer::store(uint64_t position, std::span<const std::byte> bytes) {
  for_each_run(ring_, position, position + bytes.size(), [&](uint64_t offset, std::span<std::byte> run) {
    std::memcpy(run.data(), &bytes[offset - position], run.size());
  });
  stored_end_ = std::max(stored_end_, position + bytes.size());
}

void RetransmitBuffer::grow() {
  std::vector<std::byte> old_ring = std::exchange(ring_, std::vector<std::byte>(std::bit_ceil(size())));
  for_each_run(old_ring, begin_, stored_end_,
               [&](uint64_t offset, std::span<std::byte> run) { store(offset, run); });
}

std::vector<std::byte> RetransmitBuffer::extract() {
  release_user_buffers(true);
  std::vector<std::byte> contents;
  for_each_run(ring_, std::exchange(begin_, end_), end_, [&](uint64_t, std::span<std::byte> run) {
    contents.insert(contents.end(), run.begin(), run.end());
  });
  return contents;
}

}  // namespace rankfold::tcp
