#include "transport/connection_table.h"

#include <ranges>

namespace rankfold::transport {

auto ConnectionTable::get_peer_connections(int peer) const {
  return std::ranges::subrange(connections_.lower_bound({peer, Lane::pull}),
                               connections_.lower_bound({peer + 1, Lane::pull})) |
         std::views::values;
}

Connection& ConnectionTable::get_connection(int peer, Lane lane) {
  const std::lock_guard lock(mutex_);
  auto entry = connections_.find({peer, lane});
  if (entry == connections_.end()) {
    entry = connections_.emplace(std::pair(peer, lane), make_connection_(peer, lane)).first;
    if (send_buffer_bytes_ > 0) entry->second->limit_send_buffer(send_buffer_bytes_);
  }
  return *entry->second;
}

void ConnectionTable::handle_request(net::AcceptedConnection& connection, const Json& request,
                                     int rank_count) {
  get_connection(static_cast<int>(net::get_bounded_field(rank_count, request, "from")),
                 static_cast<Lane>(net::get_bounded_field(kLaneCount, request, "lane")))
      .handle_request(connection, request);
}

void ConnectionTable::limit_send_buffers(size_t bytes) {
  const std::lock_guard lock(mutex_);
  if (send_buffer_bytes_ > 0 && send_buffer_bytes_ <= bytes) return;
  send_buffer_bytes_ = bytes;
  for (const auto& [key, connection] : connections_) connection->limit_send_buffer(bytes);
}

std::vector<net::FdWatch> ConnectionTable::get_fd_watches() const {
  const std::lock_guard lock(mutex_);
  std::vector<net::FdWatch> watches;
  for (const auto& [key, connection] : connections_) connection->append_fd_watches(watches);
  return watches;
}

bool ConnectionTable::has_pending_rpc() const {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(connections_ | std::views::values, &Connection::has_pending_rpc);
}

bool ConnectionTable::detects_peer_death(int peer) const {
  const std::lock_guard lock(mutex_);
  return std::ranges::all_of(get_peer_connections(peer), &Connection::detects_peer_death);
}

std::optional<PathState> ConnectionTable::get_path_state(int peer) const {
  const std::lock_guard lock(mutex_);
  std::optional<PathState> best;
  for (const auto& connection : get_peer_connections(peer)) {
    const std::optional<PathState> state = connection->get_path_state();
    if (state == PathState::drops_data) return state;
    if (state && best != PathState::healthy) best = state;
  }
  return best;
}

std::optional<PeerUnreachable> ConnectionTable::find_data_loss() const {
  const std::lock_guard lock(mutex_);
  for (const auto& [key, connection] : connections_) {
    if (const std::optional<std::string> reason = connection->get_data_loss())
      return PeerUnreachable{key.first, *reason};
  }
  return std::nullopt;
}

void ConnectionTable::release_buffers() {
  const std::lock_guard lock(mutex_);
  for (const auto& [key, connection] : connections_) connection->release_buffers();
}

void ConnectionTable::send_close() {
  const std::lock_guard lock(mutex_);
  for (const auto& [key, connection] : connections_) connection->send_close();
}

std::vector<int> ConnectionTable::get_peers_with_pending_sends() const {
  const std::lock_guard lock(mutex_);
  std::vector<int> peers;
  for (const auto& [key, connection] : connections_) {
    if ((peers.empty() || peers.back() != key.first) && !connection->is_send_complete())
      peers.push_back(key.first);
  }
  return peers;
}

}  // namespace rankfold::transport
