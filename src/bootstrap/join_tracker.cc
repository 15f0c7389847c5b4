#include "bootstrap/join_tracker.h"

#include <algorithm>
#include <format>
#include <numeric>

#include "util/secret.h"

namespace rankfold {
namespace {

Error make_death_error(std::string_view description) {
  return {RANKFOLD_PEER_LOST, std::format("{} exited or aborted during bootstrap", description)};
}

}  // namespace

JoinTracker::JoinTracker(int size) : expected_ranks_(size) {
  std::iota(expected_ranks_.begin(), expected_ranks_.end(), 0);
}

JoinTracker::JoinTracker(std::span<const RankInfo> expected_ranks) {
  for (const RankInfo& rank_info : expected_ranks) expected_ranks_.push_back(rank_info.rank);
}

std::optional<Error> JoinTracker::add_participant(Participant participant, Clock::time_point deadline) {
  if (const auto holder = participants_.find(participant.rank); holder != participants_.end()) {
    return error_.value_or(Error(
        RANKFOLD_INVALID_ARGUMENT,
        std::format("{} has joined already; give each process a distinct rank", holder->second.description)));
  }
  deadline_ = std::min(deadline_, deadline);
  check_size(participant);
  const int rank = participant.rank;
  participants_.emplace(rank, std::move(participant));
  if (is_complete()) check_settings();
  return std::nullopt;
}

void JoinTracker::check_size(const Participant& participant) {
  if (participant.size == size()) return;
  record_error(
      {RANKFOLD_MISMATCH,
       std::format("{} expects {} ranks, but {} expects {}; pass the same size on all ranks",
                   participant.description, participant.size,
                   participants_.empty() ? "the rendezvous" : participants_.begin()->second.description,
                   size())});
}

void JoinTracker::check_settings() {
  const Participant& first = participants_.begin()->second;
  for (const auto& [rank, other] : participants_) {
    if (error_ || other.shared_settings == first.shared_settings) continue;
    const auto first_lines = split(first.shared_settings, '\n');
    const auto other_lines = split(other.shared_settings, '\n');
    const auto [first_line, other_line] = std::ranges::mismatch(first_lines, other_lines);
    if (first_line == first_lines.end() || other_line == other_lines.end()) continue;
    record_error({RANKFOLD_MISMATCH,
                  std::format("{} has {}, but {} has {}; make it (or its alias) the same on all ranks",
                              first.description, *first_line, other.description, *other_line)});
  }
}

void JoinTracker::record_death(std::string_view description) { record_error(make_death_error(description)); }

void JoinTracker::record_error(const Error& error) {
  if (!error_) error_ = error;
}

void JoinTracker::check_deadline() {
  if (error_ || Clock::now() < deadline_) return;
  std::vector<int> missing_ranks = expected_ranks_;
  std::erase_if(missing_ranks, [&](int rank) { return has_joined(rank); });
  record_error(
      {RANKFOLD_TIMEOUT,
       std::format("{} of {} did not join in time. Check that each is running with the same unique id "
                   "and Rankfold version, or raise RANKFOLD_CONNECT_TIMEOUT",
                   format_rank_list(missing_ranks), size())});
}

void JoinTracker::throw_if_failed() const {
  if (error_) throw Error(*error_);
}

Error make_error_for_peers(const Error& error, const RankInfo& self) {
  return error.status() == RANKFOLD_ABORTED ? make_death_error(to_string(self)) : error;
}

PackedSettings pack_settings(std::string_view shared_settings) {
  if (shared_settings.size() <= kMaxSharedSettingsBytes) return PackedSettings(shared_settings);
  const std::string digest =
      std::format("\nRANKFOLD_ALGO, RANKFOLD_TUNING_FILE and others with digest {:.16}\n",
                  Secret::from_text(shared_settings).get_public_id());
  return PackedSettings(std::string(shared_settings.substr(0, kMaxSharedSettingsBytes - digest.size())) +
                        digest);
}

}  // namespace rankfold
