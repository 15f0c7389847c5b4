#include "bootstrap/all_gather.h"

#include <algorithm>

#include "net/framed_socket.h"

namespace rankfold {
namespace {

// These keys are the same in all versions, so that a server can report a version mismatch.
constexpr const char* kRoundKey = "gathering";
constexpr const char* kDescriptionKey = "who";
constexpr const char* kSettingsKey = "agreed";
constexpr const char* kPayloadKey = "card";

}  // namespace

std::string_view get_next_round(std::string_view round, const Json& payloads) {
  const auto is_on_first_host = [&](const Json& payload) {
    return payload.at("host_id") == payloads[0].at("host_id");
  };
  const auto has_rdma = [](const Json& payload) { return payload.contains("rdma_ports"); };
  if (round == kHostRound && !std::all_of(payloads.begin(), payloads.end(), is_on_first_host))
    return kAddressRound;
  if (round == kAddressRound && std::all_of(payloads.begin(), payloads.end(), has_rdma))
    return kRdmaCheckRound;
  return {};
}

bool AllGatherRequest::matches(const Json& message) { return message.contains(kRoundKey); }

AllGatherRequest AllGatherRequest::deserialize(const Json& message) {
  const int size = static_cast<int>(net::get_bounded_field(kMaxRanks + 1, message, "size"));
  const int rank = static_cast<int>(net::get_bounded_field(size, message, "rank"));
  return {message.at(kRoundKey),
          {rank, size, message.at(kDescriptionKey), message.at(kSettingsKey)},
          message.at(kPayloadKey),
          make_deadline(std::max(message.at("seconds_left").get<double>(), 0.0))};
}

Json AllGatherRequest::serialize() const {
  return {{kRoundKey, round},
          {"rank", participant.rank},
          {"size", participant.size},
          {kDescriptionKey, participant.description},
          {kSettingsKey, participant.shared_settings},
          {kPayloadKey, payload},
          {"seconds_left", Seconds(deadline - Clock::now()).count()}};
}

Json to_json(const Error& error) {
  return {{"status", static_cast<int>(error.status())}, {"error", error.what()}};
}

std::optional<Error> parse_error(const Json& message) {
  if (!message.contains("error")) return std::nullopt;
  const int status =
      std::clamp<int>(message.at("status").get<int>(), RANKFOLD_INVALID_ARGUMENT, RANKFOLD_INTERNAL_ERROR);
  return Error(static_cast<rankfold_status>(status), message.at("error"));
}

void throw_if_error(const Json& message) {
  if (const std::optional<Error> error = parse_error(message)) throw Error(*error);
}

}  // namespace rankfold
