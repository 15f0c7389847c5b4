#include "transport/transport.h"

#include <format>

namespace rankfold::transport {

void throw_if_unreachable(const net::RpcClient& client, int peer, std::string_view reason_prefix) {
  if (client.state() == net::RpcClient::State::failed)
    throw PeerUnreachable{peer, std::format("{}tried {}", reason_prefix, client.describe_attempts())};
  if (client.state() == net::RpcClient::State::done && client.reply().contains("left"))
    throw PeerUnreachable{peer, "", true};
}

}  // namespace rankfold::transport
