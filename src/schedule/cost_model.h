// Estimates the run time of a schedule from its steps.
#pragma once

#include <functional>
#include <vector>

#include "schedule/schedule.h"

namespace rankfold {

// Each host has one full-duplex link to a non-blocking switch.
struct NetworkModel {
  double latency = 25e-6;            // Seconds, one way.
  double bytes_per_second = 1.25e9;  // Per host and direction.
};

// The network cost of an inter-host schedule, independent of the message size.
//
// A round costs the latency of its longest chain of hops, a fixed time per message, and the transfer time of
// the busiest host. Above 16 hosts only a sample is evaluated, because the schedules are nearly symmetric.
class ScheduleCost {
 public:
  ScheduleCost(int hosts, const std::function<Schedule(int host)>& generate);

  // `bytes` is the total size of all chunks. Messages on the pull lane are `pull_growth` times larger.
  double estimate_seconds(const NetworkModel& network, double bytes, double pull_growth) const;
  int hops() const;
  int messages() const;

 private:
  struct Traffic {
    int pulled = 0;  // In chunks.
    int pushed = 0;
  };
  struct Round {
    int hops = 0;
    int messages = 0;
    Traffic out;
    Traffic in;
  };

  int chunks_ = 1;
  std::vector<Round> rounds_;
};

}  // namespace rankfold
