#pragma once

#include "config/settings.h"
#include "util/secret.h"

namespace rankfold {

// The secret of jobs that distribute no unique id: RANKFOLD_SECRET, or else ~/.rankfold/secret, which is
// created on first use.
Secret load_shared_secret(const Settings& settings);

}  // namespace rankfold
