#pragma once

#include "core/types.h"
#include "schedule/schedule.h"
#include "topology/rank_topology.h"

namespace rankfold {

struct HierarchyParams {
  Collective collective;
  int rank;
  int root;
  int rail_count;  // A vector is split into this many parts, each with its own leader on every host.
  bool chains_inside_hosts;  // The ranks of a host form a chain instead of a star around the leader.
};

// Returns the schedule of `params.rank`, given its host's schedule in an algorithm that treats hosts as
// ranks.
//
// For each chunk, one rank per host is the rail leader. It reduces its host's inputs when `host_schedule`
// first needs them, communicates with the other hosts' leaders, and forwards results to its host's ranks as
// they arrive. So a byte crosses the network no more often than with one rank per host, and intra-host work
// overlaps the transfer.
Schedule make_hierarchical_schedule(const Schedule& host_schedule, const RankTopology& topology,
                                    const HierarchyParams& params);

}  // namespace rankfold
