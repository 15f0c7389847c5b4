// The rendezvous of one host's ranks over a Unix socket, which exchanges their shared-memory descriptors.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "bootstrap/rank_info.h"
#include "config/settings.h"
#include "util/secret.h"

namespace rankfold {

inline constexpr int kMaxRanksPerHost = 1024;

struct LocalPeers {
  std::vector<RankInfo> rank_infos;              // By local rank.
  std::vector<std::shared_ptr<HeapView>> heaps;  // By local rank.
  UniqueFd file;                                 // The result of `create_file`.
  int server_rank = 0;
};

// `expected_ranks` lists this host's ranks in ascending order; only their `rank` must be set. The first rank
// to arrive is the server, and calls `create_file` once all have joined with matching settings.
LocalPeers bootstrap_local_peers(const Secret& secret, int rank, std::span<const RankInfo> expected_ranks,
                                 const Settings& settings, const std::function<UniqueFd()>& create_file);

}  // namespace rankfold
