// Selects ports and GIDs, and pairs the ports of two ranks. No I/O.
#pragma once

#include <array>
#include <nlohmann/json_fwd.hpp>
#include <span>

#include "config/settings.h"
#include "util/text.h"

namespace rankfold::verbs {

struct Gid {
  std::array<uint8_t, 16> bytes{};
  uint8_t index = 0;
  bool is_roce_v2 = false;

  bool is_ipv4() const;
  bool is_link_local() const;
  bool shares_prefix(const Gid& other, size_t bits) const;
  // InfiniBand only. routed_lid() is the port's LID as seen from other subnets, or 0.
  uint16_t subnet() const { return bytes[6] << 8 | bytes[7]; }
  uint16_t routed_lid() const { return bytes[4] << 8 | bytes[5]; }
};

// An active port, as published to other ranks.
struct Endpoint {
  std::string device_name;
  uint8_t port = 1;
  bool is_infiniband = false;
  bool needs_global_header = false;
  uint16_t lid = 0;
  int mtu = 0;  // An ibv_mtu.
  Gid gid{};
  bool is_preferred = true;  // No other port of the rank is nearer, or as near and faster.
};

void to_json(nlohmann::json& json, const Endpoint& endpoint);
void from_json(const nlohmann::json& json, Endpoint& endpoint);
// "mlx5_0:1 (GID 3, 10.0.0.1, RoCE v2)"
std::string to_string(const Endpoint& endpoint);

// Applies the settings that select devices and GIDs. The constructor throws if one is invalid.
class PortFilter {
 public:
  explicit PortFilter(const Settings& settings);

  bool is_allowed(std::string_view device_name, int port) const;
  // `table` has the entries that are in use.
  std::optional<Gid> select_gid(std::span<const Gid> table, bool is_infiniband) const;

 private:
  bool is_applicable(const Gid& gid) const;

  NameFilter device_filter_;
  int64_t gid_index_;
  AddressFamily family_;
  Gid subnet_;
  size_t subnet_bits_ = 0;
};

// Indices into two ranks' endpoint lists, which are ordered nearest first.
struct Route {
  size_t local_index;
  size_t remote_index;
  bool operator==(const Route&) const = default;
};

// One route for each endpoint of `local` that may reach one of `remote`, best first.
std::vector<Route> find_routes(std::span<const Endpoint> local, std::span<const Endpoint> remote);

}  // namespace rankfold::verbs
