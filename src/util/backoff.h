#pragma once

#include <cstdint>
#include <utility>

#include "util/futex_event.h"

namespace rankfold {

// The state of one wait, which spins, then yields, then sleeps.
// Call pause() after each poll that made no progress, and reset() after progress.
class Backoff {
 public:
  explicit Backoff(Clock::time_point deadline = Clock::time_point::max()) : deadline_(deadline) {}

  // Returns true when it is time to check for dead peers and timeouts. `is_oversubscribed`: ranks outnumber
  // cores, so it does not spin. With `poll_is_syscall`, each poll counts as many spins.
  bool pause(FutexEvent& wake_event, bool is_oversubscribed, bool poll_is_syscall = false) {
    if (spin_count_ < kMaxSpins && !is_oversubscribed && !is_core_shared) {
      spin_count_ += !poll_is_syscall ? 1 : may_yield_ ? 40 : kMaxSpins;
      return false;
    }
    return yield_or_sleep(wake_event, is_oversubscribed);
  }
  // The number of times that the caller may first poll a single word in a tight loop of its own.
  uint32_t get_spin_count(bool is_oversubscribed) const {
    return spin_count_ == 0 && !is_oversubscribed && !is_core_shared ? kMaxSpins : 0;
  }
  // Returns true once before each sleep, so that the caller can route other readiness notifications to the
  // event.
  bool consume_armed_flag() { return std::exchange(has_armed_, false); }
  // Applies until the next reset().
  void use_short_sleeps() { uses_short_sleeps_ = true; }
  // For a thread that competes with the program's threads: a yield would cost it a whole time slice, whereas
  // it gets a core immediately after a sleep. It also does not spin on system calls.
  void disable_yield() { may_yield_ = false; }
  void reset() { spin_count_ = pause_count_ = 0; }

  Clock::duration get_elapsed() const { return Clock::now() - start_; }
  uint32_t get_check_count() const { return check_count_; }
  bool is_expired() const { return deadline_ != Clock::time_point::max() && Clock::now() >= deadline_; }

 private:
  static constexpr uint32_t kMaxSpins = 2000;
  // Set while this thread's yields switch to another thread, which spinning would only delay.
  [[gnu::tls_model("initial-exec")]] static inline thread_local bool is_core_shared = false;

  bool yield_or_sleep(FutexEvent& wake_event, bool is_oversubscribed);

  uint32_t spin_count_ = 0;
  uint32_t pause_count_ = 0;
  uint32_t check_count_ = 0;
  uint32_t armed_value_ = 0;
  bool may_yield_ = true;
  bool has_armed_ = false;
  bool uses_short_sleeps_ = false;
  FutexEvent* armed_event_ = nullptr;
  Clock::time_point start_;
  Clock::time_point next_check_;
  Clock::time_point deadline_;
};

}  // namespace rankfold
