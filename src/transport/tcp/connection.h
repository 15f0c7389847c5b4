#pragma once

#include <atomic>
#include <list>
#include <map>
#include <mutex>

#include "transport/tcp/retransmit_buffer.h"
#include "transport/tcp/striped_sockets.h"
#include "transport/transport.h"

namespace rankfold::tcp {

// A duplex byte stream to one peer, connected on first use. Thread-safe; no method blocks.
// It survives socket resets. When one socket closes, its whole generation of sockets is closed. Each side
// then keeps its unacknowledged data, which the other fetches by RPC, and continues on a new generation.
class ByteStream : public transport::Connection {
 public:
  ByteStream(int peer, transport::ConnectInfo connect_info, size_t channel_count, double watchdog_interval)
      : peer_(peer),
        connect_info_(std::move(connect_info)),
        channel_count_(channel_count),
        watchdog_interval_(watchdog_interval) {}

  int peer() const { return peer_; }
  bool is_connected() const { return is_ready_; }

  // Both return the bytes transferred. With `is_buffer_stable`, `second` stays unchanged until
  // release_buffers().
  size_t send(std::span<const std::byte> first, std::span<const std::byte> second, bool is_buffer_stable);
  size_t receive(std::span<std::byte> buffer);
  // is_send_complete() ignores what is sent after this call.
  void mark_end_of_data();

  bool is_ready() override;
  bool has_pending_rpc() const override;
  void handle_request(net::AcceptedConnection& connection, const Json& request) override;
  void limit_send_buffer(size_t bytes) override;
  void append_fd_watches(std::vector<net::FdWatch>& watches) override;
  void cancel_receive_watch() override;
  bool detects_peer_death() const override { return is_connected(); }
  std::optional<transport::PathState> get_path_state() const override;
  void release_buffers() override;
  bool is_send_complete() override;

 private:
  struct UnackedData {
    uint64_t begin;
    std::vector<std::byte> bytes;
    Clock::time_point fetched_at = Clock::time_point::max();
  };
  // A closed generation whose data this side has not yet read completely.
  struct ClosedGeneration {
    uint32_t generation;
    StripedSockets sockets;
    std::optional<net::RpcClient> fetch_rpc{};
    std::optional<UnackedData> unacked_data{};
  };

  bool connect();
  void add_socket(UniqueFd socket, size_t channel, size_t channel_count);
  Json get_positions() const;
  void drop_received_generations(const Json& peer_positions);
  void close_generation();
  void release_references(bool includes_stable);
  size_t receive_from_closed(std::span<std::byte> buffer);
  void fetch_unacked_data(ClosedGeneration& closed);

  int peer_;
  transport::ConnectInfo connect_info_;
  size_t channel_count_;
  double watchdog_interval_;
  std::atomic<bool> is_ready_{false};

  mutable std::mutex mutex_;
  size_t send_buffer_bytes_ = 0;  // 0: the kernel's default.
  bool has_ever_connected_ = false;
  uint32_t generation_ = 0;
  StripedSockets striped_sockets_;
  std::vector<net::RpcClient> clients_;
  uint64_t sent_bytes_ = 0;
  uint64_t received_bytes_ = 0;
  uint64_t end_of_data_ = UINT64_MAX;
  std::optional<net::FdWatch> send_watch_;
  std::optional<net::FdWatch> receive_watch_;
  bool was_idle_ = false;
  RetransmitBuffer retransmit_buffer_;
  std::list<ClosedGeneration> closed_generations_;
  std::map<uint32_t, UnackedData> unacked_by_generation_;  // For the peer to fetch.
};

}  // namespace rankfold::tcp
