#pragma once

#include <span>
#include <vector>

namespace rankfold {

// The assignment of ranks to hosts. Hosts are numbered in the order of their lowest ranks.
class RankTopology {
 public:
  // `host_ids` has one entry per rank. Ranks with equal entries share a host.
  explicit RankTopology(std::span<const int> host_ids);

  int rank_count() const { return static_cast<int>(host_by_rank_.size()); }
  int host_count() const { return static_cast<int>(ranks_by_host_.size()); }
  int get_host(int rank) const { return host_by_rank_[rank]; }
  int get_local_rank(int rank) const { return local_ranks_[rank]; }
  const std::vector<int>& get_host_ranks(int host) const { return ranks_by_host_[host]; }
  int min_ranks_per_host() const { return min_ranks_per_host_; }
  int max_ranks_per_host() const { return max_ranks_per_host_; }

 private:
  std::vector<int> host_by_rank_;
  std::vector<int> local_ranks_;
  std::vector<std::vector<int>> ranks_by_host_;
  int min_ranks_per_host_;
  int max_ranks_per_host_ = 0;
};

}  // namespace rankfold
