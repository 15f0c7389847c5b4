#pragma once

#include <utility>

#include "memory/heap.h"
#include "transport/shm/ring.h"

namespace rankfold::shm {

// The receiver's end of a ring. The executor inlines the eager methods, and reaches the rest through the
// interface.
class alignas(kCacheLine) RecvChannel final : public transport::RecvChannel {
 public:
  RecvChannel(Ring& ring, Slots slots, const std::byte* segment, Peer peer, Lane lane, const Heap& heap)
      : ring_(&ring),
        segment_(segment),
        peer_(peer),
        sends_cts_(lane == Lane::push),
        slots_(slots),
        heap_(&heap) {}

  // An eager message is one fragment, inline or staged: poll for its header, read the data in place,
  // release(). Null if it has not arrived after `poll_count` further polls.
  const Header* poll_header(uint64_t signature, uint32_t poll_count = 0) const {
    const Header& header = next_header();
    while (!read_stamp(header, consumed_count_ + 1, signature, peer_.rank)) {
      if (poll_count-- == 0) return nullptr;
    }
    return &header;
  }
  const std::byte* get_eager_data(const Header& header, size_t bytes) const {
    return bytes <= kInlineBytes ? header.payload.data() : segment_ + header.slot.offset;
  }
  // Fetches the first `bytes` of the expected message in parallel with its header.
  // Out of line, GCC would find no side effect in it, and drop the call.
  [[gnu::always_inline]] void prefetch_slot(size_t bytes) const {
    __builtin_prefetch(&next_header());
    const std::byte* const slot = recent_slots_[recorded_slot_count_ % kSlotCount];
    for (size_t offset = 0; slot != nullptr && offset < bytes; offset += kCacheLine)
      __builtin_prefetch(slot + offset);
  }
  // Slots rotate, so the message that comes kSlotCount messages later is likely to use the same slot.
  void record_slot(const std::byte* slot) { recent_slots_[recorded_slot_count_++ % kSlotCount] = slot; }
  void release() {
    ring_->consumed_count.store(++consumed_count_ - kInitialCount, std::memory_order_release);
    peer_.wake_event->notify();
  }
  // After a call in which two ranks sent to each other on a lane, they swap slots, so that each next writes
  // the lines that it has just read and still caches. A rank that has finished the call has consumed the
  // slots that it takes over, so the two need not swap at the same time.
  void swap_slot_ownership(RingWriter& writer) {
    std::swap(slots_, writer.slots());
    writer.slots().rewind();
  }

  int peer() const override { return peer_.rank; }
  bool send_cts(const transport::IncomingMessage& message) override;
  bool has_message() override { return has_stamp(next_header(), consumed_count_ + 1); }
  std::optional<transport::IncomingFragment> peek(const transport::ReceiveRequest& request) override;
  void consume(size_t bytes, bool ends_message) override;
  bool is_starved(uint64_t signature) const override {
    return fragment_.bytes == 0 && poll_header(signature) == nullptr;
  }

 private:
  const Header& next_header() const { return ring_->headers[get_slot_index(consumed_count_)]; }
  bool load_fragment(const transport::ReceiveRequest& request);
  std::optional<transport::IncomingFragment> read_by_cma(std::span<std::byte> destination);

  Ring* ring_;
  const std::byte* segment_;
  Peer peer_;
  uint32_t consumed_count_ = kInitialCount;
  uint32_t recorded_slot_count_ = 0;
  uint32_t cts_count_ = kInitialCount;
  bool sends_cts_;
  bool needs_cma_ = false;  // fragment_.data is an address in the sender's process.
  std::array<const std::byte*, kSlotCount> recent_slots_{};
  Slots slots_;
  const Heap* heap_;
  transport::IncomingFragment fragment_{};  // The unconsumed part of the current rendezvous fragment.
};

}  // namespace rankfold::shm
