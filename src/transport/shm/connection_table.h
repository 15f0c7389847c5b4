#pragma once

#include <algorithm>
#include <vector>

#include "transport/shm/recv_channel.h"

namespace rankfold::shm {

// One rank's ends of all rings of a segment.
class ConnectionTable {
 public:
  // `ranks` lists the ranks on this host in ascending order, including `rank`.
  ConnectionTable(const Segment& segment, int rank, std::vector<int> ranks, uint32_t window);

  const Segment& segment() const { return segment_; }
  const Heap& local_heap() const { return local_heap_; }
  const std::vector<int>& ranks() const { return ranks_; }
  bool is_local(int rank) const { return std::ranges::binary_search(ranks_, rank); }
  RankState& get_rank_state(int rank) const { return segment_.get_rank_state(get_local_rank(rank)); }
  const HeapView& get_heap(int rank) const { return segment_.get_heap(get_local_rank(rank)); }
  RecvChannel& recv_channel(const Operand& source) { return recv_channels_[get_ring_index(source)]; }
  RingWriter& get_ring_writer(const Operand& target) { return ring_writers_[get_ring_index(target)]; }
  SharedSlots& get_shared_slots(Lane lane) { return shared_slots_[std::to_underlying(lane)]; }

 private:
  int get_local_rank(int rank) const {
    return static_cast<int>(std::ranges::lower_bound(ranks_, rank) - ranks_.begin());
  }
  size_t get_ring_index(const Operand& peer) const {
    return get_local_rank(peer.rank) * kLaneCount + std::to_underlying(peer.lane);
  }

  const Segment& segment_;
  const Heap& local_heap_ = Heap::get_instance();
  std::vector<int> ranks_;
  std::vector<RecvChannel> recv_channels_;
  std::vector<RingWriter> ring_writers_;
  std::vector<SharedSlots> shared_slots_;
};

}  // namespace rankfold::shm
