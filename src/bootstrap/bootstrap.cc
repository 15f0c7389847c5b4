#include "bootstrap/bootstrap.h"

#include <algorithm>
#include <format>

#include "bootstrap/node_discovery.h"
#include "bootstrap/rendezvous_client.h"
#include "bootstrap/rendezvous_server.h"
#include "bootstrap/segment_rendezvous.h"
#include "bootstrap/transport_selector.h"
#include "net/listeners.h"
#include "util/log.h"

namespace rankfold {
namespace {

Participant make_participant(const RankInfo& self, const BootstrapState& bootstrap,
                             const Settings& settings) {
  return {self.rank, static_cast<int>(bootstrap.rank_infos.size()), to_string(self),
          settings.shared_settings};
}

std::shared_ptr<shm::Arena> connect_local_peers(BootstrapState& bootstrap, const Settings& settings) {
  const int host_id = bootstrap.host_ids[bootstrap.rank];
  std::vector<RankInfo> local_ranks;
  for (const RankInfo& rank_info : bootstrap.rank_infos) {
    if (bootstrap.host_ids[rank_info.rank] == host_id) local_ranks.push_back(rank_info);
  }
  bootstrap.local_peers = bootstrap_local_peers(
      bootstrap.secret.derive(std::format("host {}", host_id)), bootstrap.rank, local_ranks, settings,
      [&] { return shm::Arena::create(local_ranks.size(), shm::kLayoutVersion); });
  return shm::Arena::open(std::move(bootstrap.local_peers.file), local_ranks.size());
}

// `child` keeps the cache groups of `parent`, and its oversubscription: the other ranks still use the cores.
std::shared_ptr<shm::Arena> inherit_local_peers(BootstrapState& child, const BootstrapState& parent) {
  const LocalPeers& parent_peers = parent.local_peers;
  std::map<int, int> leader_by_parent_leader;
  for (RankInfo rank_info : child.rank_infos) {
    if (child.host_ids[rank_info.rank] != child.host_ids[child.rank]) continue;
    rank_info.leader = leader_by_parent_leader.try_emplace(rank_info.leader, rank_info.rank).first->second;
    child.local_peers.rank_infos.push_back(rank_info);
    const auto in_parent =
        std::ranges::find(parent_peers.rank_infos, rank_info.slot_index, &RankInfo::slot_index);
    child.local_peers.heaps.push_back(parent_peers.heaps[in_parent - parent_peers.rank_infos.begin()]);
  }
  child.is_oversubscribed = parent.is_oversubscribed;
  return parent.segment->arena();
}

void bootstrap_within_host(BootstrapState& bootstrap, const Settings& settings,
                           const BootstrapState* parent) try {
  const std::shared_ptr<shm::Arena> arena =
      parent != nullptr ? inherit_local_peers(bootstrap, *parent) : connect_local_peers(bootstrap, settings);
  const std::vector<RankInfo>& local_ranks = bootstrap.local_peers.rank_infos;
  for (const RankInfo& rank_info : local_ranks) bootstrap.rank_infos[rank_info.rank] = rank_info;
  bootstrap.is_oversubscribed |=
      are_cpus_oversubscribed(get_cpu_sets(local_ranks), get_min_cpu_quota(local_ranks));
  bootstrap.segment = join_segment(arena, bootstrap.local_peers, bootstrap.rank, bootstrap.secret, settings,
                                   bootstrap.is_oversubscribed);
} catch (const Error& error) {
  if (bootstrap.control_endpoint) {  // The other hosts may have finished their bootstrap.
    bootstrap.broadcast_error(error);
    bootstrap.control_endpoint->remove_handler(bootstrap.secret.get_public_id());
  }
  throw;
}

// Fills in host_ids, and the fields of rank_infos that identify each process.
void exchange_hosts(BootstrapState& bootstrap, RendezvousClient& rendezvous, const RankInfo& self,
                    const Settings& settings) {
  const Clock::time_point deadline = make_deadline(settings.connect_timeout);
  std::optional<NodeDiscovery> discovery;
  if (!settings.avoids_shared_memory())
    discovery.emplace(bootstrap.secret.derive("host id " + settings.host_id), self, deadline);
  const Json payloads = rendezvous.all_gather(kHostRound,
                                              {{"host_id", discovery ? discovery->host_id() : self.rank},
                                               {"host", self.host.view()},
                                               {"pid", self.pid},
                                               {"global_rank", self.global_rank},
                                               {"pid_namespace", self.pid_namespace}},
                                              deadline);
  for (RankInfo& rank_info : bootstrap.rank_infos) {
    const Json& payload = payloads.at(rank_info.rank);
    rank_info.global_rank = payload.at("global_rank");
    rank_info.pid_namespace = payload.at("pid_namespace");
    rank_info.pid = payload.at("pid");
    rank_info.host = decltype(rank_info.host)(payload.at("host").get<std::string>());
    bootstrap.host_ids[rank_info.rank] = payload.at("host_id");
  }
}

// Starts the control endpoint, and selects the transport between hosts.
void exchange_addresses(BootstrapState& bootstrap, RendezvousClient& rendezvous, const RankInfo& self,
                        const Settings& settings) {
  TransportSelector transport_selector(bootstrap, settings);
  Json peer_info;
  try {
    bootstrap.control_endpoint =
        std::make_shared<ControlEndpoint>(bootstrap.secret, self.rank, settings, settings.single_host);
    peer_info = bootstrap.control_endpoint->peer_info();
    log_detail("bootstrap", std::format("rank {} listens on {}", self.rank, peer_info["addresses"].dump()));
    transport_selector.add_rdma_ports(peer_info);
  } catch (const Error& error) {  // Sent as the payload, so that the other ranks do not wait for this one.
    peer_info = to_json({error.status(), std::format("{}: {}", to_string(self), error.what())});
  }
  const Json peer_infos =
      rendezvous.all_gather(kAddressRound, std::move(peer_info), make_deadline(settings.connect_timeout));
  for (const Json& payload : peer_infos) throw_if_error(payload);
  bootstrap.control_endpoint->set_peer_infos(peer_infos);
  bootstrap.rdma_context = transport_selector.select_transport(peer_infos, rendezvous);
}

void bootstrap_across_hosts(BootstrapState& bootstrap, const UniqueId& unique_id,
                            const Settings& settings) try {
  reserve_fds(kLaneCount * bootstrap.rank_infos.size() * std::max<size_t>(settings.min_channels, 1));
  const RankInfo self = RankInfo::make_local(bootstrap.rank, settings);
  RendezvousClient rendezvous(unique_id, make_participant(self, bootstrap, settings));
  if (!unique_id.host.empty() && bootstrap.rank == 0)
    start_rendezvous_server(unique_id.secret, net::listen_on_port(unique_id.port, settings));
  exchange_hosts(bootstrap, rendezvous, self, settings);
  // The ranks of a single-host job open no listeners of their own.
  if (bootstrap.host_count() > 1) exchange_addresses(bootstrap, rendezvous, self, settings);
} catch (const Error& error) {
  if (error.status() != RANKFOLD_INVALID_ARGUMENT && error.status() != RANKFOLD_ABORTED)
    wait_for_rendezvous_server(unique_id.secret);
  throw;
}

}  // namespace

BootstrapState bootstrap_communicator(const UniqueId& unique_id, int rank, int size,
                                      const Settings& settings) {
  if (size < 1 || size > kMaxRanks)
    throw_invalid_argument("size={} is out of range [1, {}]", size, kMaxRanks);
  if (rank < 0 || rank >= size) throw_invalid_argument("rank={} is out of range [0, {})", rank, size);
  BootstrapState bootstrap{unique_id.secret, rank, std::vector<RankInfo>(size), std::vector<int>(size),
                           std::vector<int>(size)};
  for (int peer = 0; peer < size; ++peer) bootstrap.rank_infos[peer].rank = bootstrap.job_ranks[peer] = peer;
  if (!unique_id.is_single_host()) {
    bootstrap_across_hosts(bootstrap, unique_id, settings);
  } else if (settings.avoids_shared_memory() && size > 1) {
    throw_invalid_argument(
        "the settings require a network transport, but the unique id has no network address; create it with "
        "the same settings, on a host that has a network interface");
  }
  bootstrap_within_host(bootstrap, settings, nullptr);
  return bootstrap;
}

BootstrapState bootstrap_subset(const BootstrapState& parent, const std::vector<int>& ranks,
                                const Secret& secret, const Settings& settings,
                                const std::function<std::optional<Error>()>& check_peers) {
  BootstrapState child{secret, static_cast<int>(std::ranges::find(ranks, parent.rank) - ranks.begin())};
  for (const int rank : ranks) {
    child.rank_infos.push_back(parent.rank_infos[rank]);
    child.rank_infos.back().rank = static_cast<int>(child.host_ids.size());
    child.host_ids.push_back(parent.host_ids[rank]);
    child.job_ranks.push_back(parent.job_ranks[rank]);
  }
  if (child.host_count() > 1) {
    child.control_endpoint = parent.control_endpoint;
    child.rdma_context = parent.rdma_context;
    // A round without payloads, served by rank 0, detects missing ranks and settings mismatches.
    RendezvousClient(child.control_endpoint->get_target(child.job_ranks[0]), to_string(child.rank_infos[0]),
                     make_participant(RankInfo::make_local(child.rank, settings), child, settings))
        .all_gather(secret.get_public_id(), nullptr, make_deadline(settings.connect_timeout),
                    child.rank == 0 ? check_peers : nullptr);
  }
  bootstrap_within_host(child, settings, &parent);
  return child;
}

}  // namespace rankfold
