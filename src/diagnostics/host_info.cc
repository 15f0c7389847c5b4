#include "diagnostics/host_info.h"

#include <arpa/inet.h>

#include <cmath>
#include <format>
#include <fstream>

#include "comm/communicator.h"
#include "config/settings_table.h"
#include "net/listeners.h"
#include "transport/verbs/ports.h"
#include "util/glob.h"

namespace rankfold {
namespace {

// Reads sysfs, so that it also describes devices that cannot be opened.
Json describe_rdma_port(const std::filesystem::path& directory, const verbs::PortFilter& filter) {
  std::vector<verbs::Gid> gids;
  for (const std::filesystem::path& entry : expand_glob(directory / "gids/*")) {
    std::string text;
    std::ifstream(entry) >> text;
    verbs::Gid gid{.index = static_cast<uint8_t>(parse_int(entry.filename().string()).value_or(0))};
    if (inet_pton(AF_INET6, text.c_str(), gid.bytes.data()) == 1 && gid.bytes != verbs::Gid().bytes)
      gids.push_back(gid);
  }
  const std::string device_name = directory.parent_path().parent_path().filename();
  return {
      {"folder", directory.string()},
      {"is_allowed", filter.is_allowed(device_name, parse_int(directory.filename().string()).value_or(0))},
      {"has_suitable_gid", filter.select_gid(gids, false).has_value()}};
}

}  // namespace

Settings load_settings_leniently(const rankfold_config* config) {
  Settings settings;
  for (const SettingRow& row : get_setting_rows()) {
    if (resolve_setting(row, config, settings).error_message.empty()) continue;
    const std::string item = std::format("{}={}", row.name, row.default_value);
    const std::array<const char*, 2> items{item.c_str(), nullptr};
    const rankfold_config default_config{sizeof default_config, RANKFOLD_DIALECT_NATIVE, nullptr,
                                         items.data()};
    resolve_setting(row, &default_config, settings);
  }
  return settings;
}

Json get_host_info(const rankfold_config* config) {
  Settings settings = load_settings_leniently(config);
  Json info{
      {"format", "rankfold-host"},  {"version", 1},
      {"addresses", Json::array()}, {"must_agree", Json::array()},
      {"cgroups", Json::array()},   {"cpu_quota", std::isfinite(get_cpu_quota()) ? get_cpu_quota() : 0}};
  for (const std::filesystem::path& directory : get_cgroup_directories())
    info["cgroups"].push_back(directory.string());
  for (const SettingRow& row : get_setting_rows()) {
    if (row.must_match) info["must_agree"].push_back(row.name);
  }
  info["settings_problem"] = capture_error_message([&] { load_validated_settings(config); });
  info["rdma_ports"] = Json::array();
  if (!capture_error_message([&] { std::ignore = verbs::PortFilter(settings); }).empty())
    settings.rdma_devices = settings.gid_range = "";
  const verbs::PortFilter filter(settings);
  for (const std::filesystem::path& directory : expand_glob("/sys/class/infiniband/*/ports/*"))
    info["rdma_ports"].push_back(describe_rdma_port(directory, filter));
  info["address_problem"] = capture_error_message([&] {
    const std::vector<net::Interface> interfaces = net::select_interfaces(settings, false);
    for (const net::Interface& interface : interfaces) {
      info["addresses"].push_back({{"interface", interface.name},
                                   {"ip", interface.address.format_ip()},
                                   {"is_loopback", interface.address.is_loopback()}});
    }
    if (!interfaces.empty()) net::listen_on_interfaces(interfaces, settings);
  });
  return info;
}

}  // namespace rankfold
