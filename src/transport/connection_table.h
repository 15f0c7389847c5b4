#pragma once

#include <map>

#include "schedule/schedule.h"
#include "transport/transport.h"

namespace rankfold::transport {

// One rank's connections to the ranks on other hosts, each created on first use. Thread-safe.
class ConnectionTable {
 public:
  using ConnectionFactory = std::function<std::unique_ptr<Connection>(int peer, Lane)>;

  explicit ConnectionTable(ConnectionFactory make_connection)
      : make_connection_(std::move(make_connection)) {}

  Connection& get_connection(int peer, Lane lane);
  // Passes a peer's ConnectInfo::send_request() to the connection that it names.
  void handle_request(net::AcceptedConnection& connection, const Json& request, int rank_count);

  // These apply the corresponding method of Connection to all connections, or to all those of `peer`.
  void limit_send_buffers(size_t bytes);
  std::vector<net::FdWatch> get_fd_watches() const;
  bool has_pending_rpc() const;
  bool detects_peer_death(int peer) const;
  // drops_data if any connection reports it, otherwise the best state. Empty if none reports a state.
  std::optional<PathState> get_path_state(int peer) const;
  std::optional<PeerUnreachable> find_data_loss() const;
  void release_buffers();
  void send_close();
  std::vector<int> get_peers_with_pending_sends() const;

 private:
  auto get_peer_connections(int peer) const;

  ConnectionFactory make_connection_;
  mutable std::mutex mutex_;
  size_t send_buffer_bytes_ = 0;  // 0: no limit.
  std::map<std::pair<int, Lane>, std::unique_ptr<Connection>> connections_;
};

}  // namespace rankfold::transport
