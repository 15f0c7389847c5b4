// Chooses the addresses and ports to listen on, from the settings.
#pragma once

#include "config/settings.h"
#include "net/acceptor.h"

namespace rankfold::net {

// The interfaces that `settings` allow, the most likely to be reachable first. Throws if a setting excludes
// them all; returns none if the host has none.
std::vector<Interface> select_interfaces(const Settings& settings, bool only_loopback);

// Listens on one port of each of `interfaces`.
Listeners listen_on_interfaces(const std::vector<Interface>& interfaces, const Settings& settings);
// Listens on the wildcard address, since clients may know this host by any of its addresses.
Listeners listen_on_port(uint16_t port, const Settings& settings);

}  // namespace rankfold::net
