#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <mutex>

#include "rankfold/rankfold.h"

namespace rankfold::pytorch {

// A communicator has a single timeout. A per-call timeout overrides the group's while that call runs.
class Timeouts {
 public:
  // A blocking call first waits for the queued ones, so one call of each kind may be active at a time.
  enum Source : uint8_t { group, blocking_call, queued_call };

  explicit Timeouts(rankfold_comm* comm) : comm_(comm), seconds_{rankfold_comm_timeout(comm)} {}

  // A `timeout` of 0 clears the value for `source`.
  void set(Source source, std::chrono::milliseconds timeout) {
    const std::lock_guard lock(mutex_);
    seconds_[source] = std::chrono::duration<double>(timeout).count();
    const auto [shorter, longer] = std::minmax(seconds_[blocking_call], seconds_[queued_call]);
    rankfold_comm_set_timeout(comm_, shorter > 0 ? shorter : longer > 0 ? longer : seconds_[group]);
  }

  // Applies a per-call `timeout`, if it is positive, for the scope's lifetime.
  class Scope {
   public:
    Scope(Timeouts& timeouts, Source source, std::chrono::milliseconds timeout)
        : timeouts_(timeout.count() > 0 ? &timeouts : nullptr), source_(source) {
      if (timeouts_ != nullptr) timeouts_->set(source, timeout);
    }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() {
      if (timeouts_ != nullptr) timeouts_->set(source_, {});
    }

   private:
    Timeouts* timeouts_;
    Source source_;
  };

 private:
  rankfold_comm* comm_;
  std::mutex mutex_;
  std::array<double, queued_call + 1> seconds_;
};

}  // namespace rankfold::pytorch
