#pragma once

#include "results/test_info.h"

namespace rankfold::bench {

// The main function of a *_perf program. Returns a PerfStatus, which matches the exit statuses of nccl-tests.
int run_perf(const results::TestInfo& test, int argc, char** argv);

}  // namespace rankfold::bench
