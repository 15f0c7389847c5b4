// The rendezvous of one host's ranks through their arena, which needs no socket. Each rank publishes the
// communicator id in its RankSlot. Local rank 0 allocates the segment; every rank maps it.
#pragma once

#include "bootstrap/local_bootstrap.h"
#include "transport/shm/segment.h"

namespace rankfold {

// Returns once all `local_peers` have mapped the segment with matching settings. `rank` is this rank in the
// new communicator.
std::unique_ptr<shm::Segment> join_segment(const std::shared_ptr<shm::Arena>& arena,
                                           const LocalPeers& local_peers, int rank, const Secret& secret,
                                           const Settings& settings, bool is_oversubscribed);

}  // namespace rankfold
