#pragma once

#include <string>
#include <vector>

namespace rankfold::tools::trace {

struct Options {
  bool json = false;
  std::string output = "rankfold-trace.json";
  std::string input_directory;
  std::vector<std::string> command;
};

// Runs `rankfold trace`. Returns the command's exit status if nonzero, otherwise 1 if the trace has a fault.
int run(const Options& options);

}  // namespace rankfold::tools::trace
