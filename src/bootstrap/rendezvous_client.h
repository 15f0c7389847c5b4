#pragma once

#include <functional>

#include "bootstrap/all_gather.h"
#include "bootstrap/unique_id.h"
#include "net/rpc_client.h"

namespace rankfold {

// One rank's side of the out-of-band all-gather.
class RendezvousClient {
 public:
  // Returns an error if a rank that the round waits for is known to be gone.
  using PeerCheck = std::function<std::optional<Error>()>;

  // `server_name` is for error messages.
  RendezvousClient(net::RpcClient::Target server, std::string server_name, Participant participant)
      : server_(std::move(server)),
        server_name_(std::move(server_name)),
        participant_(std::move(participant)) {}
  // For the server that `unique_id` names. Throws if its host name does not resolve.
  RendezvousClient(const UniqueId& unique_id, Participant participant);

  // Contributes `payload` to `round`, and returns every rank's. `check_peers` is polled during the wait, and
  // its error fails the round on all ranks. While get_next_round() names another round, the connection stays
  // open, so that the server detects a death between rounds.
  Json all_gather(std::string_view round, Json payload, Clock::time_point deadline,
                  const PeerCheck& check_peers = nullptr);

 private:
  [[noreturn]] void throw_connection_error(const net::RpcClient& client) const;

  net::RpcClient::Target server_;
  std::string server_name_;
  Participant participant_;
  std::optional<net::RpcClient> client_;
};

}  // namespace rankfold
