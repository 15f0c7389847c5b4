#include "net/blocking_socket.h"

#include <sys/socket.h>

#include "util/error.h"

namespace rankfold::net {
namespace {

constexpr size_t kMaxLauncherReplyBytes = 4096;

}  // namespace

size_t BlockingSocket::transfer_when_ready(short event, auto transfer) {
  if (!wait_for_fd(socket_, event, deadline_)) {
    throw_error(RANKFOLD_TIMEOUT,
                "{} did not respond in time. Check that every rank joins, or raise RANKFOLD_CONNECT_TIMEOUT",
                peer_name_);
  }
  const ssize_t bytes = transfer();
  if (bytes == 0) throw_error(RANKFOLD_PEER_LOST, "{} closed the connection", peer_name_);
  if (bytes < 0 && errno != EINTR && errno != EAGAIN) throw_system_error("communicate with " + peer_name_);
  return bytes < 0 ? 0 : bytes;
}

void BlockingSocket::write(std::string_view bytes) {
  const auto send_rest = [&] { return send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL); };
  while (!bytes.empty()) bytes.remove_prefix(transfer_when_ready(POLLOUT, send_rest));
}

std::string BlockingSocket::read(size_t byte_count) {
  if (byte_count > kMaxLauncherReplyBytes) {
    throw_error(RANKFOLD_SYSTEM_ERROR, "{} sent a reply of {} bytes; the limit is {}", peer_name_, byte_count,
                kMaxLauncherReplyBytes);
  }
  std::string bytes(byte_count, '\0');
  for (size_t offset = 0; offset < byte_count;)
    offset +=
        transfer_when_ready(POLLIN, [&] { return recv(socket_, &bytes[offset], byte_count - offset, 0); });
  return bytes;
}

std::string BlockingSocket::read_line() {
  std::string line;
  while (!line.ends_with('\n') && line.size() < kMaxLauncherReplyBytes) line += read(1);
  return line;
}

}  // namespace rankfold::net
