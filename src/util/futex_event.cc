#include "util/futex_event.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>

namespace rankfold {

using namespace std::chrono_literals;

void FutexEvent::wake() {
  uint32_t value = word_.load();
  if ((value & kArmed) != 0 && word_.compare_exchange_strong(value, value + 1)) {
    syscall(SYS_futex, &word_, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
  }
}

void FutexEvent::sleep(uint32_t armed_value, Clock::duration timeout) {
  if (timeout <= 0s) return;
  const timespec relative{timeout / 1s, (timeout % 1s) / 1ns};
  syscall(SYS_futex, &word_, FUTEX_WAIT, armed_value, &relative, nullptr, 0);
}

}  // namespace rankfold
