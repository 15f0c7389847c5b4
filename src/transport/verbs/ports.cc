#include "transport/verbs/ports.h"

#include <nlohmann/json.hpp>

#include <format>

#include "net/address.h"
#include "util/error.h"

namespace rankfold::verbs {
namespace {

constexpr Gid kIpv4Prefix{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff}};
constexpr size_t kIpv4PrefixBits = 96;

// `item` is "name" or "name:port"; further fields are ignored. Returns 0 for any port.
std::optional<int> parse_port(std::string_view item) {
  const std::vector<std::string_view> fields = split(item, ':');
  return fields.size() == 1 || trim(fields[1]).empty() ? 0 : parse_int(trim(fields[1]));
}

bool have_same_protocol(const Endpoint& a, const Endpoint& b) {
  return a.is_infiniband == b.is_infiniband && a.gid.is_roce_v2 == b.gid.is_roce_v2 &&
         a.gid.is_ipv4() == b.gid.is_ipv4();
}

// A GID has no netmask, so this assumes /24 for IPv4 and /64 for IPv6.
bool are_on_same_subnet(const Endpoint& a, const Endpoint& b) {
  return have_same_protocol(a, b) && a.gid.shares_prefix(b.gid, a.gid.is_ipv4() ? kIpv4PrefixBits + 24 : 64);
}

}  // namespace

bool Gid::is_ipv4() const { return shares_prefix(kIpv4Prefix, kIpv4PrefixBits); }

bool Gid::is_link_local() const { return shares_prefix({{0xfe, 0x80}}, 64); }

bool Gid::shares_prefix(const Gid& other, size_t bits) const {
  return std::equal(bytes.begin(), bytes.begin() + bits / 8, other.bytes.begin()) &&
         (bits % 8 == 0 || (bytes[bits / 8] ^ other.bytes[bits / 8]) >> (8 - bits % 8) == 0);
}

void to_json(nlohmann::json& json, const Endpoint& endpoint) {
  json =
      std::tie(endpoint.device_name, endpoint.port, endpoint.is_infiniband, endpoint.needs_global_header,
               endpoint.lid, endpoint.mtu, endpoint.gid.bytes, endpoint.gid.index, endpoint.gid.is_roce_v2);
}

void from_json(const nlohmann::json& json, Endpoint& endpoint) {
  std::tie(endpoint.device_name, endpoint.port, endpoint.is_infiniband, endpoint.needs_global_header,
           endpoint.lid, endpoint.mtu, endpoint.gid.bytes, endpoint.gid.index, endpoint.gid.is_roce_v2) =
      json.get<
          std::tuple<std::string, uint8_t, bool, bool, uint16_t, int, decltype(Gid::bytes), uint8_t, bool>>();
}

std::string to_string(const Endpoint& endpoint) {
  if (endpoint.is_infiniband)
    return std::format("{}:{} (InfiniBand, LID {})", endpoint.device_name, endpoint.port, endpoint.lid);
  const Gid& gid = endpoint.gid;
  net::Address address{!gid.is_ipv4()};
  std::copy(gid.bytes.begin() + (gid.is_ipv4() ? 12 : 0), gid.bytes.end(), address.bytes.begin());
  return std::format("{}:{} (GID {}, {}, RoCE v{})", endpoint.device_name, endpoint.port, gid.index,
                     address.format_ip(), gid.is_roce_v2 ? 2 : 1);
}

PortFilter::PortFilter(const Settings& settings)
    : device_filter_(settings.rdma_devices), gid_index_(settings.gid_index), family_(settings.gid_family) {
  for (const std::string& item : device_filter_.items()) {
    if (parse_port(item)) continue;
    throw_invalid_argument(
        "{}=\"{}\" is not allowed; write names, each with an optional port, as in mlx5_0:1,mlx5_1",
        settings.get_source("RANKFOLD_RDMA_HCA"), settings.rdma_devices);
  }
  if (settings.gid_range.empty()) return;
  const std::vector<std::string_view> parts = split(settings.gid_range, '/');
  const std::optional<net::Address> address = net::Address::parse(trim(parts[0]));
  const int bits = parts.size() == 2 ? parse_int(trim(parts[1])).value_or(-1) : -1;
  if (!address || bits < 0 || bits > (address->is_v6 ? 128 : 32)) {
    throw_invalid_argument("{}=\"{}\" is not allowed; write a subnet, as in 10.1.0.0/16",
                           settings.get_source("RANKFOLD_RDMA_ADDR_RANGE"), settings.gid_range);
  }
  subnet_ = address->is_v6 ? Gid{address->bytes} : kIpv4Prefix;
  if (!address->is_v6) std::copy_n(address->bytes.begin(), 4, subnet_.bytes.begin() + 12);
  subnet_bits_ = bits + (address->is_v6 ? 0 : kIpv4PrefixBits);
}

bool PortFilter::is_allowed(std::string_view device_name, int port) const {
  return device_filter_.selects([&](std::string_view item) {
    return device_filter_.matches(trim(split(item, ':')[0]), device_name) &&
           (parse_port(item) == 0 || parse_port(item) == port);
  });
}

bool PortFilter::is_applicable(const Gid& gid) const {
  if (gid_index_ >= 0) return gid.index == gid_index_;
  return family_ != (gid.is_ipv4() ? AddressFamily::ipv6 : AddressFamily::ipv4) &&
         gid.shares_prefix(subnet_, subnet_bits_);
}

std::optional<Gid> PortFilter::select_gid(std::span<const Gid> table, bool is_infiniband) const {
  const auto get_priority = [&](const Gid& gid) {
    return is_infiniband ? std::tuple(gid.index == 1 && gid.routed_lid() != 0, false, false)
                         : std::tuple(!gid.is_link_local(), gid.is_ipv4(), gid.is_roce_v2);
  };
  std::optional<Gid> best;
  for (const Gid& gid : table) {
    if ((is_infiniband || is_applicable(gid)) && (!best || get_priority(gid) > get_priority(*best)))
      best = gid;
  }
  return best;
}

// Ports on the same subnet are preferred, as separate rails often have no router between them.
std::vector<Route> find_routes(std::span<const Endpoint> local, std::span<const Endpoint> remote) {
  std::vector<Route> routes;
  for (const auto is_compatible : {are_on_same_subnet, have_same_protocol}) {
    std::vector<size_t> use_counts(remote.size());
    for (size_t local_index = 0; local_index < local.size(); ++local_index) {
      std::optional<size_t> best;
      for (size_t remote_index = 0; remote_index < remote.size(); ++remote_index) {
        if (is_compatible(local[local_index], remote[remote_index]) &&
            (!best || use_counts[remote_index] < use_counts[*best]))
          best = remote_index;
      }
      if (!best) continue;
      ++use_counts[*best];
      routes.push_back({local_index, *best});
    }
    if (!routes.empty()) break;
  }
  return routes;
}

}  // namespace rankfold::verbs
