#pragma once

#include <ostream>

#include "trace/records.h"

namespace rankfold::tools::trace {

// Writes `traces` in Chrome's trace event format. Each rank is a process, with one thread per communicator
// for collectives and one per peer and direction for point-to-point calls.
void write_for_perfetto(const std::vector<RankTrace>& traces, std::ostream& file);

}  // namespace rankfold::tools::trace
