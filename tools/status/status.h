#pragma once

#include <cstddef>

namespace rankfold::tools::status {

struct Options {
  bool json = false;
  bool watch = false;
  size_t count = 0;  // 0: unlimited
  double interval_seconds = 1;
  double stall_timeout_seconds = 10;
  int pid = 0;  // 0: all jobs
};

// Runs `rankfold status`. Returns 1 if a communicator has failed, or a rank is dead, is stopped or has waited
// `stall_timeout_seconds`.
int run(const Options& options);

}  // namespace rankfold::tools::status
