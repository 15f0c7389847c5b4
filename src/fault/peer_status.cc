#include "fault/peer_status.h"

#include <bit>

namespace rankfold {

void PeerStatusCache::refresh(std::span<const int> ranks, Clock::duration timeout) {
  const std::vector<net::RpcClient> clients = bootstrap_.send_requests(ranks, Json::object(), timeout);
  const std::lock_guard lock(mutex_);
  for (size_t index = 0; index < ranks.size(); ++index) {
    const net::RpcClient& client = clients[index];
    PeerStatus& status = statuses_[ranks[index]];
    status.attempts = client.describe_attempts();
    if (client.state() == net::RpcClient::State::failed && client.was_refused()) {
      status.state = PeerStatus::State::refused;
    } else if (client.state() != net::RpcClient::State::done) {
      status.state = client.was_accepted() ? PeerStatus::State::unresponsive : PeerStatus::State::timed_out;
      status.was_unresponsive |= client.was_accepted();
    } else if (client.reply().contains("left")) {
      status.state = PeerStatus::State::left;
    } else {
      status = {PeerStatus::State::responded, {}, parse_error(client.reply())};
      for (const std::array<uint64_t, 3> words : client.reply().at("calls")) {
        status.recent_calls.push_back(
            {words[0], std::bit_cast<CollectiveSignature>(std::array{words[1], words[2]})});
      }
    }
  }
}

PeerStatus PeerStatusCache::get_status(int rank) const {
  const std::lock_guard lock(mutex_);
  return statuses_.contains(rank) ? statuses_.at(rank) : PeerStatus{};
}

Json make_status_reply(std::span<const SequencedCall> recent_calls, const std::optional<Error>& error) {
  Json reply = error ? to_json(*error) : Json::object();
  reply["calls"] = Json::array();
  for (const SequencedCall& call : recent_calls) {
    const auto words = std::bit_cast<std::array<uint64_t, 2>>(call.signature);
    reply["calls"].push_back({call.sequence_number, words[0], words[1]});
  }
  return reply;
}

}  // namespace rankfold
