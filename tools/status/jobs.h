#pragma once

#include "json_util.h"
#include "status/status.h"

namespace rankfold::tools::status {

// Builds a "rankfold-status" document from two snapshots of rankfold_running_communicators().
nlohmann::json describe_jobs(const nlohmann::json& before, const nlohmann::json& now, const Options& options);

}  // namespace rankfold::tools::status
