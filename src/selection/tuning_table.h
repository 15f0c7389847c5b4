// Algorithm selections that were measured on a cluster, and override the cost model there.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/types.h"

namespace rankfold {

class TuningTable {
 public:
  struct Rule {
    int hosts;
    int ranks;
    Collective collective;
    size_t min_bytes;  // The inclusive size range of the larger buffer.
    size_t max_bytes;
    std::string algorithm;
  };

  // Throws if an algorithm does not support its collective, or if size ranges overlap.
  explicit TuningTable(std::vector<Rule> rules);

  // The algorithm's name, or an empty string if no rule matches.
  std::string_view find(int hosts, int ranks, Collective collective, size_t bytes) const;
  // Independent of the order in which the rules were given.
  std::string to_canonical_string() const;

 private:
  std::vector<Rule> rules_;
};

}  // namespace rankfold
