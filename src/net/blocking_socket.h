#pragma once

#include <string>

#include "util/unique_fd.h"

namespace rankfold::net {

// Blocking I/O with a launcher, bounded by a deadline. It does not own `socket`.
class BlockingSocket {
 public:
  // `peer_name` is for error messages.
  BlockingSocket(int socket, std::string peer_name, Clock::time_point deadline)
      : socket_(socket), peer_name_(std::move(peer_name)), deadline_(deadline) {}

  void set_deadline(Clock::time_point deadline) { deadline_ = deadline; }

  void write(std::string_view bytes);
  std::string read(size_t byte_count);
  // Includes the newline.
  std::string read_line();

 private:
  size_t transfer_when_ready(short event, auto transfer);

  int socket_;
  std::string peer_name_;
  Clock::time_point deadline_;
};

}  // namespace rankfold::net
