#pragma once

#include "bootstrap/control_endpoint.h"
#include "bootstrap/local_bootstrap.h"
#include "schedule/schedule.h"
#include "transport/shm/segment.h"
#include "transport/transport.h"

namespace rankfold {

namespace verbs {
class RdmaContext;
}

// What a communicator knows about its ranks after bootstrap, and its control path to those on other hosts.
struct BootstrapState {
  Secret secret;
  int rank;
  std::vector<RankInfo> rank_infos{};  // `cpus` and `leader` are set only for the ranks on this host.
  std::vector<int> host_ids{};         // By rank. Equal for ranks that share memory.
  std::vector<int> job_ranks{};        // By rank: the rank in the root communicator, as ControlEndpoint uses.
  std::shared_ptr<ControlEndpoint> control_endpoint{};  // Null on one host.
  std::shared_ptr<verbs::RdmaContext> rdma_context{};   // Null unless the job uses RDMA.
  LocalPeers local_peers{};
  bool is_oversubscribed = false;  // This host's ranks share cores.
  std::unique_ptr<shm::Segment> segment{};

  size_t host_count() const;
  // For a connection to `peer`, whose requests go to its handler named `handler_name`.
  transport::ConnectInfo make_connect_info(int peer, Lane lane, const std::string& handler_name) const;

  // Sends `request` to each of `ranks` on a new connection, and waits up to `timeout` for the replies.
  std::vector<net::RpcClient> send_requests(std::span<const int> ranks, Json request,
                                            Clock::duration timeout) const;
  // Sends `error` to the other hosts.
  void broadcast_error(const Error& error) const;
};

}  // namespace rankfold
