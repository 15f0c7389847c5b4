// The status RPC between hosts. A rank's control endpoint thread serves it, so a rank responds whatever its
// other threads are doing. Each request uses a new connection.
#pragma once

#include <map>
#include <mutex>

#include "bootstrap/bootstrap.h"
#include "core/collective_args.h"

namespace rankfold {

// The result of a status request to a rank on another host.
struct PeerStatus {
  enum class State {
    timed_out,     // The connection was not accepted in time, or no request has been sent yet.
    unresponsive,  // The peer's kernel accepted the connection, but the peer did not reply.
    responded,
    left,     // The peer has destroyed the communicator.
    refused,  // Nothing listens on the peer's port.
  } state = State::timed_out;
  std::vector<SequencedCall> recent_calls{};
  std::optional<Error> error{};
  std::string attempts{};         // The addresses tried and their errors, for messages.
  bool was_unresponsive = false;  // At any request since the last response.
};

// The latest PeerStatus of each rank. Thread-safe.
class PeerStatusCache {
 public:
  explicit PeerStatusCache(const BootstrapState& bootstrap) : bootstrap_(bootstrap) {}

  // Sends a status request to each of `ranks`, which must be on other hosts, and waits up to `timeout`.
  void refresh(std::span<const int> ranks, Clock::duration timeout);
  PeerStatus get_status(int rank) const;

 private:
  const BootstrapState& bootstrap_;
  mutable std::mutex mutex_;
  std::map<int, PeerStatus> statuses_;
};

// The reply that PeerStatusCache::refresh() parses.
Json make_status_reply(std::span<const SequencedCall> recent_calls, const std::optional<Error>& error);

}  // namespace rankfold
