#include "bootstrap/bootstrap_state.h"

#include "util/interruption.h"

namespace rankfold {

size_t BootstrapState::host_count() const { return std::set(host_ids.begin(), host_ids.end()).size(); }

transport::ConnectInfo BootstrapState::make_connect_info(int peer, Lane lane,
                                                         const std::string& handler_name) const {
  const int job_rank = job_ranks[peer];
  return {.is_initiator = rank < peer,
          .send_request =
              [=, this](size_t channel, Json request) {
                request.update({{"to", handler_name}, {"from", rank}, {"lane", lane}});
                return net::RpcClient(control_endpoint->get_target(job_rank, channel), std::move(request));
              },
          .record_route =
              [=, this](const UniqueFd& socket) { control_endpoint->record_route(job_rank, socket); }};
}

std::vector<net::RpcClient> BootstrapState::send_requests(std::span<const int> ranks, Json request,
                                                          Clock::duration timeout) const {
  request.update({{"to", secret.get_public_id()}, {"from", rank}});
  std::vector<net::RpcClient> clients;
  clients.reserve(ranks.size());
  for (const int peer : ranks) clients.emplace_back(control_endpoint->get_target(job_ranks[peer]), request);
  try {
    const InterruptScope uninterruptible;
    net::RpcClient::run(clients, Clock::now() + timeout);
  } catch (const Error&) {  // Out of descriptors. The callers treat the ranks as not responding.
  }
  return clients;
}

void BootstrapState::broadcast_error(const Error& error) const {
  // A host's ranks share their error state, so one would suffice, but that one may be the rank that failed.
  constexpr int kRecipientsPerHost = 2;
  std::map<int, int> recipients_by_host{{host_ids[rank], kRecipientsPerHost}};
  std::vector<int> recipients;
  for (const RankInfo& rank_info : rank_infos) {
    if (recipients_by_host[host_ids[rank_info.rank]]++ < kRecipientsPerHost)
      recipients.push_back(rank_info.rank);
  }
  send_requests(recipients, to_json(error), std::chrono::milliseconds(500));
}

}  // namespace rankfold
