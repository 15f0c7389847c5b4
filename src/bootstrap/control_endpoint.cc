#include "bootstrap/control_endpoint.h"

#include <algorithm>
#include <format>

#include "net/listeners.h"

namespace rankfold {
namespace {

// A secret per rank lets the handshake identify it even if several hosts have the same address.
Secret derive_rank_secret(const Secret& job_secret, int job_rank) {
  return job_secret.derive(std::format("node {}", job_rank));
}

}  // namespace

ControlEndpoint::ControlEndpoint(const Secret& job_secret, int job_rank, const Settings& settings,
                                 bool only_loopback)
    : secret_(job_secret) {
  const std::vector<net::Interface> interfaces = net::select_interfaces(settings, only_loopback);
  net::Listeners listeners = net::listen_on_interfaces(interfaces, settings);
  std::set<std::string> names;
  for (const net::Interface& interface : interfaces) names.insert(interface.name);
  // Additional interfaces are often slow or private, so they are used only if the settings name them.
  peer_info_["interface_count"] =
      settings.interfaces.empty() || settings.interfaces.starts_with('^') ? 1 : names.size();
  for (const net::Address& address : listeners.addresses)
    peer_info_["addresses"].push_back({address.format_ip(), address.port});

  const auto on_request = [this](const std::shared_ptr<net::AcceptedConnection>& connection,
                                 const Json& request) {
    if (AllGatherRequest::matches(request)) {
      all_gather_server_.handle_request(connection, request);
    } else if (!dispatch_request(*connection, request)) {
      queued_requests_.emplace_back(connection, request);
    }
  };
  const auto on_tick = [this] {
    all_gather_server_.check_rounds();
    std::erase_if(queued_requests_, [&](const auto& queued) {
      return queued.first->is_closed() || dispatch_request(*queued.first, queued.second);
    });
    return true;
  };
  const auto on_error = [this](const Error& error) {
    all_gather_server_.fail_all_rounds(error);
    const std::lock_guard lock(handlers_mutex_);
    for (const auto& [name, handler] : handlers_) handler.on_error(error);
  };
  server_.emplace(derive_rank_secret(job_secret, job_rank), std::move(listeners),
                  net::RpcServer::Handlers{on_request, on_tick, on_error});
}

void ControlEndpoint::set_peer_infos(const Json& peer_infos) {
  for (const Json& peer_info : peer_infos) {
    Peer& peer = peers_.emplace_back(Peer{{}, peer_info.at("interface_count")});
    for (const Json& entry : peer_info.at("addresses")) {
      peer.addresses.push_back(net::Address::parse(entry.at(0).get<std::string>()).value());
      peer.addresses.back().port = entry.at(1);
    }
  }
}

net::RpcClient::Target ControlEndpoint::get_target(int job_rank, size_t channel) const {
  const Peer& peer = peers_[job_rank];
  if (const std::lock_guard lock(routes_mutex_); peer.route && channel == 0)
    return {.secret = derive_rank_secret(secret_, job_rank), .addresses = {*peer.route}, .was_reached = true};
  std::vector<net::Address> addresses = peer.addresses;
  const size_t first = channel % std::min(peer.interface_count, addresses.size());
  std::rotate(addresses.begin(), addresses.begin() + static_cast<ptrdiff_t>(first), addresses.end());
  return {derive_rank_secret(secret_, job_rank), std::move(addresses)};
}

void ControlEndpoint::record_route(int job_rank, const UniqueFd& socket) {
  std::optional<net::Address> route = net::get_peer_address(socket);
  const std::lock_guard lock(routes_mutex_);
  for (const net::Address& address : peers_[job_rank].addresses) {
    if (!route || !address.has_same_ip(*route) || peers_[job_rank].route) continue;
    route->port = address.port;
    peers_[job_rank].route = route;
  }
}

// Returns false if the handler of `request` has not been added yet.
bool ControlEndpoint::dispatch_request(net::AcceptedConnection& connection, const Json& request) try {
  const std::lock_guard lock(handlers_mutex_);
  const std::string name = request.at("to");
  if (const auto handler = handlers_.find(name); handler != handlers_.end()) {
    handler->second.on_request(connection, request);
  } else if (!removed_handlers_.contains(name)) {
    return false;
  } else {
    connection.reply({{"left", true}});
  }
  return true;
} catch (const net::FramedSocket::ConnectionError&) {
  connection.release_socket();
  return true;
} catch (const Json::exception&) {
  connection.release_socket();
  return true;
}

void ControlEndpoint::add_handler(const std::string& name, RequestHandler handler) {
  const std::lock_guard lock(handlers_mutex_);
  handlers_[name] = std::move(handler);
  server_->wake();
}

void ControlEndpoint::remove_handler(const std::string& name) {
  const std::lock_guard lock(handlers_mutex_);
  handlers_.erase(name);
  removed_handlers_.insert(name);
}

}  // namespace rankfold
