#include "net/acceptor.h"

#include <algorithm>
#include <thread>

#include "util/error.h"

namespace rankfold::net {

Listeners Listeners::from_socket(UniqueFd socket) {
  Listeners listeners;
  listeners.sockets.push_back(std::move(socket));
  return listeners;
}

Acceptor::Acceptor(Poller& poller, const Secret& secret, Listeners listeners, Options options)
    : poller_(poller), secret_(secret), listeners_(std::move(listeners)), options_(std::move(options)) {
  for (const UniqueFd& listener : listeners_.sockets) {
    listener_registrations_.emplace_back(poller, listener.get(), EPOLLIN,
                                         [this, fd = listener.get()] { accept_connections(fd); });
  }
}

void Acceptor::close_expired() {
  while (!pending_.empty() && Clock::now() > pending_.front().deadline) pending_.pop_front();
}

void Acceptor::accept_connections(int listener) {
  // Small batches let pending handshakes advance before newer connections evict them.
  for (size_t count = 0; count < options_.max_pending / 4; ++count) {
    sockaddr_storage storage{};
    socklen_t length = sizeof storage;
    auto* const peer = reinterpret_cast<sockaddr*>(&storage);
    UniqueFd socket(accept4(listener, peer, &length, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (!socket && errno == EMFILE && reserve_fds(options_.max_pending) == 0) {
      if (has_pending() || options_.will_free_fd())
        return std::this_thread::sleep_for(std::chrono::milliseconds(1));
      errno = EMFILE;
      throw_system_error("accept a connection");
    }
    if (!socket) return;
    socket.close_on_fork();
    const Address source = Address::from_sockaddr(peer).value_or(Address{});
    const auto is_source = [&](const Address& entry) { return entry.has_same_ip(source); };
    const bool is_allowed = !listeners_.whitelist || std::ranges::any_of(*listeners_.whitelist, is_source);
    if (pending_.size() >= options_.max_pending) pending_.pop_front();
    const int fd = socket.get();
    const auto pending =
        pending_.emplace(pending_.end(),
                         Handshake(is_allowed ? Handshake::Role::server : Handshake::Role::denying_server,
                                   secret_, std::move(socket)),
                         Clock::now() + kHandshakeTimeout);
    // A new socket's send buffer holds the whole handshake, so only reads can block.
    pending->registration.emplace(poller_, fd, EPOLLIN, [this, pending] { advance_handshake(pending); });
    advance_handshake(pending);
  }
}

void Acceptor::advance_handshake(std::list<PendingConnection>::iterator pending) {
  Handshake::Status status{};
  try {
    status = pending->handshake.advance();
  } catch (const FramedSocket::ConnectionError&) {
    status = Handshake::Status::wrong_protocol;
  }
  if (status == Handshake::Status::in_progress) return;
  FramedSocket socket = std::move(pending->handshake.socket());
  pending_.erase(pending);
  if (status == Handshake::Status::authenticated) options_.on_authenticated(std::move(socket));
}

}  // namespace rankfold::net
