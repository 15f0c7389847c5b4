// The wire format of the out-of-band all-gather. In each round, every rank sends one request with a small
// payload to a server, and gets all payloads in the reply.
#pragma once

#include "bootstrap/join_tracker.h"
#include "util/json.h"

namespace rankfold {

inline constexpr int kMaxRanks = 65536;

// The rounds that bootstrap a job, in order. See get_next_round().
inline constexpr std::string_view kHostRound = "hosts";
inline constexpr std::string_view kAddressRound = "addresses";
inline constexpr std::string_view kRdmaCheckRound = "probes";

// The round that follows `round`, given its `payloads`. Empty if none does.
std::string_view get_next_round(std::string_view round, const Json& payloads);

struct AllGatherRequest {
  std::string round;
  Participant participant;
  Json payload;
  Clock::time_point deadline;

  static bool matches(const Json& message);
  // Throws ConnectionError or Json::exception for a malformed `message`.
  static AllGatherRequest deserialize(const Json& message);
  Json serialize() const;
};

// Any request, reply or payload can carry an error in its "status" and "error" fields.
Json to_json(const Error& error);
std::optional<Error> parse_error(const Json& message);
void throw_if_error(const Json& message);

}  // namespace rankfold
