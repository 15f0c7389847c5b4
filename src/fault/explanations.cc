#include "fault/explanations.h"

#include <algorithm>
#include <format>

#include "util/text.h"

namespace rankfold {
namespace {

using namespace std::chrono_literals;

constexpr size_t kMaxRanksPerMessage = 8;
constexpr const char* kLeftReason = "destroyed its communicator";
constexpr const char* kUnreachableReason = "died, left or is unreachable";

std::string describe_loss(const FailureDetector& detector, int rank) {
  if (detector.get_peer_state(rank) == PeerState::left) return kLeftReason;
  if (detector.is_local(rank)) return "died or exited";
  return std::format("{} (tried {})", kUnreachableReason, detector.get_remote_status(rank).attempts);
}

Error make_peer_lost_error(const FailureDetector& detector, const SequencedCall& call, int lost_rank,
                           std::string_view reason) {
  return {RANKFOLD_PEER_LOST,
          std::format("{} {}, and rank {} needs it for {}", detector.error_state().format_rank(lost_rank),
                      reason, detector.rank(), to_string(call))};
}

// The one of `peer_calls` that has the same ordering queue and sequence number as `rank`'s `call`, or null.
const SequencedCall* find_peer_call(int rank, const SequencedCall& call, int peer,
                                    std::span<const SequencedCall> peer_calls) {
  const auto found = std::ranges::find_if(peer_calls, [&](const SequencedCall& peer_call) {
    const CollectiveSignature& local = call.signature;
    const CollectiveSignature& remote = peer_call.signature;
    if (peer_call.sequence_number != call.sequence_number) return false;
    if (!is_point_to_point(local.collective)) return !is_point_to_point(remote.collective);
    return is_point_to_point(remote.collective) && remote.collective != local.collective &&
           local.root == peer && remote.root == rank;
  });
  return found != peer_calls.end() ? &*found : nullptr;
}

std::string explain_transfer_delay(const FailureDetector& detector, const SequencedCall& call) {
  const int peer = call.signature.root;
  if (peer == kAnyRank)
    return std::format("no rank has sent a message that matches rank {}'s {}", detector.rank(),
                       to_string(call));
  const bool has_started =
      find_peer_call(detector.rank(), call, peer, detector.get_recent_calls(peer)) != nullptr;
  return std::format("{} has not {} the transfer that matches rank {}'s {}",
                     detector.error_state().format_rank(peer), has_started ? "finished" : "started",
                     detector.rank(), to_string(call));
}

std::string describe_missing_rank(const FailureDetector& detector, int rank) {
  const std::string name = detector.error_state().format_rank(rank);
  if (!detector.has_call_records(rank))
    return std::format("{} does not respond at {}", name, detector.get_remote_status(rank).attempts);
  const SequencedCall latest = detector.get_latest_collective(rank);
  return std::format("{} {}last made {}", name, detector.is_unresponsive(rank) ? "is stopped, and " : "",
                     latest.sequence_number == 0 ? "no call" : to_string(latest));
}

}  // namespace

Error explain_lost_rank(const FailureDetector& detector, const SequencedCall& call, int lost_rank) {
  return make_peer_lost_error(detector, call, lost_rank, describe_loss(detector, lost_rank));
}

Error explain_lost_connection(FailureDetector& detector, const SequencedCall& call,
                              const transport::PeerUnreachable& unreachable) {
  detector.query_peer_status({&unreachable.rank, 1}, 200ms);
  // The peer may have left because of an earlier error whose broadcast is still in flight.
  detector.error_state().wait_for_error(100ms);
  if (std::optional<Error> mismatch = find_call_mismatch(detector, call)) return *mismatch;
  const PeerStatus::State state = detector.get_remote_status(unreachable.rank).state;
  if (unreachable.has_left || state == PeerStatus::State::left)
    return make_peer_lost_error(detector, call, unreachable.rank, kLeftReason);
  const char* reason =
      state == PeerStatus::State::responded ? "is alive but disconnected" : kUnreachableReason;
  return make_peer_lost_error(detector, call, unreachable.rank,
                              std::format("{} ({})", reason, unreachable.reason));
}

Error explain_signature_mismatch(FailureDetector& detector, const SequencedCall& call, int sender) {
  detector.query_peer_status({&sender, 1}, 2s);
  if (std::optional<Error> mismatch = find_call_mismatch(detector, call)) return *mismatch;
  const ErrorState& error_state = detector.error_state();
  return {
      RANKFOLD_MISMATCH,
      std::format("in {}, {} received a message from {} {}", to_string(call),
                  error_state.format_rank(detector.rank()), error_state.format_rank(sender),
                  call.signature.has_variable_counts
                      ? "whose length differs from the receive count; both ranks must pass the same count "
                        "for each block"
                      : "that belongs to another call; all ranks must make the same calls in order")};
}

std::string explain_delay(const FailureDetector& detector, const SequencedCall& call,
                          std::span<const int> awaited_ranks) {
  if (is_point_to_point(call.signature.collective)) return explain_transfer_delay(detector, call);
  std::vector<int> missing_ranks;
  std::vector<std::string> details;
  for (int rank = 0; rank < detector.size(); ++rank) {
    if (detector.has_started(rank, call)) continue;
    missing_ranks.push_back(rank);
    if (details.size() < kMaxRanksPerMessage) details.push_back(describe_missing_rank(detector, rank));
  }
  if (!missing_ranks.empty()) {
    return std::format("{} did not make {}; {}", format_rank_list(missing_ranks), to_string(call),
                       join(details, "; "));
  }
  if (awaited_ranks.empty()) return std::format("all ranks have made {}", to_string(call));
  for (const int rank : awaited_ranks.first(std::min(awaited_ranks.size(), kMaxRanksPerMessage))) {
    details.push_back(detector.error_state().format_rank(rank) +
                      (detector.is_unresponsive(rank) ? ", which is stopped or unresponsive" : ""));
  }
  return std::format("all ranks made {}, but rank {} still waits for {}", to_string(call), detector.rank(),
                     join(details, ", "));
}

std::optional<Error> find_call_mismatch(const FailureDetector& detector, const SequencedCall& call) {
  // Earlier calls are compared too, as a mismatch need not block the call in which it occurs.
  std::vector<SequencedCall> local_calls = detector.get_recent_calls(detector.rank());
  std::erase_if(local_calls, [&](const SequencedCall& local_call) {
    return is_point_to_point(local_call.signature.collective) != is_point_to_point(call.signature.collective);
  });
  std::optional<Error> earliest;
  for (int peer = 0; peer < detector.size(); ++peer) {
    const std::vector<SequencedCall> peer_calls = detector.get_recent_calls(peer);
    for (auto local_call = local_calls.begin(); local_call != local_calls.end(); ++local_call) {
      const SequencedCall* const peer_call = find_peer_call(detector.rank(), *local_call, peer, peer_calls);
      if (peer_call == nullptr || signatures_match(local_call->signature, peer_call->signature)) continue;
      earliest.emplace(RANKFOLD_MISMATCH,
                       std::format("the ranks differ in call {}: {}", local_call->sequence_number,
                                   format_mismatch(detector.error_state(), detector.rank(),
                                                   local_call->signature, peer, peer_call->signature)));
      local_calls.erase(local_call, local_calls.end());
      break;
    }
  }
  return earliest;
}

std::optional<Error> find_lost_child_rank(FailureDetector& detector, std::span<const int> ranks) {
  detector.query_peer_status(ranks, 250ms);
  for (const int rank : ranks) {
    if (!detector.is_lost(rank)) continue;
    return Error(RANKFOLD_PEER_LOST,
                 std::format("{}: {} {} before it joined", detector.error_state().name(),
                             detector.error_state().format_rank(rank), describe_loss(detector, rank)));
  }
  return std::nullopt;
}

bool signatures_match(CollectiveSignature local, CollectiveSignature remote) {
  return is_point_to_point(local.collective) ? local.count == remote.count && local.type == remote.type
                                             : local == remote;
}

std::string format_mismatch(const ErrorState& error_state, int rank, CollectiveSignature signature, int peer,
                            CollectiveSignature peer_signature) {
  return std::format("{} made {}, but {} made {}", error_state.format_rank(rank), to_string(signature),
                     error_state.format_rank(peer), to_string(peer_signature));
}

}  // namespace rankfold
