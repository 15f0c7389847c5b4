#include "bootstrap/local_bootstrap.h"

#include "bootstrap/local_bootstrap_protocol.h"
#include "bootstrap/local_election.h"
#include "memory/heap.h"
#include "util/error.h"
#include "util/shared_instance.h"

namespace rankfold {
namespace local_bootstrap {
namespace {

LocalPeers run_client(net::UnixSocket& connection, const RankInfo& server, const JoinRequest& request) {
  // Only the server knows which ranks are missing, so it gets time to report the timeout.
  const Clock::time_point deadline = make_deadline(request.timeout_seconds + 2);
  const auto receive = [&](auto& message) {
    std::vector<UniqueFd> fds;
    if (connection.receive(message, deadline, &fds)) return fds;
    const bool is_expired = Clock::now() >= deadline;
    throw_error(is_expired ? RANKFOLD_TIMEOUT : RANKFOLD_PEER_LOST, "{} {} during bootstrap",
                to_string(server), is_expired ? "stopped responding" : "died");
  };

  const int heap_fd = Heap::get_instance().view()->file().get();
  const bool is_same_process = server.process == request.rank_info.process;
  // If this fails, the server may still have sent an error response before it closed.
  connection.send(request, deadline, {&heap_fd, is_same_process ? 0U : 1U});

  JoinResponse response;
  std::vector<UniqueFd> response_fds = receive(response);
  if (response.status != RANKFOLD_OK)
    throw Error(response.status, std::string(response.error_message.view()));
  LocalPeers peers{
      .rank_infos = {}, .heaps = {}, .file = std::move(response_fds.at(0)), .server_rank = server.rank};
  while (std::ssize(peers.rank_infos) < request.size) {
    PeerBatch batch;
    std::vector<UniqueFd> fds = receive(batch);
    std::span<UniqueFd> remaining_fds(fds);
    for (const RankInfo& rank_info : batch.rank_infos) {
      if (std::ssize(peers.rank_infos) == request.size) break;
      peers.rank_infos.push_back(rank_info);
      peers.heaps.push_back(open_heap(rank_info, remaining_fds));
    }
  }
  return peers;
}

}  // namespace

std::shared_ptr<HeapView> open_heap(const RankInfo& rank_info, std::span<UniqueFd>& fds) {
  const Heap& local_heap = Heap::get_instance();
  if (rank_info.process == local_heap.token()) return local_heap.view();
  if (fds.empty())
    throw_error(RANKFOLD_INTERNAL_ERROR, "no heap descriptor was received for {}", to_string(rank_info));
  UniqueFd file = std::move(fds.front());
  fds = fds.subspan(1);
  return get_shared_instance<HeapView>(rank_info.process, std::move(file));
}

}  // namespace local_bootstrap

LocalPeers bootstrap_local_peers(const Secret& secret, int rank, std::span<const RankInfo> expected_ranks,
                                 const Settings& settings, const std::function<UniqueFd()>& create_file) {
  const int size = static_cast<int>(expected_ranks.size());
  if (size > kMaxRanksPerHost)
    throw_invalid_argument("{} ranks are on this host; the limit is {}", size, kMaxRanksPerHost);
  reserve_fds(2 * expected_ranks.size());
  const Clock::time_point deadline = make_deadline(settings.connect_timeout);
  const RankInfo self = RankInfo::make_local(rank, settings);
  LocalElection election = elect_local_server("rankfold-", secret, self, deadline);
  const local_bootstrap::JoinRequest request{self, size, Seconds(deadline - Clock::now()).count(),
                                             pack_settings(settings.shared_settings)};
  return election.listener ? local_bootstrap::run_server(std::move(election.listener), secret, request,
                                                         expected_ranks, create_file)
                           : local_bootstrap::run_client(election.connection, election.server, request);
}

}  // namespace rankfold
