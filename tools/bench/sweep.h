#pragma once

#include "bench/options.h"

namespace rankfold::bench {

// Runs the benchmark on all ranks, and returns the exit status.
int run(const Options& options);

}  // namespace rankfold::bench
