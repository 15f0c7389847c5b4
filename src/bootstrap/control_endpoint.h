#pragma once

#include <map>
#include <set>

#include "bootstrap/all_gather_server.h"
#include "config/settings.h"
#include "net/rpc_client.h"

namespace rankfold {

// A rank's RPC server, and the addresses of the other ranks' servers. The multi-host communicators of a job
// share it, and it closes with the last of them.
class ControlEndpoint {
 public:
  // Both run on the server's thread.
  struct RequestHandler {
    std::function<void(net::AcceptedConnection&, const Json& request)> on_request;
    std::function<void(const Error&)> on_error;
  };

  ControlEndpoint(const Secret& job_secret, int job_rank, const Settings& settings, bool only_loopback);

  // This rank's addresses, for the address round.
  const Json& peer_info() const { return peer_info_; }
  // Stores every peer_info(), indexed by job rank.
  void set_peer_infos(const Json& peer_infos);

  // Channel i prefers the rank's i-th address, which spreads channels over interfaces.
  net::RpcClient::Target get_target(int job_rank, size_t channel = 0) const;
  // Restricts channel 0 to the address that `socket` is connected to, so that a refused connection proves
  // that the rank is dead.
  void record_route(int job_rank, const UniqueFd& socket);
  size_t get_interface_count(int job_rank) const { return peers_[job_rank].interface_count; }

  // Routes requests whose "to" field is `name` to `handler`. Requests that arrive before this are queued, and
  // those after remove_handler() get the reply {"left": true}.
  void add_handler(const std::string& name, RequestHandler handler);
  void remove_handler(const std::string& name);
  net::RpcServer& server() { return *server_; }

 private:
  struct Peer {
    std::vector<net::Address> addresses;
    size_t interface_count;
    std::optional<net::Address> route{};
  };
  bool dispatch_request(net::AcceptedConnection& connection, const Json& request);

  Secret secret_;
  Json peer_info_;
  std::vector<Peer> peers_;
  mutable std::mutex routes_mutex_;

  std::mutex handlers_mutex_;
  std::map<std::string, RequestHandler> handlers_;
  std::set<std::string> removed_handlers_;

  AllGatherServer all_gather_server_;
  std::vector<std::pair<std::shared_ptr<net::AcceptedConnection>, Json>> queued_requests_;
  std::optional<net::RpcServer> server_;
};

}  // namespace rankfold
