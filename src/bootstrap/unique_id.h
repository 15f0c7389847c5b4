#pragma once

#include <string>
#include <vector>

#include "config/settings.h"
#include "net/address.h"
#include "util/secret.h"

namespace rankfold {

// The contents of a rankfold_unique_id: the job's secret and the address of its rendezvous server. With
// neither `addresses` nor `host`, the job is limited to one host.
struct UniqueId {
  Secret secret;
  std::vector<net::Address> addresses{};  // Of a server in the process that created the id.
  std::string host{};                     // Or else the host on which rank 0 starts one, at `port`.
  uint16_t port = 0;

  bool is_single_host() const { return addresses.empty() && host.empty(); }

  // Starts a rendezvous server, unless `settings` give a rendezvous address or limit the job to one host.
  static UniqueId create(const Settings& settings);
  // Derives the id from the shared secret, so every rank can compute it without communication.
  static UniqueId make_for_address(std::string host, uint16_t port, const Settings& settings);

  static UniqueId deserialize(const rankfold_unique_id& id);
  rankfold_unique_id serialize() const;
  // The serialized id as text. parse_hex() returns nullopt unless `hex` has that form.
  std::string format_hex() const;
  static std::optional<UniqueId> parse_hex(std::string_view hex);
};

}  // namespace rankfold
