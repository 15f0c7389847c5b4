// Latency and bandwidth estimation over any transport.
#pragma once

#include <cstddef>
#include <functional>

namespace rankfold::net {

// Sends `bytes` to the peer, waits for its acknowledgement, and returns the elapsed seconds.
using RoundTrip = std::function<double(size_t bytes)>;

// The round-trip time of `bytes` in seconds: the fastest of `ping_count` pings, after discarding the
// `discard_count` fastest. A low quantile filters out pings during which a rank was descheduled.
double measure_round_trip_time(const RoundTrip& round_trip, size_t bytes, int ping_count,
                               int discard_count = 0);

struct BandwidthOptions {
  size_t min_bytes;
  size_t max_bytes;
  double overhead_seconds;                          // The round-trip time without a payload.
  std::function<double(size_t bytes)> min_seconds;  // The shortest reliable time, excluding the overhead.
};

// The bandwidth in bytes per second. The probe size doubles, which opens the congestion window and drains a
// traffic shaper's burst credit, until it reaches max_bytes or two consecutive probes take min_seconds.
// One slow probe may only mean that a rank was descheduled.
double measure_bandwidth(const RoundTrip& round_trip, const BandwidthOptions& options);

}  // namespace rankfold::net
