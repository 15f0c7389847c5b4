#pragma once

#include <list>

#include "net/address.h"
#include "net/handshake.h"
#include "net/poller.h"

namespace rankfold::net {

struct Listeners {
  std::vector<UniqueFd> sockets;
  std::vector<Address> addresses{};
  std::optional<std::vector<Address>> whitelist{};  // If set, clients at other addresses are denied.

  static Listeners from_socket(UniqueFd socket);
};

// Accepts connections on TCP or Unix listeners, and passes on those that complete the handshake.
class Acceptor {
 public:
  static constexpr auto kHandshakeTimeout = std::chrono::seconds(30);

  struct Options {
    std::function<void(FramedSocket)> on_authenticated;
    // Beyond this many unauthenticated connections, the oldest is closed. A real rank reconnects.
    size_t max_pending = 128;
    // Whether the owner is about to close a connection. If so, EMFILE is retried instead of thrown.
    std::function<bool()> will_free_fd = [] { return false; };
  };

  Acceptor(Poller& poller, const Secret& secret, Listeners listeners, Options options);
  Acceptor(const Acceptor&) = delete;
  Acceptor& operator=(const Acceptor&) = delete;

  bool has_pending() const { return !pending_.empty(); }
  // Closes the connections that are still unauthenticated after kHandshakeTimeout.
  void close_expired();

 private:
  struct PendingConnection {
    Handshake handshake;
    Clock::time_point deadline;
    std::optional<Poller::Registration> registration{};
  };
  void accept_connections(int listener);
  void advance_handshake(std::list<PendingConnection>::iterator pending);

  Poller& poller_;
  Secret secret_;
  Listeners listeners_;
  Options options_;
  std::list<Poller::Registration> listener_registrations_;
  std::list<PendingConnection> pending_;  // Oldest first.
};

}  // namespace rankfold::net
