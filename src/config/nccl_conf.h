#pragma once

#include <string>
#include <string_view>

namespace rankfold {

// Looks up `name` as NCCL does: in the environment, then in the user's config file, then in /etc/nccl.conf.
// Empty if it is unset.
std::string get_nccl_variable(std::string_view name);

}  // namespace rankfold
