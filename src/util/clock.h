#pragma once

#include <chrono>

namespace rankfold {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

// The time `seconds` from now. It saturates, so `seconds` may be infinite.
inline Clock::time_point make_deadline(double seconds) {
  constexpr double kSecondsPerCentury = 3.2e9;
  if (!(seconds < kSecondsPerCentury)) return Clock::time_point::max();
  return Clock::now() + std::chrono::duration_cast<Clock::duration>(Seconds(seconds));
}

}  // namespace rankfold
