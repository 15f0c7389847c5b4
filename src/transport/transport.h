// What a network transport implements: a connection to one peer, with the two channels of channel.h.
#pragma once

#include <functional>

#include "net/rpc_client.h"
#include "net/rpc_server.h"
#include "transport/channel.h"

namespace rankfold::transport {

// Thrown when the connection to `rank` ends or can't be established.
struct PeerUnreachable {
  int rank;
  std::string reason;
  bool has_left = false;  // The peer reported that it destroyed its communicator.
};

// What this host's kernel knows about the path to the peer's kernel, which responds even for a stopped
// process.
enum class PathState { healthy, silent, drops_data };

// Every connection is set up by an RPC to the peer's control endpoint.
struct ConnectInfo {
  bool is_initiator;  // If false, this end waits for the peer's request.
  std::function<net::RpcClient(size_t channel, Json request)> send_request;
  std::function<void(const UniqueFd&)> record_route;
};

// Throws PeerUnreachable if `client` failed, or if its reply says that `peer` has left.
void throw_if_unreachable(const net::RpcClient& client, int peer, std::string_view reason_prefix = "");

// Both directions of one lane, established on first use. Thread-safe; no method blocks.
class Connection {
 public:
  virtual ~Connection() = default;
  virtual RecvChannel& recv_channel() = 0;
  virtual SendChannel& send_channel() = 0;

  // Also advances the connection setup.
  virtual bool is_ready() = 0;
  // Whether an RPC is in progress. Its reply does not wake a sleeping thread, so the caller must poll.
  virtual bool has_pending_rpc() const = 0;
  // Handles the peer's ConnectInfo::send_request().
  virtual void handle_request(net::AcceptedConnection& connection, const Json& request) = 0;
  virtual void limit_send_buffer(size_t /*bytes*/) {}

  // Appends the descriptors that become ready when the last send or receive can continue.
  virtual void append_fd_watches(std::vector<net::FdWatch>& watches) = 0;
  virtual void cancel_receive_watch() {}

  // Whether a receive would report the peer's death, after all the data that the peer sent.
  virtual bool detects_peer_death() const { return false; }
  virtual std::optional<PathState> get_path_state() const { return std::nullopt; }
  // The reason, if some sent data will never arrive.
  virtual std::optional<std::string> get_data_loss() { return std::nullopt; }

  // After this call the connection does not access any user buffer.
  virtual void release_buffers() = 0;
  // Tells the peer that this rank has destroyed its communicator.
  virtual void send_close() {}
  // Whether all sent data would reach the peer even if this process exited.
  virtual bool is_send_complete() = 0;
};

}  // namespace rankfold::transport
