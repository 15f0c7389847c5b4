#include "net/unix_socket.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <thread>

#include "net/handshake.h"
#include "util/error.h"

namespace rankfold::net {
namespace {

using namespace std::chrono_literals;

struct AbstractAddress {
  explicit AbstractAddress(std::string_view name)
      : length(static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + name.size())) {
    address.sun_family = AF_UNIX;
    name.copy(address.sun_path + 1, sizeof address.sun_path - 1);
  }
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address); }

  sockaddr_un address{};
  socklen_t length;
};

UniqueFd open_unix_socket() {
  UniqueFd fd(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!fd) throw_system_error("open a Unix socket");
  return fd;
}

struct SocketMessage {
  SocketMessage(void* bytes, size_t size) : buffer{bytes, size} {
    header.msg_iov = &buffer;
    header.msg_iovlen = 1;
  }
  void reserve_control(size_t fd_count) {
    header.msg_control = control.data();
    header.msg_controllen = CMSG_SPACE(fd_count * sizeof(int));
  }

  iovec buffer;
  msghdr header{};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(UnixSocket::kMaxFdsPerMessage * sizeof(int))> control{};
};

}  // namespace

UniqueFd UnixSocket::listen(std::string_view name) {
  UniqueFd listener = open_unix_socket();
  const AbstractAddress address(name);
  if (bind(listener.get(), address.get(), address.length) == 0 && ::listen(listener.get(), SOMAXCONN) == 0)
    return listener;
  if (errno != EADDRINUSE) throw_system_error("listen on a Unix socket");
  return {};
}

UnixSocket UnixSocket::connect(std::string_view name, const Secret& secret, Clock::time_point deadline) try {
  UniqueFd connection = open_unix_socket();
  const AbstractAddress address(name);
  if (::connect(connection.get(), address.get(), address.length) != 0) {
    if (errno != ECONNREFUSED && errno != EAGAIN) throw_system_error("connect to a Unix socket");
    return {};
  }
  Handshake handshake(Handshake::Role::client, secret, std::move(connection));
  Handshake::Status status = handshake.advance();
  while (status == Handshake::Status::in_progress && wait_for_fd(handshake.socket().get(), POLLIN, deadline))
    status = handshake.advance();
  return status == Handshake::Status::authenticated ? UnixSocket(handshake.socket().release()) : UnixSocket();
} catch (const FramedSocket::ConnectionError&) {
  return {};
}

bool UnixSocket::send_bytes(int socket, std::span<const std::byte> bytes, Clock::time_point deadline,
                            std::span<const int> fds) {
  SocketMessage message(const_cast<std::byte*>(bytes.data()), bytes.size());
  if (!fds.empty()) {
    message.reserve_control(fds.size());
    cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
    *rights = {CMSG_LEN(fds.size_bytes()), SOL_SOCKET, SCM_RIGHTS};
    std::memcpy(CMSG_DATA(rights), fds.data(), fds.size_bytes());
  }
  while (sendmsg(socket, &message.header, MSG_NOSIGNAL) < 0) {
    if (errno == ETOOMANYREFS && Clock::now() < deadline) {
      // The limit on descriptors in flight is reached; it clears as receivers read their messages.
      std::this_thread::sleep_for(1ms);
    } else if (errno != EAGAIN || !wait_for_fd(socket, POLLOUT, deadline)) {
      return false;
    }
  }
  return true;
}

bool UnixSocket::receive_bytes(int socket, std::span<std::byte> bytes, Clock::time_point deadline,
                               std::vector<UniqueFd>* fds) {
  if (!wait_for_fd(socket, POLLIN, deadline)) return false;
  SocketMessage message(bytes.data(), bytes.size());
  if (fds != nullptr) message.reserve_control(kMaxFdsPerMessage);
  const auto receive_one = [&] { return recvmsg(socket, &message.header, MSG_CMSG_CLOEXEC | MSG_TRUNC); };
  ssize_t received = receive_one();
  // If the peer closed with unread data, ECONNRESET is reported ahead of its last messages.
  if (received < 0 && errno == ECONNRESET) received = receive_one();
  if (received > 0 && fds != nullptr) {
    if (const cmsghdr* rights = CMSG_FIRSTHDR(&message.header)) {
      std::vector<int> received_fds((rights->cmsg_len - CMSG_LEN(0)) / sizeof(int));
      std::copy_n(CMSG_DATA(rights), received_fds.size() * sizeof(int),
                  reinterpret_cast<unsigned char*>(received_fds.data()));
      for (const int fd : received_fds) fds->emplace_back(fd);
    }
    if ((message.header.msg_flags & MSG_CTRUNC) != 0) {
      errno = EMFILE;
      throw_system_error("receive another rank's shared memory");
    }
  }
  return received == static_cast<ssize_t>(bytes.size());
}

}  // namespace rankfold::net
