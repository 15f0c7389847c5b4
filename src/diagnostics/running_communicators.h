#pragma once

#include <nlohmann/json_fwd.hpp>

namespace rankfold {

// Describes this user's communicators on this host as a "rankfold-running" document. It maps their shared
// memory through /proc/PID/fd, which only the same user and root can open.
nlohmann::json list_running_communicators();

}  // namespace rankfold
