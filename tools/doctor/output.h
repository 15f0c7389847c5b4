#pragma once

#include "doctor/links.h"

namespace rankfold::tools::doctor {

struct Diagnosis {
  std::map<int, std::string> hosts;  // By rank.
  Findings findings;
  Probes probes;
};

// Prints text, or a "rankfold-doctor" document if `options.json`.
void print_diagnosis(const Diagnosis& diagnosis, const Options& options);

}  // namespace rankfold::tools::doctor
