// Unix sockets in the abstract namespace. They leave no file behind, and only the same host can connect.
#pragma once

#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

#include "util/secret.h"
#include "util/unique_fd.h"

namespace rankfold::net {

// A SOCK_SEQPACKET connection that carries fixed-size messages and file descriptors.
class UnixSocket {
 public:
  static constexpr size_t kMaxFdsPerMessage = 64;

  // Returns a listener for an Acceptor, or an empty descriptor if `name` is in use.
  static UniqueFd listen(std::string_view name);
  // Connects and authenticates. Returns an empty socket if nothing listens, or if the handshake fails or
  // passes `deadline`.
  static UnixSocket connect(std::string_view name, const Secret& secret, Clock::time_point deadline);

  UnixSocket() = default;
  explicit UnixSocket(UniqueFd socket) : socket_(std::move(socket)) {}
  explicit operator bool() const { return static_cast<bool>(socket_); }
  int get() const { return socket_.get(); }

  // Both return false if the peer has closed or `deadline` has passed; receive() also for a message of
  // another size. By default they do not block.
  template <class Message>
  bool send(const Message& message, Clock::time_point deadline = {}, std::span<const int> fds = {}) {
    static_assert(std::is_trivially_copyable_v<Message>);
    return send_bytes(get(), std::as_bytes(std::span(&message, 1)), deadline, fds);
  }
  template <class Message>
  bool receive(Message& message, Clock::time_point deadline = {}, std::vector<UniqueFd>* fds = nullptr) {
    return receive_bytes(get(), std::as_writable_bytes(std::span(&message, 1)), deadline, fds);
  }

 private:
  static bool send_bytes(int socket, std::span<const std::byte> bytes, Clock::time_point deadline,
                         std::span<const int> fds);
  static bool receive_bytes(int socket, std::span<std::byte> bytes, Clock::time_point deadline,
                            std::vector<UniqueFd>* fds);

  UniqueFd socket_;
};

}  // namespace rankfold::net
