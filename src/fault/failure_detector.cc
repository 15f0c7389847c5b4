#include "fault/failure_detector.h"

#include <algorithm>
#include <numeric>

namespace rankfold {

using namespace std::chrono_literals;

void FailureDetector::query_peer_status(std::span<const int> ranks, Clock::duration timeout) {
  std::vector<int> remote_ranks(ranks.begin(), ranks.end());
  std::erase_if(remote_ranks, [&](int rank) { return is_local(rank); });
  if (remote_ranks.empty()) return;
  status_cache_.refresh(remote_ranks, timeout);
  for (const int rank : remote_ranks) {
    if (const std::optional<Error> error = get_remote_status(rank).error)
      error_state_.set_local_error(*error);
  }
}

void FailureDetector::query_all_peers() {
  std::vector<int> ranks(size());
  std::ranges::iota(ranks, 0);
  query_peer_status(ranks, 2s);
}

Json FailureDetector::handle_status_request(const Json& request) {
  if (const std::optional<Error> error = parse_error(request)) error_state_.set_local_error(*error);
  return make_status_reply(get_recent_calls(rank()), error_state_.has_failed()
                                                         ? std::optional(error_state_.get_unprefixed_error())
                                                         : std::nullopt);
}

std::vector<SequencedCall> FailureDetector::get_recent_calls(int rank) const {
  return is_local(rank) ? read_recorded_calls(local_connections_.get_rank_state(rank))
                        : get_remote_status(rank).recent_calls;
}

SequencedCall FailureDetector::get_latest_collective(int rank) const {
  SequencedCall latest{};
  for (const SequencedCall& call : get_recent_calls(rank)) {
    if (!is_point_to_point(call.signature.collective)) latest = call;
  }
  return latest;
}

bool FailureDetector::has_call_records(int rank) const {
  return is_local(rank) || get_remote_status(rank).state == PeerStatus::State::responded;
}

PeerState FailureDetector::get_peer_state(int rank) const {
  if (is_local(rank)) {
    if (local_connections_.get_rank_state(rank).has_left) return PeerState::left;
    return local_connections_.get_heap(rank).is_owner_alive() ? PeerState::alive : PeerState::dead;
  }
  const PeerStatus::State state = get_remote_status(rank).state;
  if (state == PeerStatus::State::left) return PeerState::left;
  return state == PeerStatus::State::refused ? PeerState::dead : PeerState::alive;
}

bool FailureDetector::is_lost_and_drained(int rank) const {
  return is_lost(rank) && (is_local(rank) || !get_path_state(rank));
}

bool FailureDetector::is_unresponsive(int rank) const {
  return is_local(rank) ? rank_infos()[rank].is_stopped()
                        : get_remote_status(rank).state == PeerStatus::State::unresponsive;
}

bool FailureDetector::is_healthy(int rank) const {
  return is_local(rank) ? !is_lost(rank) && !is_unresponsive(rank) : has_call_records(rank);
}

std::optional<int> FailureDetector::find_lost_rank(const SequencedCall& call,
                                                   std::span<const int> awaited_ranks) {
  for (const int rank : awaited_ranks) {
    // Its data may be in flight, and the connection reports the death after delivering that data.
    if (!is_local(rank) && remote_connections_->detects_peer_death(rank)) continue;
    if (is_lost(rank)) return rank;
  }
  if (!is_point_to_point(call.signature.collective)) return find_lost_participant(call);
  for (const int rank : local_connections_.ranks()) {
    if (call.signature.root == kAnyRank && get_peer_state(rank) == PeerState::dead) return rank;
  }
  return std::nullopt;
}

// A lost rank fails `collective` unless it had completed it. It cannot have completed it if it never started
// it, or if a rank whose input it needs has not started it.
std::optional<int> FailureDetector::find_lost_participant(const SequencedCall& collective) {
  const CollectiveInfo& info = get_info(collective.signature.collective);
  const auto is_input_missing = [&](int rank) {
    const auto is_missing = [&] { return has_call_records(rank) && !has_started(rank, collective); };
    if (info.output_at_root_only || (info.is_rooted() && rank != collective.signature.root) || !is_missing())
      return false;
    query_peer_status({&rank, 1}, 250ms);  // The cached status may predate the loss.
    return is_missing();
  };
  for (int rank = 0; rank < size(); ++rank) {
    if (is_lost(rank) && ((is_local(rank) && !has_started(rank, collective)) ||
                          std::ranges::any_of(rank_infos(), is_input_missing, &RankInfo::rank))) {
      return rank;
    }
  }
  return std::nullopt;
}

}  // namespace rankfold
