// Times individual calls, each with new input and after a barrier.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "bench/workload.h"

namespace rankfold::bench {

struct TimingOptions {
  int warmups;
  int iterations;
  bool is_queued = false;              // Enqueue all calls back to back, with the same input.
  bool measures_enqueue_time = false;  // Adds one clock read per call.
};

// Identical on all ranks.
struct Timing {
  std::vector<double> microseconds;  // Per call, the maximum over ranks.
  int slowest_rank = 0;
  // Nonzero if `slowest_rank` is a straggler: its median time to enqueue a call.
  double enqueue_delay_us = 0;
  // Bytes per call from the busiest host (the busiest rank, on one host). Empty if the counters cannot
  // determine it.
  std::optional<size_t> sent_bytes;
};

// Collective. `before_call` receives the 1-based call number.
Timing time_calls(Workload& workload, const TimingOptions& options,
                  const std::function<void(int)>& before_call = nullptr);

}  // namespace rankfold::bench
