#include "fault/watchdog.h"

#include <algorithm>
#include <format>
#include <random>

#include "fault/explanations.h"
#include "util/interruption.h"
#include "util/log.h"

namespace rankfold {
namespace {

using namespace std::chrono_literals;

// Remote ranks are queried in two ways. Frequent liveness probes of a few ranks detect dead processes.
// Heartbeats, to more ranks and with a longer timeout, detect partitions and unresponsive ranks. Both scale
// down per rank as the communicator grows, which bounds the total load.
constexpr uint32_t kMinChecksPerProbe = 3;
constexpr size_t kRanksPerExtraCheck = 32;
constexpr size_t kHeartbeatsPerCommunicator = 1024;
constexpr double kHeartbeatTimeoutsPerInterval = 3;
constexpr int kMaxMissedHeartbeats = 3;
constexpr int kIntervalsBeforeWarning = 10;

}  // namespace

std::optional<Error> Watchdog::check_call(const Backoff& backoff, std::span<const int> awaited_ranks,
                                          bool has_timeout) {
  if (has_timeout && is_interrupt_requested()) {
    return Error(RANKFOLD_ABORTED,
                 std::format("{} was interrupted in {}", format_rank(detector_.rank()), to_string(call_)));
  }
  const double elapsed = Seconds(backoff.get_elapsed()).count();
  const double timeout = config_.timeout;
  const bool has_timed_out = has_timeout && timeout > 0 && elapsed >= timeout;
  const bool should_warn =
      has_timeout && !has_warned_ && elapsed >= kIntervalsBeforeWarning * config_.heartbeat_interval;
  const size_t size = detector_.size();
  std::optional<Error> link_error;
  last_heartbeat_seconds_ = std::min(last_heartbeat_seconds_, elapsed);  // Progress resets `elapsed`.
  if (has_timed_out || should_warn) {
    detector_.query_all_peers();
  } else if (elapsed >= last_heartbeat_seconds_ + config_.heartbeat_interval) {
    last_heartbeat_seconds_ = elapsed;
    link_error = send_heartbeats(awaited_ranks);
  } else if (backoff.get_check_count() % (kMinChecksPerProbe + size / kRanksPerExtraCheck) == 2) {
    std::vector<int> ranks = sample_ranks(awaited_ranks, 2, size < kRanksPerExtraCheck ? 4 : 1);
    std::erase_if(ranks, [&](int rank) {
      return unresponsive_ranks_.contains(rank) || missed_heartbeats_.contains(rank);
    });
    query_ranks(ranks, 250ms);
  }
  if (has_timeout) {
    wait_publisher_.publish(call_, elapsed, find_missing_ranks(), awaited_ranks);
  } else {
    wait_publisher_.clear();
  }
  if (std::optional<Error> mismatch = find_call_mismatch(detector_, call_)) return mismatch;
  if (const std::optional<int> lost_rank = detector_.find_lost_rank(call_, awaited_ranks))
    return explain_lost_rank(detector_, call_, *lost_rank);
  if (link_error) return link_error;
  if (has_timed_out) {
    return Error(RANKFOLD_TIMEOUT,
                 std::format("timed out after {} s (the program's timeout, or else {}): {}", timeout,
                             config_.timeout_setting, explain_delay(detector_, call_, awaited_ranks)));
  }
  if (should_warn) {
    log_rank_warning(
        std::format("has waited for {:.1f} s: {}", elapsed, explain_delay(detector_, call_, awaited_ranks)));
    has_warned_ = true;
  }
  return std::nullopt;
}

void Watchdog::query_ranks(std::span<const int> ranks, Clock::duration timeout) {
  detector_.query_peer_status(ranks, timeout);
  queried_ranks_.insert(ranks.begin(), ranks.end());
}

std::vector<int> Watchdog::find_missing_ranks() const {
  std::vector<int> ranks;
  if (is_point_to_point(call_.signature.collective)) return ranks;
  for (int rank = 0; rank < detector_.size(); ++rank) {
    const bool is_remote = !detector_.is_local(rank);
    if (is_remote && !queried_ranks_.contains(rank)) continue;
    if (!detector_.has_started(rank, call_) || (is_remote && detector_.is_unresponsive(rank)))
      ranks.push_back(rank);
  }
  return ranks;
}

void Watchdog::log_rank_warning(std::string_view message) const {
  log_warning(std::format("{}: rank {} {}", detector_.error_state().name(), detector_.rank(), message));
}

// A random sample of `awaited_ranks` and, unless the call has a single peer, of the other ranks.
std::vector<int> Watchdog::sample_ranks(std::span<const int> awaited_ranks, size_t max_awaited_count,
                                        size_t max_other_count) {
  std::minstd_rand generator(++sample_count_ * 7919 + detector_.rank());
  std::set<int> sample;
  std::ranges::sample(awaited_ranks, std::inserter(sample, sample.end()),
                      static_cast<ptrdiff_t>(max_awaited_count), generator);
  if (!is_point_to_point(call_.signature.collective) || call_.signature.root == kAnyRank) {
    std::vector<int> other_ranks;
    for (int rank = 0; rank < detector_.size(); ++rank) {
      if (rank != detector_.rank() && !sample.contains(rank)) other_ranks.push_back(rank);
    }
    std::ranges::sample(other_ranks, std::inserter(sample, sample.end()),
                        static_cast<ptrdiff_t>(max_other_count), generator);
  }
  return {sample.begin(), sample.end()};
}

std::optional<Error> Watchdog::send_heartbeats(std::span<const int> awaited_ranks) {
  const size_t max_count = std::max<size_t>(kHeartbeatsPerCommunicator / detector_.size(), 2);
  std::vector<int> ranks = sample_ranks(awaited_ranks, max_count, max_count);
  for (const auto& [rank, missed_count] : missed_heartbeats_) {
    if (!std::ranges::contains(ranks, rank)) ranks.push_back(rank);
  }
  const Seconds timeout(config_.heartbeat_interval / kHeartbeatTimeoutsPerInterval);
  query_ranks(ranks, std::chrono::duration_cast<Clock::duration>(timeout));
  for (const int rank : ranks) {
    if (detector_.is_local(rank)) continue;
    if (std::optional<Error> error = check_link(rank, std::ranges::contains(awaited_ranks, rank)))
      return error;
  }
  for (const int rank : ranks) {
    const int missed_count = missed_heartbeats_.contains(rank) ? missed_heartbeats_[rank] : 0;
    const bool may_be_unreachable = missed_count >= kMaxMissedHeartbeats;
    if (!detector_.is_unresponsive(rank) && !may_be_unreachable) {
      if (missed_count == 0) unresponsive_ranks_.erase(rank);
    } else if (unresponsive_ranks_.insert(rank).second) {
      log_rank_warning(
          std::format("waits in {}, and {} is stopped or unresponsive{}. The call fails unless that rank "
                      "resumes before the timeout",
                      to_string(call_), format_rank(rank), may_be_unreachable ? ", or unreachable" : ""));
    }
  }
  return std::nullopt;
}

// Counts the heartbeat just sent to `peer`. A stopped rank also misses heartbeats once its listen backlog is
// full, so the data connection's path state, from the kernel's probes, distinguishes that from a partition.
std::optional<Error> Watchdog::check_link(int peer, bool is_awaited) {
  const PeerStatus status = detector_.get_remote_status(peer);
  const std::optional<transport::PathState> path_state = detector_.get_path_state(peer);
  const auto make_link_error = [&](std::string_view symptom) {
    return Error(RANKFOLD_PEER_LOST, std::format("the link from {} to {} {}", format_rank(detector_.rank()),
                                                 format_rank(peer), symptom));
  };
  if (status.state != PeerStatus::State::timed_out) {
    missed_heartbeats_.erase(peer);
    if (path_state != transport::PathState::drops_data) return std::nullopt;
    return make_link_error("passes small packets but loses data; compare the MTUs along it");
  }
  const bool is_partitioned =
      path_state ? path_state != transport::PathState::healthy : is_awaited && !status.was_unresponsive;
  if (++missed_heartbeats_[peer] < kMaxMissedHeartbeats || !is_partitioned) return std::nullopt;
  return make_link_error(
      std::format("has failed, or that host is down: {} consecutive heartbeats timed out in {}; tried {}",
                  missed_heartbeats_[peer], to_string(call_), status.attempts));
}

}  // namespace rankfold
