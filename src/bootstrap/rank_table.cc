#include "bootstrap/rank_table.h"

#include <format>
#include <map>

#include "bootstrap/shared_secret.h"
#include "util/error.h"
#include "util/json_file.h"
#include "util/text.h"

namespace rankfold {

RankTable RankTable::read(const std::string& path, const Settings& settings) {
  constexpr uint16_t kDefaultPort = 60000;
  const JsonFile file(path, "rank table");
  if (const std::string status = JsonFile::get_string(file.root(), "status");
      !status.empty() && to_lower(status) != "completed") {
    file.throw_invalid(std::format("its status is \"{}\"; wait until it is \"completed\"", status));
  }
  const nlohmann::json& servers = file.get_array(file.root(), "server_list");
  if (file.root().contains("server_count") &&
      file.get_int(file.root(), "server_count") != static_cast<int>(servers.size())) {
    file.throw_invalid(std::format("server_count is {}, but server_list has {}",
                                   file.get_int(file.root(), "server_count"), servers.size()));
  }
  std::map<int, const nlohmann::json*> server_by_rank;
  std::string devices;
  for (const nlohmann::json& server : servers) {
    for (const nlohmann::json& device : file.get_array(server, "device")) {
      const int rank = file.get_int(device, "rank_id");
      if (!server_by_rank.emplace(rank, &server).second)
        file.throw_invalid(std::format("it lists rank_id {} twice", rank));
      devices += std::format(" {}:{}", rank, JsonFile::get_string(device, "device_id"));
    }
  }
  const int size = static_cast<int>(server_by_rank.size());
  for (int rank = 0; rank < size; ++rank) {
    if (!server_by_rank.contains(rank))
      file.throw_invalid(std::format("it has {} ranks, but no rank_id {}", size, rank));
  }
  const auto port = static_cast<uint16_t>(settings.base_port > 0 ? settings.base_port : kDefaultPort);
  if (servers.size() == 1) {
    // No port is needed, so jobs on different devices of one host do not collide.
    if (!settings.avoids_shared_memory()) {
      return {{load_shared_secret(settings).derive(std::format("rank table {}{}", port, devices))}, size};
    }
    return {UniqueId::make_for_address("127.0.0.1", port, settings), size};
  }
  std::string host = JsonFile::get_string(*server_by_rank[0], "host_ip");
  if (host.empty() || host == "reserve") host = JsonFile::get_string(*server_by_rank[0], "server_id");
  // A bare number is a label, although the resolver would take it for an address.
  if (parse_int(host) || net::Address::resolve(host, port).empty()) {
    file.throw_invalid(
        std::format("the server of rank 0 is \"{}\", which is neither an IP address nor a resolvable name; "
                    "set its host_ip",
                    host));
  }
  return {UniqueId::make_for_address(host, port, settings), size};
}

}  // namespace rankfold
