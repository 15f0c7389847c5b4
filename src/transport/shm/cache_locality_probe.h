#pragma once

#include <atomic>
#include <bit>
#include <cstdint>
#include <utility>

#include "util/backoff.h"

namespace rankfold::shm {

// Measures whether a peer runs under another last-level cache than this thread. The topology can't tell, as
// threads migrate and a virtual machine hides where its cores are. The peer writes a probe line after each
// fragment, and this side periodically times a load of it.
class CacheLocalityProbe {
 public:
  // The majority of the last three samples.
  bool is_remote_cache() const { return std::popcount(remote_samples_ & 0b111U) >= 2; }

  // Takes a sample once in kCallsPerSample calls, or at once if the last sample disagreed with the majority.
  void update(const std::atomic<uint32_t>& probe_line) {
    if (calls_until_sample_-- > 0) return;
    const Clock::time_point start = Clock::now();
    const uint32_t value = probe_line.load(std::memory_order_acquire);
    const Clock::time_point end = Clock::now();
    const Clock::duration clock_overhead = Clock::now() - end;
    add_sample(value, end - start - clock_overhead);
  }
  void add_sample(uint32_t value, Clock::duration load_time) {
    if (std::exchange(last_value_, value) != value)  // An unchanged line was still in this core's cache.
      remote_samples_ = remote_samples_ << 1 | (load_time > kMaxLocalLoadTime ? 1 : 0);
    const bool is_outlier = is_remote_cache() != ((remote_samples_ & 1) != 0);
    calls_until_sample_ = is_outlier ? 0 : kCallsPerSample;
  }

 private:
  static constexpr uint32_t kCallsPerSample = 16;
  static constexpr std::chrono::nanoseconds kMaxLocalLoadTime{60};

  uint32_t remote_samples_ = ~0U;  // One bit per sample; the latest is the lowest.
  uint32_t calls_until_sample_ = 1;
  uint32_t last_value_ = 0;
};

}  // namespace rankfold::shm
