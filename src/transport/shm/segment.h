// The memory that the ranks of a communicator share on one host. Except for the futex events and the error
// state, each cache line has one writer. Counters are monotonic, so a call needs no reset and no final
// barrier.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "memory/heap_view.h"
#include "schedule/schedule.h"
#include "transport/handshake.h"
#include "transport/shm/arena.h"
#include "transport/shm/remote_buffer.h"
#include "util/backoff.h"
#include "util/text.h"

namespace rankfold::shm {

inline constexpr uint32_t kSlotCount = 8;
inline constexpr size_t kInlineBytes = 48;

// Where the data of a fragment is.
enum class DataPath : uint8_t {
  inlined,        // In the header.
  staged,         // In a slot of the segment.
  sender_buffer,  // In the sender's buffer; see RemoteBuffer.
  delivered,      // In the receiver's buffer already.
};

// Describes one fragment of a message, or holds a CTS.
struct alignas(kLinePair) Header {
  struct SlotRange {
    uint64_t offset;
    uint64_t bytes;
  };
  union {
    std::array<std::byte, kInlineBytes> payload;
    SlotRange slot;
    RemoteBuffer buffer;
    transport::ClearToSend cts;
  };
  uint64_t factor;
  // Written last. From bit 0: 16 bits of the ring's fragment count, 2 of DataPath, 46 of the message
  // signature.
  std::atomic<uint64_t> stamp;
};

// One direction of one lane between two ranks. It has its own page, as hardware prefetchers work within a
// page.
struct alignas(4 * kKiB) Ring {
  std::array<Header, kSlotCount> headers;
  std::array<Header, kSlotCount> cts_headers;  // The receiver writes these and all that follow.
  alignas(kLinePair) std::atomic<uint32_t> consumed_count;
  std::atomic<uint64_t> cma_unread_bytes;          // The rest of a message whose CMA read failed.
  alignas(kKiB) std::atomic<uint32_t> probe_line;  // For CacheLocalityProbe; far from any prefetched line.
};

// A flight-recorder entry, which other ranks read to diagnose an error. sequence_number is 0 while the record
// is unused or being written.
struct CallRecord {
  std::atomic<uint64_t> sequence_number;
  std::atomic<uint64_t> count;
  std::atomic<uint64_t> details;
};
inline constexpr size_t kRecordedCallCount = 32;

struct RankIdentity {
  FixedString<16> id;
  FixedString<96> name;
  int size;
  int rank;
  int global_rank;
  int pid;
  uint64_t pid_namespace;
  FixedString<64> host;
};

// What `rankfold status` reads about a rank; see fault/status_block.h.
struct StatusBlock {
  struct WaitRecord {
    std::atomic<bool> is_in_use;
    FixedString<1023> text;  // JSON
  };
  std::atomic<bool> has_identity;
  RankIdentity identity;
  std::array<WaitRecord, 4> waits;
};

struct RankState {
  alignas(kLinePair) FutexEvent wake_event;
  std::atomic<bool> has_joined;
  std::atomic<bool> has_left;
  std::atomic<bool> has_released;                            // The rank will not access the segment again.
  alignas(kLinePair) std::atomic<uint32_t> writes_to_peers;  // The number in progress.
  std::atomic<uint64_t> transfer_count;
  std::atomic<uint64_t> input_bytes;  // Of all calls. For display only, so races may lose updates.
  std::array<CallRecord, kRecordedCallCount> collectives;
  std::array<CallRecord, kRecordedCallCount> transfers;
  FixedString<1024> shared_settings;  // The settings that must be the same on all ranks.
  StatusBlock status_block;
};

// The start of a segment. A RankState per rank follows it.
struct SegmentHeader {
  Arena::SegmentAllocation allocation;
  // The first rank to fail writes its error, so that all ranks report the root cause.
  SharedErrorState error_state;
};

// Increment the upper half when the layout of anything that `rankfold status` reads changes.
inline constexpr uint64_t kLayoutVersion = uint64_t{2} << 32 | sizeof(RankState);

// One rank's reference to a segment. The last rank to release the segment clears it for reuse.
class Segment {
 public:
  struct Geometry {
    Geometry(size_t local_rank_count, size_t staging_limit);
    // The padding lets a fragment start at any offset in a cache line, and spreads the slots over the cache
    // sets.
    size_t slot_stride() const { return slot_bytes + kLinePair; }
    size_t rank_count;
    size_t slot_bytes;
    size_t rings_offset;
    size_t slots_offset;
    size_t bytes;
  };

  // `heaps` is indexed by local rank.
  Segment(std::shared_ptr<Arena> arena, Arena::Extent extent, const Geometry& geometry, size_t local_rank,
          std::vector<std::shared_ptr<HeapView>> heaps);
  Segment(const Segment&) = delete;
  Segment& operator=(const Segment&) = delete;
  ~Segment();

  const std::shared_ptr<Arena>& arena() const { return arena_; }
  HeapView& get_heap(size_t index) const { return *heaps_[index]; }
  std::byte* base() const { return reinterpret_cast<std::byte*>(header_); }
  size_t slot_bytes() const { return geometry_.slot_bytes; }
  size_t slot_stride() const { return geometry_.slot_stride(); }
  Arena::SegmentAllocation& allocation() const { return header_->allocation; }
  SharedErrorState& error_state() const { return header_->error_state; }
  RankState& get_rank_state(size_t index) const { return reinterpret_cast<RankState*>(header_ + 1)[index]; }
  Ring& get_ring(int sender, int receiver, Lane lane) const;
  // The offset of kSlotCount slots: those of one ring, or those that `sender` fills once for several readers.
  size_t get_slots_offset(int sender, int receiver, Lane lane) const;
  size_t get_shared_slots_offset(int sender, Lane lane) const {
    return get_slots_offset(sender, static_cast<int>(geometry_.rank_count), lane);
  }

 private:
  std::shared_ptr<Arena> arena_;
  Arena::Extent extent_;
  Geometry geometry_;
  size_t local_rank_;
  std::vector<std::shared_ptr<HeapView>> heaps_;
  SegmentHeader* header_;
};

}  // namespace rankfold::shm
