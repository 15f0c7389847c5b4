#pragma once

#include "doctor/host_checks.h"
#include "doctor/session.h"

namespace rankfold::tools::doctor {

// Compares the ranks' versions, settings, user ids and kernels. Collective; only rank 0 receives findings.
void check_consistency(const Session& session, const JobLayout& layout, const HostInfo& host,
                       Findings& findings);

}  // namespace rankfold::tools::doctor
