#pragma once

#include <memory>

#include "bootstrap/rank_info.h"
#include "util/backoff.h"
#include "util/secret.h"

namespace rankfold {

// Finds which ranks share this host by Unix-socket reachability, since host names are unreliable. The first
// rank to arrive serves its RankInfo to the others until its NodeDiscovery is destroyed.
class NodeDiscovery {
 public:
  NodeDiscovery(const Secret& secret, const RankInfo& self, Clock::time_point deadline);
  NodeDiscovery(const NodeDiscovery&) = delete;
  NodeDiscovery& operator=(const NodeDiscovery&) = delete;
  ~NodeDiscovery();

  // The rank of this host's server.
  int host_id() const { return host_id_; }

 private:
  struct Server;

  int host_id_;
  std::unique_ptr<Server> server_;
};

}  // namespace rankfold
