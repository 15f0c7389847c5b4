#include "trace/call_logger.h"

#include <format>

#include "fault/status_block.h"
#include "util/log.h"

namespace rankfold {

CallLogger::CallLogger(const ErrorState& error_state, const BootstrapState& bootstrap,
                       const Settings& settings)
    : error_state_(error_state),
      rank_(bootstrap.rank),
      logs_entries_(settings.entry_log),
      keeps_plans_(settings.diagnose),
      reference_count_(logs_entries_ || keeps_plans_ ? 1 : 0),
      tracer_(publish_identity(error_state, bootstrap), settings, reference_count_) {}

void CallLogger::log_call_start(const SequencedCall& call, const CollectiveArgs& args, const Plan& plan) {
  if (!logs_entries_ && !keeps_plans_) return;
  std::string entry =
      std::format("{} by {}, send {}, recv {}", to_string(call), plan.algorithm(),
                  static_cast<const void*>(args.input), static_cast<const void*>(args.output));
  if (logs_entries_) log_info(std::format("{}, rank {}: {}", error_state_.name(), rank_, entry));
  if (!keeps_plans_) return;
  for (const PlanStep& plan_step : plan.plan_steps)
    entry += std::format("\n    {} ({} bytes)", to_string(*plan_step.step), plan_step.bytes);
  const std::lock_guard lock(mutex_);
  recent_plans_.emplace_back(Clock::now(), std::move(entry));
  if (recent_plans_.size() > shm::kRecordedCallCount) recent_plans_.pop_front();
}

void CallLogger::log_failure(const Error& error) {
  if (has_logged_failure_.exchange(true) || error.status() == RANKFOLD_ABORTED) return;
  std::string calls;
  if (keeps_plans_) {
    const std::lock_guard lock(mutex_);
    for (const auto& [time, entry] : recent_plans_) {
      calls += std::format("\n  {:.6f} s ago: {}", Seconds(Clock::now() - time).count(), entry);
    }
  } else if (!logs_entries_) {
    for (const SequencedCall& call : read_recorded_calls(error_state_.local_state()))
      calls += "\n  " + to_string(call);
  }
  log_warning(calls.empty() ? error.what()
                            : std::format("{}\nRecent calls of rank {}:{}", error.what(), rank_, calls));
}

}  // namespace rankfold
