#include <array>
#include <charconv>
#include <format>

#include "errors.h"
#include "rankfold/ops.hpp"
#include "settings.h"

namespace rankfold::ops {
namespace {

std::string get_rendezvous_address(int domain) {
  const Settings settings = Settings::load();
  if (!settings.name_suffix.empty()) return std::format("@{} {}", settings.name_suffix, domain);
  const std::string& address = settings.comm_id;
  const size_t colon = address.rfind(':');
  uint16_t port = 0;
  const char* const end = address.data() + address.size();
  if (colon == std::string::npos || std::from_chars(&address[colon + 1], end, port).ptr != end || port == 0)
    throw_invalid_argument("LCAL_COMM_ID=\"{}\" is not allowed; use host:port", address);
  if (domain > UINT16_MAX - port)
    throw_invalid_argument("domain={} plus the base port {} exceeds 65535; lower it or LCAL_COMM_ID's port",
                           domain, port);
  return std::format("{}:{}", address.substr(0, colon), port + domain);
}

}  // namespace

Comm join_domain(int rank, int size, int domain) {
  if (domain < 0) throw_invalid_argument("domain={} is invalid; use 0 or more", domain);
  const std::string name = std::format("domain {}", domain);
  const std::string address = "RANKFOLD_COMM_ID=" + get_rendezvous_address(domain);
  const std::array<const char*, 3> settings{address.c_str(), "RANKFOLD_SINGLE_HOST=0"};
  const rankfold_config config{sizeof config, RANKFOLD_DIALECT_NATIVE, name.c_str(), settings.data()};
  return {unique_id(&config), rank, size, &config};
}

}  // namespace rankfold::ops
