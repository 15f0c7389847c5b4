#include "transport/shm/connection_table.h"

namespace rankfold::shm {

ConnectionTable::ConnectionTable(const Segment& segment, int rank, std::vector<int> ranks, uint32_t window)
    : segment_(segment), ranks_(std::move(ranks)) {
  recv_channels_.reserve(ranks_.size() * kLaneCount);
  ring_writers_.reserve(ranks_.size() * kLaneCount);
  const int self = get_local_rank(rank);
  constexpr std::array kAllLanes{Lane::pull, Lane::push, Lane::point_to_point};
  for (int other = 0; other < static_cast<int>(ranks_.size()); ++other) {
    const Peer peer{ranks_[other], &segment_.get_rank_state(other).wake_event, &segment_.get_heap(other)};
    for (const Lane lane : kAllLanes) {
      recv_channels_.emplace_back(segment_.get_ring(other, self, lane),
                                  Slots(segment_, segment_.get_slots_offset(other, self, lane)),
                                  segment_.base(), peer, lane, local_heap_);
      ring_writers_.emplace_back(segment_.get_ring(self, other, lane),
                                 Slots(segment_, segment_.get_slots_offset(self, other, lane)), peer, window);
    }
  }
  for (const Lane lane : kAllLanes)
    shared_slots_.emplace_back(Slots(segment_, segment_.get_shared_slots_offset(self, lane)), ranks_.size());
}

}  // namespace rankfold::shm
