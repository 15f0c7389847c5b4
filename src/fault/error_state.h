#pragma once

#include <string>

#include "bootstrap/bootstrap.h"
#include "transport/shm/connection_table.h"
#include "util/error.h"

namespace rankfold {

// A communicator's sticky error. The first error is stored in the shared-memory segment and broadcast to the
// other hosts, so that all ranks report the cause and not its effects.
class ErrorState {
 public:
  ErrorState(const BootstrapState& bootstrap, const shm::ConnectionTable& local_connections,
             std::string name);

  // The communicator's name, which prefixes its error messages.
  const std::string& name() const { return name_; }
  std::string format_rank(int rank) const { return to_string(bootstrap_.rank_infos[rank]); }
  shm::RankState& local_state() const { return local_state_; }

  bool has_failed() const {
    return shared_state_.state.load(std::memory_order_acquire) != shm::SharedErrorState::healthy;
  }
  void throw_if_failed() const {
    if (has_failed()) [[unlikely]] {
      throw get_error();
    }
  }
  // The first error that any rank raised. Both require has_failed().
  Error get_error() const;
  Error get_unprefixed_error() const;
  // Returns when has_failed(), or after `timeout`.
  void wait_for_error(Clock::duration timeout) const;

  // Fails the communicator on this host and wakes its local ranks. Returns false if it had failed already.
  bool set_local_error(const Error& error);
  // Calls set_local_error() and, if `error` is the first, broadcasts it to the other hosts.
  void raise_error(const Error& error);

  // Held during a write into a peer's user buffer. The constructor throws if the communicator has failed.
  class PeerWriteGuard {
   public:
    explicit PeerWriteGuard(ErrorState& error_state);
    PeerWriteGuard(const PeerWriteGuard&) = delete;
    PeerWriteGuard& operator=(const PeerWriteGuard&) = delete;
    ~PeerWriteGuard() { --active_write_count_; }

   private:
    std::atomic<uint32_t>& active_write_count_;
  };
  // After a failure, waits until no live local rank holds a PeerWriteGuard, so that the user may free
  // buffers.
  void wait_for_peer_writes() const;

 private:
  shm::SharedErrorState& shared_state_;
  shm::RankState& local_state_;
  const shm::ConnectionTable& local_connections_;
  const BootstrapState& bootstrap_;
  std::string name_;
};

}  // namespace rankfold
