// Hardware limits, measured without the collective under test. All functions are collective over `comm` and
// return the same value on every rank.
#pragma once

#include <vector>

#include "bench/device.h"
#include "results/run.h"

namespace rankfold::bench {

// Measures both directions between pairs of hosts, each identified by its first rank. `bytes` is the largest
// size of the sweep.
std::vector<results::Pair> measure_links(const Comm& comm, const Device& device, size_t bytes);

// Returns the microseconds that all ranks need to copy `bytes` concurrently and complete a barrier.
double measure_copy(const Comm& comm, const Device& device, size_t bytes);

// Returns each rank's throughput on a fixed CPU-bound loop, relative to the median rank.
std::vector<double> measure_cpu_speeds(const Comm& comm);

}  // namespace rankfold::bench
