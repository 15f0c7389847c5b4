#pragma once

#include <string>

#include "rankfold/rankfold.h"

namespace rankfold::tools::doctor {

inline constexpr int kMaxRanks = 65536;
inline constexpr int kBasePortRangeSize = 16;  // Ports available from RANKFOLD_IF_BASE_PORT upward.

// Numeric fields are 0 if the flag is absent.
struct Options {
  bool json = false;
  bool verbose = false;
  rankfold_dialect dialect = RANKFOLD_DIALECT_HCCL;
  int ranks = 0;
  int ranks_per_host = 0;
  std::string hostfile;
  std::string mpirun = "mpirun";
  double link_bytes_per_second = 0;
  double timeout_seconds = 15;
};

// Runs `rankfold doctor`. Returns 1 if any finding is a fault.
int run(const Options& options);

}  // namespace rankfold::tools::doctor
