#pragma once

#include "json_util.h"
#include "trace/clocks.h"

namespace rankfold::tools::trace {

// Sets `waited_for` and `waited` in each call: the required rank, or else the last rank to start before the
// call ended.
void attribute_waits(const std::vector<MatchedCall>& calls);

// Returns a "rankfold-trace-summary" document.
nlohmann::json summarize(const std::vector<RankTrace>& traces, const std::vector<MatchedCall>& calls,
                         const std::vector<AlignedClock>& clocks);
std::string format_summary(const nlohmann::json& summary);

}  // namespace rankfold::tools::trace
