#pragma once

#include "config/settings.h"

namespace rankfold {

// Loads `settings.tuning_file` into `settings.tuning`, and adds a digest of it to the settings that ranks
// compare.
void load_tuning(Settings& settings);

}  // namespace rankfold
