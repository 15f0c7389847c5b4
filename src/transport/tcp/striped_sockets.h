#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "transport/transport.h"

namespace rankfold::tcp {

// Parallel sockets to one peer. A byte stream is striped over them by stream position. No method blocks.
class StripedSockets {
 public:
  struct TransferResult {
    size_t bytes = 0;
    bool is_closed = false;                    // A socket is closed or reset, and `bytes` is 0.
    std::optional<net::FdWatch> blocked_on{};  // The socket that would have blocked.
  };

  // `watchdog_interval`, in seconds, scales the keepalive times.
  void add(UniqueFd socket, size_t channel, size_t channel_count, double watchdog_interval);
  bool is_complete() const;
  void limit_send_buffers(size_t bytes) const;
  // The peer reads EOF on each socket after its data.
  void shut_down_sending() const;

  TransferResult send(uint64_t position, std::span<const std::byte> first,
                      std::span<const std::byte> second) const;
  TransferResult receive(uint64_t position, std::span<std::byte> buffer) const;
  // An upper bound on the size of the stream's tail that the peer's kernel has not acknowledged.
  size_t get_unacked_bytes() const;
  transport::PathState get_path_state() const;

 private:
  TransferResult transfer(uint64_t position, size_t bytes, short event, auto system_call) const;

  std::vector<std::shared_ptr<const UniqueFd>> sockets_;
};

}  // namespace rankfold::tcp
