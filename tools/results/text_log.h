// Parser for the text output of hccl_test and nccl-tests. It tolerates log prefixes, interleaved lines and
// changed whitespace.
#pragma once

#include <string_view>

#include "results/run.h"

namespace rankfold::results {

// Returns one run per table in `text`. Malformed rows are reported as a finding.
std::vector<Run> parse_text_runs(std::string_view text);

}  // namespace rankfold::results
