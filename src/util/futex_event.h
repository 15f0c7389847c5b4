#pragma once

#include <atomic>
#include <cstdint>

#include "util/clock.h"

namespace rankfold {

// A futex-based event that also works in shared memory. notify() is a single load unless a thread has armed
// the event.
//
// There is no fence between a notifier's stores and that load. So a waiter arms the event, keeps polling for
// longer than stores take to become visible, and only then sleeps, always with a timeout.
class FutexEvent {
 public:
  void notify() {
    if ((word_.load(std::memory_order_relaxed) & kArmed) != 0) [[unlikely]] {
      wake();
    }
  }
  uint32_t arm() { return word_.fetch_or(kArmed) | kArmed; }
  bool was_notified_since(uint32_t armed_value) const { return word_.load() != armed_value; }
  void sleep(uint32_t armed_value, Clock::duration timeout);

 private:
  static constexpr uint32_t kArmed = 1;  // The remaining bits count wake-ups.
  void wake();

  std::atomic<uint32_t> word_{0};
};

}  // namespace rankfold
