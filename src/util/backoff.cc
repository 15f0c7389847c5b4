#include "util/backoff.h"

#include <sched.h>

#include <algorithm>

namespace rankfold {
namespace {

using namespace std::chrono_literals;

constexpr uint32_t kMaxYields = 4000;
constexpr uint32_t kMaxOversubscribedYields = 200;
constexpr auto kMaxYieldTime = 20ms;
constexpr auto kContextSwitchThreshold = 1500ns;
constexpr auto kMinSleep = 1ms;
constexpr auto kCheckInterval = 100ms;

}  // namespace

bool Backoff::yield_or_sleep(FutexEvent& wake_event, bool is_oversubscribed) {
  const Clock::time_point now = Clock::now();
  if (pause_count_++ == 0) {
    start_ = now;
    next_check_ = now + kCheckInterval;
    check_count_ = 0;
    uses_short_sleeps_ = false;
    armed_event_ = nullptr;
  }
  if (may_yield_ && pause_count_ < (is_oversubscribed ? kMaxOversubscribedYields : kMaxYields) &&
      now - start_ < kMaxYieldTime) {
    sched_yield();
    if (!is_oversubscribed) is_core_shared = Clock::now() - now > kContextSwitchThreshold;
    return false;
  }
  if (armed_event_ != &wake_event || wake_event.was_notified_since(armed_value_)) {
    armed_event_ = &wake_event;
    armed_value_ = wake_event.arm();
    has_armed_ = true;
    if (may_yield_) sched_yield();
  } else {
    // The timeout is an eighth of the elapsed time, which bounds the delay of progress that notifies another
    // event.
    const auto timeout = std::clamp<Clock::duration>((now - start_) / (uses_short_sleeps_ ? 256 : 8),
                                                     kMinSleep, kCheckInterval);
    wake_event.sleep(armed_value_, std::min(timeout, deadline_ - now));
  }
  if (now < next_check_) return false;
  next_check_ = now + kCheckInterval;
  ++check_count_;
  return true;
}

}  // namespace rankfold
