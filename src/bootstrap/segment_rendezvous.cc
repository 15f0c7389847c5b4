#include "bootstrap/segment_rendezvous.h"

#include <algorithm>

#include "bootstrap/join_tracker.h"
#include "util/interruption.h"

namespace rankfold {
namespace {

using shm::RankSlot;

class SegmentRendezvous {
 public:
  SegmentRendezvous(const std::shared_ptr<shm::Arena>& arena, const LocalPeers& peers, int rank,
                    const Secret& secret, Clock::time_point deadline)
      : arena_(arena),
        peers_(peers),
        local_rank_(std::ranges::find(peers.rank_infos, rank, &RankInfo::rank) - peers.rank_infos.begin()),
        key_(secret.get_public_hash() | 1),
        deadline_(deadline),
        slot_(get_slot(local_rank_)) {
    for (size_t attempt = 0; attempt < RankSlot::kRecordCount; ++attempt) {
      record_index_ = slot_.next_record_index++ % RankSlot::kRecordCount;
      if (!slot_.is_in_use[record_index_].exchange(true)) return;
    }
    throw_invalid_argument(
        "a rank can initialize at most {} communicators concurrently; create fewer at a time",
        RankSlot::kRecordCount);
  }
  SegmentRendezvous(const SegmentRendezvous&) = delete;
  SegmentRendezvous& operator=(const SegmentRendezvous&) = delete;
  // The record stays readable until it is reused, so that a late rank gets this rank's error.
  ~SegmentRendezvous() { slot_.is_in_use[record_index_] = false; }

  std::unique_ptr<shm::Segment> run(const Settings& settings, bool is_oversubscribed) {
    RankSlot::JoinRecord& record = slot_.records[record_index_];
    slot_.keys[record_index_] = 0;
    record.offset = 0;
    record.join_error.state = shm::SharedErrorState::healthy;
    slot_.keys[record_index_] = key_;
    try {
      map_segment(settings, is_oversubscribed);
      wait_until(is_oversubscribed, [&] { return segment_->allocation().joined_count == size(); });
    } catch (const std::exception&) {
      if (segment_) --segment_->allocation().joined_count;  // Otherwise a late rank would complete the count.
      record.join_error.write(make_error_for_peers(get_current_error(), peers_.rank_infos[local_rank_]));
      throw;
    }
    for (size_t peer = 1; peer < size(); ++peer) {
      if (get_shared_settings(peer) != get_shared_settings(0)) make_tracker().throw_if_failed();
    }
    return std::move(segment_);
  }

 private:
  // Below, `peer` is a local rank.
  size_t size() const { return peers_.rank_infos.size(); }
  RankSlot& get_slot(size_t peer) const { return arena_->get_rank_slot(peers_.rank_infos[peer].slot_index); }
  std::string_view get_shared_settings(size_t peer) const {
    return segment_ ? segment_->get_rank_state(peer).shared_settings.view() : "";
  }

  // Applies `read` to the record of `peer` for this communicator, or returns nullopt if there is none. The
  // key is checked again afterwards, since the record may be reused during the read.
  template <class Read>
  auto read_record(size_t peer, Read read) const -> std::invoke_result_t<Read, const RankSlot::JoinRecord&> {
    const RankSlot& slot = get_slot(peer);
    const auto key = std::find(slot.keys.begin(), slot.keys.end(), key_);
    if (key == slot.keys.end()) return std::nullopt;
    auto value = read(slot.records[key - slot.keys.begin()]);
    return *key == key_ ? value : std::nullopt;
  }

