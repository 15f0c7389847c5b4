// One file per host holds the segments of a communicator and of all its descendants. Every rank has the file
// open already, so creating a descendant needs no socket.
#pragma once

#include <array>
#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <set>

#include "memory/mapping.h"
#include "util/error.h"
#include "util/text.h"

namespace rankfold::shm {

inline constexpr size_t kLinePair = 2 * kCacheLine;  // Processors fetch cache lines in pairs.

struct alignas(kLinePair) SharedErrorState {
  enum State : uint32_t { healthy, writing, written };
  // False if an error has been written already.
  bool write(const Error& error);
  Error read() const { return {status, std::string(message.view())}; }

  std::atomic<State> state;
  rankfold_status status;
  FixedString<2048> message;
};

// Where a rank of the root communicator publishes the communicators that it is joining; see
// bootstrap/segment_rendezvous.h.
struct RankSlot {
  static constexpr size_t kRecordCount = 64;
  struct JoinRecord {
    std::atomic<uint64_t> offset;  // Of the segment; set only by the rank that allocates it.
    std::atomic<uint64_t> bytes;
    SharedErrorState join_error;
  };
  std::atomic<uint32_t> next_record_index;
  std::array<std::atomic<bool>, kRecordCount> is_in_use;
  std::array<std::atomic<uint64_t>, kRecordCount> keys;
  std::array<JoinRecord, kRecordCount> records;
};

class Arena {
 public:
  // The start of the file. The RankSlots follow it, and then the segments, each on a huge-page boundary.
  struct alignas(kLinePair) ArenaHeader {
    uint64_t layout_version;  // For `rankfold status`, which may be a different version.
    uint64_t bytes;
    std::atomic<uint64_t> end_of_segments;
    FutexEvent wake_event;
  };
  // The start of a segment. The rest of a free one is all zeros.
  struct alignas(kLinePair) SegmentAllocation {
    static constexpr int32_t kFree = -1;
    std::atomic<uint64_t> bytes;
    std::atomic<int32_t> reference_count;
    std::atomic<uint32_t> rank_count;
    std::atomic<uint32_t> joined_count;
  };
  struct Extent {
    uint64_t offset;
    uint64_t bytes;
  };

  static UniqueFd create(size_t slot_count, uint64_t layout);
  // Ranks that are threads of one process share an Arena and its mappings, which also lets ThreadSanitizer
  // track their accesses.
  static std::shared_ptr<Arena> open(UniqueFd file, size_t slot_count);
  Arena(UniqueFd file, size_t slot_count);

  ArenaHeader& header() const { return *reinterpret_cast<ArenaHeader*>(header_.data()); }
  RankSlot& get_rank_slot(size_t index) const { return reinterpret_cast<RankSlot*>(&header() + 1)[index]; }

  // The segment's reference count starts at `rank_count`.
  Extent allocate(size_t bytes, size_t rank_count, bool huge_pages);
  std::byte* map(Extent extent);
  // Lets this process reuse `extent` once all ranks have released it.
  void retire(Extent extent);
  // Zeroes `extent`, for the last rank to release it. The first `resident_bytes` may keep their pages, which
  // makes reuse faster.
  void clear(Extent extent, size_t resident_bytes);

 private:
  SegmentAllocation& get_allocation(Extent extent);

  UniqueFd file_;  // Also kept open so that `rankfold status` can find it.
  Mapping header_;
  std::mutex mutex_;
  std::map<uint64_t, Mapping> mappings_;
  std::set<uint64_t> retired_;
};

}  // namespace rankfold::shm
