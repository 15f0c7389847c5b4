#pragma once

#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "util/unique_fd.h"

namespace rankfold::net {

// An IPv4 or IPv6 address, and a port.
struct Address {
  bool is_v6 = false;
  std::array<uint8_t, 16> bytes{};  // IPv4 uses the first four.
  uint16_t port = 0;
  uint32_t scope = 0;  // The local interface index, for a link-local address.

  static std::optional<Address> from_sockaddr(const sockaddr* address);
  // Parses a numeric address, with or without brackets. The port is 0.
  static std::optional<Address> parse(std::string_view text);
  // Returns no addresses if `host` does not resolve.
  static std::vector<Address> resolve(std::string_view host, uint16_t port);

  bool is_loopback() const;
  bool is_link_local() const { return is_v6 && bytes[0] == 0xfe && (bytes[1] & 0xc0) == 0x80; }
  bool has_same_ip(const Address& other) const { return is_v6 == other.is_v6 && bytes == other.bytes; }
  std::string format_ip() const;
  sockaddr_storage to_sockaddr() const;
};

// "10.0.0.1:80" or "[fd00::1]:80"
std::string to_string(const Address& address);

// A non-blocking TCP_NODELAY socket of the family of `address`. On failure it is empty and errno is set.
UniqueFd open_socket(const Address& address);

void set_socket_option(const UniqueFd& socket, int level, int option, int value);
std::optional<Address> get_local_address(const UniqueFd& socket);
std::optional<Address> get_peer_address(const UniqueFd& socket);

// If `address.port` is 0, stores the assigned port there. On failure the result is empty and errno is set.
UniqueFd listen_on(Address& address);

struct Interface {
  std::string name;
  Address address;
};

// The addresses of this host's running interfaces.
std::vector<Interface> list_interfaces();

}  // namespace rankfold::net
