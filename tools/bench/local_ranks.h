#pragma once

#include <functional>
#include <optional>

#include "rankfold/rankfold.hpp"

namespace rankfold::bench {

// Runs `body` in `count` pinned child processes (default: one per core) and returns the first nonzero exit
// status. No child outlives this process.
int run_local_ranks(std::optional<int> count, rankfold_config config,
                    const std::function<int(const Comm&)>& body);

}  // namespace rankfold::bench
