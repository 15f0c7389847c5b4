#pragma once

#include <string>

namespace rankfold::tools::compare {

struct Options {
  std::string before;
  std::string after;
  double threshold = 0.1;
  bool json = false;
};

// Runs `rankfold compare`. Returns true if there is no regression and the later run has no fault.
bool run(const Options& options);

}  // namespace rankfold::tools::compare
