#pragma once

#include <optional>

#include "trace/records.h"

namespace rankfold::tools::trace {

struct AlignedClock {
  std::string host;
  int64_t offset;  // Initial offset to the common clock, excluding the shift to the start of the trace.
  // Upper bound on the alignment error. Empty if the calls do not bound it.
  std::optional<int64_t> error;
};

// Converts all times in `traces` to the first rank's clock, with 0 at the first call. Unfinished calls end at
// the end of the trace.
std::vector<AlignedClock> align_clocks(std::vector<RankTrace>& traces, const std::vector<MatchedCall>& calls);

}  // namespace rankfold::tools::trace
