#include "topology/rank_topology.h"

#include <algorithm>
#include <map>

namespace rankfold {

RankTopology::RankTopology(std::span<const int> host_ids)
    : min_ranks_per_host_(static_cast<int>(host_ids.size())) {
  std::map<int, int> host_by_id;
  for (const int id : host_ids) {
    const auto [host, is_new] = host_by_id.try_emplace(id, host_count());
    if (is_new) ranks_by_host_.emplace_back();
    local_ranks_.push_back(static_cast<int>(ranks_by_host_[host->second].size()));
    ranks_by_host_[host->second].push_back(rank_count());
    host_by_rank_.push_back(host->second);
  }
  for (const std::vector<int>& ranks : ranks_by_host_) {
    min_ranks_per_host_ = std::min(min_ranks_per_host_, static_cast<int>(ranks.size()));
    max_ranks_per_host_ = std::max(max_ranks_per_host_, static_cast<int>(ranks.size()));
  }
}

}  // namespace rankfold
