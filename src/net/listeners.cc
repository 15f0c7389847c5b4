#include "net/listeners.h"

#include <algorithm>
#include <format>

#include "util/error.h"
#include "util/json_file.h"
#include "util/text.h"

namespace rankfold::net {
namespace {

constexpr size_t kMaxAddresses = 16;
constexpr int kPortRangeSize = 16;

// Lower sorts first.
auto get_sort_key(const Interface& interface) {
  const std::string& name = interface.name;
  const bool is_bridge = name.starts_with("docker") || name.starts_with("virbr") || name.starts_with("br-");
  return std::tuple(interface.address.is_loopback(), interface.address.is_link_local(), is_bridge,
                    interface.address.is_v6, !name.starts_with("ib"), name);
}

std::optional<std::vector<Address>> read_whitelist(const Settings& settings) {
  if (settings.whitelist_disabled) return std::nullopt;
  if (settings.whitelist_file.empty()) {
    throw_invalid_argument(
        "{}=0 needs a whitelist; name it in RANKFOLD_WHITELIST_FILE or HCCL_WHITELIST_FILE",
        settings.get_source("RANKFOLD_WHITELIST_DISABLE"));
  }
  const JsonFile file(settings.whitelist_file, "whitelist");
  std::vector<Address> whitelist;
  for (const Json& entry : file.get_array(file.root(), "host_ip")) {
    const std::optional<Address> address =
        entry.is_string() ? Address::parse(trim(entry.get<std::string>())) : std::nullopt;
    if (!address) file.throw_invalid(std::format("{} is not an IP address", entry.dump()));
    whitelist.push_back(*address);
  }
  return whitelist;
}

}  // namespace

std::vector<Interface> select_interfaces(const Settings& settings, bool only_loopback) {
  const std::vector<Interface> all = list_interfaces();
  const std::optional<Address> requested_address = Address::parse(settings.address);
  const NameFilter name_filter(settings.interfaces);
  std::vector<Interface> selected;
  std::ranges::copy_if(all, std::back_inserter(selected), [&](const Interface& interface) {
    if (only_loopback) return interface.address.is_loopback();
    if (!settings.address.empty())
      return requested_address && interface.address.has_same_ip(*requested_address);
    return settings.family != (interface.address.is_v6 ? AddressFamily::ipv4 : AddressFamily::ipv6) &&
           name_filter.selects(
               [&](std::string_view item) { return name_filter.matches(item, interface.name); });
  });
  std::ranges::sort(selected, {}, get_sort_key);
  // A remote rank that tried a loopback address would reach an unrelated process on its own host.
  if (!selected.empty() && !selected[0].address.is_loopback()) {
    std::erase_if(selected, [](const Interface& interface) { return interface.address.is_loopback(); });
  }
  selected.resize(std::min(selected.size(), kMaxAddresses));

  if (!selected.empty() || only_loopback) return selected;

  const auto throw_no_address = [&](std::string_view setting, std::string_view value) {
    std::vector<std::string> available;
    available.reserve(all.size());
    for (const Interface& interface : all)
      available.push_back(std::format("{} {}", interface.name, interface.address.format_ip()));
    throw_invalid_argument(
        "{}={} matches no address{} on this host, which has {}", settings.get_source(setting), value,
        settings.family != AddressFamily::any ? " of the selected family" : "", join(available, ", "));
  };
  if (!settings.address.empty()) throw_no_address("RANKFOLD_IF_IP", settings.address);
  if (!settings.interfaces.empty()) throw_no_address("RANKFOLD_SOCKET_IFNAME", settings.interfaces);
  if (settings.family != AddressFamily::any)
    throw_no_address("RANKFOLD_SOCKET_FAMILY",
                     settings.family == AddressFamily::ipv4 ? "AF_INET" : "AF_INET6");
  return selected;
}

Listeners listen_on_interfaces(const std::vector<Interface>& interfaces, const Settings& settings) {
  Listeners listeners{{}, {}, read_whitelist(settings)};
  errno = ENETDOWN;
  for (const Interface& interface : interfaces) {
    Address address = interface.address;
    UniqueFd socket;
    for (int offset = 0; !socket && offset < (settings.base_port > 0 ? kPortRangeSize : 1); ++offset) {
      address.port = static_cast<uint16_t>(settings.base_port + offset);
      socket = listen_on(address);
    }
    if (!socket && errno == EADDRINUSE && settings.base_port > 0) {
      throw_error(RANKFOLD_SYSTEM_ERROR,
                  "ports {} to {} of {} are all in use, and each rank needs one; change or unset {}",
                  settings.base_port, address.port, address.format_ip(),
                  settings.get_source("RANKFOLD_IF_BASE_PORT"));
    }
    if (!socket) continue;  // A new IPv6 address is unusable during duplicate address detection.
    address.scope = 0;      // Interface indexes are local to this host.
    listeners.sockets.push_back(std::move(socket));
    listeners.addresses.push_back(address);
  }
  if (listeners.sockets.empty()) throw_system_error("listen on any address of this host");
  return listeners;
}

Listeners listen_on_port(uint16_t port, const Settings& settings) {
  Listeners listeners{{}, {}, read_whitelist(settings)};
  for (const bool is_v6 : {true, false}) {
    Address wildcard{is_v6, {}, port};
    if (UniqueFd socket = listen_on(wildcard)) {
      listeners.sockets.push_back(std::move(socket));
      return listeners;
    }
    if (errno != EAFNOSUPPORT) break;
  }
  throw_system_error(std::format("listen on rendezvous port {}", port));
}

}  // namespace rankfold::net
