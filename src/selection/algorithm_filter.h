#pragma once

#include <array>
#include <set>
#include <string_view>

#include "core/types.h"

namespace rankfold {

// The inter-host algorithms that the user allows for each collective, in the syntax of HCCL_ALGO or
// NCCL_ALGO.
class AlgorithmFilter {
 public:
  // Throws if `text` is invalid; the message names `variable`.
  AlgorithmFilter(std::string_view text, std::string_view variable);

  // Names in the registry. Empty: no restriction.
  const std::set<std::string_view>& get_allowed(Collective collective) const {
    return allowed_[static_cast<size_t>(collective)];
  }
  // Whether the text names in-network reduction (CollNet or NVLS), which a software schedule of the same
  // shape replaces.
  bool requests_switch_offload() const { return requests_switch_offload_; }

 private:
  void parse_hccl_entry(std::string_view entry);
  void parse_nccl_entry(std::string_view entry);
  void set_allowed(std::string_view collective, const std::set<std::string_view>& names);
  std::set<std::string_view> resolve_name(std::string_view name);

  std::array<std::set<std::string_view>, kCollectives.size()> allowed_;
  bool requests_switch_offload_ = false;
};

}  // namespace rankfold
