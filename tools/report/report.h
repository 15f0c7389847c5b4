#pragma once

#include <optional>
#include <string>
#include <vector>

namespace rankfold::tools::report {

struct Options {
  std::vector<std::string> files;
  std::optional<std::string> output;
  std::string title = "Rankfold report";
  std::optional<double> link_bytes_per_second;
  // Defaults for text input that omits them.
  std::optional<std::string> test;
  std::optional<int> ranks;
  bool json = false;
};

// Runs `rankfold report`. Returns true if no run has a fault.
bool run(const Options& options);

}  // namespace rankfold::tools::report
