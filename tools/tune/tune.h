#pragma once

#include <optional>
#include <string>
#include <vector>

namespace rankfold::tools::tune {

struct Options {
  std::vector<std::string> tests{"all_reduce", "reduce",         "broadcast",
                                 "all_gather", "reduce_scatter", "alltoall"};
  size_t min_bytes = 64;
  size_t max_bytes = size_t{16} << 20;
  size_t step_factor = 4;
  int iterations = 5;
  std::optional<int> local_ranks;
  std::string output = "rankfold-tuning.json";
  bool json = false;
};

// Runs `rankfold tune` and returns the exit status.
int run(const Options& options);

}  // namespace rankfold::tools::tune
