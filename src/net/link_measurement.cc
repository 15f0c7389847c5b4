#include "net/link_measurement.h"

#include <algorithm>
#include <vector>

namespace rankfold::net {

double measure_round_trip_time(const RoundTrip& round_trip, size_t bytes, int ping_count, int discard_count) {
  std::vector<double> seconds(ping_count);
  for (double& ping : seconds) ping = round_trip(bytes);
  std::sort(seconds.begin(), seconds.end());
  return seconds[discard_count];
}

double measure_bandwidth(const RoundTrip& round_trip, const BandwidthOptions& options) {
  double previous_rate = 0;  // 0 unless the previous probe was long enough.
  for (size_t bytes = options.min_bytes;; bytes *= 2) {
    const double elapsed = round_trip(bytes);
    // On busy cores the measured overhead can exceed this probe's, so the subtraction is bounded.
    const double seconds = std::max(elapsed - options.overhead_seconds, elapsed / 4);
    const double rate = static_cast<double>(bytes) / seconds;
    const bool is_long_enough = seconds >= options.min_seconds(bytes);
    if (bytes >= options.max_bytes || (is_long_enough && previous_rate > 0))
      return std::max(rate, previous_rate);
    previous_rate = is_long_enough ? rate : 0;
  }
}

}  // namespace rankfold::net
