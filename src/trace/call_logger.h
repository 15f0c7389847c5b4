#pragma once

#include <atomic>
#include <deque>
#include <mutex>
#include <string>

#include "config/settings.h"
#include "executor/plan.h"
#include "fault/error_state.h"
#include "trace/tracer.h"

namespace rankfold {

// Logs a rank's calls: each as it starts, or the recent ones after a failure. Owns the rank's Tracer.
class CallLogger {
 public:
  CallLogger(const ErrorState& error_state, const BootstrapState& bootstrap, const Settings& settings);

  // Whether requests take the instrumented path. The settings, the tracer and each instrumented request hold
  // one reference.
  bool is_active() const { return reference_count_.load(std::memory_order_relaxed) != 0; }
  void add_reference() { ++reference_count_; }
  void remove_reference() { --reference_count_; }
  Tracer& tracer() { return tracer_; }

  void log_call_start(const SequencedCall& call, const CollectiveArgs& args, const Plan& plan);
  // Logs `error` with the recent calls. Only the first failure is logged, and an abort is not.
  void log_failure(const Error& error);

 private:
  const ErrorState& error_state_;
  int rank_;
  bool logs_entries_;
  bool keeps_plans_;
  std::atomic<int> reference_count_;
  Tracer tracer_;
  std::atomic<bool> has_logged_failure_{false};
  std::mutex mutex_;
  std::deque<std::pair<Clock::time_point, std::string>> recent_plans_;
};

}  // namespace rankfold
