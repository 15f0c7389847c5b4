#pragma once

#include "bootstrap/bootstrap_state.h"
#include "bootstrap/rendezvous_client.h"

namespace rankfold {

// Selects RDMA or TCP between hosts, identically on all ranks. RDMA requires a usable port on every rank, and
// a successful connectivity check.
class TransportSelector {
 public:
  TransportSelector(const BootstrapState& bootstrap, const Settings& settings)
      : bootstrap_(bootstrap), settings_(settings) {}

  // Adds this rank's RDMA ports to `peer_info`, or the reason why it has none.
  void add_rdma_ports(Json& peer_info);
  // Returns null for TCP, or throws instead if the settings require RDMA. All ranks call it.
  std::shared_ptr<verbs::RdmaContext> select_transport(const Json& peer_infos, RendezvousClient& rendezvous);

 private:
  std::optional<std::string> check_connectivity(RendezvousClient& rendezvous);
  void fall_back_to_tcp(const std::string& reason) const;

  const BootstrapState& bootstrap_;
  const Settings& settings_;
  std::shared_ptr<verbs::RdmaContext> rdma_context_;
};

}  // namespace rankfold
