#include "transport/shm/segment.h"

#include <algorithm>
#include <bit>

#include "util/error.h"

namespace rankfold::shm {
namespace {

// A rank's slots per lane, for all peers together, so that its memory stays constant as ranks are added.
constexpr size_t kLaneBudgetBytes = 768 * kKiB;
constexpr size_t kTwoRankSlotBytes = 128 * kKiB;
constexpr size_t kDefaultMinSlotBytes = 4 * kKiB;
constexpr size_t kMinSlotBytes = 256;

}  // namespace

Segment::Geometry::Geometry(size_t local_rank_count, size_t staging_limit) : rank_count(local_rank_count) {
  const size_t slots_per_rank = (rank_count + 1) * kLaneCount * kSlotCount;
  const size_t budget_slot_bytes = rank_count <= 2 ? kTwoRankSlotBytes
                                                   : kLaneBudgetBytes / (rank_count - 1) / kSlotCount /
                                                         kDefaultMinSlotBytes * kDefaultMinSlotBytes;
  slot_bytes = std::min(std::max(budget_slot_bytes, kDefaultMinSlotBytes),
                        std::bit_floor(staging_limit / slots_per_rank / 2));
  if (slot_bytes < kMinSlotBytes) {
    throw_invalid_argument("{} ranks on one host need RANKFOLD_BUFFSIZE (or HCCL_BUFFSIZE) of at least {}",
                           rank_count, round_up(2 * slots_per_rank * kMinSlotBytes, kMiB) / kMiB);
  }
  rings_offset = round_up(sizeof(SegmentHeader) + rank_count * sizeof(RankState), alignof(Ring));
  slots_offset =
      round_up(rings_offset + rank_count * rank_count * kLaneCount * sizeof(Ring), get_page_size());
  bytes = round_up(slots_offset + rank_count * slots_per_rank * slot_stride(), kHugePage);
}

Segment::Segment(std::shared_ptr<Arena> arena, Arena::Extent extent, const Geometry& geometry,
                 size_t local_rank, std::vector<std::shared_ptr<HeapView>> heaps)
    : arena_(std::move(arena)),
      extent_(extent),
      geometry_(geometry),
      local_rank_(local_rank),
      heaps_(std::move(heaps)),
      header_(reinterpret_cast<SegmentHeader*>(arena_->map(extent))) {}

Segment::~Segment() {
  get_rank_state(local_rank_).has_left = true;
  int32_t released_count = get_rank_state(local_rank_).has_released.exchange(true) ? 0 : 1;
  // The last live rank also releases the references of dead ranks.
  for (size_t other = 0; other < heaps_.size(); ++other) {
    if (get_rank_state(other).has_released) continue;
    if (heaps_[other]->is_owner_alive()) break;
    released_count += get_rank_state(other).has_released.exchange(true) ? 0 : 1;
  }
  arena_->retire(extent_);
  if (released_count > 0 && allocation().reference_count.fetch_sub(released_count) == released_count)
    arena_->clear(extent_, geometry_.slots_offset);
}

// Rings and slots are ordered by sender, whose first touch allocates their pages on its NUMA node.
Ring& Segment::get_ring(int sender, int receiver, Lane lane) const {
  const size_t index = (sender * kLaneCount + static_cast<size_t>(lane)) * geometry_.rank_count + receiver;
  return reinterpret_cast<Ring*>(base() + geometry_.rings_offset)[index];
}

size_t Segment::get_slots_offset(int sender, int receiver, Lane lane) const {
  const size_t index =
      (sender * kLaneCount + static_cast<size_t>(lane)) * (geometry_.rank_count + 1) + receiver;
  return geometry_.slots_offset + index * kSlotCount * slot_stride();
}

}  // namespace rankfold::shm
