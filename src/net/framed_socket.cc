#include "net/framed_socket.h"

#include <sys/socket.h>

#include <cerrno>

namespace rankfold::net {

uint32_t get_bounded_field(uint64_t limit, const Json& message, const char* key) {
  const Json& field = message.at(key);
  check_protocol(field.is_number_unsigned() && field.get<uint64_t>() < limit);
  return field;
}

void FramedSocket::queue_json(const Json& message) { queue_text(to_json_string(message)); }

void FramedSocket::queue_text(std::string_view json) {
  queue(static_cast<uint32_t>(json.size()));
  send_buffer_ += json;
}

bool FramedSocket::flush() {
  if (send_buffer_.empty()) return true;
  const ssize_t sent = send(get(), send_buffer_.data(), send_buffer_.size(), MSG_NOSIGNAL);
  if (sent < 0 && errno != EAGAIN) throw ConnectionError{errno};
  if (sent > 0) send_buffer_.erase(0, sent);
  return send_buffer_.empty();
}

bool FramedSocket::fill_buffer(size_t bytes) {
  while (receive_buffer_.size() < bytes) {
    std::array<char, 16384> chunk;
    const ssize_t received =
        recv(get(), chunk.data(), std::min(chunk.size(), bytes - receive_buffer_.size()), 0);
    if (received < 0 && errno == EAGAIN) return false;
    if (received <= 0) throw ConnectionError{received < 0 ? errno : 0};
    receive_buffer_.append(chunk.data(), received);
  }
  return true;
}

bool FramedSocket::read_json(Json& message, size_t max_bytes) {
  if (!frame_bytes_) frame_bytes_ = read<uint32_t>();
  if (frame_bytes_ > max_bytes) throw ConnectionError{EMSGSIZE};
  if (!frame_bytes_ || !fill_buffer(*frame_bytes_)) return false;
  const auto check_depth = [](int depth, auto /*event*/, auto& /*value*/) {
    constexpr int kMaxDepth = 16;
    check_protocol(depth <= kMaxDepth);
    return true;
  };
  message = Json::parse(std::exchange(receive_buffer_, ""), check_depth, false);
  frame_bytes_.reset();
  check_protocol(message.is_object());
  return true;
}

}  // namespace rankfold::net
