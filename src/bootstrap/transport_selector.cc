#include "bootstrap/transport_selector.h"

#include <format>
#include <thread>

#include "transport/connection_table.h"
#include "transport/verbs/channels.h"
#include "util/interruption.h"
#include "util/log.h"
#include "util/text.h"

namespace rankfold {
namespace {

using namespace std::chrono_literals;

constexpr size_t kProbeBytes = 4 * kKiB;  // The largest MTU, since a faulty path may drop only full packets.
constexpr uint8_t kProbeAckTimeout = 17;  // 4.096 us * 2^17, about 0.5 s.
constexpr uint8_t kProbeRetries = 5;
constexpr auto kProbeTimeout = 15s;
constexpr int kMaxProbedPeers = 128;  // Per rank: the next higher ranks on other hosts.

// Sends a full packet over each queue pair of a connection.
class ConnectivityProbe {
 public:
  ConnectivityProbe(verbs::VerbsConnection& connection, Clock::time_point deadline)
      : connection_(connection), deadline_(deadline) {}

  // Returns true once all packets are acknowledged. Throws PeerUnreachable on an error or a timeout.
  bool advance() {
    while (connection_.can_send() &&
           sent_count_ < std::min<size_t>(connection_.get_channel_count(), verbs::kSlotCount - 1)) {
      connection_.send(std::nullopt, {connection_.get_next_send_slot(), kProbeBytes}, std::nullopt, false);
      ++sent_count_;
    }
    const bool is_complete = sent_count_ > 0 && connection_.is_send_complete();
    if (const std::optional<std::string> reason = connection_.get_data_loss())
      throw transport::PeerUnreachable{connection_.peer(), *reason};
    if (!is_complete && Clock::now() > deadline_)
      throw transport::PeerUnreachable{connection_.peer(), "no answer"};
    return is_complete;
  }

