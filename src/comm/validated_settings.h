#pragma once

#include "config/settings.h"

namespace rankfold {

// Like Settings::load(), but also validates algorithm names and RDMA filters, reads the tuning file and
// configures logging.
Settings load_validated_settings(const rankfold_config* config);
// Throws if `settings` name an unknown algorithm.
void check_algorithm_settings(const Settings& settings);

}  // namespace rankfold
