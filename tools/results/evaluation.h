// Evaluation of measurements. Each evaluate_*() function appends to `run.findings`.
#pragma once

#include <span>

#include "results/run.h"

namespace rankfold::results {

// Estimates a healthy link: the median over hosts of each host's highest bandwidth, and the median latency.
Link get_typical_link(std::span<const Pair> pairs);
// Returns the minimum time in microseconds to send `bytes_on_link` over `limit`.
double get_time_at_limit(const Link& limit, double bytes_on_link);

// Reports the hosts, or else the individual links, below half the bandwidth of `run.limit`.
void evaluate_links(Run& run);
// Evaluates the largest size. A share of the limit below `min_share` is a fault.
void evaluate_share_of_limit(Run& run, double min_share);
void evaluate_results(Run& run);
void evaluate_soak(Run& run);

}  // namespace rankfold::results
