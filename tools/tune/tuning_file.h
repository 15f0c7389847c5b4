// Writer for the rankfold-tuning format. The library validates and loads it.
#pragma once

#include <map>
#include <span>
#include <string>

#include "results/run.h"

namespace rankfold::tools::tune {

// The timings of all candidate algorithms for one collective and size.
struct Measurement {
  std::string collective;
  size_t bytes;
  std::string automatic;  // The algorithm selected without a tuning file.
  std::string selected;
  std::map<std::string, double> median_us;
};

// Returns an error message if `path` is unwritable or holds an invalid tuning file, otherwise "".
std::string get_tuning_file_error(const std::string& path);
// Writes `measurements` to `path`, preserving entries for other cluster sizes and collectives. Returns the
// file's new content.
std::string update_tuning_file(const std::string& path, const results::Run& job,
                               std::span<const Measurement> measurements);

}  // namespace rankfold::tools::tune
