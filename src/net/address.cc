#include "net/address.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/tcp.h>

#include <algorithm>
#include <cstring>
#include <format>

#include "util/error.h"

namespace rankfold::net {
namespace {

std::vector<Address> resolve_host(std::string_view host, int flags) {
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  hints.ai_flags = flags;
  addrinfo* list = nullptr;
  std::vector<Address> addresses;
  if (getaddrinfo(std::string(host).c_str(), nullptr, &hints, &list) != 0) return addresses;
  for (const addrinfo* entry = list; entry != nullptr; entry = entry->ai_next) {
    if (const std::optional<Address> address = Address::from_sockaddr(entry->ai_addr))
      addresses.push_back(*address);
  }
  freeaddrinfo(list);
  return addresses;
}

// BBR paces a flow at its recent delivery rate. Collective traffic comes in dependent bursts, so BBR holds it
// below the link rate. Any other congestion control that is configured, such as DCTCP, is kept.
void replace_bbr(const UniqueFd& socket) {
  std::array<char, 17> name{};
  socklen_t length = name.size() - 1;
  getsockopt(socket.get(), IPPROTO_TCP, TCP_CONGESTION, name.data(), &length);
  if (!std::string_view(name.data()).starts_with("bbr")) return;
  for (const std::string_view algorithm : {"cubic", "reno"}) {  // Reno needs no privileges.
    if (setsockopt(socket.get(), IPPROTO_TCP, TCP_CONGESTION, algorithm.data(), algorithm.size()) == 0)
      return;
  }
}

// `query` is getsockname or getpeername.
std::optional<Address> query_address(const UniqueFd& socket, int (*query)(int, sockaddr*, socklen_t*)) {
  sockaddr_storage address{};
  socklen_t length = sizeof address;
  query(socket.get(), reinterpret_cast<sockaddr*>(&address), &length);
  return Address::from_sockaddr(reinterpret_cast<sockaddr*>(&address));
}

}  // namespace

std::optional<Address> Address::from_sockaddr(const sockaddr* address) {
  Address result;
  if (address != nullptr && address->sa_family == AF_INET) {
    const auto* v4 = reinterpret_cast<const sockaddr_in*>(address);
    std::memcpy(result.bytes.data(), &v4->sin_addr, 4);
    result.port = ntohs(v4->sin_port);
  } else if (address != nullptr && address->sa_family == AF_INET6) {
    const auto* v6 = reinterpret_cast<const sockaddr_in6*>(address);
    result.is_v6 = !IN6_IS_ADDR_V4MAPPED(&v6->sin6_addr);
    std::copy(v6->sin6_addr.s6_addr + (result.is_v6 ? 0 : 12), v6->sin6_addr.s6_addr + 16,
              result.bytes.begin());
    result.port = ntohs(v6->sin6_port);
    result.scope = v6->sin6_scope_id;
  } else {
    return std::nullopt;
  }
  return result;
}

std::optional<Address> Address::parse(std::string_view text) {
  // getaddrinfo would accept "1" as 0.0.0.1.
  if (text.find(':') == std::string_view::npos && std::ranges::count(text, '.') != 3) return std::nullopt;
  const std::vector<Address> addresses = resolve_host(text, AI_NUMERICHOST);
  return addresses.empty() ? std::nullopt : std::optional(addresses[0]);
}

std::vector<Address> Address::resolve(std::string_view host, uint16_t port) {
  std::vector<Address> addresses = resolve_host(host, 0);
  for (Address& address : addresses) address.port = port;
  return addresses;
}

bool Address::is_loopback() const {
  return is_v6 ? std::memcmp(bytes.data(), &in6addr_loopback, bytes.size()) == 0 : bytes[0] == 127;
}

std::string Address::format_ip() const {
  std::array<char, INET6_ADDRSTRLEN> text{};
  return inet_ntop(is_v6 ? AF_INET6 : AF_INET, bytes.data(), text.data(), text.size());
}

sockaddr_storage Address::to_sockaddr() const {
  sockaddr_storage storage{};
  if (is_v6) {
    sockaddr_in6 v6{AF_INET6, htons(port), 0, {}, scope};
    std::memcpy(&v6.sin6_addr, bytes.data(), 16);
    std::memcpy(&storage, &v6, sizeof v6);
  } else {
    sockaddr_in v4{AF_INET, htons(port), {}, {}};
    std::memcpy(&v4.sin_addr, bytes.data(), 4);
    std::memcpy(&storage, &v4, sizeof v4);
  }
  return storage;
}

std::string to_string(const Address& address) {
  return address.is_v6 ? std::format("[{}]:{}", address.format_ip(), address.port)
                       : std::format("{}:{}", address.format_ip(), address.port);
}

void set_socket_option(const UniqueFd& socket, int level, int option, int value) {
  setsockopt(socket.get(), level, option, &value, sizeof value);
}

std::optional<Address> get_local_address(const UniqueFd& socket) {
  return query_address(socket, getsockname);
}

std::optional<Address> get_peer_address(const UniqueFd& socket) { return query_address(socket, getpeername); }

UniqueFd open_socket(const Address& address) {
  UniqueFd fd(socket(address.is_v6 ? AF_INET6 : AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!fd) return fd;
  set_socket_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
  replace_bbr(fd);
  fd.close_on_fork();
  return fd;
}

UniqueFd listen_on(Address& address) {
  UniqueFd listener = open_socket(address);
  if (!listener) return listener;
  set_socket_option(listener, SOL_SOCKET, SO_REUSEADDR, 1);  // A restarted job can bind despite TIME_WAIT.
  if (address.is_v6) set_socket_option(listener, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  const sockaddr_storage storage = address.to_sockaddr();
  if (bind(listener.get(), reinterpret_cast<const sockaddr*>(&storage), sizeof storage) != 0 ||
      listen(listener.get(), SOMAXCONN) != 0) {
    return {};
  }
  address.port = get_local_address(listener).value_or(address).port;
  return listener;
}

std::vector<Interface> list_interfaces() {
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) throw_system_error("list the network interfaces");
  std::vector<Interface> interfaces;
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    const std::optional<Address> address = Address::from_sockaddr(entry->ifa_addr);
    if (address && (entry->ifa_flags & IFF_UP) != 0 && (entry->ifa_flags & IFF_RUNNING) != 0)
      interfaces.push_back({entry->ifa_name, *address});
  }
  freeifaddrs(list);
  return interfaces;
}

}  // namespace rankfold::net
