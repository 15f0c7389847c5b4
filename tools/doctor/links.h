// Probing and evaluation of the links between hosts.
#pragma once

#include <map>

#include "doctor/doctor.h"
#include "doctor/session.h"

namespace rankfold::tools::doctor {

// (source host, destination host)
using Direction = std::pair<int, int>;
// Each value is a "rankfold-probe" document, plus the ranks "from" and "to" and the sender's "nic_gigabits".
using Probes = std::map<Direction, Json>;

inline bool is_measured(const Json& result) {
  return result.at("outcome") == "ok" && result.contains("gb_per_s");
}

// Collective; only rank 0 receives the results. A failed link maps to the probe that failed.
Probes probe_links(const Session& session, const JobLayout& layout, Findings& findings);

// These return the links that are far slower than the best quartile.
std::vector<Direction> find_low_bandwidth_links(const Probes& probes);
std::vector<Direction> find_high_latency_links(const Probes& probes);

// `base_port` is 0 if ranks listen on ephemeral ports.
void check_links(const Probes& probes, const JobLayout& layout, const Options& options, int base_port,
                 Findings& findings);

}  // namespace rankfold::tools::doctor
