// Bootstraps a communicator from a unique id or from a parent communicator.
#pragma once

#include "bootstrap/bootstrap_state.h"
#include "bootstrap/unique_id.h"

namespace rankfold {

BootstrapState bootstrap_communicator(const UniqueId& unique_id, int rank, int size,
                                      const Settings& settings);

// Each of `ranks`, which are ranks of `parent`, calls this with the same `secret`. `check_peers` returns an
// error if one of them is gone.
BootstrapState bootstrap_subset(const BootstrapState& parent, const std::vector<int>& ranks,
                                const Secret& secret, const Settings& settings,
                                const std::function<std::optional<Error>()>& check_peers);

}  // namespace rankfold
