#pragma once

#include <map>
#include <set>

#include "fault/status_block.h"

namespace rankfold {

struct WatchdogConfig {
  std::atomic<double> timeout;  // Seconds that a call waits for a live rank. 0: no timeout.
  std::string timeout_setting;  // The variable that supplied the initial `timeout`, for messages.
  double heartbeat_interval;    // In seconds.
};

// Monitors one blocked call for interrupts, mismatched calls, lost ranks, network partitions and the timeout.
class Watchdog {
 public:
  Watchdog(FailureDetector& detector, const WatchdogConfig& config, const SequencedCall& call)
      : detector_(detector), config_(config), call_(call), wait_publisher_(detector) {}
  const SequencedCall& call() const { return call_; }

  // Call it whenever Backoff::pause() returns true. Logs warnings, and returns the error that fails the call.
  // Without `has_timeout`, the call also ignores interrupts, is not published and logs no long-wait warning.
  std::optional<Error> check_call(const Backoff& backoff, std::span<const int> awaited_ranks,
                                  bool has_timeout = true);

 private:
  std::vector<int> sample_ranks(std::span<const int> awaited_ranks, size_t max_awaited_count,
                                size_t max_other_count);
  std::optional<Error> send_heartbeats(std::span<const int> awaited_ranks);
  std::optional<Error> check_link(int peer, bool is_awaited);
  void query_ranks(std::span<const int> ranks, Clock::duration timeout);
  std::vector<int> find_missing_ranks() const;
  std::string format_rank(int rank) const { return detector_.error_state().format_rank(rank); }
  void log_rank_warning(std::string_view message) const;

  FailureDetector& detector_;
  const WatchdogConfig& config_;
  SequencedCall call_;
  WaitPublisher wait_publisher_;
  std::set<int> queried_ranks_;  // The cached status of any other remote rank may be stale.
  uint32_t sample_count_ = 0;
  double last_heartbeat_seconds_ = 0;     // Since the start of the wait.
  std::map<int, int> missed_heartbeats_;  // Consecutive, by rank.
  std::set<int> unresponsive_ranks_;      // Those already reported in a warning.
  bool has_warned_ = false;
};

}  // namespace rankfold
