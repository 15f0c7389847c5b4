#pragma once

#include "selection/planner.h"

namespace rankfold {

// The algorithm that `rank` would select for `query` on a simulated `cluster`, with its steps and the cost
// estimates, in the JSON format "rankfold-explain".
std::string explain_selection(const Planner::Query& query, int rank, const rankfold_cluster& cluster,
                              const Settings& settings);

}  // namespace rankfold
