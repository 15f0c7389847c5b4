// The sender's end of a ring, and the staging slots. Everything is inline, as every eager message uses it.
#pragma once

#include <vector>

#include "transport/shm/cache_locality_probe.h"
#include "transport/shm/segment.h"

namespace rankfold::shm {

// Counters start just below their wraparound, so that every job and test exercises it.
inline constexpr uint32_t kInitialCount = -1024U;

// The fields of Header::stamp.
inline constexpr uint64_t kCountMask = 0xffff;
inline constexpr int kDataPathShift = 16;
inline constexpr uint64_t kSignatureMask = ~uint64_t{0} << 18;

inline void write_stamp(Header& header, uint32_t count, DataPath path, uint64_t signature) {
  header.stamp.store(
      (count & kCountMask) | static_cast<uint64_t>(path) << kDataPathShift | (signature & kSignatureMask),
      std::memory_order_release);
}

inline bool has_stamp(const Header& header, uint32_t count) {
  return ((header.stamp.load(std::memory_order_acquire) ^ count) & kCountMask) == 0;
}

// Empty until rank `writer` has published header number `count`.
inline std::optional<DataPath> read_stamp(const Header& header, uint32_t count, uint64_t signature,
                                          int writer) {
  const uint64_t stamp = header.stamp.load(std::memory_order_acquire);
  if (((stamp ^ count) & kCountMask) != 0) return std::nullopt;
  if (((stamp ^ signature) & kSignatureMask) != 0) [[unlikely]] {
    throw SignatureMismatch{writer};
  }
  return static_cast<DataPath>(stamp >> kDataPathShift & 3);
}

// Slots are used in an order without a constant stride. A hardware prefetcher that detects a stride fetches
// the next slot for the reader just after the writer has reclaimed it, which doubles the latency.
constexpr uint32_t get_slot_index(uint32_t count) {
  static_assert(kSlotCount == 8);
  return 0x46173250 >> 4 * (count % kSlotCount) & 7;
}

inline void prefetch_for_write(const void* line) { __builtin_prefetch(line, 1); }

struct Peer {
  int rank;
  FutexEvent* wake_event;
  HeapView* heap;
};

// kSlotCount staging slots, used in rotation.
class Slots {
 public:
  Slots(const Segment& segment, size_t offset)
      : first_(segment.base() + offset), stride_(segment.slot_stride()) {}

  uint32_t use_count() const { return use_count_; }
  void advance() { ++use_count_; }
  void rewind() { use_count_ = 0; }

  // Returns the same slot until advance().
  std::byte* acquire() {
    if (!is_populated_) [[unlikely]] {
      is_populated_ = true;
      populate_pages(first_,
                     kSlotCount * stride_);  // One system call replaces page faults in the first calls.
    }
    return get_next_slot();
  }
  // Moves the first `bytes` of the next slot, which must be free, from the reader's cache into this core's,
  // while the application continues. Stores do that reliably; a processor drops prefetches when there are
  // many.
  void reclaim(size_t bytes) const {
    volatile std::byte* const slot = get_next_slot();
    for (size_t offset = 0; offset < bytes; offset += kCacheLine) slot[offset] = std::byte{0};
  }

 private:
  std::byte* get_next_slot() const { return first_ + get_slot_index(use_count_) * stride_; }

  std::byte* first_;
  size_t stride_;
  uint32_t use_count_ = 0;
  bool is_populated_ = false;
};

class alignas(kCacheLine) RingWriter {
 public:
  // At most `window` fragments are unconsumed at a time.
  RingWriter(Ring& ring, Slots slots, Peer peer, uint32_t window)
      : ring_(&ring), slots_(slots), peer_(peer), window_(window) {}

  int peer() const { return peer_.rank; }
  HeapView& peer_heap() const { return *peer_.heap; }
  Slots& slots() { return slots_; }
  uint32_t sent_count() const { return sent_count_; }

  // Whether the receiver has consumed all fragments up to `count`. Loads its counter only if the cached value
  // is too low.
  bool has_consumed(uint32_t count) {
    const auto is_reached = [&] { return sent_count_ - consumed_count_ <= sent_count_ - count; };
    if (is_reached()) return true;
    consumed_count_ = kInitialCount + ring_->consumed_count.load(std::memory_order_acquire);
    return is_reached();
  }
  bool can_send() {
    return sent_count_ - consumed_count_ < window_ || has_consumed(sent_count_ - window_ + 1);
  }

  // The header that the next publish() makes visible. Write it only if can_send().
  Header& next_header() { return ring_->headers[get_slot_index(sent_count_)]; }
  void publish(DataPath path, transport::MessageHeader message) {
    Header& header = next_header();
    header.factor = message.factor;
    write_stamp(header, ++sent_count_, path, message.signature);
    peer_.wake_event->notify();
    // Fetch the lines that the next message needs now, while the receiver is not polling them.
    prefetch_for_write(&next_header());
    if (sent_count_ - consumed_count_ + 1 >= window_) __builtin_prefetch(&ring_->consumed_count);
  }

  // For transport::Handshake. No RTS is needed, as the receiver's schedule tells it what comes next.
  static bool try_send_rts(const transport::MessageHeader& /*header*/) { return true; }
  std::optional<transport::ClearToSend> receive_cts() {
    const Header& header = ring_->cts_headers[get_slot_index(cts_count_)];
    if (!has_stamp(header, cts_count_ + 1)) return std::nullopt;
    ++cts_count_;
    return header.cts;
  }
  void skip_cts() { ++cts_count_; }

  // Also samples the probe periodically, so call it before each large write.
  bool is_remote_cache() {
    locality_probe_.update(ring_->probe_line);
    return locality_probe_.is_remote_cache();
  }

  RemoteBuffer make_cma_buffer(const std::byte* data) {
    return RemoteBuffer::make_for_cma(data, cma_cookie_);
  }
  // Valid once the receiver has consumed the CMA message.
  size_t get_cma_unread_bytes() const { return ring_->cma_unread_bytes.load(std::memory_order_relaxed); }

 private:
  Ring* ring_;
  Slots slots_;
  Peer peer_;
  uint32_t window_;
  uint32_t sent_count_ = kInitialCount;
  uint32_t consumed_count_ = kInitialCount;
  uint32_t cts_count_ = kInitialCount;
  uint64_t cma_cookie_ = 0;
  CacheLocalityProbe locality_probe_;
};

// Slots that are written once and read by several peers.
class SharedSlots {
 public:
  SharedSlots(Slots slots, size_t rank_count) : slots_(slots) {
    for (auto& readers : readers_) readers.reserve(rank_count);
  }

  Slots& slots() { return slots_; }

  // The ring of a peer that still reads the next slot, or null if the slot is free.
  const RingWriter* find_pending_reader() {
    auto& readers = readers_[slots_.use_count() % kSlotCount];
    for (; !readers.empty(); readers.pop_back()) {
      if (!readers.back().ring->has_consumed(readers.back().sent_count)) return readers.back().ring;
    }
    return nullptr;
  }
  // Call it after publishing the next slot on `ring`.
  void add_reader(RingWriter& ring) {
    readers_[slots_.use_count() % kSlotCount].push_back({&ring, ring.sent_count()});
  }

 private:
  struct Reader {
    RingWriter* ring;
    uint32_t sent_count;
  };

  Slots slots_;
  std::array<std::vector<Reader>, kSlotCount> readers_;
};

}  // namespace rankfold::shm