 private:
  verbs::VerbsConnection& connection_;
  Clock::time_point deadline_;
  size_t sent_count_ = 0;
};

std::string format_endpoints(const std::vector<verbs::Endpoint>& endpoints) {
  std::vector<std::string> names;
  names.reserve(endpoints.size());
  for (const verbs::Endpoint& endpoint : endpoints) names.push_back(to_string(endpoint));
  return join(names, ", ");
}

// Probes the connections that this rank initiates. Returns an error message, or null if all work.
Json probe_peers(const BootstrapState& bootstrap, const verbs::RdmaContext& rdma_context,
                 transport::ConnectionTable& connections) try {
  const std::string description = to_string(bootstrap.rank_infos[bootstrap.rank]);
  std::list<ConnectivityProbe> probes;
  for (int peer = bootstrap.rank + 1; peer < std::ssize(bootstrap.rank_infos); ++peer) {
    if (bootstrap.host_ids[peer] == bootstrap.host_ids[bootstrap.rank]) continue;
    if (rdma_context.get_routes(peer).empty()) {
      return std::format("{} and {} have no common kind of GID: one has {}, the other {}", description,
                         to_string(bootstrap.rank_infos[peer]), format_endpoints(rdma_context.endpoints()),
                         format_endpoints(rdma_context.get_peer_endpoints(peer)));
    }
    if (probes.size() < kMaxProbedPeers)
      probes.emplace_back(static_cast<verbs::VerbsConnection&>(connections.get_connection(peer, Lane::pull)),
                          Clock::now() + kProbeTimeout);
  }
  while (probes.remove_if([](ConnectivityProbe& probe) { return probe.advance(); }), !probes.empty()) {
    if (is_interrupted()) throw_error(RANKFOLD_ABORTED, "the RDMA probe was interrupted");
    std::this_thread::sleep_for(200us);
  }
  return nullptr;
} catch (const transport::PeerUnreachable& unreachable) {
  return std::format("the probe from {} to {} failed: {}", to_string(bootstrap.rank_infos[bootstrap.rank]),
                     to_string(bootstrap.rank_infos[unreachable.rank]), unreachable.reason);
} catch (const Error& error) {
  if (error.status() == RANKFOLD_ABORTED) throw;
  return std::format("on {}, {}", to_string(bootstrap.rank_infos[bootstrap.rank]), error.what());
}

}  // namespace

void TransportSelector::add_rdma_ports(Json& peer_info) try {
  if (!settings_.may_use_rdma() || settings_.rdma_disabled) return;
  const std::vector<int>& host_ids = bootstrap_.host_ids;
  const size_t remote_rank_count =
      host_ids.size() - std::count(host_ids.begin(), host_ids.end(), host_ids[bootstrap_.rank]);
  rdma_context_ = std::make_shared<verbs::RdmaContext>(settings_, bootstrap_.rank);
  rdma_context_->check_memlock_limit(
      remote_rank_count * kLaneCount * settings_.get_channel_count(rdma_context_->endpoints().size()) *
      verbs::FragmentStream::get_locked_bytes(verbs::get_slot_bytes(bootstrap_.host_count())));
  log_detail("net",
             std::format("rank {} has {}", bootstrap_.rank, format_endpoints(rdma_context_->endpoints())));
  peer_info["rdma_ports"] = rdma_context_->endpoints();
} catch (const Error& error) {
  peer_info["rdma_error"] =
      std::format("on {}, {}", to_string(bootstrap_.rank_infos[bootstrap_.rank]), error.what());
}

std::shared_ptr<verbs::RdmaContext> TransportSelector::select_transport(const Json& peer_infos,
                                                                        RendezvousClient& rendezvous) {
  std::vector<std::vector<verbs::Endpoint>> endpoints;
  for (const Json& peer_info : peer_infos) {
    if (!peer_info.contains("rdma_ports")) {
      if (peer_info.contains("rdma_error")) fall_back_to_tcp(peer_info.at("rdma_error"));
      return nullptr;
    }
    endpoints.push_back(peer_info.at("rdma_ports"));
  }
  rdma_context_->set_peer_endpoints(std::move(endpoints));
  const std::optional<std::string> error_message = check_connectivity(rendezvous);
  if (error_message) fall_back_to_tcp(*error_message);
  return error_message ? nullptr : rdma_context_;
}

// Returns the lowest failing rank's error message, if any.
std::optional<std::string> TransportSelector::check_connectivity(RendezvousClient& rendezvous) {
  const std::string handler_name = "rdma probe";
  verbs::FragmentStream::Options options{kProbeBytes, verbs::kSlotCount,
                                         verbs::QpAttributes::from_settings(settings_)};
  options.qp_attributes.timeout = kProbeAckTimeout;
  options.qp_attributes.retries = kProbeRetries;
  transport::ConnectionTable connections([&](int peer, Lane lane) {
    return std::make_unique<verbs::VerbsConnection>(
        peer, bootstrap_.make_connect_info(peer, lane, handler_name), *rdma_context_, peer, options);
  });
  bootstrap_.control_endpoint->add_handler(
      handler_name, {[&](net::AcceptedConnection& connection, const Json& request) {
                       connections.handle_request(connection, request,
                                                  static_cast<int>(bootstrap_.rank_infos.size()));
                     },
                     [](const Error& /*error*/) {}});
  const auto unregister = [&](ControlEndpoint* endpoint) { endpoint->remove_handler(handler_name); };
  const std::unique_ptr<ControlEndpoint, decltype(unregister)> registration(bootstrap_.control_endpoint.get(),
                                                                            unregister);
  Json local_outcome = probe_peers(bootstrap_, *rdma_context_, connections);
  for (const Json& outcome : rendezvous.all_gather(kRdmaCheckRound, std::move(local_outcome),
                                                   make_deadline(settings_.connect_timeout))) {
    if (!outcome.is_null()) return outcome;
  }
  return std::nullopt;
}

void TransportSelector::fall_back_to_tcp(const std::string& reason) const {
  static std::atomic_flag has_logged;
  if (settings_.transport == TransportKind::rdma)
    throw_error(RANKFOLD_SYSTEM_ERROR, "RANKFOLD_TRANSPORT=rdma, but {}", reason);
  if (bootstrap_.rank == 0 && !has_logged.test_and_set())
    log_info("using TCP between hosts, not RDMA: " + reason);
}

}  // namespace rankfold
