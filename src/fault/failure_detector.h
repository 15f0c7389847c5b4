#pragma once

#include "fault/error_state.h"
#include "fault/flight_recorder.h"
#include "fault/peer_status.h"
#include "transport/connection_table.h"

namespace rankfold {

enum class PeerState : uint8_t { alive, left, dead };

// Tracks the state of a communicator's ranks. Local ranks are read from shared memory. For ranks on other
// hosts, the getters return the result of the latest query.
class FailureDetector {
 public:
  // `remote_connections` is null if all ranks are on one host.
  FailureDetector(const BootstrapState& bootstrap, const shm::ConnectionTable& local_connections,
                  const transport::ConnectionTable* remote_connections, ErrorState& error_state)
      : bootstrap_(bootstrap),
        local_connections_(local_connections),
        remote_connections_(remote_connections),
        error_state_(error_state),
        status_cache_(bootstrap) {}

  const ErrorState& error_state() const { return error_state_; }
  std::span<const RankInfo> rank_infos() const { return bootstrap_.rank_infos; }
  int rank() const { return bootstrap_.rank; }
  int size() const { return static_cast<int>(rank_infos().size()); }

  // Queries those of `ranks` that are on other hosts. An error that one reports becomes this host's error.
  void query_peer_status(std::span<const int> ranks, Clock::duration timeout);
  void query_all_peers();
  // Serves a peer's query or error broadcast, and returns the reply.
  Json handle_status_request(const Json& request);

  bool is_local(int rank) const { return local_connections_.is_local(rank); }
  PeerStatus get_remote_status(int rank) const { return status_cache_.get_status(rank); }
  // Empty if no connection to the remote `rank` is open.
  std::optional<transport::PathState> get_path_state(int rank) const {
    return remote_connections_->get_path_state(rank);
  }
  // In the order of read_recorded_calls().
  std::vector<SequencedCall> get_recent_calls(int rank) const;
  // The sequence number is 0 if `rank` has made no collective call.
  SequencedCall get_latest_collective(int rank) const;
  bool has_started(int rank, const SequencedCall& collective) const {
    return get_latest_collective(rank).sequence_number >= collective.sequence_number;
  }
  // Whether get_recent_calls(rank) is valid: `rank` is local, or responded to the latest query.
  bool has_call_records(int rank) const;

  PeerState get_peer_state(int rank) const;
  bool is_lost(int rank) const { return get_peer_state(rank) != PeerState::alive; }
  // Whether `rank` is lost, and none of its data can still be in flight.
  bool is_lost_and_drained(int rank) const;
  // Whether `rank` is alive but not running, as after SIGSTOP.
  bool is_unresponsive(int rank) const;
  bool is_healthy(int rank) const;

  // A lost rank without which `call` cannot complete, if there is one.
  std::optional<int> find_lost_rank(const SequencedCall& call, std::span<const int> awaited_ranks);

 private:
  std::optional<int> find_lost_participant(const SequencedCall& collective);

  const BootstrapState& bootstrap_;
  const shm::ConnectionTable& local_connections_;
  const transport::ConnectionTable* remote_connections_;
  ErrorState& error_state_;
  PeerStatusCache status_cache_;
};

}  // namespace rankfold
