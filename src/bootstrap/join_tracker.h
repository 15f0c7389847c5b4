#pragma once

#include <map>
#include <optional>
#include <span>
#include <vector>

#include "bootstrap/rank_info.h"
#include "util/backoff.h"
#include "util/error.h"

namespace rankfold {

// A rank as it presents itself in a rendezvous.
struct Participant {
  int rank;
  int size;                     // The number of ranks that it expects in this rendezvous.
  std::string description;      // For error messages; see to_string(RankInfo).
  std::string shared_settings;  // A "NAME=value" line for the version and each setting that must match.
};

// Decides the outcome of one rendezvous, whether over TCP, a Unix socket or shared memory. It detects
// duplicate ranks, size and settings mismatches, and missing ranks. The first error is kept.
class JoinTracker {
 public:
  // Expects ranks [0, size).
  explicit JoinTracker(int size);
  explicit JoinTracker(std::span<const RankInfo> expected_ranks);

  // Records `participant`, and moves the rendezvous' deadline up to its `deadline`. If its rank has joined
  // already, changes nothing and returns the error for that participant alone.
  std::optional<Error> add_participant(Participant participant, Clock::time_point deadline);
  // `description` names the rank that died.
  void record_death(std::string_view description);
  void record_error(const Error& error);
  // Records a timeout that names the missing ranks, if the deadline has passed.
  void check_deadline();

  int size() const { return static_cast<int>(expected_ranks_.size()); }
  bool has_joined(int rank) const { return participants_.contains(rank); }
  // Whether size() ranks have joined. The rendezvous may have failed nonetheless.
  bool is_complete() const { return participants_.size() >= expected_ranks_.size(); }
  Clock::time_point deadline() const { return deadline_; }
  const std::optional<Error>& error() const { return error_; }
  void throw_if_failed() const;

 private:
  void check_size(const Participant& participant);
  void check_settings();

  std::vector<int> expected_ranks_;
  std::map<int, Participant> participants_;
  Clock::time_point deadline_ = Clock::time_point::max();
  std::optional<Error> error_;
};

// The error that the other ranks report when `self` stops because of `error`.
Error make_error_for_peers(const Error& error, const RankInfo& self);

// Shared settings for a fixed-size message. A digest replaces what does not fit, so a mismatch still shows.
inline constexpr size_t kMaxSharedSettingsBytes = 1024;
using PackedSettings = FixedString<kMaxSharedSettingsBytes>;
PackedSettings pack_settings(std::string_view shared_settings);

}  // namespace rankfold
