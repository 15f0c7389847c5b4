#include "bootstrap/rendezvous_client.h"

#include <algorithm>
#include <format>

namespace rankfold {

RendezvousClient::RendezvousClient(const UniqueId& unique_id, Participant participant)
    : RendezvousClient({unique_id.secret, unique_id.addresses},
                       "the process that created the unique id (usually rank 0)", std::move(participant)) {
  if (unique_id.host.empty()) return;
  server_name_ = std::format("rank 0 at {}:{}", unique_id.host, unique_id.port);
  server_.addresses = net::Address::resolve(unique_id.host, unique_id.port);
  server_.retries_refused = true;
  if (server_.addresses.empty()) {
    throw_invalid_argument("{} can't resolve the rendezvous host \"{}\"; use an IP address",
                           participant_.description, unique_id.host);
  }
}

Json RendezvousClient::all_gather(std::string_view round, Json payload, Clock::time_point deadline,
                                  const PeerCheck& check_peers) {
  using namespace std::chrono_literals;
  Json request = AllGatherRequest{std::string(round), participant_, std::move(payload), deadline}.serialize();
  if (client_) client_->send_next_request(request);
  net::RpcClient& client = client_ ? *client_ : client_.emplace(server_, request);
  // Only the server knows which ranks are missing, so once it is reached it gets time to report the timeout.
  const Clock::time_point extended_deadline = std::min(deadline, Clock::time_point::max() - 3s) + 3s;
  const auto get_deadline = [&] { return client.reached_address() ? extended_deadline : deadline; };
  while (true) {
    net::RpcClient::run({&client, 1}, std::min(get_deadline(), Clock::now() + 300ms));
    if (client.state() != net::RpcClient::State::in_progress || Clock::now() >= get_deadline()) break;
    if (const std::optional<Error> error = check_peers ? check_peers() : std::nullopt) {
      request.update(to_json(*error));
      net::RpcClient error_report(server_, request);
      net::RpcClient::run({&error_report, 1}, Clock::now() + 1s);
    }
  }
  if (client.state() != net::RpcClient::State::done) throw_connection_error(client);
  throw_if_error(client.reply());
  Json payloads = client.reply().at("payloads");
  if (get_next_round(round, payloads).empty()) client_.reset();
  return payloads;
}

void RendezvousClient::throw_connection_error(const net::RpcClient& client) const {
  if (client.has_secret_mismatch() && server_.retries_refused) {
    throw_invalid_argument(
        "{} has a different secret than {}. Set the same RANKFOLD_SECRET on all hosts, or copy "
        "~/.rankfold/secret to them; if another job uses that port, choose a free one",
        server_name_, participant_.description);
  }
  const rankfold_status status =
      client.state() == net::RpcClient::State::in_progress ? RANKFOLD_TIMEOUT : RANKFOLD_PEER_LOST;
  if (client.reached_address()) {
    throw_error(status, "{} exited or stopped responding during bootstrap: {}", server_name_,
                client.describe_attempts());
  }
  throw_error(
      status,
      "{} can't reach {}; it tried {}. Check that the process is running, that its job has not "
      "finished bootstrap already, and that no firewall blocks the port; RANKFOLD_SOCKET_IFNAME selects "
      "the interface",
      participant_.description, server_name_, client.describe_attempts());
}

}  // namespace rankfold
