#include "bootstrap/all_gather_server.h"

#include <algorithm>
#include <format>

namespace rankfold {

net::RpcServer::Handlers AllGatherServer::make_handlers(bool stops_when_finished) {
  return {.on_request = [this](const auto& connection,
                               const Json& message) { handle_request(connection, message); },
          .on_tick =
              [=, this] {
                check_rounds();
                return !stops_when_finished || !is_finished();
              },
          .on_error = [this](const Error& error) { fail_all_rounds(error); }};
}

void AllGatherServer::handle_request(const std::shared_ptr<net::AcceptedConnection>& connection,
                                     const Json& message) {
  AllGatherRequest request = AllGatherRequest::deserialize(message);
  const std::optional<Error> reported_error = parse_error(message);
  const Participant& participant = request.participant;
  auto entry = rounds_.find(request.round);
  if (entry == rounds_.end()) {
    entry = rounds_.emplace(request.round, Round{JoinTracker(participant.size)}).first;
    if (std::cmp_less(reserve_fds(participant.size), participant.size)) {
      errno = EMFILE;
      entry->second.tracker.record_error(make_system_error(
          std::format("hold a connection to each of the {} ranks during bootstrap", participant.size)));
    }
  }
  Round& round = entry->second;
  if (reported_error) round.tracker.record_error(*reported_error);
  if (const std::optional<Error> rejection = round.tracker.add_participant(participant, request.deadline)) {
    connection->reply(to_json(*rejection));
  } else {
    round.clients.emplace(participant.rank,
                          Client{connection, participant.description, std::move(request.payload)});
  }
  reply_if_failed(round);
  if (!round.tracker.is_complete()) return;
  if (!round.tracker.error()) complete_round(entry->first, round);
  rounds_.erase(entry);
}

// A connection that has had its reply ignores another.
void AllGatherServer::reply_if_failed(const Round& round) {
  const std::optional<Error>& error = round.tracker.error();
  if (!error) return;
  has_failed_ = true;
  const std::string reply = to_json_string(to_json(*error));
  for (const auto& [rank, client] : round.clients) client.connection->reply_text(reply);
}

void AllGatherServer::complete_round(const std::string& name, Round& round) {
  Json payloads = Json::array();
  for (const auto& [rank, client] : round.clients) payloads.push_back(client.payload);
  const std::string_view next_round = get_next_round(name, payloads);
  const std::string reply = Json{{"payloads", std::move(payloads)}}.dump();
  for (const auto& [rank, client] : round.clients) client.connection->reply_text(reply, !next_round.empty());
  if (next_round.empty()) {
    has_completed_ = true;
  } else {
    rounds_.try_emplace(std::string(next_round), Round{.tracker = JoinTracker(round.tracker.size()),
                                                       .previous_clients = std::move(round.clients)});
  }
}

void AllGatherServer::fail_all_rounds(const Error& error) {
  for (auto& [name, round] : rounds_) {
    round.tracker.record_error(error);
    reply_if_failed(round);
  }
}

void AllGatherServer::check_rounds() {
  const auto is_closed = [](const auto& entry) { return entry.second.connection->is_closed(); };
  const Clock::time_point now = Clock::now();  // Read first, so that an erased round has had its timeout.
  for (auto& [name, round] : rounds_) {
    if (round.tracker.error()) continue;
    for (const auto* clients : {&round.clients, &round.previous_clients}) {
      if (const auto closed = std::ranges::find_if(*clients, is_closed); closed != clients->end())
        round.tracker.record_death(closed->second.description);
    }
    round.tracker.check_deadline();
    reply_if_failed(round);
  }
  std::erase_if(rounds_, [&](const auto& entry) {
    const Round& round = entry.second;
    return now >= round.tracker.deadline() ||
           (!round.previous_clients.empty() && std::ranges::all_of(round.previous_clients, is_closed));
  });
}

}  // namespace rankfold
