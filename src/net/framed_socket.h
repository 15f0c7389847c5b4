#pragma once

#include <array>
#include <cstring>
#include <memory>
#include <optional>
#include <string>

#include "util/json.h"
#include "util/unique_fd.h"

namespace rankfold::net {

// A non-blocking socket that carries fixed-size records and length-prefixed JSON. It never reads ahead, so
// the descriptor can be handed to another protocol between messages.
class FramedSocket {
 public:
  // The peer closed or reset the connection, or violated the protocol.
  struct ConnectionError {
    int error;  // errno, or 0 for an orderly close.
  };

  explicit FramedSocket(UniqueFd socket) : socket_(std::move(socket)) {}
  int get() const { return socket_.get(); }
  UniqueFd release() { return std::move(socket_); }

  template <class Record>
  void queue(const Record& record) {
    send_buffer_.append(reinterpret_cast<const char*>(&record), sizeof record);
  }
  void queue_json(const Json& message);
  void queue_text(std::string_view json);
  // Sends queued data. Returns true if none is left.
  bool flush();
  // What to poll for before the next flush or read.
  short get_poll_events() const { return send_buffer_.empty() ? POLLIN : POLLOUT; }

  // Returns nullopt until the whole record has arrived.
  template <class Record>
  std::optional<Record> read() {
    if (!fill_buffer(sizeof(Record))) return std::nullopt;
    Record record;
    std::memcpy(&record, receive_buffer_.data(), sizeof record);
    receive_buffer_.clear();
    return record;
  }
  // Returns false until a whole JSON object has arrived. One longer than `max_bytes` is an error.
  bool read_json(Json& message, size_t max_bytes);

 private:
  bool fill_buffer(size_t bytes);

  UniqueFd socket_;
  std::string receive_buffer_;
  std::string send_buffer_;
  std::optional<uint32_t> frame_bytes_;
};

inline void check_protocol(bool is_valid) {
  if (!is_valid) throw FramedSocket::ConnectionError{EPROTO};
}

// Returns `message[key]`. Throws ConnectionError unless it is an integer in [0, limit).
uint32_t get_bounded_field(uint64_t limit, const Json& message, const char* key);

}  // namespace rankfold::net
