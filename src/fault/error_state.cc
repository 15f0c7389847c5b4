#include "fault/error_state.h"

#include <algorithm>
#include <format>

namespace rankfold {
namespace {

// Bounds the wait for another rank's critical section, in which that rank may have been stopped or killed.
constexpr std::chrono::milliseconds kCriticalSectionTimeout{500};

void wait_until(FutexEvent& wake_event, Clock::duration timeout, auto is_done) {
  for (Backoff backoff(Clock::now() + timeout); !is_done() && !backoff.is_expired();)
    backoff.pause(wake_event, true);
}

}  // namespace

ErrorState::ErrorState(const BootstrapState& bootstrap, const shm::ConnectionTable& local_connections,
                       std::string name)
    : shared_state_(local_connections.segment().error_state()),
      local_state_(local_connections.get_rank_state(bootstrap.rank)),
      local_connections_(local_connections),
      bootstrap_(bootstrap),
      name_(std::move(name)) {}

Error ErrorState::get_unprefixed_error() const {
  const auto is_written = [&] { return shared_state_.state == shm::SharedErrorState::written; };
  wait_until(local_state_.wake_event, kCriticalSectionTimeout, is_written);
  if (!is_written()) return {RANKFOLD_PEER_LOST, "a rank died while reporting a failure"};
  return shared_state_.read();
}

Error ErrorState::get_error() const {
  const Error error = get_unprefixed_error();
  return {error.status(), std::format("{}: {}", name_, error.what())};
}

void ErrorState::wait_for_error(Clock::duration timeout) const {
  wait_until(local_state_.wake_event, timeout, [&] { return has_failed(); });
}

bool ErrorState::set_local_error(const Error& error) {
  if (!shared_state_.write(error)) return false;
  for (const int rank : local_connections_.ranks())
    local_connections_.get_rank_state(rank).wake_event.notify();
  return true;
}

void ErrorState::raise_error(const Error& error) {
  if (set_local_error(error) && bootstrap_.control_endpoint) bootstrap_.broadcast_error(error);
}

ErrorState::PeerWriteGuard::PeerWriteGuard(ErrorState& error_state)
    : active_write_count_(error_state.local_state_.writes_to_peers) {
  // Both accesses are sequentially consistent: either this sees the error, or the peer sees the count.
  ++active_write_count_;
  if (error_state.shared_state_.state != shm::SharedErrorState::healthy) {
    --active_write_count_;
    throw error_state.get_error();
  }
}

void ErrorState::wait_for_peer_writes() const {
  wait_until(local_state_.wake_event, kCriticalSectionTimeout, [&] {
    return std::ranges::none_of(local_connections_.ranks(), [&](int rank) {
      return local_connections_.get_rank_state(rank).writes_to_peers > 0 &&
             local_connections_.get_heap(rank).is_owner_alive();
    });
  });
}

}  // namespace rankfold
