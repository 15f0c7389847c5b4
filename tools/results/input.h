#pragma once

#include "results/run.h"

namespace rankfold::results {

// Parses the JSON or text file at `path` ("-" is standard input). Returns at least one run, each with a name.
std::vector<Run> read_runs(const std::string& path);

}  // namespace rankfold::results
