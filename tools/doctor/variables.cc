// Checks of the settings and of the listen addresses that they select.

#include <algorithm>
#include <format>
#include <map>

#include "doctor/host_checks.h"
#include "text.h"

namespace rankfold::tools::doctor {
namespace {

bool is_set(const Setting& setting) { return setting.source != "default"; }

void check_overridden_alias(const Setting& effective, const Setting& overridden, Check& check) {
  if (!is_set(overridden) || overridden.source == effective.source || overridden.value == effective.value)
    return;
  const std::string overridden_value = get_variable(overridden.source);
  check.add(Severity::warning, std::format("{} overrides {}", effective.source, overridden.source),
            std::format("{}={} but {}={}", effective.source, get_variable(effective.source),
                        overridden.source, overridden_value.empty() ? overridden.value : overridden_value),
            make_unset_command(overridden));
}

void check_nccl_variables(const HostInfo& host, Check& check) {
  if (host.dialect != RANKFOLD_DIALECT_HCCL) return;
  std::vector<std::string> names;
  for (const Setting& setting : host.settings) {
    for (const std::string& alias : setting.aliases) {
      if (alias.starts_with("NCCL_") && !get_variable(alias).empty()) names.push_back(alias);
    }
  }
  if (names.empty()) return;
  check.add(Severity::note, "NCCL's variables are not checked, as the HCCL library does not read them",
            std::format("set: {:n:}", names), "rankfold doctor --nccl");
}

void check_conflicts(const HostInfo& host, Check& check) {
  const auto report_override = [&](const Setting& effective, const Setting& overridden) {
    check.add(Severity::warning, std::format("{} overrides {}", effective.source, overridden.source),
              std::format("{}={} and {}={}", effective.source, effective.value, overridden.source,
                          overridden.value),
              make_unset_command(overridden));
  };
  const Setting& address = host.get_setting("RANKFOLD_IF_IP");
  const Setting& interfaces = host.get_setting("RANKFOLD_SOCKET_IFNAME");
  if (is_set(address) && is_set(interfaces)) report_override(address, interfaces);
  const Setting& max_channels = host.get_setting("RANKFOLD_MAX_NCHANNELS");
  if (max_channels.error_message.empty() && is_set(max_channels) &&
      host.get_integer("RANKFOLD_MIN_NCHANNELS") > host.get_integer(max_channels.name))
    report_override(host.get_setting("RANKFOLD_MIN_NCHANNELS"), max_channels);
  if (const Setting& single_host = host.get_setting("RANKFOLD_SINGLE_HOST");
      single_host.value == "1" && host.spans_hosts()) {
    check.add(Severity::fault, "a multi-host job is configured as single-host", single_host.source + "=1",
              make_unset_command(single_host));
  }
}

}  // namespace

const Setting& HostInfo::get_setting(std::string_view name) const {
  return settings.at(std::ranges::find_if(settings, [&](const Setting& row) { return row.name == name; }) -
                     settings.begin());
}

bool HostInfo::is_rdma_enabled() const {
  return get_setting("RANKFOLD_TRANSPORT").value != "tcp" && get_integer("RANKFOLD_RDMA_DISABLE") == 0;
}

std::vector<Setting> find_shadowed_settings(const HostInfo& host) {
  std::map<std::string, std::string> unset_variables;
  for (const Setting& setting : host.settings) {
    // Unsetting RANKFOLD_CONF_FILE would select a different config file.
    if (setting.name == "RANKFOLD_CONF_FILE" || get_variable(setting.source).empty()) continue;
    unset_variables[setting.source] = get_variable(setting.source);
    unsetenv(setting.source.c_str());
  }
  std::vector<Setting> shadowed_settings = read_settings(host.dialect);
  for (const auto& [name, value] : unset_variables) setenv(name.c_str(), value.c_str(), 1);
  return shadowed_settings;
}

std::string make_unset_command(const Setting& setting) {
  if (!get_variable(setting.source).empty()) return "unset " + setting.source;
  return std::format(
      R"(grep -ins {} "${{RANKFOLD_CONF_FILE:-${{NCCL_CONF_FILE:-$HOME/.nccl.conf}}}}" /etc/nccl.conf)"
      "  # and remove that line",
      setting.source);
}

void check_variables(const HostInfo& host, Findings& findings) {
  Check check(findings, "variables");
  bool has_bad_value = false;
  for (const Setting& setting : host.settings) {
    if (setting.error_message.empty()) {
      check_overridden_alias(setting, host.shadowed_settings[&setting - host.settings.data()], check);
      continue;
    }
    check.add(Severity::fault, setting.source + " has an invalid value", setting.error_message,
              make_unset_command(setting));
    has_bad_value = true;
  }
  if (!has_bad_value && !host.settings_error.empty()) {
    std::string fix;  // Unsets the last variable that the error message names.
    for (const Setting& setting : host.settings) {
      if (is_set(setting) && host.settings_error.contains(setting.source.substr(setting.source.find('_'))))
        fix = make_unset_command(setting);
    }
    check.add(Severity::fault, "the settings conflict", host.settings_error, fix);
  }
  check_conflicts(host, check);
  check_nccl_variables(host, check);
  // Values are omitted, since the variable may be a misspelled RANKFOLD_SECRET.
  for (const UnknownVariable& unknown : find_unknown_variables(host.settings)) {
    const std::string name = quote_shell_word(unknown.name);
    if (unknown.nearest_name.empty()) {
      check.add(Severity::note, unknown.name + " is ignored", "`rankfold env` lists no such name",
                "unset " + name);
    } else {
      check.add(Severity::warning,
                std::format("{} is ignored; did you mean {}?", unknown.name, unknown.nearest_name),
                "`rankfold env` lists no such name",
                std::format("export {}=\"$(printenv {})\"; unset {}", unknown.nearest_name, name, name));
    }
  }
  check.pass_if_no_findings("no variable is invalid, overridden or misspelled");
}

void check_addresses(const HostInfo& host, Findings& findings) {
  Check check(findings, "address");
  std::vector<std::string> selectors;
  std::vector<std::string> fixes;
  for (const char* name : {"RANKFOLD_IF_IP", "RANKFOLD_SOCKET_IFNAME", "RANKFOLD_SOCKET_FAMILY"}) {
    if (!is_set(host.get_setting(name))) continue;
    selectors.push_back(host.get_setting(name).source);
    fixes.push_back(make_unset_command(host.get_setting(name)));
  }
  const std::string unset_all = join(fixes, "; ");
  if (!host.address_error.empty()) {
    const bool is_port_error = host.address_error.starts_with("ports ");
    const Setting& other =
        host.get_setting(is_port_error ? "RANKFOLD_IF_BASE_PORT" : "RANKFOLD_WHITELIST_DISABLE");
    return check.add(Severity::fault, "a rank can't listen here", host.address_error,
                     host.addresses.empty() ? unset_all
                     : is_set(other)        ? make_unset_command(other)
                                            : "");
  }
  std::vector<std::string> advertised;
  advertised.reserve(host.addresses.size());
  for (const Address& address : host.addresses) advertised.push_back(address.interface + " " + address.ip);
  const std::string evidence =
      std::format("it advertises {}{}", advertised.empty() ? "nothing" : join(advertised, ", "),
                  selectors.empty() ? "" : std::format(", by {}", join(selectors, " and ")));
  if (host.addresses.empty() || host.addresses[0].is_loopback) {
    return check.add(host.spans_hosts() ? Severity::fault : Severity::note,
                     "no other host can reach a rank here", evidence, unset_all);
  }
  if (host.spans_hosts() && host.get_integer("RANKFOLD_IF_BASE_PORT") > 0 &&
      host.local_rank_count >= kBasePortRangeSize) {
    const std::string& source = host.get_setting("RANKFOLD_IF_BASE_PORT").source;
    check.add(Severity::fault, "there are too few ports for the ranks",
              std::format("{} allows {}, and {} ranks need one each, plus one for the rendezvous", source,
                          kBasePortRangeSize, host.local_rank_count),
              "unset " + source);
  }
  check.pass_if_no_findings("ranks listen first on " + advertised[0], evidence);
}

}  // namespace rankfold::tools::doctor