  void map_segment(const Settings& settings, bool is_oversubscribed) {
    const shm::Segment::Geometry geometry(size(), settings.buffer_bytes());
    if (local_rank_ == 0) {  // Huge pages are opt-in, as they make unused slots resident.
      const shm::Arena::Extent extent =
          arena_->allocate(geometry.bytes, size(), settings.huge_pages == Toggle::on);
      slot_.records[record_index_].bytes = extent.bytes;
      slot_.records[record_index_].offset = extent.offset;
      arena_->header().wake_event.notify();
    }
    std::optional<shm::Arena::Extent> extent;
    wait_until(is_oversubscribed, [&] {
      extent = read_record(0, [](const RankSlot::JoinRecord& record) {
        const shm::Arena::Extent published{record.offset, record.bytes};
        return published.offset != 0 ? std::optional(published) : std::nullopt;
      });
      return extent.has_value();
    });
    segment_ = std::make_unique<shm::Segment>(arena_, *extent, geometry, local_rank_, peers_.heaps);
    segment_->get_rank_state(local_rank_).shared_settings = pack_settings(settings.shared_settings);
    segment_->get_rank_state(local_rank_).has_joined = true;
    if (++segment_->allocation().joined_count == size()) arena_->header().wake_event.notify();
  }

  void wait_until(bool is_oversubscribed, auto is_done) const {
    for (Backoff backoff(deadline_); !is_done();) {
      if (!backoff.pause(arena_->header().wake_event, is_oversubscribed) && !backoff.is_expired()) continue;
      throw_if_interrupted();
      JoinTracker tracker = backoff.is_expired() ? make_tracker() : JoinTracker(peers_.rank_infos);
      check_peers(tracker);
      tracker.check_deadline();
      if (!is_done()) tracker.throw_if_failed();  // A rank may have joined just before it exited.
    }
  }

  void check_peers(JoinTracker& tracker) const {
    const auto read_error = [](const RankSlot::JoinRecord& record) {
      const shm::SharedErrorState& error = record.join_error;
      return error.state == shm::SharedErrorState::written ? std::optional(error.read()) : std::nullopt;
    };
    const RankInfo* dead_rank = nullptr;
    for (size_t peer = 0; peer < size(); ++peer) {
      if (const std::optional<Error> error = read_record(peer, read_error))
        return tracker.record_error(*error);
      // If the local bootstrap server died, its clients may have exited as a result, so it is named first.
      const RankInfo& rank_info = peers_.rank_infos[peer];
      if ((dead_rank == nullptr || rank_info.rank == peers_.server_rank) &&
          !peers_.heaps[peer]->is_owner_alive())
        dead_rank = &rank_info;
    }
    if (dead_rank != nullptr) tracker.record_death(to_string(*dead_rank));
  }

  // A snapshot of the ranks that have joined. It formats strings, so only error paths build it.
  JoinTracker make_tracker() const {
    JoinTracker tracker(peers_.rank_infos);
    for (size_t peer = 0; peer < size(); ++peer) {
      const auto has_published = [&](const RankSlot::JoinRecord& record) {
        return std::optional(peer > 0 || record.offset != 0);
      };
      if (segment_ ? !segment_->get_rank_state(peer).has_joined
                   : !read_record(peer, has_published).value_or(false))
        continue;
      const RankInfo& rank_info = peers_.rank_infos[peer];
      tracker.add_participant(
          {rank_info.rank, tracker.size(), to_string(rank_info), std::string(get_shared_settings(peer))},
          deadline_);
    }
    return tracker;
  }

  const std::shared_ptr<shm::Arena>& arena_;
  const LocalPeers& peers_;
  size_t local_rank_;
  uint64_t key_;  // Identifies the communicator. Never 0, which marks a record that is being reset.
  Clock::time_point deadline_;
  RankSlot& slot_;
  size_t record_index_ = 0;
  std::unique_ptr<shm::Segment> segment_;
};

}  // namespace

std::unique_ptr<shm::Segment> join_segment(const std::shared_ptr<shm::Arena>& arena,
                                           const LocalPeers& local_peers, int rank, const Secret& secret,
                                           const Settings& settings, bool is_oversubscribed) {
  return SegmentRendezvous(arena, local_peers, rank, secret, make_deadline(settings.connect_timeout))
      .run(settings, is_oversubscribed);
}

}  // namespace rankfold
