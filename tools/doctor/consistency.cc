#include "doctor/consistency.h"

#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <format>
#include <map>

#include "text.h"

namespace rankfold::tools::doctor {
namespace {

// Settings that may differ between ranks. For tuning files, initialization compares the contents.
const std::set<std::string_view> kPerRankSettings{
    "RANKFOLD_IF_IP",           "RANKFOLD_SOCKET_IFNAME", "RANKFOLD_HOSTID",    "RANKFOLD_GLOBAL_RANK",
    "RANKFOLD_SECRET",          "RANKFOLD_TRACE_DIR",     "RANKFOLD_RDMA_HCA",  "RANKFOLD_RDMA_GID_INDEX",
    "RANKFOLD_RDMA_ADDR_RANGE", "RANKFOLD_DEBUG_FILE",    "RANKFOLD_CONF_FILE", "RANKFOLD_TUNING_FILE"};

struct Difference {
  std::string majority_value;
  std::string evidence;
  std::string outlier_host;  // Set if all ranks with other values are on one host.
};

std::optional<Difference> find_difference(const std::vector<Json>& profiles, const std::string& key,
                                          const JobLayout& layout) {
  std::vector<std::pair<std::string, std::vector<int>>> groups;
  for (int rank = 0; rank < std::ssize(profiles); ++rank) {
    if (!profiles[rank].contains(key)) continue;  // A rank of another version may lack `key`.
    const std::string value = profiles[rank][key];
    auto group = std::ranges::find_if(
        groups, [&](const auto& group_entry) { return equals_ignoring_case(group_entry.first, value); });
    if (group == groups.end()) group = groups.insert(group, {value, {}});
    group->second.push_back(rank);
  }
  if (groups.size() < 2) return std::nullopt;
  std::ranges::stable_sort(groups,
                           [](const auto& a, const auto& b) { return a.second.size() > b.second.size(); });
  std::vector<std::string> lines;
  std::set<std::string> outlier_hosts;
  for (const auto& [value, ranks] : groups) {
    std::set<std::string> hosts;
    for (const int rank : ranks) hosts.insert(layout.names[layout.host_of[rank]]);
    if (!lines.empty()) outlier_hosts.insert(hosts.begin(), hosts.end());
    lines.push_back(std::format("\"{}\" on {} ({})", value, format_ranks(ranks),
                                hosts.size() > 4 ? format_count(hosts.size(), "host") : join(hosts, ", ")));
  }
  return Difference{groups[0].first, join(lines, "; "),
                    outlier_hosts.size() == 1 ? *outlier_hosts.begin() : ""};
}

}  // namespace

void check_consistency(const Session& session, const JobLayout& layout, const HostInfo& host,
                       Findings& findings) {
  utsname system_name{};
  uname(&system_name);
  Json profile{{"versions", rankfold_version()},
               {"users", std::to_string(geteuid())},
               {"kernels", system_name.release}};
  for (const Setting& setting : host.settings) {
    if (!kPerRankSettings.contains(setting.name)) profile[setting.name] = setting.value;
  }
  const std::vector<Json> profiles = session.gather(profile);
  if (profiles.size() < 2) return;

  const auto compare = [&](const char* key, Severity severity, const char* summary,
                           std::format_string<std::string> fix) {
    Check check(findings, key);
    if (const auto difference = find_difference(profiles, key, layout)) {
      check.add(severity, summary, difference->evidence,
                std::format(fix, quote_shell_word(difference->majority_value)), difference->outlier_host);
    }
    check.pass_if_no_findings(std::format("the ranks' {} are the same", key), profile[key]);
  };
  compare("versions", Severity::fault,
          "the ranks have different Rankfold versions, so initialization will fail; install one version on "
          "all hosts",
          "");
  compare("users", Severity::warning,
          "the ranks run under different user ids, so they may not share files or a secret",
          "sudo usermod --uid {} \"$USER\"");
  compare("kernels", Severity::warning, "the hosts run different kernels, so they may differ in speed", "");

  Check check(findings, "settings");
  for (const Setting& setting : host.settings) {
    const std::optional<Difference> difference = find_difference(profiles, setting.name, layout);
    if (!difference) continue;
    const bool must_match = std::ranges::contains(host.must_match, setting.name);
    check.add(must_match ? Severity::fault : Severity::warning,
              std::format("the ranks differ in {}{}", setting.name,
                          must_match ? ", so initialization will fail" : ""),
              difference->evidence,
              std::format("export {}={}", setting.name, quote_shell_word(difference->majority_value)),
              difference->outlier_host);
  }
  check.pass_if_no_findings("the ranks' settings are the same");
}

}  // namespace rankfold::tools::doctor
